"""One attempt to run the engine over the rest of a replay's range, exactly once."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing

import numpy as np
from aiokafka import TopicPartition
from numpy.typing import ArrayLike

from stream_pca.engine.factory import REVISION
from stream_pca.engine.inline_pipeline import InlinePipeline
from stream_pca.engine.outputs.score_messages import ScoredRows
from stream_pca.kafka.client.requests import is_same_topic
from stream_pca.kafka.pipeline.batch_router import BatchRouter
from stream_pca.kafka.pipeline.checkpoints import Checkpointer, RecordWriter, open_record_writer
from stream_pca.kafka.pipeline.committer import Committer, TransactionLimits
from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.pipeline.progress import Progress, read_progress
from stream_pca.kafka.pipeline.scheduling import DutyCycleLimiter, get_time_ms
from stream_pca.kafka.pipeline.topic_checks import TopicDeletedError, run_watching_topics
from stream_pca.kafka.replay import checkpoint_format
from stream_pca.kafka.replay.range_reader import read_merged_range
from stream_pca.records.record_batch import RecordBatch, RecordCollector

logger = logging.getLogger(__name__)

_PUBLISH_INTERVAL_SECONDS = 1
_PUBLISH_TIME_FRACTION = 0.04

type ProgressReporter = Callable[[int, float], None]  # row count, fraction of the range
type ScoreSink = Callable[[ScoredRows], None]


class ReplayTask:
    """With a `sink`, scores go to it instead of a topic, and it receives the entire range.

    With `flush`, the intervals that are open at the end are scored, and not left for a worker.
    """

    def __init__(
        self,
        context: PipelineContext,
        limits: TransactionLimits,
        report_progress: ProgressReporter,
        on_committed: Callable[[], None],
        sink: ScoreSink | None,
        flush: bool = False,
    ) -> None:
        assert context.settings_record.replay is not None
        self._context, self._range = context, context.settings_record.replay
        self._report_progress, self._uses_checkpoints = report_progress, sink is None
        self._engine = InlinePipeline(context.engine_factory, sink, len(self._range.ends))
        self._committer = Committer(context, "replay", limits, lambda _: on_committed())
        self._router = BatchRouter(context, self._engine, self._committer)
        self._publish_limiter = DutyCycleLimiter(_PUBLISH_TIME_FRACTION)
        self._sources = [
            TopicPartition(context.input_topic, i) for i in range(len(self._range.ends))
        ]
        journal = context.names.journal
        self._journal_partitions = [
            TopicPartition(journal, index) for index in range(context.topics[journal].n_partitions)
        ]
        self._processed_offsets = np.array(self._range.starts)
        self._resume_offsets = np.array(self._range.starts)  # committed by earlier attempts
        self._flush, self._is_finalized = flush, False
        self._checkpoint_table: dict[bytes, bytes] = {}
        self.output_counts: Counter[str] = Counter()  # excludes the committer's collector

    @property
    def model_count(self) -> int:
        return sum(len(processor.store.entries) for processor in self._engine.processors.values())

    @property
    def open_interval_count(self) -> int:
        return sum(processor.pending_row_count for processor in self._engine.processors.values())

    async def run(self) -> None:
        await run_watching_topics(self._context, self._run_to_end())

    async def _run_to_end(self) -> None:
        connection, names = self._context.cluster.connection, self._context.names
        async with open_record_writer(connection, names) as writer, aclosing(self._committer):
            await self._committer.fence()
            await self._restore_state()
            await self._process_range(writer)
            self._engine.finish(get_time_ms(), self._committer.collector, flush=self._flush)
            if self._is_finalized:
                await self._discard_output()
            else:
                await self._finalize(writer)

    async def _restore_state(self) -> None:
        context, cluster, topic = self._context, self._context.cluster, self._context.input_topic
        if not is_same_topic(context.topics[topic].id, self._range.topic_id):
            raise TopicDeletedError(context, topic, is_recreated=True)
        partitions = [*self._sources, *self._journal_partitions]
        committed, _ = await read_progress(
            cluster, context.names, context.settings_record.id, partitions, is_fenced=True
        )
        if revisions := {progress.engine_revision for progress in committed.values()} - {REVISION}:
            logger.warning(
                "engine revision %d started this replay and revision %d resumes it; its models may "
                "differ slightly from those of an uninterrupted replay",
                *(min(revisions), REVISION),
            )
        for partition, progress in committed.items():
            if partition.topic == topic:
                self._resume_offsets[partition.partition] = progress.offset
            else:
                # A worker may own the progress by now, so this attempt must commit nothing.
                self._is_finalized = True
        self._checkpoint_table = await cluster.read_table(context.names.checkpoints)
        if saved := checkpoint_format.read_latest_checkpoint(self._checkpoint_table):
            self._engine.restore(saved.snapshots)
            self._processed_offsets = np.array(saved.offsets)
            self.output_counts = Counter(saved.output_counts)
        if committed:
            logger.info(
                "resuming after %s offsets", f"{self._count_offsets(self._resume_offsets):,}"
            )

    async def _process_range(self, writer: RecordWriter) -> None:
        context = self._context
        checkpointer = Checkpointer(checkpoint_format.KEY_PREFIX, 0, self._checkpoint_table, writer)
        starts, ends = self._processed_offsets.tolist(), self._range.ends
        batches = read_merged_range(context.cluster.connection, context.input_topic, starts, ends)
        async with aclosing(batches):
            async for batch in batches:
                # The merge order is deterministic, so the committed records form a prefix.
                count = int((batch.offsets < self._resume_offsets[batch.partitions]).sum())
                await self._process_batch(batch.take(slice(count)), self._discard_output)
                await self._process_batch(batch.take(slice(count, None)), self._commit_if_due)
                if count < len(batch) and self._uses_checkpoints:
                    checkpointer.unsaved_bytes += int(batch.record_sizes.sum())
                    if checkpointer.is_due():
                        await self._write_checkpoint(checkpointer)

    async def _process_batch(
        self, batch: RecordBatch, handle_output: Callable[[], Awaitable[None]]
    ) -> None:
        start = 0
        async for end in self._router.route_batch(batch):
            next_offsets = batch.offsets[start:end] + 1
            np.maximum.at(self._processed_offsets, batch.partitions[start:end], next_offsets)
            start = end
            await handle_output()
            counts = self.output_counts + self._committer.collector.counts
            offset_count = self._count_offsets(self._processed_offsets)
            fraction = offset_count / self._count_offsets(self._range.ends)
            self._report_progress(counts["scores"] + counts["dead_letters"], fraction)

    async def _discard_output(self) -> None:
        self._count_output()
        self._committer.collector = RecordCollector()

    async def _commit_if_due(self) -> None:
        if self._committer.seconds_until_due > 0:
            return
        limiter = self._publish_limiter
        is_publish_due = time.monotonic() >= limiter.get_next_run_time(_PUBLISH_INTERVAL_SECONDS)
        if is_publish_due and not self._context.engine_factory.settings.pipeline.publish_every:
            with limiter.measure_run():
                await asyncio.to_thread(self._engine.publish, self._committer.collector)
        await self._begin_commit(self._processed_offsets.tolist(), {})

    async def _begin_commit(
        self, offsets: list[int], journal_progress: Mapping[TopicPartition, Progress]
    ) -> None:
        pipeline_id, topic_id = self._context.settings_record.id, self._range.topic_id
        progress = {
            source: Progress(pipeline_id, topic_id, offset, is_published=True)
            for source, offset in zip(self._sources, offsets, strict=True)
        }
        self._count_output()
        await self._committer.begin_commit({**progress, **journal_progress})

    async def _write_checkpoint(self, checkpointer: Checkpointer) -> None:
        offsets = self._processed_offsets.tolist()
        await self._begin_commit(offsets, {})
        await self._committer.wait_for_commit()  # a checkpoint holds only committed state

        def create_checkpoint() -> checkpoint_format.ReplayCheckpoint:
            snapshots = self._engine.create_snapshots()
            return checkpoint_format.ReplayCheckpoint(offsets, snapshots, self.output_counts)

        with checkpointer.limiter.measure_run():
            await checkpointer.write_checkpoint(self._count_offsets(offsets), create_checkpoint)
            await checkpointer.delete_obsolete()

    async def _finalize(self, writer: RecordWriter) -> None:
        """Store checkpoints and progress as a worker would, so that one can resume from them."""
        context, progress = self._context, {}
        self._engine.publish(self._committer.collector)
        for partition in self._journal_partitions:
            index, watermark = partition.partition, 0
            if processor := self._engine.processors.get(index):
                checkpointer = Checkpointer(str(index), index, self._checkpoint_table, writer)
                await checkpointer.write_checkpoint(0, processor.create_snapshot)
                await checkpointer.delete_obsolete()
                watermark = processor.version_high_watermark
            topic_id = context.topics[partition.topic].id
            progress[partition] = Progress(context.settings_record.id, topic_id, 0, watermark, True)
        await self._begin_commit(self._range.ends, progress)
        await self._committer.wait_for_commit()

    def _count_output(self) -> None:
        """The committer writes the remaining rejected rows as dead letters."""
        collector = self._committer.collector
        self.output_counts += collector.counts + Counter(dead_letters=len(collector.rejected_rows))

    def _count_offsets(self, offsets: ArrayLike) -> int:
        """Return how many offsets of the range lie below `offsets`."""
        return int(np.subtract(offsets, self._range.starts).sum())
