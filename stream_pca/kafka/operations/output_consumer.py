"""Consumes a pipeline's output topics from their recent history onwards, across outages."""

import asyncio
import logging
import time
from typing import Protocol

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError, UnknownTopicOrPartitionError

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.cluster import Cluster, list_partitions
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.requests import is_same_topic
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.records.record_batch import RecordBatch

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_REFRESH_INTERVAL_SECONDS = 1.0
_ALL_OFFSETS = 2**63
_STALE_METADATA = (UnknownTopicOrPartitionError, OffsetOutOfRangeError)


class OutputHandler(Protocol):
    def add_batches(self, topic: str, batches: list[RecordBatch]) -> None:
        """Receive the next committed records of `topic`, as one batch for each partition."""

    def reset(self) -> None:
        """Discard all state, because the pipeline's topics were deleted."""


class OutputConsumer:
    """Joins no group and creates no topic. After an outage it resumes at its last positions."""

    def __init__(self, connection: Connection, names: TopicNames, handler: OutputHandler) -> None:
        self.topics: dict[str, str] = {}  # the id of each output topic that exists
        self.last_error: str | None = None  # set during an outage
        self.unread_score_count = 0
        # By partition: where reading began, if the scores topic has older records.
        self.skipped_score_ends: dict[int, int] = {}
        self.caught_up = asyncio.Event()  # set once the initial end offsets are reached
        self._connection, self._names, self._handler = connection, names, handler
        # Offsets of history to read. Alerts come first, because components only flag an alarm.
        self._history_lengths = {
            names.alarm_actions: _ALL_OFFSETS,
            names.alerts: _ALL_OFFSETS,
            names.components: _ALL_OFFSETS,
            names.dead_letters: _ALL_OFFSETS,
            names.scores: 20_000,
        }
        self._positions: dict[TopicPartition, int] = {}
        self._initial_end_offsets: dict[TopicPartition, int] = {}
        self._has_connected = False

    def get_score_positions(self) -> dict[int, int]:
        """Return the offset of the next score that the handler will receive, by partition."""
        scores = self._names.scores
        return {p.partition: offset for p, offset in self._positions.items() if p.topic == scores}

    async def run(self) -> None:
        """Consume until cancelled. Raise UnavailableError only if the first connection fails."""
        await retry(
            self._consume, UnavailableError, delay=_RETRY_SECONDS, on_error=self._handle_outage
        )

    def _handle_outage(self, error: Exception) -> None:
        if not self._has_connected:
            raise error
        if self.last_error is None:
            logger.warning("%s; retrying", error)
        self.last_error = str(error)

    async def _consume(self) -> None:
        async with Cluster.open(self._connection, _RETRY_SECONDS) as cluster:
            while True:
                await retry(lambda: self._poll(cluster), _STALE_METADATA)

    async def _poll(self, cluster: Cluster) -> None:
        await self._refresh_positions(cluster)
        deadline = time.monotonic() + _REFRESH_INTERVAL_SECONDS
        while time.monotonic() < deadline:
            await self._fetch_batches(cluster)
            # Only after a fetch, because ACLs may allow Describe and deny Read.
            if self.last_error is not None:
                logger.info("reconnected to Kafka")
            self.last_error, self._has_connected = None, True

    async def _refresh_positions(self, cluster: Cluster) -> None:
        """Detect created and deleted partitions, and skip offsets that retention has removed."""
        topics = await cluster.describe_topics(*self._history_lengths)
        partitions = list_partitions(topics)
        watermarks = await cluster.get_watermarks(partitions)
        ends = await cluster.get_stable_offsets(partitions)
        if any(
            ends.get(partition, -1) < position
            or not is_same_topic(self.topics[partition.topic], topics[partition.topic].id)
            for partition, position in self._positions.items()
        ):
            self._positions.clear()
            self._initial_end_offsets.clear()
            self.skipped_score_ends.clear()
            self._handler.reset()
        self.topics = {name: topic.id for name, topic in topics.items()}
        self.unread_score_count = 0
        for partition, end in ends.items():
            history = self._history_lengths[partition.topic] // topics[partition.topic].n_partitions
            position = self._positions.get(partition, end - history)
            self._positions[partition] = max(position, watermarks[partition].first)
            is_new = partition not in self._initial_end_offsets
            self._initial_end_offsets.setdefault(partition, end)
            if partition.topic == self._names.scores:
                if is_new and position > watermarks[partition].first:
                    self.skipped_score_ends[partition.partition] = position
                self.unread_score_count += end - self._positions[partition]

    async def _fetch_batches(self, cluster: Cluster) -> None:
        readers = await cluster.fetch(self._positions)
        for topic in self._history_lengths:
            selected = [readers[p] for p in sorted(readers) if p.topic == topic]
            while selected := [reader for reader in selected if not reader.is_exhausted]:
                if batches := [batch for reader in selected if (batch := reader.read())]:
                    self._handler.add_batches(topic, batches)
        self._positions |= {partition: reader.position for partition, reader in readers.items()}
        if all(self._positions[p] >= end for p, end in self._initial_end_offsets.items()):
            self.caught_up.set()
        if not self._positions:
            await asyncio.sleep(_REFRESH_INTERVAL_SECONDS)
