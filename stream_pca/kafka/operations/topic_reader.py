"""Reads a topic's committed records incrementally or by offset range, without joining a group."""

from collections.abc import AsyncIterator

import numpy as np
from aiokafka import TopicPartition
from aiokafka.protocol.commit import OffsetCommitRequest

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.cluster import Cluster, OffsetRange, list_partitions
from stream_pca.kafka.client.requests import check_error_code, is_same_topic
from stream_pca.records.record_batch import RecordBatch


class TopicReader:
    """A topic that does not exist yet reads as empty. Partitions are given by their index."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.topic = topic
        self.topic_id: str | None = None  # set once the topic has been found
        self.positions: dict[int, int] = {}  # where `read_new_records` continues
        self._cluster = cluster

    async def get_offset_ranges(self) -> dict[int, OffsetRange]:
        """Return the offsets that a read_committed consumer can read now."""
        topics = await self._cluster.describe_topics(self.topic)
        topic_id = topics[self.topic].id if topics else None
        if self.topic_id is not None and not (
            topic_id is not None and is_same_topic(self.topic_id, topic_id)
        ):
            raise UnavailableError(f"the topic {self.topic} was deleted while it was being read")
        self.topic_id = topic_id
        partitions = list_partitions(topics)
        watermarks = await self._cluster.get_watermarks(partitions)
        ends = await self._cluster.get_stable_offsets(partitions)
        return {p.partition: OffsetRange(watermarks[p].first, ends[p]) for p in partitions}

    async def read_range(self, partition: int, first: int, end: int) -> AsyncIterator[RecordBatch]:
        """Yield non-empty batches of exactly the records with `first <= offset < end`."""
        batches = self._cluster.read_range(TopicPartition(self.topic, partition), first, end)
        async for batch in batches:
            if len(batch := batch.take(np.flatnonzero(batch.offsets < end))):
                yield batch

    async def read_new_records(self) -> AsyncIterator[RecordBatch]:
        """Yield the records that were committed since the previous call, or all retained ones."""
        for partition, (first, end) in (await self.get_offset_ranges()).items():
            start = max(first, self.positions.get(partition, first))
            async for batch in self.read_range(partition, start, end):
                yield batch
            self.positions[partition] = max(start, end)

    async def get_committed_offset(self, group_id: str, partition: int) -> tuple[int, str]:
        """Return the group's offset, or -1 if it has none, and the offset's metadata."""
        key = TopicPartition(self.topic, partition)
        committed = (await self._cluster.get_committed_offsets(group_id, [key]))[key]
        return committed.offset, committed.metadata or ""

    async def commit_offset(
        self, group_id: str, partition: int, offset: int, metadata: str
    ) -> None:
        request = OffsetCommitRequest(
            group_id,
            OffsetCommitRequest.DEFAULT_GENERATION_ID,
            "",
            OffsetCommitRequest.DEFAULT_RETENTION_TIME,
            [(self.topic, [(partition, offset, metadata)])],
        )

        async def commit() -> None:
            response = await self._cluster.router.send_to_coordinator(request, group_id)
            ((_, ((_, error_code),)),) = response.topics
            check_error_code(error_code, group_id)

        await self._cluster.router.retry(commit)
