"""The consumer lag of a pipeline, from its group's committed offsets."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass

from aiokafka import TopicPartition

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.pipeline.names import TopicNames

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1.0
_RETRY_SECONDS = 3.0
# Each producer's last transaction leaves a marker, so a range this short may contain no record.
_MAX_MARKER_COUNT = 256


@dataclass(frozen=True)
class Lag:
    messages: int  # unread messages in the input topic
    blocks: int  # unprocessed records in the journal


class LagMeter:
    """Measures the lag once a second. `lag` is None while committed offsets are unavailable."""

    def __init__(self, connection: Connection, names: TopicNames) -> None:
        self.lag: Lag | None = None
        self.first_attempt_done = asyncio.Event()
        self._connection, self._names = connection, names
        self._previous_ranges: dict[TopicPartition, range] = {}
        self._exact_counts: dict[TopicPartition, int] = {}

    async def run(self) -> None:
        """Measure until cancelled."""
        await retry(self._poll, UnavailableError, delay=_RETRY_SECONDS, on_error=self._handle_error)

    def _handle_error(self, error: Exception) -> None:
        logger.debug("cannot measure the lag: %s", error)
        self.lag = None
        self.first_attempt_done.set()

    async def _poll(self) -> None:
        async with Cluster.open(self._connection, _RETRY_SECONDS) as cluster:
            while True:
                self.lag = await self._measure_lag(cluster)
                self.first_attempt_done.set()
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _measure_lag(self, cluster: Cluster) -> Lag | None:
        committed = await cluster.get_committed_offsets(self._names.pipeline)
        if not committed:
            return None
        partitions = await cluster.get_partitions(*{partition.topic for partition in committed})
        watermarks = await cluster.get_watermarks(partitions)
        messages = blocks = 0
        for partition, end in (await cluster.get_stable_offsets(partitions)).items():
            offset = committed[partition].offset if partition in committed else 0
            offsets = range(max(watermarks[partition].first, offset), end)
            count = await self._estimate_record_count(cluster, partition, offsets)
            if partition.topic == self._names.journal:
                blocks += count
            else:
                messages += count
        return Lag(messages, blocks)

    async def _estimate_record_count(
        self, cluster: Cluster, partition: TopicPartition, offsets: range
    ) -> int:
        """Count a short, unchanged range exactly. Assume that a changing one ends in a marker."""
        has_changed = self._previous_ranges.get(partition, offsets) != offsets
        self._previous_ranges[partition] = offsets
        is_short = 0 < len(offsets) <= _MAX_MARKER_COUNT
        if has_changed or not is_short:
            self._exact_counts.pop(partition, None)
            return len(offsets) - is_short
        if partition not in self._exact_counts:
            self._exact_counts[partition] = await count_records(cluster, partition, offsets)
        return self._exact_counts[partition]


async def count_records(cluster: Cluster, partition: TopicPartition, offsets: range) -> int:
    """Count the committed records in `offsets`, which must be below the last stable offset.

    The result is exact for a short range or one without records, and otherwise an upper bound.
    """
    count = 0
    try:
        async with aclosing(cluster.read_range(partition, offsets.start, offsets.stop)) as batches:
            async for batch in batches:
                count += int((batch.offsets < offsets.stop).sum())
                if count and len(offsets) > _MAX_MARKER_COUNT:
                    return offsets.stop - int(batch.offsets[0])
    except UnavailableError:  # a viewer may have Describe on the input topic, but not Read
        return len(offsets) - 1
    return count
