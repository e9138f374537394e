"""Writes a file's messages to a topic, and reads a topic's first messages for a dry run."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, contextmanager
from functools import lru_cache

from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2

from stream_pca.errors import (
    InvalidInputError,
    InvalidOptionsError,
    StreamPCAError,
    UnavailableError,
)
from stream_pca.files.message_encoder import MessageBatch
from stream_pca.kafka.adapters.batches import BATCH_BYTES, send_records
from stream_pca.kafka.client.admin import get_topic_configs
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection, describe_kafka_error
from stream_pca.kafka.client.requests import Topic
from stream_pca.kafka.client.topic_creation import TopicSpec, check_replication, create_topics
from stream_pca.kafka.pipeline.topics import (
    MAX_TIMESTAMP_AGE,
    MAX_TIMESTAMP_DIFFERENCE,
    MAX_TIMESTAMP_LEAD,
    UNLIMITED,
    get_retention_ms,
)
from stream_pca.records.chunking import MAX_RECORD_BYTES
from stream_pca.records.record_batch import RecordBatch

logger = logging.getLogger(__name__)


# Rows with their own event times must not be rejected, or expire on arrival, however old they are.
_EVENT_TIME_CONFIG = {"retention.ms": "-1", "message.timestamp.type": "CreateTime"}
# Brokers before 3.6 reject these keys, and have no limit by default.
_EVENT_TIME_TUNING = dict.fromkeys((MAX_TIMESTAMP_AGE, MAX_TIMESTAMP_LEAD), str(UNLIMITED))
_BATCH_OVERHEAD_BYTES = 200
_SLICES_PER_SECOND = 50
_SEND_TIMEOUT_SECONDS = 120  # an idempotent producer retries without limit
_CLOSE_TIMEOUT_SECONDS = 5


@lru_cache(maxsize=1 << 16)
def _hash_key(key: bytes) -> int:
    """Hash like the Java producer's default partitioner."""
    return int(murmur2(key)) & 0x7FFFFFFF


def _take_items[T](column: Sequence[T] | None, indices: Sequence[int]) -> list[T]:
    return [] if column is None else [column[index] for index in indices]


class Sender:
    """A synchronous producer, so that its caller can block on a pipe and be interrupted."""

    def __init__(self, runner: asyncio.Runner, connection: Connection, topic: str) -> None:
        self._runner, self._connection, self._topic = runner, connection, topic
        self._clients = AsyncExitStack()
        self._config: Mapping[str, str] = {}
        self._n_partitions = 0
        self._next_send_time = 0.0  # the earliest time that `rate` allows
        self.n_messages = self.n_rows = 0

    async def connect(self) -> None:
        self._cluster = await self._clients.enter_async_context(Cluster.open(self._connection))
        if topic := (await self._cluster.describe_topics(self._topic)).get(self._topic):
            await self._load_topic(topic)

    async def _load_topic(self, topic: Topic) -> None:
        self._n_partitions = topic.n_partitions
        try:
            (self._config,) = await get_topic_configs(self._cluster, self._topic)
        except UnavailableError as error:  # a principal with only the Write ACL can still send
            logger.info("rows are not validated against the topic's limits: %s", error)
        await check_replication(self._cluster, self._topic, topic.replication_factor, self._config)
        batch_bytes = min(BATCH_BYTES, self._get_max_message_bytes())
        producer = self._connection.producer(max_batch_size=batch_bytes)
        self._producer = await self._clients.enter_async_context(producer)

    async def close(self) -> None:
        # A producer that cannot deliver would block here indefinitely.
        await asyncio.wait(
            [asyncio.create_task(self._clients.aclose())], timeout=_CLOSE_TIMEOUT_SECONDS
        )

    def _get_max_message_bytes(self) -> int:
        allowed = int(self._config.get("max.message.bytes", UNLIMITED)) - _BATCH_OVERHEAD_BYTES
        return min(allowed, MAX_RECORD_BYTES)

    def validate_messages(
        self, messages: MessageBatch, create_error: Callable[[int, str], StreamPCAError]
    ) -> None:
        """Raise `create_error(line_number, reason)` if the topic would not retain a message."""
        sizes = list(map(len, messages.values))
        if messages.keys:
            sizes = [size + len(key) for size, key in zip(sizes, messages.keys, strict=True)]
        if (size := max(sizes)) > (limit := self._get_max_message_bytes()):
            raise create_error(
                messages.line_numbers[sizes.index(size)],
                f"its message has {size:,} bytes, and the limit is {limit:,}: send "
                "fewer --rows-per-message, fewer --fields, or --format float32",
            )
        if times := messages.timestamps:
            for timestamp_ms in (min(times), max(times)):
                if reason := self._find_timestamp_error(timestamp_ms):
                    raise create_error(messages.line_numbers[times.index(timestamp_ms)], reason)

    def _find_timestamp_error(self, timestamp_ms: int) -> str | None:
        if timestamp_ms < 0:
            return "Kafka has no timestamps before 1970: omit --time-field"
        config = self._config
        if not config:
            return None
        hint = "change that, send to a new topic, or omit --time-field"
        if config.get("message.timestamp.type", "CreateTime") != "CreateTime":
            return f"{self._topic} would replace its time (message.timestamp.type): {hint}"
        age_ms = time.time() * 1000 - timestamp_ms
        if 0 <= get_retention_ms(config) < age_ms:
            return f"{self._topic} would immediately delete a row this old (retention.ms): {hint}"
        distances = {MAX_TIMESTAMP_AGE: age_ms, MAX_TIMESTAMP_LEAD: -age_ms}
        if MAX_TIMESTAMP_AGE not in config:
            distances = {MAX_TIMESTAMP_DIFFERENCE: abs(age_ms)}
        for name, distance_ms in distances.items():
            if distance_ms > int(config.get(name, UNLIMITED)):
                return f"{self._topic} rejects a time so far from now ({name}): {hint}"
        return None

    def ensure_topic(
        self,
        n_partitions: int | None,
        event_times: bool = False,
        topic_config: Mapping[str, str] = {},
    ) -> None:
        if not self._n_partitions:
            config, tuning = (_EVENT_TIME_CONFIG, _EVENT_TIME_TUNING) if event_times else ({}, {})
            spec = TopicSpec(n_partitions or 1, {**config, **topic_config}, tuning)
            topics = self._runner.run(create_topics(self._cluster, {self._topic: spec}))
            self._runner.run(self._load_topic(topics[self._topic]))
            is_permanent = spec.config.get("retention.ms") == "-1"
            retention = " and unlimited retention" if is_permanent else ""
            logger.info(
                "%s is a new topic with %d partition(s)%s",
                self._topic,
                spec.n_partitions,
                retention,
            )
        if n_partitions not in (None, self._n_partitions):
            raise InvalidOptionsError(
                f"{self._topic} exists and has {self._n_partitions} partition(s): "
                "omit --partitions, or send to a new topic"
            )

    def send(self, messages: MessageBatch, spread: bool, rate: float | None) -> Iterator[int]:
        """Send at up to `rate` rows a second, and yield the count of acknowledged messages."""
        count = len(messages.values)
        rows_per_message = messages.n_rows / count
        step = count if rate is None else max(1, int(rate / rows_per_message / _SLICES_PER_SECOND))
        rows_before, send_time = self.n_rows, max(self._next_send_time, time.monotonic())
        for start in range(0, count, step):
            stop = min(start + step, count)
            time.sleep(max(0.0, send_time - time.monotonic()))
            self._runner.run(self._send(messages, range(start, stop), spread))
            self.n_messages += stop - start
            self.n_rows = rows_before + round(stop * rows_per_message)
            if rate is not None:
                self._next_send_time = send_time = (
                    send_time + (stop - start) * rows_per_message / rate
                )
            yield stop

    async def _send(self, messages: MessageBatch, indices: range, spread: bool) -> None:
        groups: Mapping[int, Sequence[int]] = {0: indices}
        count = self._n_partitions
        if messages.keys and count > 1:
            groups = keyed = defaultdict[int, list[int]](list)
            for index in indices:
                keyed[_hash_key(messages.keys[index]) % count].append(index)
        elif spread:
            firsts = range(min(count, len(indices)))
            groups = {(self.n_messages + first) % count: indices[first::count] for first in firsts}
        try:
            async with asyncio.timeout(_SEND_TIMEOUT_SECONDS):
                await asyncio.gather(
                    *(
                        send_records(
                            self._producer,
                            self._topic,
                            partition,
                            _take_items(messages.values, group),
                            _take_items(messages.keys, group),
                            _take_items(messages.timestamps, group),
                        )
                        for partition, group in groups.items()
                    )
                )
        except (KafkaError, TimeoutError) as error:
            failure = f"Kafka answered {type(error).__name__}"
            if isinstance(error, TimeoutError):
                failure = f"Kafka has not answered for {_SEND_TIMEOUT_SECONDS} s"
            raise UnavailableError(
                describe_kafka_error(error) or f"{failure}: check its brokers"
            ) from error


@contextmanager
def open_sender(connection: Connection, topic: str) -> Iterator[Sender]:
    with asyncio.Runner() as runner:
        sender = Sender(runner, connection, topic)
        try:
            runner.run(sender.connect())
            yield sender
        finally:
            runner.run(sender.close())


async def read_first_records(connection: Connection, topic: str, count: int) -> RecordBatch:
    """Return the `count` oldest committed records."""
    parts: list[RecordBatch] = []
    async with Cluster.open(connection) as cluster:
        if not await cluster.get_partitions(topic):
            raise UnavailableError(f"the topic {topic} does not exist: check -t and -b")
        async with aclosing(cluster.read_topic(topic)) as batches:
            async for batch in batches:
                parts.append(batch)
                if sum(map(len, parts)) >= count:
                    break
    if not any(parts):
        raise InvalidInputError(f"the topic {topic} has no records to show")
    return RecordBatch.join(parts).take(slice(count))
