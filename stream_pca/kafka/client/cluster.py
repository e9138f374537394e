"""Metadata, offsets and committed records of a cluster."""

import asyncio
import random
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException, KafkaError, OffsetOutOfRangeError
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.structs import OffsetAndMetadata

from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters.protocol import OffsetFetchRequest, get_client
from stream_pca.kafka.client.connection import Connection, describe_kafka_error
from stream_pca.kafka.client.requests import RequestRouter, Topic, check_error_code, group_by_topic
from stream_pca.records.codec.framing import CorruptBatchError
from stream_pca.records.codec.reader import BatchReader
from stream_pca.records.record_batch import Record, RecordBatch

# Exceeds the transaction timeout, for which a failed producer can block a read_committed reader.
READ_TIMEOUT_SECONDS = 90
FETCH_BYTES = 4 * 2**20
BROKER_TIMEOUT_MS = 8000  # how long a broker may wait for its peers before it responds
_RETRY_TIMEOUT_SECONDS = 30
_MAX_RESPONSE_BYTES = 4 * FETCH_BYTES
_FETCH_WAIT_MS = 50
_FETCH_CONNECTION_GROUP = 2  # a waiting fetch would delay other requests on its connection
_CONSUMER_REPLICA_ID = -1
_LATEST, _EARLIEST = -1, -2
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1


class OffsetRange(NamedTuple):
    """The offsets of a partition, from `first` up to but excluding `end`."""

    first: int
    end: int


class Cluster:
    """Retries each request through leader changes and lost connections. Creates no topic."""

    def __init__(self, connection: Connection, router: RequestRouter) -> None:
        self.connection, self.router = connection, router

    @classmethod
    @asynccontextmanager
    async def open(
        cls, connection: Connection, retry_timeout: float = _RETRY_TIMEOUT_SECONDS
    ) -> AsyncIterator[Cluster]:
        """A Kafka error or a timeout that leaves the block becomes an UnavailableError."""
        async with connection.admin() as admin:
            try:
                yield cls(connection, RequestRouter(get_client(admin), retry_timeout))
            except (KafkaError, TimeoutError) as error:
                raise UnavailableError(
                    describe_kafka_error(error)
                    or f"Kafka at {connection.bootstrap_servers} failed ({error!r}): "
                    "check the brokers and the network"
                ) from error

    async def describe_topics(self, *names: str) -> dict[str, Topic]:
        """Return the metadata of those topics that exist."""
        return await self.router.retry(lambda: self.router.fetch_metadata(names))

    async def get_partitions(self, *names: str) -> list[TopicPartition]:
        return list_partitions(await self.describe_topics(*names))

    async def get_watermarks(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, OffsetRange]:
        """Return log start offsets and high watermarks, which include open transactions."""
        firsts = await self._list_offsets(partitions, _EARLIEST, _READ_UNCOMMITTED)
        ends = await self._list_offsets(partitions, _LATEST, _READ_UNCOMMITTED)
        return {
            partition: OffsetRange(firsts[partition], ends[partition]) for partition in partitions
        }

    async def get_stable_offsets(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """Return last stable offsets: the first offset of an open transaction, or the end."""
        return await self._list_offsets(partitions, _LATEST, _READ_COMMITTED)

    async def get_offsets_for_time(
        self, partitions: Collection[TopicPartition], timestamp_ms: int
    ) -> dict[TopicPartition, int]:
        """Return the first offset at or after `timestamp_ms`, for partitions that have one."""
        offsets = await self._list_offsets(partitions, timestamp_ms, _READ_COMMITTED)
        return {partition: offset for partition, offset in offsets.items() if offset >= 0}

    async def _list_offsets(
        self, partitions: Collection[TopicPartition], timestamp: int, isolation_level: int
    ) -> dict[TopicPartition, int]:
        def build_request(led: list[TopicPartition]) -> OffsetRequest:
            topics = group_by_topic(led, lambda partition: (partition.partition, timestamp))
            return OffsetRequest(_CONSUMER_REPLICA_ID, isolation_level, topics)

        async def list_offsets() -> dict[TopicPartition, int]:
            offsets = {}
            responses = await self.router.send_to_leaders(partitions, build_request)
            for partition, (error_code, _, offset) in responses.items():
                check_error_code(error_code, partition.topic)
                offsets[partition] = offset
            return offsets

        return await self.router.retry(list_offsets)

    async def get_committed_offsets(
        self,
        group_id: str,
        partitions: Collection[TopicPartition] | None = None,
        *,
        require_stable: bool = False,
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the offsets of `partitions` (-1 if there is none), or all that the group has.

        With `require_stable`, wait until no transaction has pending offsets for them.
        """
        topics = None if partitions is None else group_by_topic(partitions, lambda p: p.partition)
        request = OffsetFetchRequest(group_id, topics, require_stable)

        async def fetch_offsets() -> dict[TopicPartition, OffsetAndMetadata]:
            response = await self.router.send_to_coordinator(request, group_id)
            check_error_code(response.error_code, group_id)
            offsets = {}
            for topic, entries in response.topics:
                for index, offset, *_, metadata, error_code in entries:
                    check_error_code(error_code, topic)
                    offsets[TopicPartition(topic, index)] = OffsetAndMetadata(offset, metadata)
            return offsets

        return {} if topics == [] else await self.router.retry(fetch_offsets)

    async def delete_records(self, partition: TopicPartition, before: int) -> None:
        topics = [(partition.topic, [(partition.partition, before)])]
        request = DeleteRecordsRequest(topics, BROKER_TIMEOUT_MS)

        async def delete() -> None:
            responses = await self.router.send_to_leaders([partition], lambda _: request)
            _, error_code = responses[partition]
            check_error_code(error_code, partition.topic)

        await self.router.retry(delete)

    async def fetch(
        self, positions: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, BatchReader]:
        """Fetch the committed records at `positions` once. A reader may be empty."""

        def build_request(led: list[TopicPartition]) -> FetchRequest:
            random.shuffle(led)  # the first partitions may fill the response
            topics = group_by_topic(led, lambda p: (p.partition, positions[p], FETCH_BYTES))
            return FetchRequest(_FETCH_WAIT_MS, 1, _MAX_RESPONSE_BYTES, _READ_COMMITTED, topics)

        async def fetch_once() -> dict[TopicPartition, BatchReader]:
            responses = await self.router.send_to_leaders(
                positions, build_request, _FETCH_CONNECTION_GROUP
            )
            readers = {}
            for partition, (error_code, *fields, data) in responses.items():
                check_error_code(error_code, partition.topic)
                # The position of aborted_transactions depends on the response's version.
                aborted = next((field for field in fields if isinstance(field, list)), [])
                try:
                    readers[partition] = BatchReader(
                        data or b"", partition.partition, positions[partition], aborted
                    )
                except CorruptBatchError as error:
                    raise CorruptRecordException(f"{partition}: {error}") from error
            return readers

        return await self.router.retry(fetch_once)

    async def read_range(
        self,
        partition: TopicPartition,
        start: int,
        end: float,
        timeout: float | None = READ_TIMEOUT_SECONDS,
    ) -> AsyncGenerator[RecordBatch]:
        """Yield committed records from `start` until `end` is reached. The last batch may pass it.

        A batch may be empty. TimeoutError is raised after `timeout` seconds without progress.
        """
        while start < end:
            reader = await self._wait_for_fetch(partition, start, timeout)
            while not reader.is_exhausted and reader.position < end:
                yield reader.read()
            start = reader.position

    async def read_batch(self, partition: TopicPartition, start: int) -> tuple[RecordBatch, int]:
        """Return the committed records at `start`, possibly none, and the next offset to read."""
        reader = await self._wait_for_fetch(partition, start, READ_TIMEOUT_SECONDS)
        return reader.read(), reader.position

    async def _wait_for_fetch(
        self, partition: TopicPartition, start: int, timeout: float | None
    ) -> BatchReader:
        async with asyncio.timeout(timeout):
            while True:
                reader = (await self.fetch({partition: start})).get(partition)
                if reader is not None and (reader.position > start or not reader.is_exhausted):
                    return reader

    async def read_topic(self, topic: str) -> AsyncGenerator[RecordBatch]:
        """Yield every committed record so far, waiting for open transactions to end."""
        watermarks = await self.get_watermarks(await self.get_partitions(topic))
        for partition, offsets in watermarks.items():
            async for batch in self.read_range(partition, *offsets):
                yield batch

    async def read_table(self, topic: str) -> dict[bytes, bytes]:
        """Return the latest value for each key of a compacted topic."""
        latest: dict[bytes | None, bytes | None] = {}
        async for batch in self.read_topic(topic):
            latest.update(zip(batch.keys, batch.values, strict=True))
        return {key: value for key, value in latest.items() if key and value}

    async def fetch_records_at(
        self, topic: str, record_ids: set[tuple[int, int]]
    ) -> Mapping[tuple[int, int], Record]:
        """Return the records at the (partition, offset) pairs that retention has not deleted."""
        records: dict[tuple[int, int], Record] = {}
        partitions = {TopicPartition(topic, index) for index, _ in record_ids}
        for partition, (position, end) in (await self.get_watermarks(partitions)).items():
            for offset in sorted(o for index, o in record_ids if index == partition.partition):
                if position <= offset < end:
                    with suppress(OffsetOutOfRangeError):
                        batch, position = await self.read_batch(partition, offset)
                        records |= batch.find(record_ids)
        return records


def list_partitions(topics: Mapping[str, Topic]) -> list[TopicPartition]:
    return [
        TopicPartition(name, index)
        for name, topic in topics.items()
        for index in range(topic.n_partitions)
    ]
