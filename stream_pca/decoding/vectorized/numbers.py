"""A kernel that parses a JSON number to the nearest float64.

The conversion is the Eisel-Lemire algorithm (Lemire 2021, "Number parsing at a gigabyte per
second"). The rare numbers that need more precision, or a subnormal or infinite result, are
reported as unsupported.
"""

from typing import Any

import numpy as np

from stream_pca.jit.byte_vectors import BLOCK, find_first_set, match_range
from stream_pca.jit.compiler import inlined_kernel, kernel
from stream_pca.jit.words import count_leading_zeros, load_word, multiply_high

_MINUS, _PLUS, _DOT, _ZERO, _NINE, _E = b"-+.09e"
_MAX_DIGITS = 19  # that always fit in a word
# Up to 15 digits are exact. A lower limit keeps the branch predictable for full-precision input.
_MAX_SHORT_DIGITS = 13
_MIN_EXPONENT, _MAX_EXPONENT = -342, 308
_MAX_EXPONENT_DIGITS = 4
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_INFINITY_BITS = np.uint64(0x7FF << _MANTISSA_BITS)
_POWERS_OF_TEN = 10 ** np.arange(9, dtype=np.uint64)
_FLOAT_POWERS_OF_TEN = np.array([float(10**n) for n in range(_MAX_SHORT_DIGITS + 1)])
_UNSUPPORTED = np.uint64(0)
_ONE, _TEN = np.uint64(1), np.uint64(10)


def _compute_power_of_five(exponent: int) -> tuple[int, int]:
    """Return the leading 128 bits of 5**exponent, as two words."""
    power: int = 5 ** abs(exponent)
    if exponent < 0:
        bit_count = power.bit_length()
        power = 2 ** (bit_count + 127 if exponent >= -27 else 2 * bit_count + 128) // power + 1
    return divmod((power << 128) >> power.bit_length(), 2**64)


_POWERS_OF_FIVE = np.array(
    [_compute_power_of_five(exponent) for exponent in range(_MIN_EXPONENT, _MAX_EXPONENT + 1)],
    np.uint64,
)


@inlined_kernel
def _convert_to_bits(significand: Any, exponent: int) -> Any:
    """Return the float64 bits of significand * 10**exponent, for a nonzero significand."""
    if not _MIN_EXPONENT <= exponent <= _MAX_EXPONENT:
        return _UNSUPPORTED
    zero_count, row = count_leading_zeros(significand), np.uint64(exponent - _MIN_EXPONENT)
    significand <<= zero_count
    power = _POWERS_OF_FIVE[row, 0]
    high, low = multiply_high(significand, power), significand * power
    if high & np.uint64(0x1FF) == np.uint64(0x1FF):  # a carry could change the rounding
        correction = multiply_high(significand, _POWERS_OF_FIVE[row, 1])
        low += correction
        high += np.uint64(low < correction)
    top_bit = np.int64(high >> 63)
    mantissa = high >> (top_bit + 9)
    # 217706 / 2**16 is log2(10).
    biased_exponent = ((217706 * exponent) >> 16) + 63 + top_bit - zero_count + _EXPONENT_BIAS
    if biased_exponent <= 0:
        return _UNSUPPORTED
    if low <= _ONE and -4 <= exponent <= 23:
        is_tie = mantissa << (top_bit + 9) == high
        if is_tie and mantissa & np.uint64(3) == _ONE:
            mantissa -= _ONE  # round to even
    # The mantissa's leading bit, and any carry from rounding, add to the exponent.
    bits = (np.uint64(biased_exponent - 1) << _MANTISSA_BITS) + ((mantissa + _ONE) >> 1)
    return bits if bits < _INFINITY_BITS else _UNSUPPORTED


@inlined_kernel
def count_digits(data: Any, offset: int) -> int:
    count: int = find_first_set(~match_range(data, offset, _ZERO, _NINE))
    step = count
    while step == BLOCK:
        step = find_first_set(~match_range(data, offset + count, _ZERO, _NINE))
        count += step
    return count


@inlined_kernel
def _append_word(value: Any, data: Any, offset: int, count: int) -> Any:
    """Append 0 to 8 decimal digits to `value`, combining them pairwise within one word."""
    half_shift = 32 - 4 * count  # a single shift by 64 would be undefined
    word = (load_word(data, offset) & np.uint64(0x0F0F0F0F0F0F0F0F)) << half_shift << half_shift
    word = (word * np.uint64(10 * 2**8 + 1) >> 8) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 * 2**16 + 1) >> 16) & np.uint64(0x0000FFFF0000FFFF)
    return value * _POWERS_OF_TEN[np.uint64(count)] + (word * np.uint64(10_000 * 2**32 + 1) >> 32)


@inlined_kernel
def append_digits(value: Any, data: Any, offset: int, count: int) -> Any:
    """Append up to 24 decimal digits to the word `value`, modulo 2**64."""
    if count <= 8:
        return _append_word(value, data, offset, count)
    value = _append_word(value, data, offset, 8)
    value = _append_word(value, data, offset + 8, min(count - 8, 8))
    return _append_word(value, data, offset + 16, min(max(count - 16, 0), 8))


@kernel
def _convert_long_number(data: Any, start: int, stop: int, exponent: int) -> Any:
    """As `_convert_to_bits`, for the digits of `data[start:stop]`, which may contain a point."""
    significand, digit_count, is_truncated = np.uint64(0), 0, False
    for offset in range(start, stop):
        if data[offset] == _DOT:
            continue
        if digit_count < _MAX_DIGITS:
            significand = significand * _TEN + np.uint64(data[offset] - _ZERO)
            digit_count += significand != 0
        else:
            exponent += 1
            is_truncated |= data[offset] != _ZERO
    if not significand:
        return _UNSUPPORTED
    bits = _convert_to_bits(significand, exponent)
    if is_truncated and bits != _convert_to_bits(significand + _ONE, exponent):
        return _UNSUPPORTED
    return bits


@inlined_kernel
def parse_number(data: Any, offset: int) -> tuple[Any, int]:
    """Return the float64 bits and the end offset of the number at `offset`.

    The end is -1 if the number is invalid or unsupported. `data` needs BLOCK bytes of padding.
    """
    is_negative = data[np.uint64(offset)] == _MINUS
    start = offset + is_negative
    significand = np.uint64(data[np.uint64(start)] - _ZERO)
    if significand >= _TEN:
        return _UNSUPPORTED, -1
    offset, digit_count, exponent = start + 1, int(significand != 0), 0
    if _ZERO <= data[np.uint64(offset)] <= _NINE:
        if not significand:
            return _UNSUPPORTED, -1
        count = count_digits(data, offset)
        significand = append_digits(significand, data, offset, count)
        offset, digit_count = offset + count, digit_count + count
    if data[np.uint64(offset)] == _DOT:
        count = count_digits(data, offset + 1)
        if not count:
            return _UNSUPPORTED, -1
        significand = append_digits(significand, data, offset + 1, count)
        offset, digit_count, exponent = offset + 1 + count, digit_count + count, -count
    digits_end = offset
    if data[np.uint64(offset)] | 32 == _E:
        sign = data[offset + 1]
        offset += 1 + (sign in (_MINUS, _PLUS))
        count = count_digits(data, offset)
        if not 0 < count <= _MAX_EXPONENT_DIGITS:
            return _UNSUPPORTED, -1
        magnitude = int(np.int64(_append_word(np.uint64(0), data, offset, count)))
        offset, exponent = offset + count, exponent + (-magnitude if sign == _MINUS else magnitude)
    sign_bit = np.uint64(is_negative) << 63
    if digit_count <= _MAX_SHORT_DIGITS and -_MAX_SHORT_DIGITS <= exponent < 0:
        # Both operands are exact, so the quotient is correctly rounded.
        value = np.float64(np.int64(significand)) / _FLOAT_POWERS_OF_TEN[np.uint64(-exponent)]
        return np.float64(value).view(np.uint64) | sign_bit, offset
    if digit_count > _MAX_DIGITS:
        bits = _convert_long_number(data, start, digits_end, exponent)
    elif significand:
        bits = _convert_to_bits(significand, exponent)
    else:
        # "-0" is the integer 0 in JSON, but -0.0 in CSV.
        return sign_bit, -1 if is_negative and offset == start + 1 else offset
    return bits | sign_bit, offset if bits else -1
