"""Transcoder for InfluxDB line protocol without escapes or comments, to Telegraf's JSON."""

from typing import Any

import numpy as np

from stream_pca.decoding.vectorized.numbers import count_digits
from stream_pca.decoding.vectorized.transcoders.base import (
    MAX_MESSAGE_BYTES,
    NULL_TEXT,
    SIGNATURE,
    STAGING_OFFSET,
    Transcoder,
    encode_literal,
    transcode_group,
    write_byte,
    write_literal,
    write_string,
)
from stream_pca.jit.byte_vectors import BLOCK, copy_blocks, find_first_set, match_byte, match_range
from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel
from stream_pca.jit.words import load_word
from stream_pca.records import wire

_QUOTE, _BACKSLASH, _COMMA, _COLON, _EQUALS, _SPACE, _NEWLINE, _HASH = b'"\\,:= \n#'
_OPEN, _CLOSE, _CLOSE_OBJECT, _MINUS, _PLUS, _NINE, _E, _I, _U = b"[]}-+9eiu"
_NAME, _TAGS, _FIELDS, _TIMESTAMP, _ZERO_FRACTION = map(
    encode_literal, (b'{"name":', b',"tags":{', b'},"fields":{', b'},"timestamp":', b".0")
)
_TRUE, _FALSE = (np.uint64(int.from_bytes(text, "little")) for text in (b"true", b"false"))
_MAX_INTEGER_DIGITS = 18  # that always fit in int64


@inlined_kernel
def _find_word_end(text: Any, offset: int) -> int:
    """Return the offset of the first delimiter, quote, backslash or control character."""
    step = BLOCK
    while step == BLOCK:
        special = match_range(text, offset, 0, _SPACE) | match_byte(text, offset, _COMMA)
        special |= match_byte(text, offset, _EQUALS) | match_byte(text, offset, _QUOTE)
        step = find_first_set(special | match_byte(text, offset, _BACKSLASH))
        offset += step
    return offset


@kernel
def _write_identifier(text: Any, offset: int, position: int, limit: int) -> tuple[int, int]:
    """Return the new offset and position. The position is -1 if there is no identifier."""
    end = _find_word_end(text, offset)
    if end == offset or position + end - offset > limit:
        return end, -1
    position = copy_blocks(text, write_byte(text, position, _QUOTE), text, offset, end)
    return end, write_byte(text, position, _QUOTE)


@inlined_kernel
def _write_field_value(text: Any, offset: int, position: int, limit: int) -> tuple[int, int]:
    """As `_write_identifier`."""
    if text[offset] == _QUOTE:
        end = offset + 1
        while text[end] >= _SPACE and text[end] != _QUOTE:
            end += 1
        if text[end] != _QUOTE:
            return end, -1
        return end + 1, write_string(text, position, limit, text, offset + 1, end - offset - 1)
    end = _find_word_end(text, offset)
    length, word = end - offset, load_word(text, offset)
    if length > BLOCK:
        return end, -1
    value_end = copy_blocks(text, position, text, offset, end)
    digits_start = offset + (text[offset] == _MINUS)
    digit_count = count_digits(text, digits_start)
    digits_end = digits_start + digit_count
    if not digit_count:
        is_true = length == 4 and word & np.uint64(2**32 - 1) == _TRUE
        is_false = length == 5 and word & np.uint64(2**40 - 1) == _FALSE
        return end, value_end if is_true or is_false else -1
    if digits_end == end:
        return end, write_literal(text, value_end, _ZERO_FRACTION)
    suffix = text[digits_end]
    if digits_end == end - 1 and (suffix == _I or (suffix == _U and digits_start == offset)):
        return end, value_end - 1 if digit_count <= _MAX_INTEGER_DIGITS else -1
    # The tokenizer checks the syntax of a float, given that it has only these characters.
    allowed = match_range(text, offset, _MINUS, _NINE) | match_byte(text, offset, _PLUS)
    allowed |= match_byte(text, offset, _E) | match_byte(text, offset, _E - 32)
    return end, value_end if find_first_set(~allowed) >= length else -1


@inlined_kernel
def _write_pairs(
    text: Any, offset: int, position: int, limit: int, are_fields: Any
) -> tuple[int, int]:
    """Write comma-separated key=value pairs. The result is as for `_write_identifier`."""
    while True:
        offset, position = _write_identifier(text, offset, position, limit)
        if position < 0 or text[offset] != _EQUALS:
            return offset, -1
        position = write_byte(text, position, _COLON)
        if are_fields:
            offset, position = _write_field_value(text, offset + 1, position, limit)
        else:
            offset, position = _write_identifier(text, offset + 1, position, limit)
        if position < 0 or text[offset] != _COMMA:
            return offset, position
        offset, position = offset + 1, write_byte(text, position, _COMMA)


@inlined_kernel
def _write_line(text: Any, offset: int, position: int, limit: int) -> tuple[int, int]:
    if text[offset] == _HASH or text[offset] >= 0x80:  # a comment, or possibly Unicode whitespace
        return offset, -1
    offset, position = _write_identifier(text, offset, write_literal(text, position, _NAME), limit)
    if position < 0:
        return offset, -1
    position = write_literal(text, position, _TAGS)
    if text[offset] == _COMMA:
        offset, position = _write_pairs(text, offset + 1, position, limit, np.bool_(False))
    if position < 0 or text[offset] != _SPACE:
        return offset, -1
    position = write_literal(text, position, _FIELDS)
    offset, position = _write_pairs(text, offset + 1, position, limit, np.bool_(True))
    if position < 0:
        return offset, -1
    position = write_literal(text, position, _TIMESTAMP)
    if text[offset] == _SPACE:
        start = offset + 1
        offset = start + count_digits(text, start)
        if not 0 < offset - start <= _MAX_INTEGER_DIGITS + (text[start] < _NINE):
            return offset, -1
        position = copy_blocks(text, position, text, start, offset)
    else:
        position = write_literal(text, position, NULL_TEXT)
    return offset, write_byte(text, position, _CLOSE_OBJECT)


@kernel
def _transcode_message(data: Any, start: int, end: int, _: Any, text: Any, position: int) -> int:
    """One line becomes an object, and several an array of objects."""
    wire.copy_bytes(text, STAGING_OFFSET, data, start, end - start)
    offset, end = STAGING_OFFSET, STAGING_OFFSET + end - start
    if text[end - 1] == _NEWLINE:
        end -= 1
    text[end] = 0
    first_position, limit = position, position + MAX_MESSAGE_BYTES
    position = write_byte(text, position, _SPACE)
    while True:
        offset, position = _write_line(text, offset, position, limit)
        if position < 0 or (offset < end and text[offset] != _NEWLINE):
            return -1
        if offset == end:
            return write_byte(text, position, _CLOSE) if text[first_position] == _OPEN else position
        text[first_position] = _OPEN
        offset, position = offset + 1, write_byte(text, position, _COMMA)


@entry_point(SIGNATURE)
def _transcode_influx(messages: Any, state: Any, text: Any, bounds: Any) -> Any:
    return transcode_group(_transcode_message, messages, state, text, bounds)


def _reverse_tags(document: Any) -> Any:
    """The line protocol parser returns tags in reverse order."""
    for metric in document if type(document) is list else [document]:
        metric["tags"] = dict(reversed(metric["tags"].items()))
    return document


def create_transcoder(_format_name: str) -> Transcoder:
    return Transcoder(_transcode_influx, convert_document=_reverse_tags)
