"""Connection handling for aiokafka clients. It is installed per client, never per process.

aiokafka keeps a connection that has gone silent, serializes all connection attempts behind one
lock, ignores `throttle_time_ms`, and auto-creates every topic whose metadata it requests.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

from stream_pca.kafka.adapters.batches import FlatProduceRequest
from stream_pca.kafka.adapters.consumers import PromptConsumer

logger = logging.getLogger(__name__)

# A connection with a pending request is closed after this long without a byte in either direction.
SILENCE_TIMEOUT_SECONDS = 10
_WATCHDOG_INTERVAL_SECONDS = 0.5
_AVOID_BROKER_SECONDS = 60
_THROTTLE_LOG_INTERVAL_SECONDS = 30
# At the default of 64 KiB, the transport pauses and resumes dozens of times in each response.
_READER_LIMIT_BYTES = 64 * 2**20
_UNLIMITED_TIMEOUT_MS = 2**31 - 1
_CONNECTION_OPTIONS = (
    "client_id", "ssl_context", "security_protocol", "sasl_mechanism", "sasl_plain_username",
    "sasl_plain_password", "sasl_kerberos_service_name", "sasl_kerberos_domain_name",
    "sasl_oauth_token_provider",
)  # fmt: skip

type Address = tuple[str, int]


class BrokerHealth:
    """Timeouts and throttling, shared by all clients so that each need not rediscover them."""

    def __init__(self) -> None:
        self.timed_out_at: dict[Address, float] = {}
        self.on_throttled: Callable[[float], None] = lambda seconds: None
        self._throttle_logged_at = float("-inf")

    def is_unresponsive(self, address: Address) -> bool:
        timed_out_at = self.timed_out_at.get(address, float("-inf"))
        return time.monotonic() - timed_out_at < _AVOID_BROKER_SECONDS

    def record_throttle(self, address: Address, request_name: str, seconds: float) -> None:
        self.on_throttled(seconds)
        if time.monotonic() - self._throttle_logged_at >= _THROTTLE_LOG_INTERVAL_SECONDS:
            self._throttle_logged_at = time.monotonic()
            logger.warning(
                "broker %s:%d throttled a %s for %.1f s: a client quota limits throughput",
                *(*address, request_name, seconds),
            )


broker_health = BrokerHealth()


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    responded_at = throttled_until = 0.0

    async def connect(self) -> None:
        try:
            async with asyncio.timeout(SILENCE_TIMEOUT_SECONDS):
                await super().connect()
        except TimeoutError:
            broker_health.timed_out_at[self.host, self.port] = time.monotonic()
            raise
        self._reader._limit = _READER_LIMIT_BYTES
        self._close_if_silent((0, 0, 0), 0)

    def send(self, request: Any, expect_response: bool = True) -> Any:
        is_produce = isinstance(request, ProduceRequest)
        return super().send(FlatProduceRequest(request) if is_produce else request, expect_response)

    def _handle_frame(self, frame: bytes) -> None:
        self.responded_at = time.monotonic()
        super()._handle_frame(frame)

    @property
    def is_stale(self) -> bool:
        """Whether it is idle, and another connection to its broker has since timed out."""
        timed_out_at = broker_health.timed_out_at.get((self.host, self.port), 0)
        return not self._requests and self.responded_at < timed_out_at

    def _close_if_silent(self, previous: tuple[float, ...], silent_seconds: float) -> None:
        """Silence is counted in ticks, so a suspended process does not time out on resuming."""
        if self._reader is None:
            return
        transport = self._writer.transport
        activity = self.responded_at, len(self._reader._buffer), transport.get_write_buffer_size()
        is_waiting = self._requests and time.monotonic() > self.throttled_until
        # A further request only adds to the write buffer, which does not count as activity.
        is_silent = activity[:2] == previous[:2] and activity[2] >= previous[2]
        interval = _WATCHDOG_INTERVAL_SECONDS
        silent_seconds = silent_seconds + interval if is_waiting and is_silent else 0
        if silent_seconds < SILENCE_TIMEOUT_SECONDS:
            self._loop.call_later(interval, self._close_if_silent, activity, silent_seconds)
            return
        broker_health.timed_out_at[self.host, self.port] = time.monotonic()
        self.close(CloseReason.CONNECTION_TIMEOUT, TimeoutError("the broker did not respond"))
        transport.abort()  # a graceful close would wait to flush the write buffer


class ResilientClient(AIOKafkaClient):  # type: ignore[misc]
    is_closed = False
    throttled_seconds = 0.0
    connect_locks: dict[tuple[int, ConnectionGroup], asyncio.Lock]
    _sync_task: asyncio.Task[None] | None

    async def bootstrap(self) -> None:
        addresses = [(host, port) for host, port, _ in self.hosts]
        for address in sorted(addresses, key=broker_health.is_unresponsive):
            try:
                connection = await self._connect(address, None)
                try:
                    self.cluster.update_metadata(await connection.send(MetadataRequest([])))
                finally:
                    connection.close()
            except OSError, KafkaError:
                continue
            if self.cluster.brokers():
                self._sync_task = self._sync_task or asyncio.create_task(self._md_synchronizer())
                return
        raise KafkaConnectionError(f"no bootstrap server responded: {self._bootstrap_servers}")

    async def close(self) -> None:
        self.is_closed = True  # aiokafka's background tasks would otherwise reconnect
        for connection in self._conns.values():
            if connection.connected() and connection._requests:
                connection._writer.transport.abort()
        await super().close()
        if self._md_update_fut is not None:
            self._md_update_fut.cancel()  # releases the tasks that await a metadata update

    def get_random_node(self) -> int | None:
        return next(iter(self._rank_nodes()), None)

    async def send(
        self, node_id: int, request: Any, *, group: ConnectionGroup = ConnectionGroup.DEFAULT
    ) -> Any:
        response = await super().send(node_id, request, group=group)
        seconds = getattr(response, "throttle_time_ms", 0) / 1000
        if seconds and (connection := self._conns.get((node_id, group))):
            # The broker responds at once, and then reads nothing from this connection that long.
            connection.throttled_until = time.monotonic() + seconds
            self.throttled_seconds += seconds
            address = connection.host, connection.port
            broker_health.record_throttle(address, type(request).__name__, seconds)
        return response

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        request = MetadataRequest(list(topics) if topics else None, allow_auto_topic_creation=False)
        for node_id in self._rank_nodes():
            try:
                connection = await self._get_conn(node_id)
                metadata = connection and await connection.send(request)
            except KafkaError:
                continue
            if metadata is not None and metadata.brokers:
                cluster_metadata.update_metadata(metadata)
                return True
        cluster_metadata.failed_update(None)
        return False

    async def _get_conn(
        self, node_id: int, *, group: ConnectionGroup = ConnectionGroup.DEFAULT
    ) -> _Connection | None:
        key = node_id, group
        async with self.connect_locks[key]:
            connection: _Connection | None = self._conns.get(key)
            if connection is not None:
                if connection.connected() and not connection.is_stale:
                    return connection
                self._conns.pop(key).close()
            if not self.is_closed and (broker := self.cluster.broker_metadata(node_id)):
                try:
                    address = broker.host, broker.port
                    connection = await self._connect(address, self._on_connection_closed)
                except (OSError, KafkaError) as error:
                    logger.debug("cannot connect to broker %s: %r", node_id, error)
                else:
                    if not self.is_closed:
                        self._conns[key] = connection
                        return connection
                    connection.close()
        self.force_metadata_update()
        return None

    async def _connect(self, address: Address, on_close: Any) -> _Connection:
        connection = _Connection(
            *address,
            **{name: getattr(self, f"_{name}") for name in _CONNECTION_OPTIONS},
            request_timeout_ms=_UNLIMITED_TIMEOUT_MS,  # the silence timeout replaces it
            max_idle_ms=self._connections_max_idle_ms,
            on_close=on_close,
        )
        await connection.connect()
        return connection

    def _rank_nodes(self) -> list[int]:
        """Node ids in random order, with recently unresponsive brokers last."""
        brokers = list(self.cluster.brokers())
        random.shuffle(brokers)
        brokers.sort(key=lambda broker: broker_health.is_unresponsive((broker.host, broker.port)))
        return [broker.nodeId for broker in brokers]


class SharedConnections:
    """One set of broker connections for several clients, which must all be closed together."""

    def __init__(self) -> None:
        self._connections: dict[tuple[int, ConnectionGroup], _Connection] = {}
        self._locks: dict[tuple[int, ConnectionGroup], asyncio.Lock] = defaultdict(asyncio.Lock)

    def add_client(self, client: ResilientClient) -> None:
        """Call this before the client starts."""
        client._conns, client.connect_locks = self._connections, self._locks


class _TransactionManager(TransactionManager):  # type: ignore[misc]
    def increment_sequence_number(self, tp: TopicPartition, increment: int) -> None:
        """Kafka wraps sequence numbers to 0; aiokafka wraps them to -2**31."""
        self._sequence_numbers[tp] = (self._sequence_numbers[tp] + increment) % 2**31


def configure_client(owner: Any, client_class: type[ResilientClient] = ResilientClient) -> None:
    """Install this module's behaviour on a consumer, producer or admin client, before `start`."""
    is_producer = isinstance(owner, AIOKafkaProducer)
    client = owner.client if is_producer else owner._client
    client.__class__ = client_class
    client.connect_locks = defaultdict(asyncio.Lock)
    if isinstance(owner, AIOKafkaConsumer):
        owner.__class__ = PromptConsumer
    if is_producer and owner._txn_manager is not None:
        owner._txn_manager.__class__ = _TransactionManager
