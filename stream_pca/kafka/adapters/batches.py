"""Passes whole record batches in and out of aiokafka, which otherwise costs microseconds a record.

Only the consumers and producers given to these functions are affected. aiokafka is not patched.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.consumer.fetcher import Fetcher, FetchResult
from aiokafka.errors import CorruptRecordException
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.produce import ProduceRequest, ProduceRequest_v3
from aiokafka.protocol.types import Int16, Int32, String
from aiokafka.record.memory_records import MemoryRecords

from stream_pca.records.chunking import MAX_RECORD_BYTES
from stream_pca.records.codec import framing
from stream_pca.records.codec.reader import MAX_READ_BYTES, BatchReader
from stream_pca.records.codec.writer import encode_batches
from stream_pca.records.record_batch import Headers, ProducerBatch, RecordBatch

# The size limit of a produced batch, and so a producer's `max_batch_size`.
BATCH_BYTES = MAX_RECORD_BYTES
# The memory that a record takes in a RecordBatch's arrays.
_RECORD_OVERHEAD_BYTES = 68
_STRING = String("utf-8")


class _RawRecords:
    """Replaces MemoryRecords, which does not expose a partition's bytes."""

    def __init__(self, data: bytes) -> None:
        self.data, records = data, MemoryRecords(data)
        self.has_next, self.size_in_bytes = records.has_next, records.size_in_bytes
        self.reader: BatchReader | None = None


# aiokafka's own function, with one global name bound differently.
_process_fetch_request = FunctionType(
    Fetcher._proc_fetch_request.__code__,
    Fetcher._proc_fetch_request.__globals__ | {"MemoryRecords": _RawRecords},
)


def _keep_raw_records(fetcher: Any) -> None:
    """Make this one fetcher store its responses as _RawRecords."""
    if "_proc_fetch_request" not in vars(fetcher):
        fetcher._proc_fetch_request = MethodType(_process_fetch_request, fetcher)


@dataclass
class Fetched:
    """The committed records of one partition from offset `start` up to `end`. There may be none."""

    start: int
    end: int
    is_behind: bool  # whether the partition had more readable records
    batch: RecordBatch
    n_bytes: int  # the memory that `batch` takes, after decompression

    def __len__(self) -> int:
        return len(self.batch)


def _read_result(partition: TopicPartition, result: Any, max_bytes: int) -> Fetched:
    """Decode the next part of a FetchResult, and advance the consumer's position."""
    response, state = result._partition_records, result._assignment.state_value(partition)
    records, start = response._records, response.next_fetch_offset
    if records.reader is None:
        records.reader = BatchReader(
            records.data, partition.partition, start, response._aborted_transactions
        )
    batch = records.reader.read(max_bytes)
    end = response.next_fetch_offset = records.reader.position
    state.consumed_to(end)
    byte_count = int(batch.record_sizes.sum()) + len(batch) * _RECORD_OVERHEAD_BYTES
    return Fetched(start, end, end < (state.lso or 0), batch, byte_count)


def take_fetched(consumer: AIOKafkaConsumer) -> dict[TopicPartition, Fetched]:
    """Return what a `read_committed` consumer has fetched so far, without waiting.

    One call decompresses about `max_partition_fetch_bytes` of each partition, and MAX_READ_BYTES
    in all. The rest, and all of a paused partition, stays buffered for later calls.
    """
    consumer._coordinator.check_errors()
    fetcher = consumer._fetcher
    if fetcher.error_future.done():
        fetcher.error_future.result()
    _keep_raw_records(fetcher)
    fetched: dict[TopicPartition, Fetched] = {}
    if not fetcher._records or fetcher._subscriptions.reassignment_in_progress:
        return fetched
    remaining_bytes = MAX_READ_BYTES
    for partition, result in list(fetcher._records.items()):
        if result._backoff:
            result._backoff = 0  # or buffered data would delay the broker's other partitions
            fetcher._notify(fetcher._wait_consume_future)
        if not isinstance(result, FetchResult):
            if not fetched:  # otherwise the next call raises, so that these records are not lost
                _discard_result(fetcher, partition)
                result.check_raise()
            continue
        assignment, response = result._assignment, result._partition_records
        response._records_iterator = None  # a reference cycle, which would retain the buffer
        if remaining_bytes <= 0 or (assignment.active and assignment.state_value(partition).paused):
            continue
        _discard_result(fetcher, partition)
        # A response that preceded `_keep_raw_records` is fetched again.
        if not isinstance(response._records, _RawRecords) or not result.check_assignment(partition):
            continue
        try:
            fetched[partition] = _read_result(partition, result, fetcher._max_partition_fetch_bytes)
        except framing.CorruptBatchError as error:
            if fetched:
                continue
            raise CorruptRecordException(f"{partition.topic}: {error}") from error
        remaining_bytes -= fetched[partition].n_bytes
        if not response._records.reader.is_exhausted:  # type: ignore[union-attr]
            fetcher._records[partition] = result  # now last, so that partitions take turns
    return fetched


def _discard_result(fetcher: Any, partition: TopicPartition) -> None:
    del fetcher._records[partition]
    fetcher._notify(fetcher._wait_consume_future)


async def wait_for_fetch(
    consumer: AIOKafkaConsumer, timeout: float, *wakers: asyncio.Future[None]
) -> None:
    """Wait for a fetch response, any of `wakers` or `timeout` seconds."""
    waiter = consumer._fetcher._create_fetch_waiter()
    with consumer._subscription.fetch_context():
        try:
            await asyncio.wait([waiter, *wakers], timeout=timeout, return_when="FIRST_COMPLETED")
        finally:
            waiter.cancel()


class PackedBatch(BatchBuilder):  # type: ignore[misc]
    """An encoded batch in the form that `producer.send_batch` takes."""

    def __init__(self, encoded: framing.EncodedBatch) -> None:
        self._encoded, self._relative_offset, self._closed = encoded, encoded.record_count, True
        self._producer_state = -1, -1, -1

    def _set_producer_state(self, producer_id: int, epoch: int, base_sequence: int) -> None:
        self._producer_state = producer_id, epoch, base_sequence

    def _build(self) -> bytes:
        return self._encoded.frame(*self._producer_state)

    def size(self) -> int:
        return framing.HEADER_BYTES + len(memoryview(self._encoded.payload))


def pack(producer: AIOKafkaProducer, sends: Iterable[ProducerBatch]) -> Iterator[PackedBatch]:
    """Encode batches for `send_packed`. This does no I/O, so any thread may call it."""
    accumulator = producer._message_accumulator
    attributes = accumulator._compression_type
    if producer._txn_manager is not None and producer._txn_manager.transactional_id is not None:
        attributes |= framing.TRANSACTIONAL
    now_ms = time.time_ns() // 1_000_000
    return map(PackedBatch, encode_batches(sends, accumulator._batch_size, now_ms, attributes))


class FlatProduceRequest:
    """A ProduceRequest whose encoding copies each batch once, not once for each nesting level."""

    def __init__(self, request: ProduceRequest) -> None:
        self._request = request

    def prepare(self, versions: Any) -> Any:
        struct = self._request.prepare(versions)
        if struct.SCHEMA is ProduceRequest_v3.SCHEMA:
            fields = struct.transactional_id, struct.required_acks, struct.timeout, struct.topics
            struct.encode = partial(_encode_produce_request, *fields)
        return struct


def _encode_produce_request(
    transactional_id: str | None, acks: int, timeout_ms: int, topics: Sequence[Any]
) -> bytes:
    parts = [_STRING.encode(transactional_id), Int16.encode(acks), Int32.encode(timeout_ms)]
    parts.append(Int32.encode(len(topics)))
    for topic, partitions in topics:
        parts += [_STRING.encode(topic), Int32.encode(len(partitions))]
        for partition, data in partitions:
            parts += [Int32.encode(partition), Int32.encode(len(data)), data]
    return b"".join(parts)


async def send_packed(
    producer: AIOKafkaProducer, topic: str, partition: int, batches: Iterable[PackedBatch]
) -> int:
    """Send `batches` in order, and return the offset after the last record."""
    acknowledgements: list[Awaitable[Any]] = []
    last_count = 0
    for batch in batches:
        last_count = batch.record_count()
        acknowledgements.append(await producer.send_batch(batch, topic, partition=partition))
    # aiokafka would commit a transaction even after one of these had failed.
    results = await asyncio.gather(*acknowledgements)
    return int(results[-1].offset) + last_count if results else 0


async def send_records(
    producer: AIOKafkaProducer,
    topic: str,
    partition: int,
    values: Sequence[bytes | None],
    keys: Sequence[bytes | None] | None = None,
    timestamps: Sequence[int] | None = None,
    headers: Sequence[Headers] | None = None,
) -> int:
    batches = pack(producer, [ProducerBatch(values, keys, timestamps, headers)])
    return await send_packed(producer, topic, partition, batches)
