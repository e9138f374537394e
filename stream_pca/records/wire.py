"""The per-record loops of message format v2.

These functions run interpreted on memoryviews, and compiled on arrays (see `dispatch`), so they
use only integer arithmetic that stays within int64. This module must not import Numba.
"""

from typing import Any

# Rows of the table that `parse_records` fills. A length of -1 means null, or no headers.
OFFSET, TIMESTAMP, KEY_START, KEY_LENGTH, VALUE_START, VALUE_LENGTH = range(6)
HEADERS_START, HEADERS_LENGTH, RECORD_FIELD_COUNT = range(6, 9)
# Columns of the table of batches that `parse_records` reads.
BATCH_START, BATCH_END, BATCH_RECORD_COUNT, BATCH_BASE_OFFSET, BATCH_NEXT_OFFSET = range(5)

MIN_RECORD_BYTES = 7
MAX_RECORD_OVERHEAD = 32  # the attributes and varints around a key, a value and headers


def read_varint(data: Any, position: int, end: int) -> tuple[int, int]:
    """Return a zigzag varint and the position after it, which exceeds `end` if it is invalid."""
    if position >= end:
        return 0, end + 1
    byte = data[position] & 0xFF
    sign, magnitude, shift = byte & 1, (byte & 0x7F) >> 1, 6
    position += 1
    while byte >= 0x80:
        if position >= end:
            return 0, end + 1
        byte = data[position] & 0xFF
        if shift == 62 and byte > 1:
            return 0, end + 1
        magnitude |= (byte & 0x7F) << shift
        shift += 7
        position += 1
    return magnitude ^ -sign, position


def read_field(data: Any, position: int, end: int) -> tuple[int, int, int]:
    """Return the start and length of a nullable byte string, and the position as `read_varint`."""
    length, start = read_varint(data, position, end)
    if start > end or length < -1 or length > end - start:
        return 0, -1, end + 1
    return start, length, start + max(length, 0)


def skip_headers(data: Any, position: int, end: int) -> int:
    """Return the position after a record's headers, which exceeds `end` if they are invalid."""
    header_count, position = read_varint(data, position, end)
    while header_count > 0 and position <= end:
        _, name_length, position = read_field(data, position, end)
        if name_length < 0:
            return end + 1
        _, _, position = read_field(data, position, end)
        header_count -= 1
    return position if header_count == 0 else end + 1


def parse_records(data: Any, batches: Any, table: Any) -> int:
    """Fill a column of `table` for each record. Return the number of leading valid batches.

    Every read is checked against the batch's end. TIMESTAMP is the delta from the batch's base.
    """
    index = 0
    for batch in range(batches.shape[0]):
        position, batch_end = batches[batch, BATCH_START], batches[batch, BATCH_END]
        base_offset, previous_delta = batches[batch, BATCH_BASE_OFFSET], -1
        offset_count = batches[batch, BATCH_NEXT_OFFSET] - base_offset
        for _ in range(batches[batch, BATCH_RECORD_COUNT]):
            start, _, end = read_field(data, position, batch_end)
            if end > batch_end:
                return batch
            table[TIMESTAMP, index], position = read_varint(data, start + 1, end)
            delta, position = read_varint(data, position, end)
            start, length, position = read_field(data, position, end)
            table[KEY_START, index], table[KEY_LENGTH, index] = start, length
            start, length, position = read_field(data, position, end)
            table[VALUE_START, index], table[VALUE_LENGTH, index] = start, length
            if skip_headers(data, position, end) != end:
                return batch
            if delta <= previous_delta or delta >= offset_count:
                return batch
            table[HEADERS_START, index] = position
            table[HEADERS_LENGTH, index] = end - position if data[position] else -1
            table[OFFSET, index] = base_offset + delta
            position, previous_delta = end, delta
            index += 1
        if position != batch_end:
            return batch
    return int(batches.shape[0])


def copy_bytes(target: Any, position: int, source: Any, start: int, length: int) -> None:
    """Copy `length` bytes, which must not be negative. Compiled, this is memcpy."""
    target[position : position + length] = source[start : start + length]


def get_varint_size(value: int) -> int:
    size, remaining = 1, (value ^ (value >> 63)) >> 6
    while remaining:
        size, remaining = size + 1, remaining >> 7
    return size


def write_varint(target: Any, position: int, value: int) -> int:
    """Write `value`, of magnitude below 2**62, in zigzag form. Return the position after it."""
    remaining = (value << 1) ^ (value >> 63)
    while remaining >= 0x80:
        target[position] = (remaining & 0x7F) | 0x80
        position, remaining = position + 1, remaining >> 7
    target[position] = remaining
    return position + 1


def write_field(target: Any, position: int, source: Any, start: int, length: int) -> int:
    position = write_varint(target, position, length)
    if length <= 0:
        return position
    copy_bytes(target, position, source, start, length)
    return position + length


def write_records(
    target: Any,
    position: int,
    max_bytes: int,
    offset_delta: int,
    base_timestamp: int,
    first: int,
    timestamps: Any,
    keys: Any,
    values: Any,
    headers: Any,
) -> tuple[int, int]:
    """Append records from index `first` on to one batch. Return the next index and position.

    `keys`, `values` and `headers` are (buffer, starts, lengths). Only a batch's first record may
    exceed `max_bytes`, and none may exceed `target`.
    """
    for index in range(first, len(timestamps)):
        if abs((timestamps[index] >> 2) - (base_timestamp >> 2)) >= 1 << 59:
            return index, position  # the delta would overflow
        timestamp_delta = timestamps[index] - base_timestamp
        key_length, value_length = keys[2][index], values[2][index]
        headers_length = headers[2][index]
        size = 1 + get_varint_size(timestamp_delta) + get_varint_size(offset_delta)
        size += get_varint_size(key_length) + max(key_length, 0)
        size += get_varint_size(value_length) + max(value_length, 0) + max(headers_length, 1)
        end = position + get_varint_size(size) + size
        if end > len(target) or (end > max_bytes and offset_delta > 0):
            return index, position
        position = write_varint(target, position, size)
        target[position] = 0
        position = write_varint(target, position + 1, timestamp_delta)
        position = write_varint(target, position, offset_delta)
        position = write_field(target, position, keys[0], keys[1][index], key_length)
        position = write_field(target, position, values[0], values[1][index], value_length)
        if headers_length > 0:
            copy_bytes(target, position, headers[0], headers[1][index], headers_length)
        else:
            target[position] = 0
        position, offset_delta = end, offset_delta + 1
    return len(timestamps), position
