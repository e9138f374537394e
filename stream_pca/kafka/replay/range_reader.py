"""Reads a fixed offset range of every partition of a topic, merged by timestamp."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from stream_pca.engine.timestamp_merger import TimestampMerger
from stream_pca.errors import DataLossError
from stream_pca.kafka.adapters.batches import Fetched, take_fetched, wait_for_fetch
from stream_pca.kafka.client.cluster import READ_TIMEOUT_SECONDS
from stream_pca.kafka.client.connection import Connection
from stream_pca.records.record_batch import RecordBatch

# The merge buffers up to two fetches of every partition, so all partitions share one budget.
_MAX_PARTITION_FETCH_BYTES, _MAX_TOTAL_FETCH_BYTES = 8 * 2**20, 16 * 2**20


async def read_merged_range(
    connection: Connection, topic: str, starts: Sequence[int], ends: Sequence[int]
) -> AsyncGenerator[RecordBatch]:
    """Yield merged batches, reading each while the caller processes the previous one."""
    async with aclosing(_merge_partitions(connection, topic, starts, ends)) as batches:
        prefetch = asyncio.ensure_future(anext(batches, None))
        try:
            while (batch := await prefetch) is not None:
                prefetch = asyncio.ensure_future(anext(batches, None))
                yield batch
        finally:
            prefetch.cancel()
            await asyncio.gather(prefetch, return_exceptions=True)


async def _merge_partitions(
    connection: Connection, topic: str, starts: Sequence[int], ends: Sequence[int]
) -> AsyncGenerator[RecordBatch]:
    unfinished = {TopicPartition(topic, i) for i, end in enumerate(ends) if starts[i] < end}
    if not unfinished:
        return
    merger = TimestampMerger(partition.partition for partition in unfinished)
    fetch_bytes = min(_MAX_PARTITION_FETCH_BYTES, _MAX_TOTAL_FETCH_BYTES // len(unfinished))
    async with connection.consumer(
        auto_offset_reset="none", fetch_max_wait_ms=50, max_partition_fetch_bytes=fetch_bytes
    ) as consumer:
        consumer.assign(list(unfinished))
        for partition in unfinished:
            consumer.seek(partition, starts[partition.partition])
        last_fetch_counts = dict.fromkeys(unfinished, 0)
        while not merger.is_done:
            for partition, fetched in (await _fetch_records(consumer, topic)).items():
                batch, end = fetched.batch, ends[partition.partition]
                if is_last := fetched.end >= end:
                    batch = batch.take(slice(int(np.searchsorted(batch.offsets, end))))
                    unfinished.remove(partition)
                merger.add_batch(partition.partition, batch, is_last=is_last)
                last_fetch_counts[partition] = len(batch)
            merged, paused = merger.pop_ready(), consumer.paused()
            for partition, fetch_count in last_fetch_counts.items():
                buffered_count = merger.get_buffered_count(partition.partition)
                should_fetch = partition in unfinished and buffered_count <= fetch_count
                if should_fetch == (partition in paused):
                    (consumer.resume if should_fetch else consumer.pause)(partition)
            if merged is not None:
                yield merged


async def _fetch_records(consumer: AIOKafkaConsumer, topic: str) -> dict[TopicPartition, Fetched]:
    try:
        async with asyncio.timeout(READ_TIMEOUT_SECONDS):
            while not (results := take_fetched(consumer)):
                await wait_for_fetch(consumer, 1)
    except OffsetOutOfRangeError as error:
        raise DataLossError(
            f"retention removed part of the range from {topic} during the replay: "
            "replay the remainder under a new --name"
        ) from error
    return results
