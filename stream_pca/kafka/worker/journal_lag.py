"""Backpressure from the learn stage to the route stage, which bounds the journal's size."""

import asyncio
from collections.abc import Callable

from aiokafka import TopicPartition

from stream_pca.kafka.pipeline.committer import CommittedTransaction, Committer
from stream_pca.kafka.pipeline.context import PipelineContext

MAX_JOURNAL_LAG_BYTES = 32 * 2**20
# Under a quota, routing far ahead would use up the bandwidth that the scores need.
_THROTTLED_LAG_TRANSACTIONS = 4
_MAX_PENDING_WRITES = 2000
_POLL_SECONDS = 0.05


class JournalLagLimiter:
    """Tracks the journal records that this worker wrote and that no worker has yet committed."""

    def __init__(self) -> None:
        self._pending_bytes: dict[tuple[TopicPartition, int], int] = {}  # by end offset

    def record_commit(self, journal_topic: str, transaction: CommittedTransaction) -> None:
        for (stream, index), sends in transaction.collector.sends.items():
            if stream == "journal":
                partition = TopicPartition(journal_topic, index)
                end_offset = transaction.end_offsets[partition]
                self._pending_bytes[partition, end_offset] = sum(send.n_bytes for send in sends)

    async def wait_for_capacity(
        self, context: PipelineContext, committer: Committer, should_stop: Callable[[], bool]
    ) -> None:
        pending, max_bytes = self._pending_bytes, MAX_JOURNAL_LAG_BYTES
        if committer.was_throttled:
            max_bytes = min(max_bytes, _THROTTLED_LAG_TRANSACTIONS * committer.limits.max_bytes)
        while not should_stop() and (
            len(pending) > _MAX_PENDING_WRITES or sum(pending.values()) > max_bytes
        ):
            partitions = {partition for partition, _ in pending}
            offsets = await context.cluster.get_committed_offsets(
                context.names.pipeline, partitions
            )
            committed_writes = [
                (partition, end_offset)
                for partition, end_offset in pending
                if partition in offsets and end_offset <= offsets[partition].offset
            ]
            for write in committed_writes:
                del pending[write]
            if not committed_writes:
                await asyncio.sleep(_POLL_SECONDS)
