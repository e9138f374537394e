"""A pipeline's settings, stored as a log in which the first record of each revision wins."""

import asyncio
from typing import Any

import msgspec
from aiokafka.errors import KafkaError

from stream_pca.engine.settings import Settings, compute_digest
from stream_pca.engine.storage.settings_format import decode_settings, encode_settings
from stream_pca.engine.storage.versions import check_format_version
from stream_pca.errors import InvalidInputError, UnavailableError
from stream_pca.kafka.adapters.batches import BATCH_BYTES, send_records
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.records.chunking import MAX_RECORD_BYTES

FORMAT_VERSION = 2
_SETTINGS_KEY = b"settings"
_CHUNK_BYTES = MAX_RECORD_BYTES - 1000
_WRITE_TIMEOUT_SECONDS = 30


class ReplayRange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The first offset and the end offset of each input partition."""

    starts: list[int] = msgspec.field(name="starts")
    ends: list[int] = msgspec.field(name="ends")
    topic_id: str = msgspec.field(name="topic_id")
    file: str | None = msgspec.field(name="file", default=None)
    finished: bool = msgspec.field(name="finished", default=False)


class SettingsRecord(msgspec.Struct, frozen=True, kw_only=True):
    revision: int = 0
    id: str  # distinguishes this pipeline's offsets from those of an earlier one with its name
    progress_topic_id: str
    settings: Settings
    replay: ReplayRange | None = None  # set until a worker takes the pipeline over


class _VersionHeader(msgspec.Struct):
    version: int = msgspec.field(name="format")


class _StoredRecord(_VersionHeader, forbid_unknown_fields=True):
    """Versions 1 and 2, which differ only in the keys of `settings`."""

    revision: int = msgspec.field(name="revision")
    id: str = msgspec.field(name="id")
    progress_topic_id: str = msgspec.field(name="progress_topic_id")
    settings: dict[str, Any] = msgspec.field(name="settings")
    replay: ReplayRange | None = msgspec.field(name="replay")


def encode_settings_record(record: SettingsRecord) -> bytes:
    fields = msgspec.structs.asdict(record)
    fields["settings"] = encode_settings(record.settings)
    return msgspec.json.encode(_StoredRecord(version=FORMAT_VERSION, **fields))


def decode_settings_record(value: bytes) -> SettingsRecord:
    """Read any released version. A missing or unknown key raises InvalidInputError."""
    try:
        version = msgspec.json.decode(value, type=_VersionHeader).version
        check_format_version("the settings record", version, FORMAT_VERSION)
        stored = msgspec.json.decode(value, type=_StoredRecord)
    except msgspec.DecodeError as error:
        raise InvalidInputError(
            f"invalid record in the pipeline's settings topic ({error}): choose another --name"
        ) from error
    return SettingsRecord(
        revision=stored.revision,
        id=stored.id,
        progress_topic_id=stored.progress_topic_id,
        settings=decode_settings(stored.settings, version),
        replay=stored.replay,
    )


async def read_settings(
    cluster: Cluster, names: TopicNames
) -> tuple[SettingsRecord | None, bytes | None]:
    """Return the current settings record and the content of its initial model file."""
    current: SettingsRecord | None = None
    model_chunks: dict[bytes, bytes] = {}
    async for batch in cluster.read_topic(names.settings):
        for key, value in zip(batch.keys, batch.values, strict=True):
            if key == _SETTINGS_KEY and value:
                record = decode_settings_record(value)
                if record.revision == (0 if current is None else current.revision + 1):
                    current = record
            elif key and value:
                model_chunks[key] = value
    if current is None or current.settings.initial_model_digest is None:
        return current, None
    digest = current.settings.initial_model_digest.encode()
    return current, b"".join(chunk for key, chunk in sorted(model_chunks.items()) if digest in key)


async def require_settings(
    cluster: Cluster, names: TopicNames
) -> tuple[SettingsRecord, bytes | None]:
    record, initial_model = await read_settings(cluster, names)
    if record is None:
        raise UnavailableError(
            f"there is no pipeline named {names.pipeline}: check --topic or --name"
        )
    return record, initial_model


async def read_input_topic(connection: Connection, names: TopicNames) -> str | None:
    async with Cluster.open(connection) as cluster:
        record, _ = await read_settings(cluster, names)
    return record.settings.topic if record else None


async def append_revision(
    cluster: Cluster, names: TopicNames, record: SettingsRecord, initial_model: bytes | None = None
) -> None:
    """Append `record`. A concurrent writer may win the revision, so read the settings again."""
    entries = {}
    if initial_model is not None:
        digest = compute_digest(initial_model)
        for start in range(0, len(initial_model), _CHUNK_BYTES):
            key = f"model/{digest}/{start:012}".encode()
            entries[key] = initial_model[start : start + _CHUNK_BYTES]
    entries[_SETTINGS_KEY] = encode_settings_record(record)

    async def write_entries() -> None:
        async with cluster.connection.producer(max_batch_size=BATCH_BYTES) as producer:
            for key, value in entries.items():
                async with asyncio.timeout(_WRITE_TIMEOUT_SECONDS):
                    await send_records(producer, names.settings, 0, [value], [key])

    # Readers ignore a repeated revision, so a retry is safe.
    await retry(write_entries, KafkaError, timeout=_WRITE_TIMEOUT_SECONDS)


async def revise_settings(
    cluster: Cluster, names: TopicNames, record: SettingsRecord, **changes: object
) -> None:
    revised = msgspec.structs.replace(record, revision=record.revision + 1, **changes)
    await append_revision(cluster, names, revised)
