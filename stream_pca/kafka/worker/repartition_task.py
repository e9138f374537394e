"""The route stage: decodes one input partition and writes its rows to the journal."""

import contextlib
import time
from functools import partial
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from stream_pca.engine.inline_pipeline import InlinePipeline
from stream_pca.engine.router import Router
from stream_pca.kafka.adapters.fetch_position import BufferedBytes
from stream_pca.kafka.client.cluster import OffsetRange
from stream_pca.kafka.pipeline.batch_router import BatchRouter
from stream_pca.kafka.pipeline.committer import CommittedTransaction
from stream_pca.kafka.pipeline.progress import Progress
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.kafka.worker.stream_task import StreamTask
from stream_pca.kafka.worker.task_context import TaskContext
from stream_pca.records.decoded_rows import DecoderUnavailableError
from stream_pca.records.record_batch import RecordBatch


class _ProgressMarker(NamedTuple):
    """At `time_ms`, the partition ended at or below `end_offset`."""

    time_ms: int
    end_offset: int
    partition_count: int


class RepartitionTask(StreamTask):
    """With a fixed model there is no state to order, so this task scores the rows itself."""

    stage = "route"

    def __init__(self, task_context: TaskContext, partition: TopicPartition) -> None:
        super().__init__(task_context, partition)
        factory = self._context.engine_factory
        settings = factory.settings
        self._engine = InlinePipeline(factory) if settings.stateless else Router(settings)
        self._is_aligned = False
        self._router = BatchRouter(self._context, self._engine, self.committer, self._executor)
        self._marker: _ProgressMarker | None = None
        self._next_marker_at = 0.0

    async def open(self, progress: Progress, offset_range: OffsetRange) -> None:
        await super().open(progress, offset_range)
        if (
            isinstance(self._engine, Router)
            and self._context.engine_factory.settings.uses_event_order
        ):
            # The topic may have gained partitions since the worker started.
            partitions = await self._context.cluster.get_partitions(self.partition.topic)
            self._engine.partition_count, self._is_aligned = len(partitions), len(partitions) > 1
        if self._is_aligned:
            # A shared limit would let the partitions that wait block the fetches of the oldest.
            self.fetch_position.stage_buffer = BufferedBytes()
            self._task_context.backlog_aligner.add_partition(self.partition.partition)

    async def _process_batch(self, batch: RecordBatch, end_offset: int) -> None:
        def should_stop() -> bool:
            return self._is_stopping

        wait_for_journal = partial(
            self._task_context.journal_lag.wait_for_capacity,
            self._context,
            self.committer,
            should_stop,
        )
        aligner, index = self._task_context.backlog_aligner, self.partition.partition
        await aligner.wait_until_oldest(index, should_stop)
        await wait_for_journal()
        if not len(batch):
            await self._advance(end_offset)
        with contextlib.suppress(DecoderUnavailableError):
            async for count in self._router.route_batch(batch, should_stop):
                await self._advance(int(batch.offsets[count]) if count < len(batch) else end_offset)
                if count < len(batch):
                    await wait_for_journal()
                if self._is_stopping:
                    break
        if self._is_aligned and isinstance(self._engine, Router):
            aligner.record_position(
                index, self._engine.event_time_ms if self._has_backlog else None
            )

    async def _punctuate(self) -> float | None:
        if isinstance(self._engine, Router):
            return await self._report_progress(self._engine)
        if self.partition.partition == 0 and not self.progress.is_published:
            await self._compute(self._engine.publish, self.committer.collector)
            await self.begin_commit()
            await self.flush()
        return None

    async def _report_progress(self, router: Router) -> float | None:
        """Write to the journal the time up to which this partition has been routed."""
        if (interval := router.progress_interval_seconds) is None:
            return None
        if self._marker is None and time.monotonic() >= self._next_marker_at:
            self._next_marker_at = time.monotonic() + interval
            self._marker = await self._create_marker()
        if (marker := self._marker) is not None:
            if self._processed_offset < marker.end_offset:
                return None
            index, collector = self.partition.partition, self.committer.collector
            router.report_progress(index, marker.partition_count, marker.time_ms, collector)
            self._marker = None
            self._task_context.backlog_aligner.record_position(index, None)
            await self.begin_commit()
        return max(0, self._next_marker_at - time.monotonic())

    async def _create_marker(self) -> _ProgressMarker:
        cluster, time_ms = self._context.cluster, get_time_ms()  # the time must be read first
        watermarks = await cluster.get_watermarks([self.partition])
        partitions = await cluster.get_partitions(self.partition.topic)
        return _ProgressMarker(time_ms, watermarks[self.partition].end, len(partitions))

    def _get_progress_fields(self) -> dict[str, Any]:
        return {"is_published": True}

    def _handle_commit(self, transaction: CommittedTransaction) -> None:
        super()._handle_commit(transaction)
        self._task_context.journal_lag.record_commit(self._context.names.journal, transaction)
