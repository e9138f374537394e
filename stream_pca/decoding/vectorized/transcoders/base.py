"""The transcoder interface, and the kernels that transcoders share.

A transcoder supports the common subset of its format, for which the JSON text parses to the same
document as the original. It returns -1 for any other message, which is then decoded individually.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from stream_pca.decoding.vectorized.tokenizer import BINARY_FLOAT
from stream_pca.jit.byte_vectors import BLOCK, find_first_set, match_byte
from stream_pca.jit.compiler import inlined_kernel, kernel, types
from stream_pca.jit.words import store_word
from stream_pca.records import wire
from stream_pca.records.codec.kernels import BYTE_COLUMN

# The limit on a message, before and after transcoding. A group ends once it exceeds this size too.
MAX_MESSAGE_BYTES = 2**20
# A transcoder may write this much between two checks of its limit, including padding.
MAX_STEP_BYTES = 256
# Where a text format's message is copied, so that it has a terminator and padding.
STAGING_OFFSET = 2 * MAX_MESSAGE_BYTES + MAX_STEP_BYTES
TEXT_BYTES = STAGING_OFFSET + MAX_MESSAGE_BYTES + MAX_STEP_BYTES

SIGNATURE = (BYTE_COLUMN, types.int64[::1], types.uint8[::1], types.int64[::1])
_QUOTE, _BACKSLASH, _MINUS, _ZERO = b'"\\-0'
_numba: Any = numba


class Transcoder(NamedTuple):
    transcode: Callable[..., int]  # an entry point with SIGNATURE that calls `transcode_group`
    state: Any = np.empty(0, np.int64)  # the format's parameters or scratch space
    is_binary: bool = False  # whether it writes the tokenizer's extensions of JSON
    # Applies to a parsed JSON text what the format's parser does beyond parsing.
    convert_document: Callable[[Any], Any] = lambda document: document


# Inlined before typing, because a kernel that passes a function at run time cannot be cached.
@_numba.njit(inline="always")  # type: ignore[untyped-decorator]
def transcode_group(transcode: Any, messages: Any, state: Any, text: Any, bounds: Any) -> int:
    """Write leading messages to `text` from `bounds[0]` on. Return how many.

    Message m becomes `text[bounds[m] : bounds[m + 1]]`, which ends in a NUL and is otherwise
    empty if the message is not supported.
    """
    data, starts, lengths = messages
    count = 0
    while count < len(lengths) and bounds[count] < MAX_MESSAGE_BYTES:
        start, length, position = starts[count], lengths[count], bounds[count]
        if 0 < length < MAX_MESSAGE_BYTES:
            position = max(position, transcode(data, start, start + length, state, text, position))
        text[position] = 0
        count += 1
        bounds[count] = position + 1
    return count


def encode_literal(text: bytes) -> Any:
    return np.frombuffer(text, np.uint8)


NULL_TEXT, FALSE_TEXT, TRUE_TEXT = map(encode_literal, (b"null", b"false", b"true"))


@inlined_kernel
def write_byte(text: Any, position: int, byte: int) -> int:
    text[np.uint64(position)] = byte
    return position + 1


@inlined_kernel
def write_literal(text: Any, position: int, literal: Any) -> int:
    wire.copy_bytes(text, position, literal, 0, len(literal))
    return position + len(literal)


@inlined_kernel
def write_float(text: Any, position: int, bits: Any) -> int:
    store_word(text, position + 1, bits)
    return write_byte(text, position, BINARY_FLOAT) + 8


@inlined_kernel
def widen_float32(bits: Any) -> Any:
    return np.float64(np.uint32(bits).view(np.float32)).view(np.uint64)


@kernel
def write_integer(text: Any, position: int, value: int, min_digits: int) -> int:
    """Write `value` in decimal, padded with zeros to `min_digits`."""
    magnitude, ten = np.uint64(value), np.uint64(10)
    if value < 0:
        position, magnitude = write_byte(text, position, _MINUS), ~magnitude + np.uint64(1)
    digit_count, remaining = 1, magnitude // ten
    while remaining:
        digit_count, remaining = digit_count + 1, remaining // ten
    end = position + max(digit_count, min_digits)
    for offset in range(end - 1, position - 1, -1):
        text[offset], magnitude = _ZERO + np.int64(magnitude % ten), magnitude // ten
    return end


@kernel
def write_string(text: Any, position: int, limit: int, data: Any, start: int, length: int) -> int:
    """Write a string in quotes. Return -1 if it needs escapes or would pass `limit`."""
    if length > limit - position:
        return -1
    position = write_byte(text, position, _QUOTE)
    wire.copy_bytes(text, position, data, start, length)
    end = write_byte(text, position + length, _QUOTE)
    step = BLOCK
    while step == BLOCK:
        special = match_byte(text, position, _QUOTE) | match_byte(text, position, _BACKSLASH)
        step = find_first_set(special)
        position += step
    return end if position == end - 1 else -1
