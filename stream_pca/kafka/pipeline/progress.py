"""The committed position of each source partition, and its stored format."""

from collections.abc import Collection

import msgspec
from aiokafka import TopicPartition

from stream_pca.engine.factory import REVISION
from stream_pca.engine.storage.versions import check_format_version
from stream_pca.errors import InvalidInputError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.pipeline.names import TopicNames

FORMAT_VERSION = 1
# The stored key of each attribute, by format version.
_KEYS = {
    1: {
        "pipeline_id": "pipeline_id",
        "topic_id": "topic_id",
        "offset": "offset",
        "version_high_watermark": "top_version",
        "is_published": "published",
        "engine_revision": "revision",
    }
}


class Progress(msgspec.Struct, frozen=True):
    """The position of one source partition after a transaction.

    It is committed twice: as the metadata of the group's offset, which is quick to fetch, and to a
    compacted topic, which does not expire and is unaffected by an offset reset.
    """

    pipeline_id: str
    topic_id: str
    offset: int  # the next offset to process
    version_high_watermark: int = 0
    is_published: bool = False  # whether every model's latest version is in the components topic
    engine_revision: int = REVISION


def encode_progress_key(partition: TopicPartition) -> bytes:
    return f"{partition.topic}/{partition.partition}".encode()


def encode_progress(progress: Progress) -> bytes:
    fields = {key: getattr(progress, name) for name, key in _KEYS[FORMAT_VERSION].items()}
    return msgspec.json.encode(fields | {"format": FORMAT_VERSION})


def decode_progress(payload: str | bytes, location: str) -> Progress:
    """Raise InvalidInputError, naming `location`, unless `payload` has exactly a version's keys."""
    try:
        fields = msgspec.json.decode(payload, type=dict)
        version = msgspec.convert(fields.pop("format", None), int)
        check_format_version(location, version, FORMAT_VERSION)
        keys = _KEYS[version]
        if mismatched_keys := fields.keys() ^ keys.values():
            raise msgspec.ValidationError(f"missing or unknown keys {sorted(mismatched_keys)}")
        return msgspec.convert({name: fields[key] for name, key in keys.items()}, Progress)
    except msgspec.DecodeError as error:
        raise InvalidInputError(
            f"{location} is unreadable ({error}), so the committed position is unknown: "
            "start a pipeline with a new --name"
        ) from error


async def read_progress(
    cluster: Cluster,
    names: TopicNames,
    pipeline_id: str,
    partitions: Collection[TopicPartition],
    *,
    is_fenced: bool = False,
) -> tuple[dict[TopicPartition, Progress], set[TopicPartition]]:
    """Return each partition's progress, if any, and the partitions with no valid group offset.

    With `is_fenced`, wait until the group coordinator has applied the last transaction.
    """
    progress_by_partition = {}
    group_offset_errors = {}
    group_offsets = await cluster.get_committed_offsets(
        names.pipeline, partitions, require_stable=is_fenced
    )
    for partition, (offset, metadata) in group_offsets.items():
        if not (metadata or "").startswith("{"):
            continue  # absent, or set by an offset reset
        location = f"the offset of group {names.pipeline} for {format_partition(partition)}"
        try:
            progress = decode_progress(metadata, location)
        except InvalidInputError as error:
            group_offset_errors[partition] = error
            continue
        if (progress.pipeline_id, progress.offset) == (pipeline_id, offset):
            progress_by_partition[partition] = progress
    missing_group_offsets = set(partitions) - progress_by_partition.keys()
    table = await cluster.read_table(names.progress) if missing_group_offsets else {}
    for partition in missing_group_offsets:
        if payload := table.get(encode_progress_key(partition)):
            location = f"the record in {names.progress} for {format_partition(partition)}"
            if (progress := decode_progress(payload, location)).pipeline_id == pipeline_id:
                progress_by_partition[partition] = progress
        elif partition in group_offset_errors:
            raise group_offset_errors[partition]
    return progress_by_partition, missing_group_offsets


def format_partition(partition: TopicPartition) -> str:
    return f"partition {partition.partition} of {partition.topic}"
