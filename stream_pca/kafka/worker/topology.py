"""The Faust app: a route agent, a learn agent, and a table of checkpoints."""

import asyncio
from collections.abc import AsyncIterator, Callable, MutableMapping
from typing import Any, NoReturn, cast

import faust
from aiokafka import TopicPartition

from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters.batches import BATCH_BYTES, Fetched
from stream_pca.kafka.adapters.faust_transport import BatchApp
from stream_pca.kafka.adapters.fetch_position import FetchPosition
from stream_pca.kafka.client.connection import describe_kafka_error
from stream_pca.kafka.pipeline.context import PipelineContext

_GROUP_ERROR_POLL_SECONDS = 0.5


class Topology:
    """Both agents pass each batch to `on_fetched`, which must not block other partitions."""

    def __init__(
        self,
        context: PipelineContext,
        session_timeout: float,
        on_fetched: Callable[[TopicPartition, FetchPosition, Fetched], None],
    ) -> None:
        names, connection = context.names, context.cluster.connection
        self.app = app = BatchApp(
            names.pipeline,
            context.input_topic,
            connection.client_options(),
            connection.producer_options(),
            is_keyed=bool(context.engine_factory.settings.input.model_by),
            store="memory://",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            broker_commit_interval=3600,  # tasks commit offsets; Faust has none to commit
            broker_session_timeout=session_timeout,
            broker_heartbeat_interval=min(1, session_timeout / 3),
            producer_max_request_size=2 * BATCH_BYTES,
        )

        def declare_topic(name: str, **options: Any) -> Any:
            return app.topic(
                name, key_serializer="raw", value_serializer="raw", acks=False, **options
            )

        async def dispatch_events(events: AsyncIterator[Any]) -> None:
            async for event in events:
                on_fetched(event.message.tp, *event.message.value)

        changelog = declare_topic(names.checkpoints, allow_empty=True)
        self._table = app.Table("checkpoints", changelog_topic=changelog, recovery_buffer_size=8)

        @app.agent(declare_topic(context.input_topic))
        async def route(batches: faust.StreamT[Any]) -> None:
            await dispatch_events(batches.events())

        @app.agent(declare_topic(names.journal))
        async def learn(batches: faust.StreamT[Any]) -> None:
            await dispatch_events(batches.events())

    @property
    def checkpoint_table(self) -> MutableMapping[bytes, bytes]:
        return cast(MutableMapping[bytes, bytes], self._table.data)

    async def write_checkpoint_record(
        self, partition: int, key: bytes, value: bytes | None
    ) -> None:
        changelog = self._table.changelog_topic
        await (await changelog.send(key=key, value=value, partition=partition, force=True))

    async def run(self) -> NoReturn:
        """Raise UnavailableError when Faust crashes or the group rejects this member."""
        app_task = asyncio.create_task(self._run_app())
        while not (await asyncio.wait([app_task], timeout=_GROUP_ERROR_POLL_SECONDS))[0]:
            if (error := self.app.get_group_error()) and (message := describe_kafka_error(error)):
                raise UnavailableError(message)
        app_task.result()
        reason = self.app.crash_reason
        raise UnavailableError(
            (reason and describe_kafka_error(reason))
            or f"Faust stopped with {reason!r}: check the brokers, then start again"
        )

    async def _run_app(self) -> None:
        await self.app.start()
        await self.app.wait_until_stopped()
