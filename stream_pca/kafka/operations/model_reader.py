"""Reads a pipeline's models from its components topic."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.model.projection import Projection
from stream_pca.records import chunking
from stream_pca.records.messages import Pinned


class _VersionFields(msgspec.Struct):
    version: int
    pinned: Pinned | None = None
    time: int | None = None
    unit_length: bool = False


_decode_version_fields = msgspec.json.Decoder(_VersionFields).decode


class PublishedModels:
    """The latest components message under each key of the components topic."""

    def __init__(self, messages: Mapping[bytes, bytes]) -> None:
        self._messages = messages

    def get_latest_messages(self) -> dict[str, bytes]:
        """Return the latest message of each model, sorted by model id."""
        keys = sorted(filter(chunking.is_latest, self._messages))
        return {key.decode(): self._messages[key] for key in keys}

    def get_latest_message(self, model: str) -> bytes:
        if model.encode() not in self._messages:
            raise InvalidOptionsError(f"no model {model!r} has been published: see `model list`")
        return self._messages[model.encode()]

    def get_projection(self, model: str, version: int | None) -> Projection:
        """Return `version` of `model`. The default is the version that scores come from."""
        if version is not None and chunking.build_pinned_key(model, version) in self._messages:
            pinned = Projection.from_json(self._messages[chunking.build_pinned_key(model, version)])
            # Release 0.1.0 did not record `unit_length` in a pinned version.
            fields = _decode_version_fields(self._messages.get(model.encode(), b'{"version":0}'))
            return pinned.replace(unit_length=pinned.unit_length or fields.unit_length)
        message = self.get_latest_message(model)
        latest = _decode_version_fields(message)
        if version is None and latest.pinned is not None:
            return self.get_projection(model, latest.pinned.version)
        if version not in (None, latest.version):
            raise InvalidOptionsError(
                f"--version {version} is not retained: give a version that was pinned, "
                f"or the latest ({latest.version})"
            )
        return Projection.from_json(message)


async def require_output_topic(cluster: Cluster, topic: str) -> None:
    if not await cluster.describe_topics(topic):
        raise UnavailableError(f"there is no topic {topic}: check the pipeline's name")


async def read_published_models(cluster: Cluster, names: TopicNames) -> PublishedModels:
    await require_output_topic(cluster, names.components)
    reassembler = chunking.ChunkReassembler()
    messages: dict[bytes, bytes] = {}
    async for batch in cluster.read_topic(names.components):
        for key, value in zip(batch.keys, batch.values, strict=True):
            if key is None or chunking.is_history(key):
                continue
            if value is None:
                messages.pop(key, None)
            elif message := reassembler.add(key, value):
                messages[key] = message
    return PublishedModels(messages)


async def read_projection_at(
    cluster: Cluster, names: TopicNames, model: str, time_ms: int
) -> Projection:
    """Return the latest retained version of `model` whose rows all precede `time_ms`."""
    await require_output_topic(cluster, names.components)
    reassembler, prefix = chunking.ChunkReassembler(), chunking.build_history_prefix(model)
    best: tuple[int, bytes] | None = None
    first_time_ms, latest_message = None, None
    async for batch in cluster.read_topic(names.components):
        for key, value in zip(batch.keys, batch.values, strict=True):
            if key is None or not (message := reassembler.add(key, value)):
                continue
            if key == model.encode():
                latest_message = message
            elif key.startswith(prefix):
                recorded_ms = int(key.removeprefix(prefix))
                first_time_ms = recorded_ms if first_time_ms is None else first_time_ms
                if recorded_ms < time_ms and (best is None or recorded_ms >= best[0]):
                    best = recorded_ms, message
    # Superseded messages under the model's own key are ignored, because compaction removes them.
    latest_ms = _decode_version_fields(latest_message).time if latest_message else None
    is_latest_usable = (
        latest_ms is not None and (best[0] if best else latest_ms) <= latest_ms < time_ms
    )
    if latest_message and is_latest_usable:
        return Projection.from_json(latest_message)
    if best:
        return Projection.from_json(best[1])
    if first_time_ms is None:
        raise InvalidOptionsError(
            f"model {model!r} has no history for --at: check --id, or replay the topic under a "
            "new --name with --history-every"
        )
    first_time = np.datetime_as_string(np.datetime64(first_time_ms, "ms"), timezone="UTC")
    raise InvalidOptionsError(
        f"--at must be after {first_time}, when model {model!r} was first recorded"
    )


def read_models(
    bootstrap_servers: str, name: str, properties: Mapping[str, str] | None = None
) -> dict[str, Projection]:
    """Return the latest version of each model of the pipeline `name`, by model id.

    `properties` are Kafka client properties with librdkafka's names, as for `-X`.
    """

    async def read() -> PublishedModels:
        async with Cluster.open(Connection.parse(bootstrap_servers, properties or {})) as cluster:
            return await read_published_models(cluster, TopicNames(name))

    with ThreadPoolExecutor(1) as executor:  # the calling thread may already run an event loop
        messages = executor.submit(asyncio.run, read()).result().get_latest_messages()
    return {model: Projection.from_json(message) for model, message in messages.items()}
