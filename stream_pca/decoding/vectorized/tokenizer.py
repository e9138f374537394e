"""Kernels that split JSON messages into templates and values.

A template is a message with each value replaced by a one-byte token: `{"a": 1.5, "s": "on"}` gives
`{"a": NUMBER, "s": TEXT}`. Values are validated here. Everything else is validated once for each
template, when its plan is created.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.vectorized.numbers import parse_number
from stream_pca.jit.byte_vectors import BLOCK, copy_blocks, find_first_set, match_byte, match_range
from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel, types
from stream_pca.jit.words import load_word, store_word

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

# The tokens are control characters, which are invalid anywhere in JSON.
NUMBER = 1  # or null, or NaN
TEXT = 2  # a string that cannot be a number
NUMERIC_TEXT = 3  # any other string
QUOTED_NUMBER = 4  # a string that holds exactly a JSON number
VECTOR = 5  # an array of plain numbers, followed by its length in four bytes
# Extensions of JSON that only the transcoders of binary formats write.
BINARY_FLOAT = 6  # a NUMBER, followed by the eight bytes of a float64
CONSTANT_NULL = 7  # a null that stays in the template, because its field is not numeric

# Rows of the `totals` table, whose column m holds the totals of the messages before m.
NUMBERS, SPANS = range(2)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _SPACE = b'"\\,:- '
_OPEN, _CLOSE, _ZERO, _NINE, _U, _TAB, _NEWLINE, _RETURN = b"[]09u\t\n\r"
_NULL, _NAN = (np.uint64(int.from_bytes(text, "little")) for text in (b"null", b"NaN"))
_SPACES = np.uint64(int.from_bytes(b" " * 8))
_NAN_BITS = np.float64(np.nan).view(np.uint64)
_IN_NUMERIC_TEXT, _IS_HEX_DIGIT, _IS_SHORT_ESCAPE = (
    np.isin(np.arange(256), list(characters))
    for characters in (b"0123456789+-. eEnNaAiIfFtTyY", b"0123456789abcdefABCDEF", b'"\\/bfnrt')
)
_MAX_COLLISIONS = 16


@kernel
def _measure_special_character(data: Bytes, offset: int) -> int:
    """Return the length of the escape or multibyte UTF-8 character at `offset`, or 0 if invalid."""
    first, second = data[offset], data[offset + 1]
    if first == _BACKSLASH:
        if second != _U:
            return 2 if _IS_SHORT_ESCAPE[second] else 0
        for index in range(2, 6):
            if not _IS_HEX_DIGIT[data[offset + index]]:
                return 0
        return 6
    # These bounds exclude overlong forms, surrogates and code points above U+10FFFF.
    minimum = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    maximum = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    if not (0xC2 <= first <= 0xF4 and minimum <= second <= maximum):
        return 0
    length = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    for index in range(2, length):
        if data[offset + index] & 0xC0 != 0x80:
            return 0
    return length


@inlined_kernel
def _scan_string(data: Bytes, offset: int) -> tuple[int, bool]:
    """Return the offset after the closing quote or -1, and whether the string has escapes."""
    has_escapes = False
    while True:
        special = match_byte(data, offset, _QUOTE) | match_byte(data, offset, _BACKSLASH)
        step = find_first_set(special | ~match_range(data, offset, 32, 127))
        offset += step
        if step == BLOCK:
            continue
        if data[np.uint64(offset)] == _QUOTE:
            return offset + 1, has_escapes
        length = _measure_special_character(data, offset)
        if not length:
            return -1, has_escapes
        has_escapes |= data[offset] == _BACKSLASH
        offset += length


@inlined_kernel
def _is_key(data: Bytes, offset: int) -> bool:
    byte = data[np.uint64(offset)]
    while byte <= _SPACE and byte in (_SPACE, _NEWLINE, _TAB, _RETURN):
        offset += 1
        byte = data[offset]
    return bool(byte == _COLON)


@inlined_kernel
def _may_be_number(data: Bytes, offset: int, stop: int) -> bool:
    while offset < stop and _IN_NUMERIC_TEXT[data[offset]]:
        offset += 1
    return offset == stop


@inlined_kernel
def _starts_number(byte: int) -> bool:
    return (np.uint8(byte - _ZERO) <= 9) | (byte == _MINUS)  # type: ignore[return-value]


@kernel
def parse_scalar(data: Bytes, offset: int) -> tuple[Any, int]:
    """`parse_number`, not inlined."""
    return parse_number(data, offset)


@kernel
def _parse_vector(
    data: Bytes, offset: int, is_binary: bool, numbers: Any, number_count: int
) -> tuple[int, int]:
    """Parse the items of an array of numbers. Return its end offset or -1, and the new count."""
    while True:
        if is_binary and data[np.uint64(offset)] == BINARY_FLOAT:
            bits, offset = load_word(data, offset + 1), offset + 9
        else:
            bits, offset = parse_number(data, offset)
            if offset < 0:
                return -1, 0
        numbers[np.uint64(number_count)] = bits
        number_count += 1
        if data[np.uint64(offset)] != _COMMA:
            return offset + 1 if data[offset] == _CLOSE else -1, number_count
        offset += 1
        while data[np.uint64(offset)] == _SPACE:
            offset += 1


@inlined_kernel
def _tokenize_message(
    data: Bytes,
    offset: int,
    end: int,
    is_binary: bool,
    templates: Bytes,
    position: int,
    numbers: Any,
    spans: Any,
    totals: Ints,
    message: int,
) -> int:
    """Write the template at `position`. Return its end, or -1 if the message is not supported."""
    number_count, span_count = totals[NUMBERS, message], totals[SPANS, message]
    while offset < end:
        byte = data[np.uint64(offset)]
        token, bits = NUMBER, _NAN_BITS
        if byte == _QUOTE:
            token_end, has_escapes = _scan_string(data, offset + 1)
            if token_end < 0:
                return -1
            is_key, number_end = _is_key(data, token_end), -1
            if not is_key and _starts_number(data[offset + 1]):
                bits, number_end = parse_scalar(data, offset + 1)
            if number_end == token_end - 1:
                token = QUOTED_NUMBER
            # One-character strings stay in the template, because Debezium's `op` selects the row.
            elif is_key or token_end - offset <= 3:
                position = copy_blocks(templates, position, data, offset, token_end)
                offset = token_end
                continue
            elif has_escapes or _may_be_number(data, offset + 1, token_end - 1):
                token = NUMERIC_TEXT
            else:
                token = TEXT
        elif _starts_number(byte):
            bits, token_end = parse_scalar(data, offset)
            if token_end < 0:
                return -1
        elif load_word(data, offset) & np.uint64(0xFFFFFFFF) == _NULL:
            token_end = offset + 4
        elif load_word(data, offset) & np.uint64(0xFFFFFF) == _NAN:
            token_end = offset + 3
        elif byte == BINARY_FLOAT and is_binary:
            bits, token_end = load_word(data, offset + 1), offset + 9
        else:
            offset += 1
            if byte == _OPEN:
                token_end, new_count = _parse_vector(data, offset, is_binary, numbers, number_count)
                if token_end >= 0:
                    store_word(templates, position, (new_count - number_count) << 8 | VECTOR)
                    offset, position, number_count = token_end, position + 5, new_count
                    continue
            elif byte <= CONSTANT_NULL and not (byte == CONSTANT_NULL and is_binary):
                return -1
            templates[np.uint64(position)] = byte
            position += 1
            continue
        numbers[np.uint64(number_count)] = bits
        number_count += token in (NUMBER, QUOTED_NUMBER)
        templates[np.uint64(position)] = token
        spans[np.uint64(span_count), 0], spans[np.uint64(span_count), 1] = offset, token_end
        offset, position, span_count = token_end, position + 1, span_count + 1
    totals[NUMBERS, message + 1], totals[SPANS, message + 1] = number_count, span_count
    return position


@inlined_kernel
def _equals_last_template(words: Ints, starts: Ints, template_id: int, last_id: int) -> bool:
    start, length = starts[last_id], starts[last_id + 1] - starts[last_id]
    other_start = starts[template_id]
    if starts[template_id + 1] - other_start != length:
        return False
    difference = 0
    for word in range(length):
        difference |= words[np.uint64(start + word)] ^ words[np.uint64(other_start + word)]
    return not difference


@kernel
def _intern_template(words: Ints, starts: Ints, count: int, table: Ints) -> int:
    """Return the id of the last template: `count` if it is new, -1 after too many collisions."""
    digest = 0
    for word in range(starts[count], starts[count + 1]):
        digest = (digest ^ words[word] ^ (digest >> 29)) * 0x2545F4914F6CDD1D
    digest = ((digest ^ (digest >> 32)) * 0x2545F4914F6CDD1D) >> 32
    for attempt in range(_MAX_COLLISIONS):
        slot = (digest + attempt) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = count
            return count
        if _equals_last_template(words, starts, table[slot], count):
            return int(table[slot])
    return -1


_BYTES, _INTS, _WORDS = types.uint8[::1], types.int64[::1], types.uint64[::1]
_SPANS, _TABLE = types.int32[:, ::1], types.int64[:, ::1]


@entry_point(
    (_BYTES, _INTS, types.boolean, _BYTES, _INTS, _WORDS, _SPANS, _INTS, _TABLE, _INTS, _INTS)
)
def tokenize_messages(
    data: Bytes,
    bounds: Ints,
    is_binary: bool,
    templates: Bytes,
    words: Ints,
    numbers: Any,
    spans: Any,
    table: Ints,
    totals: Ints,
    starts: Ints,
    template_ids: Ints,
) -> None:
    """Tokenize the messages `data[bounds[m] : bounds[m + 1] - 1]`, each followed by a NUL.

    A NUL ends every token, so none extends into the next message. Template s is
    `words[starts[s]:starts[s + 1]]`, padded with spaces; `words` is a view of `templates`.
    """
    count, template_id = 0, -1
    for message in range(len(template_ids)):
        start, end, position = bounds[message], bounds[message + 1] - 1, 8 * starts[count]
        position = _tokenize_message(
            data, start, end, is_binary, templates, position, numbers, spans, totals, message
        )
        if position < 0:
            template_ids[message] = -1
            for row in range(len(totals)):
                totals[row, message + 1] = totals[row, message]
            continue
        store_word(templates, position, _SPACES)
        starts[count + 1] = (position + 7) // 8
        if template_id < 0 or not _equals_last_template(words, starts, template_id, count):
            template_id = _intern_template(words, starts, count, table)
            count += template_id == count
        template_ids[message] = template_id


@entry_point((types.float64[::1], _INTS, _INTS, types.float64[::1], types.float64[:, ::1]))
def gather_numbers(
    numbers: Any, first_numbers: Ints, number_indices: Ints, constants: Any, out: Any
) -> None:
    """out[m, j] = numbers[first_numbers[m] + i], or constants[i] if i = number_indices[j] < 0."""
    for message in range(len(first_numbers)):
        first = first_numbers[message]
        for column in range(len(number_indices)):
            index = number_indices[column]
            value = numbers[np.uint64(first + index)] if index >= 0 else constants[index]
            out[message, column] = value
