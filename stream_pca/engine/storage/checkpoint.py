"""Checkpoints as entries of a key-value table: in parts, under keys that are written only once."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from stream_pca.engine.storage import version_1
from stream_pca.engine.storage.versions import check_format_version
from stream_pca.errors import InvalidInputError
from stream_pca.records.chunking import MAX_RECORD_BYTES

FORMAT_VERSION = 2

_HEADER = struct.Struct("<HII")  # format version, part count, CRC-32 of the payload
_PART_BYTES = MAX_RECORD_BYTES - 1000


class CheckpointId(NamedTuple):
    """Identifies a checkpoint. A later checkpoint sorts higher."""

    offset: int  # the state includes all records below this offset
    id: str  # unique, and increasing with time


class CorruptCheckpointError(Exception):
    """A checkpoint is unusable. The message completes "the checkpoint at offset N ..."."""


def encode_checkpoint(
    key_prefix: str, checkpoint_id: CheckpointId, state: msgspec.Struct
) -> Iterator[tuple[bytes, bytes]]:
    """Encode `state` now, and return its table entries, each of which is copied on demand.

    `key_prefix` identifies the partition or the replay.
    """
    payload = memoryview(msgspec.msgpack.encode(state))
    starts = range(0, len(payload), _PART_BYTES)
    header = _HEADER.pack(FORMAT_VERSION, len(starts), zlib.crc32(payload))
    prefix = f"{key_prefix}/{checkpoint_id.offset}/{checkpoint_id.id}"
    return (
        (f"{prefix}/{part_index}".encode(), header + payload[start : start + _PART_BYTES])
        for part_index, start in enumerate(starts)
    )


def list_checkpoints(
    key_prefix: str, keys: Iterable[bytes]
) -> dict[CheckpointId, dict[int, bytes]]:
    """Return each checkpoint's keys by part index, latest first, including incomplete ones."""
    checkpoints: dict[CheckpointId, dict[int, bytes]] = {}
    for key in keys:
        match key.decode(errors="replace").split("/"):
            case [prefix, offset, id, part] if prefix == key_prefix and (offset + part).isdecimal():
                checkpoints.setdefault(CheckpointId(int(offset), id), {})[int(part)] = key
    return dict(sorted(checkpoints.items(), reverse=True))


def read_checkpoint[T](
    keys: Mapping[int, bytes], table: Mapping[bytes, bytes], state_type: type[T]
) -> T:
    """Decode a checkpoint of any released version."""
    values = [table[keys[part_index]] for part_index in sorted(keys)]
    if any(len(value) < _HEADER.size for value in values):
        raise CorruptCheckpointError(f"is corrupt: a part has under {_HEADER.size} bytes")
    version, part_count, checksum = _HEADER.unpack_from(values[0])
    payload = b"".join(memoryview(value)[_HEADER.size :] for value in values)
    if zlib.crc32(payload) != checksum:
        if version <= FORMAT_VERSION and len(values) < part_count:
            raise CorruptCheckpointError(f"has {len(values)} of its {part_count} parts")
        raise CorruptCheckpointError("is corrupt: its CRC-32 does not match")
    check_format_version("a checkpoint", version, FORMAT_VERSION)
    if version == 1:
        document = version_1.migrate_checkpoint(msgspec.msgpack.decode(payload))
        payload = msgspec.msgpack.encode(document)
    try:
        return msgspec.msgpack.decode(payload, type=state_type)
    except msgspec.ValidationError as error:
        raise InvalidInputError(
            f"a checkpoint does not match format version {version} ({error}): "
            "run the release of stream-pca that wrote it"
        ) from error
