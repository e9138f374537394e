"""Faust's aiokafka transport, changed to emit one event for each fetched batch.

It also reads only committed records, and takes each source partition's offset from a FetchPosition.
Faust's own transport follows the group's offsets, and resets them silently if out of range.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

import aiokafka
import faust
from aiokafka import TopicPartition
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from stream_pca.kafka.adapters.batches import Fetched, take_fetched, wait_for_fetch
from stream_pca.kafka.adapters.connections import configure_client
from stream_pca.kafka.adapters.consumers import set_fetch_limits
from stream_pca.kafka.adapters.fetch_position import MAX_FETCH_BYTES, MIN_FETCH_BYTES, FetchPosition

# Faust's services log under their class's module. This keeps them at Faust's log level.
logging.getLogger(__name__).parent = logging.getLogger("faust")

# A fetch has a fixed cost, so it is sized in records. Each model in a fetch costs a call
# into the engine, so a keyed pipeline needs more records to amortize that.
_FETCH_RECORDS, _KEYED_FETCH_RECORDS = 8000, 40_000
_FETCH_WAIT_SECONDS = 0.5


class _Thread(driver.AIOKafkaConsumerThread):
    _waker: asyncio.Future[None] | None = None
    _fetch_bytes = MIN_FETCH_BYTES

    @property
    def _batch_app(self) -> BatchApp:
        return cast(BatchApp, self.app)

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        conf = self.app.conf
        self._assignor = self.app.assignor
        # The metadata age bounds the time to detect partitions added to the input.
        options = {"metadata_max_age_ms": 5000, **self._batch_app.client_options}
        consumer = aiokafka.AIOKafkaConsumer(
            **options,
            group_id=conf.id,
            partition_assignment_strategy=[self._assignor],
            enable_auto_commit=False,
            isolation_level="read_committed",
            auto_offset_reset="earliest",  # table recovery seeks to before the first offset
            session_timeout_ms=int(conf.broker_session_timeout * 1000),
            heartbeat_interval_ms=int(conf.broker_heartbeat_interval * 1000),
            rebalance_timeout_ms=60_000,
            max_poll_interval_ms=2**31 - 1,
        )
        configure_client(consumer)
        return consumer

    def wake_consumer(self) -> None:
        def notify() -> None:
            if self._waker is not None and not self._waker.done():
                self._waker.set_result(None)

        if not self.thread_loop.is_closed():
            self.thread_loop.call_soon_threadsafe(notify)

    def request_rejoin(self) -> None:
        self.thread_loop.call_soon_threadsafe(self._ensure_consumer()._coordinator.request_rejoin)

    def get_group_error(self) -> BaseException | None:
        """aiokafka raises this only from a fetch, and Faust fetches nothing until it has joined."""
        coordinator = self._consumer and self._consumer._coordinator
        return cast(BaseException | None, coordinator and coordinator._pending_exception)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would report each partition that is paused for backpressure as stuck."""

    async def _fetch_records(  # type: ignore[override]
        self, consumer: Any, active_partitions: set[TP], timeout: float, max_records: int
    ) -> Mapping[TP, list[ConsumerMessage]]:
        deadline = self.thread_loop.time() + timeout
        while self.consumer.flow_active and not consumer._closed:
            self._waker = self.thread_loop.create_future()
            self._apply_backpressure(consumer, active_partitions)
            if results := take_fetched(consumer):
                events = {TP(*tp): self._build_messages(tp, item) for tp, item in results.items()}
                self._apply_backpressure(consumer, active_partitions)
                return events
            if (remaining := deadline - self.thread_loop.time()) <= 0:
                break
            await wait_for_fetch(consumer, remaining, self._waker)
        return {}

    def _apply_backpressure(self, consumer: Any, active_partitions: set[TP]) -> None:
        """Seek new positions, and pause each partition whose task has enough buffered."""
        subscription, positions = consumer._subscription, self._batch_app.fetch_positions
        if subscription.reassignment_in_progress:
            return
        can_wait = positions and all(position.needs_fetch for position in list(positions.values()))
        wait_seconds, topics = (
            _FETCH_WAIT_SECONDS if can_wait else 0,
            {p.topic for p in list(positions)},
        )
        set_fetch_limits(consumer, wait_seconds, self._fetch_bytes, topics)
        changelog_topics = self.app.tables.changelog_topics
        for partition in consumer.assignment():
            state = subscription.subscription.assignment.state_value(partition)
            should_fetch = partition in active_partitions and partition.topic in changelog_topics
            if (position := positions.get(partition)) is not None:
                position.fetch_bytes = self._fetch_bytes
                if not position.has_seeked:
                    consumer.seek(partition, position.offset)
                    position.has_seeked = True
                is_at_position = state.has_valid_position and state.position == position.offset
                if not is_at_position:
                    position.on_position_mismatch()
                should_fetch = is_at_position and position.needs_fetch
            if should_fetch == state.paused:
                (consumer.resume if should_fetch else consumer.pause)(partition)

    def _build_messages(self, partition: TopicPartition, fetched: Fetched) -> list[ConsumerMessage]:
        app = self._batch_app

        def build_message(offset: int, key: Any, value: Any) -> ConsumerMessage:
            return ConsumerMessage(
                *(partition.topic, partition.partition, offset),
                timestamp=0.0,
                timestamp_type=0,
                headers=None,
                key=key,
                value=value,
                checksum=None,
                serialized_key_size=0,
                serialized_value_size=0,
                tp=TP(*partition),
                generation_id=app.consumer_generation_id,
            )

        if partition.topic in app.tables.changelog_topics:
            app.loop.call_soon_threadsafe(app.on_changelog_fetched)
            batch = fetched.batch
            columns = batch.offsets.tolist(), batch.keys, batch.values
            return list(map(build_message, *columns, strict=True))
        position = app.fetch_positions.get(partition)
        if position is None or not position.has_seeked:
            return []
        if partition.topic == app.input_topic and fetched.is_behind and len(fetched):
            target_bytes = app.fetch_record_count * fetched.n_bytes // len(fetched)
            self._fetch_bytes = min(max(target_bytes, MIN_FETCH_BYTES), MAX_FETCH_BYTES)
        position.record_fetch(fetched.end, fetched.n_bytes)
        return [build_message(fetched.end, None, (position, fetched))]


class _Consumer(driver.Consumer):
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        self._read_offset.pop(tp, None)  # Faust would drop records below its own read offset
        return cast(ConsumerMessage, record)

    async def _wait_next_records(self, timeout: float) -> tuple[Any, Any]:
        # The base method sleeps for a second whenever no partition is active.
        if not self.flow_active:
            await self.wait(self.can_resume_flow)  # type: ignore[arg-type]
        active = self._get_active_partitions()
        return await self._getmany(active, timeout), active

    async def perform_seek(self) -> None:
        """Each FetchPosition determines its own offset."""

    def resume_partitions(self, tps: Any) -> None:
        super().resume_partitions(tps)
        self._thread.wake_consumer()

    def stop_flow(self) -> None:
        super().stop_flow()
        self._thread.wake_consumer()


class _Producer(driver.Producer):
    def _settings_auth(self) -> Mapping[str, Any]:
        options = cast(BatchApp, self.app).producer_options
        return {**options, "enable_idempotence": True, "acks": "all"}

    def _new_producer(self, transactional_id: str | None = None) -> aiokafka.AIOKafkaProducer:
        producer = super()._new_producer(transactional_id)
        configure_client(producer)
        return producer


class _Transport(driver.Transport):
    Consumer = _Consumer
    Producer = _Producer


class _Tables(TableManager):
    async def on_start(self) -> None:
        # The base method first sleeps for a second, to wait for table declarations.
        await self._update_channels()
        await self.recovery.start()


class BatchApp(faust.App):
    """The value of an event from a source topic is a `(FetchPosition, Fetched)` pair."""

    def __init__(
        self,
        id: str,
        input_topic: str,
        client_options: Mapping[str, Any],
        producer_options: Mapping[str, Any],
        *,
        is_keyed: bool,
        **settings: Any,
    ) -> None:
        super().__init__(id, TableManager=_Tables, **settings)
        self.input_topic = input_topic
        self.client_options, self.producer_options = client_options, producer_options
        self.fetch_record_count = _KEYED_FETCH_RECORDS if is_keyed else _FETCH_RECORDS
        self.fetch_positions: dict[TopicPartition, FetchPosition] = {}
        self.on_table_recovered: Callable[[], None] = lambda: None
        self.on_changelog_fetched: Callable[[], None] = lambda: None

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker, self)

    _new_producer_transport = _new_transport

    def _create_directories(self) -> None:
        """The table is in memory, and the file system may be read-only."""

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        self.on_table_recovered()

    def wake_consumer(self) -> None:
        """Make the consumer's thread reevaluate `fetch_positions`."""
        cast(_Consumer, self.consumer)._thread.wake_consumer()

    def get_group_error(self) -> BaseException | None:
        return cast(_Consumer, self.consumer)._thread.get_group_error()

    def request_rejoin(self) -> None:
        cast(_Consumer, self.consumer)._thread.request_rejoin()
