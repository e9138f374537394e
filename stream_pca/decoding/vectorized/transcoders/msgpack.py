"""Transcoder for MessagePack without binary or extension types."""

from typing import Any

import numpy as np

from stream_pca.decoding.errors import MAX_NESTING
from stream_pca.decoding.vectorized.transcoders.base import (
    FALSE_TEXT,
    MAX_MESSAGE_BYTES,
    NULL_TEXT,
    SIGNATURE,
    TRUE_TEXT,
    Transcoder,
    transcode_group,
    widen_float32,
    write_byte,
    write_float,
    write_integer,
    write_literal,
    write_string,
)
from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel
from stream_pca.jit.words import load_word, swap_bytes

_COMMA, _COLON, _OPEN_ARRAY, _OPEN_MAP = b",:[{"
_CLOSING_DISTANCE = 2  # from an opening bracket's code to the closing one's

_UNSUPPORTED, _FLOAT64, _FLOAT32, _UNSIGNED, _SIGNED, _STRING, _ARRAY, _MAP = range(8)
_NULL, _FALSE, _TRUE = range(8, 11)


def _build_type_table() -> Any:
    """For each first byte: the type, the size of the number after it, and the number inside it."""
    table = np.zeros((256, 3), np.int64)
    for kind, first, values in [
        (_SIGNED, 0x00, range(128)),
        (_MAP, 0x80, range(16)),
        (_ARRAY, 0x90, range(16)),
        (_STRING, 0xA0, range(32)),
        (_SIGNED, 0xE0, range(-32, 0)),
    ]:
        table[first : first + len(values)] = [(kind, 0, value) for value in values]
    for kind, first, sizes in [
        (_NULL, 0xC0, [0]),
        (_FALSE, 0xC2, [0]),
        (_TRUE, 0xC3, [0]),
        (_FLOAT32, 0xCA, [4]),
        (_FLOAT64, 0xCB, [8]),
        (_UNSIGNED, 0xCC, [1, 2, 4, 8]),
        (_SIGNED, 0xD0, [1, 2, 4, 8]),
        (_STRING, 0xD9, [1, 2, 4]),
        (_ARRAY, 0xDC, [2, 4]),
        (_MAP, 0xDE, [2, 4]),
    ]:
        table[first : first + len(sizes)] = [(kind, size, 0) for size in sizes]
    return table


_TYPES = _build_type_table()


@inlined_kernel
def _read_big_endian(data: Any, offset: int, size: int, is_signed: bool) -> Any:
    if size == 8:
        return np.int64(swap_bytes(load_word(data, offset)))
    value = np.int64(-1 if is_signed and data[offset] >= 0x80 else 0)
    for index in range(size):
        value = value << 8 | np.int64(data[offset + index])
    return value


@kernel
def _transcode_message(
    data: Any, offset: int, end: int, stack: Any, text: Any, position: int
) -> int:
    """`stack` holds the `remaining` and `bracket` of each enclosing container."""
    limit, depth = position + MAX_MESSAGE_BYTES, 0
    remaining, bracket = 1, 0  # the current container's unread items, where a key counts as one
    while offset < end and 0 <= position < limit:
        first_byte = data[np.uint64(offset)]
        kind, size, value = _TYPES[first_byte, 0], _TYPES[first_byte, 1], _TYPES[first_byte, 2]
        offset += 1 + size
        if offset > end:
            return -1
        if size:
            value = _read_big_endian(data, offset - size, size, kind == _SIGNED)
        remaining -= 1
        if kind == _FLOAT64:
            position = write_float(text, position, value)
        elif kind == _STRING and value <= end - offset:
            position = write_string(text, position, limit, data, offset, value)
            offset += value
            if position < 0:
                return -1
        elif kind == _FLOAT32:
            position = write_float(text, position, widen_float32(value))
        elif kind == _SIGNED or (kind == _UNSIGNED and value >= 0):
            position = write_integer(text, position, value, 1)
        elif kind >= _NULL:
            literal = NULL_TEXT if kind == _NULL else TRUE_TEXT if kind == _TRUE else FALSE_TEXT
            position = write_literal(text, position, literal)
        elif kind in (_ARRAY, _MAP) and depth < MAX_NESTING:
            stack[2 * depth], stack[2 * depth + 1] = remaining, bracket
            remaining, bracket = (value, _OPEN_ARRAY) if kind == _ARRAY else (2 * value, _OPEN_MAP)
            position, depth = write_byte(text, position, bracket), depth + 1
            if remaining:
                continue
        else:
            return -1
        while depth and not remaining:
            position, depth = write_byte(text, position, bracket + _CLOSING_DISTANCE), depth - 1
            remaining, bracket = stack[2 * depth], stack[2 * depth + 1]
        if not depth:
            return position if offset == end else -1
        is_after_key = bracket == _OPEN_MAP and remaining % 2 == 1
        position = write_byte(text, position, _COLON if is_after_key else _COMMA)
    return -1


@entry_point(SIGNATURE)
def _transcode_msgpack(messages: Any, stack: Any, text: Any, bounds: Any) -> Any:
    return transcode_group(_transcode_message, messages, stack, text, bounds)


def create_transcoder(_format_name: str) -> Transcoder:
    return Transcoder(_transcode_msgpack, np.empty(2 * MAX_NESTING, np.int64), is_binary=True)
