"""Produces the simulated plant's readings to a topic at a fixed rate."""

import asyncio
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from stream_pca.demo.plant import SENSOR_NAMES, build_readings
from stream_pca.kafka.adapters.batches import BATCH_BYTES, send_records
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.topic_creation import TopicSpec, create_topics

_TICK_SECONDS = 0.05
_MAX_ROWS_PER_TICK = 20_000


async def create_topic(cluster: Cluster, topic: str, topic_config: dict[str, str]) -> bool:
    """Create `topic` with one partition. Return False if it already exists."""
    if await cluster.describe_topics(topic):
        return False
    await create_topics(cluster, {topic: TopicSpec(1, topic_config)})
    return True


async def produce_rows(
    cluster: Cluster,
    topic: str,
    rows: Iterator[list[float]],
    rate: int,
    as_tags: bool = False,
    key: bytes | None = None,
) -> int:
    """Produce `rows` to partition 0 at `rate` rows per second, and return the row count.

    With `as_tags`, each sensor has a message of its own.
    """
    clock = asyncio.get_running_loop().time
    async with cluster.connection.producer(max_batch_size=BATCH_BYTES) as producer:
        start_time, start_ms, n_sent = clock(), int(time.time()) * 1000, 0
        while True:
            n_due = int(min((clock() - start_time) * rate + 1 - n_sent, _MAX_ROWS_PER_TICK))
            due_rows = list(islice(rows, n_due))
            if as_tags:
                messages: list[Any] = [
                    reading
                    for index, row in enumerate(due_rows, n_sent)
                    for reading in build_readings(row, start_ms + 1000 * index // rate)
                ]
            else:
                messages = [dict(zip(SENSOR_NAMES, row, strict=True)) for row in due_rows]
            values = list(map(msgspec.json.encode, messages))
            await send_records(producer, topic, 0, values, [key] * len(values))
            n_sent += len(due_rows)
            if len(due_rows) < n_due:
                return n_sent
            if n_due < _MAX_ROWS_PER_TICK:
                await asyncio.sleep(_TICK_SECONDS)
