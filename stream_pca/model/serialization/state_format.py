"""The bytes of a stored model: JSON settings, then sections of named values, under a checksum.

docs/library.md describes the layout. Every release must read every earlier version.
"""

import json
import math
import struct
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stream_pca.errors import InvalidInputError
from stream_pca.model.serialization import state_format_1
from stream_pca.model.serialization.named_state import Arrays, NamedState, create_state_error

__all__ = ["MAGIC", "MAX_SETTINGS_BYTES", "VERSION", "Arrays", "Sections", "pack", "unpack"]

MAGIC = b"\x89SPCA\r\n\x00"
VERSION = 2
MAX_SETTINGS_BYTES = 16 << 20
_MAX_TABLE_BYTES = 1 << 16
_PREFIX = struct.Struct("<8sIII")  # magic, version, settings length, table length
_CHECKSUM = struct.Struct("<I")
_ARRAY_TYPES = ("<f8", "<f4", "<i8", "<i4", "|i1", "|u1", "|b1")
_SCALAR_CODES = {int: "q", float: "d"}

Sections = dict[str, NamedState]


class _ArraySpec(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class _SectionSpec(NamedTuple):
    name: str
    scalar_names: tuple[str, ...]
    scalar_struct: struct.Struct
    arrays: list[_ArraySpec]


def pack(settings: bytes, sections: Mapping[str, NamedState]) -> bytes:
    entries: list[bytes] = []
    payload: list[Any] = []
    for name, (scalars, arrays) in sections.items():
        array_specs = tuple([(key, array.dtype, array.shape) for key, array in arrays.items()])
        scalar_types = tuple(map(type, scalars.values()))
        entry, scalar_struct = _encode_entry(name, tuple(scalars), scalar_types, array_specs)
        entries.append(entry)
        payload += (
            scalar_struct.pack(*scalars.values()),
            *map(np.ascontiguousarray, arrays.values()),
        )
    table = b"[" + b",".join(entries) + b"]"
    parts = [_PREFIX.pack(MAGIC, VERSION, len(settings), len(table)), settings, table, *payload]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([*parts, _CHECKSUM.pack(checksum)])


@lru_cache(maxsize=64)  # the models of one checkpoint mostly share their table
def _encode_entry(
    name: str, scalar_names: tuple[str, ...], scalar_types: tuple[type, ...], arrays: Any
) -> tuple[bytes, struct.Struct]:
    codes = [_SCALAR_CODES[scalar_type] for scalar_type in scalar_types]
    entry = {
        "name": name,
        "scalars": dict(zip(scalar_names, codes, strict=True)),
        "arrays": [(key, dtype.str, shape) for key, dtype, shape in arrays],
    }
    return json.dumps(entry, separators=(",", ":")).encode(), struct.Struct("<" + "".join(codes))


def unpack(data: bytes) -> tuple[bytes, Sections]:
    """Return the settings and the sections of any version, migrated to the current one.

    The arrays are views of `data`, so no declared size can cause an allocation.
    """
    view = memoryview(data)
    if view[: len(MAGIC)] != MAGIC or len(view) < _PREFIX.size + _CHECKSUM.size:
        raise InvalidInputError("this is not the state of a stream-pca model")
    _, version, settings_size, table_size = _PREFIX.unpack_from(view)
    if version > max(_READERS):
        raise InvalidInputError(f"the model state has format {version}: upgrade stream-pca")
    if version not in _READERS:
        raise create_state_error("the format version", "at least 1", version)
    body = view[: -_CHECKSUM.size]
    if zlib.crc32(body) != _CHECKSUM.unpack_from(view, len(body))[0]:
        raise InvalidInputError("the model state is corrupt or truncated: checksum mismatch")
    if settings_size > MAX_SETTINGS_BYTES:
        raise create_state_error("the settings size", f"<= {MAX_SETTINGS_BYTES}", settings_size)
    if table_size > _MAX_TABLE_BYTES:
        raise create_state_error("the table size", f"<= {_MAX_TABLE_BYTES}", table_size)
    table_start = _PREFIX.size + settings_size
    payload = _PayloadReader(body[table_start + table_size :])
    sections = _READERS[version](bytes(body[table_start : table_start + table_size]), payload)
    if payload.offset != len(payload.view):
        raise create_state_error("the payload size", str(payload.offset), len(payload.view))
    return bytes(body[_PREFIX.size : table_start]), sections


class _PayloadReader:
    def __init__(self, view: memoryview) -> None:
        self.view, self.offset = view, 0

    def read_bytes(self, size: int) -> memoryview:
        start, self.offset = self.offset, self.offset + size
        if self.offset > len(self.view):
            raise create_state_error("the payload size", f">= {self.offset}", len(self.view))
        return self.view[start : self.offset]

    def read_arrays(self, specs: list[_ArraySpec]) -> Arrays:
        return {
            name: np.ndarray(shape, dtype, self.read_bytes(math.prod(shape) * dtype.itemsize))
            for name, dtype, shape in specs
        }


def _parse_array_specs(entries: Any) -> list[_ArraySpec]:
    for name, dtype, shape in entries:
        if dtype not in _ARRAY_TYPES:
            raise create_state_error(f"the type of {name!r:.80}", f"in {_ARRAY_TYPES}", dtype)
        if len(shape) > 8 or not all(type(size) is int and size >= 0 for size in shape):
            raise create_state_error(f"the shape of {name!r:.80}", "up to 8 integers >= 0", shape)
    return [_ArraySpec(name, np.dtype(dtype), tuple(shape)) for name, dtype, shape in entries]


@lru_cache(maxsize=64)
def _parse_table(table: bytes) -> list[_SectionSpec]:
    specs = []
    for entry in json.loads(table):
        scalars = entry["scalars"]
        for name, code in scalars.items():
            if code not in _SCALAR_CODES.values():
                raise create_state_error(f"the type of {name!r:.80}", "'q' or 'd'", code)
        scalar_struct = struct.Struct("<" + "".join(scalars.values()))
        arrays = _parse_array_specs(entry["arrays"])
        specs.append(_SectionSpec(entry["name"], tuple(scalars), scalar_struct, arrays))
    return specs


def _read_format_1(table: bytes, payload: _PayloadReader) -> Sections:
    return state_format_1.migrate(payload.read_arrays(_parse_array_specs(json.loads(table))))


def _read_format_2(table: bytes, payload: _PayloadReader) -> Sections:
    sections = {}
    for name, scalar_names, scalar_struct, arrays in _parse_table(table):
        values = scalar_struct.unpack(payload.read_bytes(scalar_struct.size))
        scalars = dict(zip(scalar_names, values, strict=True))
        sections[name] = NamedState(scalars, payload.read_arrays(arrays))
    return sections


_READERS: dict[int, Callable[[bytes, _PayloadReader], Sections]] = {
    1: _read_format_1,
    2: _read_format_2,
}
