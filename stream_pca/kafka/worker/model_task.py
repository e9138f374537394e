"""The learn stage: applies one journal partition to its models, and publishes and checkpoints."""

import time
from functools import partial
from typing import Any

import numpy as np
from aiokafka import TopicPartition

from stream_pca.kafka.client.cluster import OffsetRange
from stream_pca.kafka.pipeline.committer import CommittedTransaction
from stream_pca.kafka.pipeline.scheduling import DutyCycleLimiter
from stream_pca.kafka.worker.state_restorer import StateRestorer, TaskState
from stream_pca.kafka.worker.stream_task import StreamTask
from stream_pca.kafka.worker.task_context import TaskContext
from stream_pca.records.columns import ByteColumn
from stream_pca.records.record_batch import RecordBatch

_PUBLISH_INTERVAL_SECONDS = 1.0
_PUBLISH_TIME_FRACTION = 0.025
_CHECKPOINT_RETRY_SECONDS = 0.25
_MIN_IDLE_SECONDS, _MAX_IDLE_SECONDS = 0.5, 10.0
# Applying a journal record costs at least as much as applying this many bytes of rows.
_MIN_RECORD_COST_BYTES = 4096


class ModelTask(StreamTask):
    stage = "learn"

    def __init__(
        self, task_context: TaskContext, partition: TopicPartition, retained_state: TaskState | None
    ) -> None:
        super().__init__(task_context, partition)
        self._retained_state = retained_state
        self._restorer: StateRestorer | None = None  # None once the state is restored
        self._publish_limiter = DutyCycleLimiter(_PUBLISH_TIME_FRACTION)
        self._last_record_at = time.monotonic()
        # Counts the calls that mutate the processor: all, those being committed, those committed.
        self._mutation_count = self._committing_mutation_count = self._committed_mutation_count = 0
        self.state: TaskState

    @property
    def is_restored(self) -> bool:
        return self._restorer is None

    @property
    def completed_offset(self) -> int:
        return min(self.state.offset, self.progress.offset)

    @property
    def has_committed_state(self) -> bool:
        """Whether `state` is exactly the committed state, and so remains valid after an error."""
        return self.is_restored and self._mutation_count == self._committed_mutation_count

    async def begin_commit(self) -> None:
        await super().begin_commit()
        self._committing_mutation_count = self._mutation_count

    async def publish_models(self) -> None:
        limiter, processor = self._publish_limiter, self.state.processor

        def publish() -> None:
            with limiter.measure_run(self._concurrent_task_count):
                limiter.measure_cpu(lambda: processor.publish(self.committer.collector))

        self._mutation_count += 1
        await self._compute(publish)
        await self.begin_commit()
        self._task_context.metrics.publish_seconds.inc(limiter.cost_seconds)

    async def write_checkpoint(self) -> None:
        state, checkpointer = self.state, self.state.checkpointer
        await self.flush()  # a checkpoint holds only committed state
        # In this order, a crash always leaves a complete checkpoint and the journal after it.
        async with self._task_context.checkpoint_lock:
            with checkpointer.limiter.measure_run(self._concurrent_task_count):
                create_snapshot = state.processor.create_snapshot
                await checkpointer.write_checkpoint(state.offset, create_snapshot, self._executor)
                await self._context.cluster.delete_records(self.partition, state.offset)
                await checkpointer.delete_obsolete()
        metrics = self._task_context.metrics
        metrics.checkpoint_seconds.observe(checkpointer.limiter.cost_seconds)
        metrics.checkpoint_bytes.set(checkpointer.checkpoint_bytes)

    @property
    def _concurrent_task_count(self) -> int:
        return max(1, len(self._task_context.partitions_with_models))

    async def _restore_state(self, offset_range: OffsetRange) -> int:
        state, self._retained_state = self._retained_state, None
        if state is not None and state.offset == self.progress.offset:
            self._restorer = StateRestorer(self.partition.partition, state, self.progress)
        else:
            del state  # so that the stale models are freed before the checkpoint is loaded
            self._restorer = await StateRestorer.load_checkpoint(
                self._task_context, self.partition.partition, self.progress, offset_range.first
            )
        self.state = self._restorer.state
        return self.state.offset

    async def _process_batch(self, batch: RecordBatch, end_offset: int) -> None:
        values, index = batch.values, 0
        if self._restorer is not None:
            index = int(np.searchsorted(batch.offsets, self.progress.offset))
            self._count_unsaved_bytes(values[:index])
            await self._compute(self._restorer.apply_records, values[:index], end_offset)
            await self._finish_restoring()
        while self._processed_offset < end_offset and not self._is_stopping:
            self._mutation_count += 1
            index = await self._compute(self._apply_until_full, values, index)
            self.state.offset = int(batch.offsets[index]) if index < len(values) else end_offset
            await self._advance(self.state.offset)

    def _apply_until_full(self, values: ByteColumn, start: int) -> int:
        """Apply records from index `start`, and return the index of the first that is left."""
        index = start
        while index < len(values) and (index == start or not self.committer.is_full):
            if self.state.processor.apply(values[index] or b"", self.committer.collector):
                self._last_record_at = time.monotonic()
            index += 1
        self._count_unsaved_bytes(values[start:index])
        return index

    def _count_unsaved_bytes(self, values: ByteColumn) -> None:
        costs = np.maximum(values.lengths, _MIN_RECORD_COST_BYTES)
        self.state.checkpointer.unsaved_bytes += int(costs.sum())

    async def _finish_restoring(self) -> None:
        if self._restorer is not None and self._restorer.is_complete:
            if self._restorer.finish():
                await self.write_checkpoint()
            self._restorer = None

    async def _punctuate(self) -> float | None:
        await self._finish_restoring()
        if not self.is_restored:
            return None
        if self.state.processor.store.entries:
            self._task_context.partitions_with_models.add(self.partition.partition)
        is_due = partial(self.state.checkpointer.is_due, self._concurrent_task_count)
        if is_due() and not self._task_context.checkpoint_lock.locked():
            await self.write_checkpoint()
        delay = await self._publish_if_due()
        if is_due():  # keep processing while another task has the lock
            return min(delay or _CHECKPOINT_RETRY_SECONDS, _CHECKPOINT_RETRY_SECONDS)
        return delay

    async def _publish_if_due(self) -> float | None:
        if not self.state.processor.has_unpublished_changes:
            return None
        if (delay := self._get_publish_time() - time.monotonic()) > 0:
            return delay
        await self.publish_models()
        return None

    def _get_publish_time(self) -> float:
        """Models are published when the stream is idle and, without --publish-every, by time."""
        limiter = self._publish_limiter
        idle_seconds = max(
            _MIN_IDLE_SECONDS, 10 * limiter.cost_seconds * self._concurrent_task_count
        )
        idle_time = self._last_record_at + min(idle_seconds, _MAX_IDLE_SECONDS)
        if self._context.engine_factory.settings.pipeline.publish_every:
            return idle_time
        return min(idle_time, limiter.get_next_run_time(_PUBLISH_INTERVAL_SECONDS))

    def _handle_commit(self, transaction: CommittedTransaction) -> None:
        super()._handle_commit(transaction)
        self._committed_mutation_count = self._committing_mutation_count

    def _get_progress_fields(self) -> dict[str, Any]:
        processor = self.state.processor
        return {
            "version_high_watermark": processor.version_high_watermark,
            "is_published": not processor.has_unpublished_changes,
        }
