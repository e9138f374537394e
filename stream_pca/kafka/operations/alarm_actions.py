"""Acknowledgements and shelves: the records of a pipeline's compacted alarm-actions topic."""

import asyncio
from collections.abc import Mapping, Sequence

import msgspec
from aiokafka.errors import KafkaError

from stream_pca.kafka.adapters.batches import BATCH_BYTES, send_records
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.client.topic_creation import TopicSpec, create_topics
from stream_pca.kafka.pipeline.names import TopicNames

FORMAT_VERSION = 1
_WRITE_TIMEOUT_SECONDS = 30


class _Action(msgspec.Struct, frozen=True, kw_only=True, tag_field="action"):
    created_at: int  # Unix milliseconds
    user: str
    note: str = ""
    format: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if self.format != FORMAT_VERSION:
            raise ValueError(f"unknown alarm action format {self.format}: upgrade stream-pca")


class Acknowledgement(_Action, frozen=True, kw_only=True, tag="ack"):
    alarm_id: str


class Shelf(_Action, frozen=True, kw_only=True, tag="shelve"):
    """Suppresses notifications of a model's alarms of one kind, including those raised later."""

    model: str
    kind: str
    until: int

    def covers(self, time_ms: int) -> bool:
        return self.created_at <= time_ms < self.until


type AlarmAction = Acknowledgement | Shelf


def decode_action(value: bytes) -> AlarmAction:
    action: AlarmAction = msgspec.json.decode(value, type=Acknowledgement | Shelf)
    return action


def _build_key(action: AlarmAction) -> bytes:
    if isinstance(action, Acknowledgement):
        return f"ack/{action.alarm_id}".encode()
    return f"shelve/{action.kind}/{action.model}".encode()


async def append_actions(
    cluster: Cluster,
    names: TopicNames,
    actions: Sequence[AlarmAction],
    topic_config: Mapping[str, str],
) -> None:
    """Return once the broker has stored `actions`. The first call creates the topic."""
    topic = names.alarm_actions
    if not await cluster.describe_topics(topic):
        config = {**topic_config, "cleanup.policy": "compact"}
        await create_topics(cluster, {topic: TopicSpec(1, config)})
    values, keys = list(map(msgspec.json.encode, actions)), list(map(_build_key, actions))

    async def write_actions() -> None:
        async with (
            cluster.connection.producer(max_batch_size=BATCH_BYTES) as producer,
            asyncio.timeout(_WRITE_TIMEOUT_SECONDS),
        ):
            await send_records(producer, topic, 0, values, keys)

    # A repeated record has the same key and value, so a retry is safe.
    await retry(write_actions, KafkaError, timeout=_WRITE_TIMEOUT_SECONDS)
