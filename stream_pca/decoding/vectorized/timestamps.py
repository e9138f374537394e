"""A kernel for the common cases of `times.to_epoch_ms`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.vectorized.numbers import append_digits, count_digits
from stream_pca.decoding.vectorized.tokenizer import BINARY_FLOAT, parse_scalar
from stream_pca.jit.compiler import entry_point, kernel, types
from stream_pca.jit.words import load_word
from stream_pca.records.codec.kernels import BYTE_COLUMN
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import NO_TIME

_QUOTE, _DOT, _COLON, _PLUS, _MINUS, _SPACE, _ZERO, _NINE, _T, _Z = b'".:+- 09TZ'
ISO_PATTERN = np.frombuffer(b'"0000-00-00T00:00:00', np.uint8)
# The days from 1970 to the start of each month of the years 1970 to 2261, which fit int64 ns.
MONTH_STARTS = np.arange("1970-01", "2262-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)


@kernel
def _read_digits(text: Any, offset: int, count: int) -> Any:
    return np.int64(append_digits(np.uint64(0), text, offset, count))


@kernel
def _parse_iso_time(text: Any, start: int, end: int) -> Any:
    """Parse "YYYY-MM-DDThh:mm:ss[.fraction][Z|±hh:mm]", including its quotes."""
    for index in range(len(ISO_PATTERN)):
        byte, expected = text[start + index], ISO_PATTERN[index]
        is_digit = _ZERO <= byte <= _NINE
        if not (
            is_digit
            if expected == _ZERO
            else byte == expected or (expected == _T and byte == _SPACE)
        ):
            return NO_TIME
    month, day = _read_digits(text, start + 6, 2), _read_digits(text, start + 9, 2)
    month_index = (_read_digits(text, start + 1, 4) - 1970) * 12 + month - 1
    if not (1 <= month <= 12 and 0 <= month_index < len(MONTH_STARTS) - 1 and day >= 1):
        return NO_TIME
    days = MONTH_STARTS[month_index] + day - 1
    hour, minute = _read_digits(text, start + 12, 2), _read_digits(text, start + 15, 2)
    second = _read_digits(text, start + 18, 2)
    if days >= MONTH_STARTS[month_index + 1] or hour > 23 or minute > 59 or second > 59:
        return NO_TIME
    time_ms = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000
    offset = start + len(ISO_PATTERN)
    count = count_digits(text, offset + 1)
    if text[offset] == _DOT and count:
        scale = 100 if count == 1 else 10 if count == 2 else 1
        time_ms += _read_digits(text, offset + 1, min(count, 3)) * scale
        offset += 1 + count
    if text[offset] == _Z:
        offset += 1
    elif text[offset] in (_PLUS, _MINUS) and text[offset + 3] == _COLON:
        hour, minute = _read_digits(text, offset + 1, 2), _read_digits(text, offset + 4, 2)
        digit_count = min(count_digits(text, offset + 1), count_digits(text, offset + 4))
        if digit_count < 2 or hour > 23 or minute > 59:
            return NO_TIME
        time_ms += (hour * 60 + minute) * (60_000 if text[offset] == _MINUS else -60_000)
        offset += 6
    return time_ms if offset == end - 1 else NO_TIME


@kernel
def _get_ns_per_unit(value: Any) -> int:
    return 10**9 if value < 10**11 else 10**6 if value < 10**14 else 10**3 if value < 10**17 else 1


@kernel
def _parse_numeric_time(text: Any, start: int, end: int) -> Any:
    if count_digits(text, start) == end - start:
        if end - start > 18 + (text[start] < _NINE):
            return NO_TIME
        integer = _read_digits(text, start, end - start)
        unit = _get_ns_per_unit(integer)
        return integer * (unit // 10**6) if unit >= 10**6 else integer // (10**6 // unit)
    if text[start] == BINARY_FLOAT:
        bits = load_word(text, start + 1)
    else:
        bits, number_end = parse_scalar(text, start)
        if number_end != end:
            return NO_TIME
    value = np.uint64(bits).view(np.float64)
    time_ns = value * _get_ns_per_unit(value)
    return np.int64(time_ns + 500) // 10**6 if 0 < time_ns < 9e18 else NO_TIME


@entry_point((types.uint8[::1], BYTE_COLUMN, types.int64[::1]))
def _parse_times(text: Any, column: Any, times_ms: Any) -> None:
    _, starts, lengths = column
    for index in range(len(starts)):
        start, end = starts[index], starts[index] + lengths[index]
        if text[start] == _QUOTE:
            times_ms[index] = _parse_iso_time(text, start, end)
        else:
            times_ms[index] = _parse_numeric_time(text, start, end)


def parse_times(column: ByteColumn) -> NDArray[np.int64]:
    """Return epoch milliseconds for a column of a Scan, with NO_TIME for unsupported values."""
    times_ms = np.empty(len(column), np.int64)
    _parse_times(column.buffer, column.arrays, times_ms)
    return times_ms
