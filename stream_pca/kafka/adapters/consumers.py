"""Fixes to the fetch scheduling and shutdown of aiokafka's consumer."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import Fetcher, FetchResult

# The minimum time between fetches that are not known to return records: those that wait at the
# broker, which would otherwise return each record alone, and those that do not.
_FETCH_INTERVAL_SECONDS, _POLL_SECONDS = 0.005, 0.05


class _Fetcher(Fetcher):  # type: ignore[misc]
    last_fetches: dict[int, tuple[float, set[TopicPartition]]]  # time and partitions, by node id
    bounded_topics: Collection[str] = ()

    def _get_actions_per_node(self, assignment: Any) -> tuple[Any, ...]:
        fetches, resets, timeout, *rest = super()._get_actions_per_node(assignment)
        # A fetch that just completed can still count as in flight; aiokafka then sleeps 200 ms.
        if len(self._in_flight) > sum(not task.done() for task in self._pending_tasks):
            timeout = 0
        due_fetches, full_topics = [], self._find_full_topics() if fetches else set()
        for node, request in fetches:
            request._topics = [entry for entry in request._topics if entry[0] not in full_topics]
            if self._records:  # their partitions are not in the request, and must not wait for it
                request._max_wait_ms = 0
            if not request._topics:
                continue
            if (delay := self._schedule_fetch(node, request, assignment)) > 0:
                timeout = min(timeout, delay)
            else:
                due_fetches.append((node, request))
        return due_fetches, resets, timeout, *rest

    def _find_full_topics(self) -> set[str]:
        """aiokafka buffers a response for every partition, however many partitions there are."""
        byte_counts: Counter[str] = Counter()
        for partition, result in self._records.items():
            if partition.topic in self.bounded_topics and isinstance(result, FetchResult):
                byte_counts[partition.topic] += result._partition_records._records.size_in_bytes()
        limit = self._max_partition_fetch_bytes
        return {topic for topic, byte_count in byte_counts.items() if byte_count >= limit}

    def _schedule_fetch(self, node: int, request: Any, assignment: Any) -> float:
        """Return the seconds until `request` is due. If it is due now, record it as sent."""
        partitions = {
            TopicPartition(t, entry[0]) for t, entries in request._topics for entry in entries
        }
        now = time.monotonic()
        last_time, last_partitions = self.last_fetches.get(node, (0, set()))
        states = map(assignment.state_value, partitions)
        if partitions <= last_partitions and all(s.position >= (s.lso or 0) for s in states):
            interval = _FETCH_INTERVAL_SECONDS if request._max_wait_ms else _POLL_SECONDS
            if now < last_time + interval:
                return last_time + interval - now
        self.last_fetches[node] = now, partitions
        return 0


class PromptConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer that uses `_Fetcher`. `start` creates the fetcher, so it is replaced there."""

    async def start(self) -> None:
        await super().start()
        self._fetcher.__class__, self._fetcher.last_fetches = _Fetcher, {}


def set_fetch_limits(
    consumer: AIOKafkaConsumer,
    wait_seconds: float,
    partition_bytes: int,
    bounded_topics: Collection[str],
) -> None:
    """Only one fetch per broker is in flight, so `wait_seconds` delays a resumed partition.

    Each of `bounded_topics` is not fetched while `partition_bytes` of it wait to be decoded.
    """
    fetcher = consumer._fetcher
    fetcher.bounded_topics = bounded_topics
    fetcher._fetch_max_wait_ms = int(1000 * wait_seconds)
    fetcher._max_partition_fetch_bytes = partition_bytes
    fetcher._fetch_max_bytes = 4 * partition_bytes


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    """During an outage or just after `start`, `consumer.stop` leaks an internal cancellation."""
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        await consumer.stop()
    except asyncio.CancelledError:
        await consumer._client.close()
        if task.cancelling() > cancellations:
            raise
