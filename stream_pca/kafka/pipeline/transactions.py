"""Atomic commits of output records together with the progress of their source partitions."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

from aiokafka import TopicPartition
from aiokafka.structs import OffsetAndMetadata

from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters import batches
from stream_pca.kafka.adapters.connections import SharedConnections
from stream_pca.kafka.adapters.producers import FailFastProducer, close_producer
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.requests import Topic
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.progress import Progress, encode_progress, encode_progress_key
from stream_pca.kafka.pipeline.recovery import RecoveryPolicy
from stream_pca.kafka.pipeline.scheduling import run_concurrently
from stream_pca.records.record_batch import ProducerBatch, RecordCollector

TRANSACTION_TIMEOUT_SECONDS = 60


class TransactionalProducer:
    """A producer with the stable transactional id `NAME.source`.

    After any error, close it. The outcome of its last transaction is then unknown until a new
    producer has fenced it, so every caller must fence first and read the committed state second.
    """

    def __init__(
        self, connection: Connection, names: TopicNames, topics: Mapping[str, Topic], source: str
    ) -> None:
        self._connection, self._names, self._topics = connection, names, topics
        self.transactional_id = f"{names.pipeline}.{source}"
        self._producer: FailFastProducer | None = None
        self._timeout_seconds = TRANSACTION_TIMEOUT_SECONDS
        # The end offsets of the current transaction's records, once all are acknowledged.
        self.end_offsets: dict[TopicPartition, int] = {}

    @property
    def throttled_seconds(self) -> float:
        return float(self._producer.client.throttled_seconds) if self._producer else 0

    async def fence(
        self,
        timeout_seconds: int = TRANSACTION_TIMEOUT_SECONDS,
        shared: SharedConnections | None = None,
    ) -> None:
        """Bump the epoch. On return, no earlier producer can commit or has a transaction open.

        `timeout_seconds` limits each later transaction, here and at the broker.
        """
        self._timeout_seconds = timeout_seconds
        self._producer = FailFastProducer(
            shared,
            **self._connection.producer_options(),
            transactional_id=self.transactional_id,
            transaction_timeout_ms=timeout_seconds * 1000,
            request_timeout_ms=timeout_seconds * 1000,
            max_batch_size=batches.BATCH_BYTES,
            retry_backoff_ms=20,
        )
        async with self._limit_time("InitProducerId", TRANSACTION_TIMEOUT_SECONDS):
            await self._producer.start()

    async def commit(
        self, collector: RecordCollector, progress: Mapping[TopicPartition, Progress]
    ) -> None:
        """Write the records of `collector` and `progress` in one transaction."""
        assert self._producer is not None, "fence() must precede commit()"
        writes: dict[TopicPartition, list[ProducerBatch]] = {}
        for (stream, partition), sends in collector.sends.items():
            topic = getattr(self._names, stream)
            target = TopicPartition(topic, partition % self._topics[topic].n_partitions)
            writes.setdefault(target, []).extend(sends)
        payloads = {source: encode_progress(entry) for source, entry in progress.items()}
        if payloads:
            records = ProducerBatch(
                list(payloads.values()), list(map(encode_progress_key, payloads))
            )
            writes[TopicPartition(self._names.progress, 0)] = [records]
        offsets = {
            source: OffsetAndMetadata(progress[source].offset, payload.decode())
            for source, payload in payloads.items()
        }
        self.end_offsets = {}
        async with self._limit_time("a transaction", self._timeout_seconds):
            await self._producer.run_guarded(self._run_transaction(self._producer, writes, offsets))

    async def aclose(self) -> None:
        if self._producer is not None:
            await close_producer(self._producer)

    async def _run_transaction(
        self,
        producer: FailFastProducer,
        writes: Mapping[TopicPartition, list[ProducerBatch]],
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
    ) -> None:
        await producer.begin_transaction()
        requests = [
            batches.send_packed(producer, topic, partition, batches.pack(producer, sends))
            for (topic, partition), sends in writes.items()
        ]
        if offsets:
            requests.append(producer.send_offsets_to_transaction(offsets, self._names.pipeline))
        # aiokafka would commit even after a failed write, so each one is awaited first.
        self.end_offsets = dict(zip(writes, await run_concurrently(requests), strict=False))
        await producer.commit_transaction()

    @asynccontextmanager
    async def _limit_time(self, operation: str, seconds: int) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise TimeoutError(
                f"{operation} of {self.transactional_id} did not complete in {seconds} s"
            ) from None


async def append_once(
    cluster: Cluster, names: TopicNames, source: str, partition: int, collector: RecordCollector
) -> None:
    """Commit `collector`, which has records for one journal `partition`, exactly once.

    `source` must be unique to this call; it completes the transactional id.
    """
    topics = await cluster.describe_topics(names.journal)
    target = TopicPartition(names.journal, partition)
    end_offset: int | None = None  # of an attempt that may have committed

    async def attempt_append() -> None:
        nonlocal end_offset
        producer = TransactionalProducer(cluster.connection, names, topics, source)
        async with aclosing(producer):
            await producer.fence()
            if end_offset is not None and await _is_committed(cluster, target, end_offset - 1):
                return
            try:
                await producer.commit(collector, {})
            finally:
                end_offset = producer.end_offsets.get(target)

    await RecoveryPolicy("retrying the command").run_with_retries(attempt_append)


async def _is_committed(cluster: Cluster, partition: TopicPartition, offset: int) -> bool:
    record_id = partition.partition, offset
    if record_id in await cluster.fetch_records_at(partition.topic, {record_id}):
        return True
    if (await cluster.get_watermarks([partition]))[partition].first > offset:
        raise UnavailableError(
            "the connection failed while the command was being committed, and its outcome is "
            "unknown: check `stream-pca model list` before repeating it"
        )
    return False
