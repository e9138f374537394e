"""Converts single values to a feature value, a model id, an event time or a passed field."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from stream_pca.decoding.errors import (
    MAX_MODEL_ID_LENGTH,
    MAX_PASSED_BYTES,
    InvalidRecordError,
    build_limit_error,
    format_parser_error,
    format_value,
)
from stream_pca.decoding.times import to_epoch_ms

PLAIN_NUMBERS = frozenset({float, int})
# Missing values in CSV messages and files. They match in any letter case.
CSV_MISSING_MARKERS = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "None", "\\N")
# Stricter than float(), which also accepts 1_000 and non-ASCII digits.
_NUMBER = re.compile(
    r" *+[+-]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[+-]?\d++)?|nan|inf|infinity) *+",
    re.ASCII | re.IGNORECASE,
)
_ESCAPED = re.compile("[\\\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MODEL_ID_TYPES = (str, int, float, bool, bytes, Decimal, UUID, date, datetime, type(None))


class NonFeatureValue:
    """A value that its schema excludes from the features: a time, or the null of a text field."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def get_raw_value(value: Any) -> Any:
    return value.value if type(value) is NonFeatureValue else value


def build_missing_markers(missing_text: Sequence[str], is_csv: bool) -> frozenset[str]:
    """Return the lower-case texts that mean a missing value, including those of --missing."""
    defaults = CSV_MISSING_MARKERS if is_csv else ("",)
    return frozenset(marker.lower() for marker in (*defaults, *missing_text))


def is_numeric(value: object) -> bool:
    """Whether `value` is a number, null, or a number as text other than a zero-padded code."""
    if type(value) is str:
        is_code = len(value) > 1 and value[0] == "0" and value.isdigit()  # such as "00123"
        return not is_code and _NUMBER.fullmatch(value) is not None
    return value is None or type(value) in PLAIN_NUMBERS or type(value) is Decimal


def convert_number(value: Any, missing_markers: frozenset[str]) -> float | None:
    """Return a feature's value: NaN if it is missing, and None if it is not a number."""
    value = get_raw_value(value)
    if type(value) is str:
        if _NUMBER.fullmatch(value):
            return float(value)
        return math.nan if value.strip().lower() in missing_markers else None
    if value is None:
        return math.nan
    if not is_numeric(value):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def convert_model_id(values: Sequence[Any]) -> str:
    """Convert the values of the --model-by fields, which may be of any type.

    >>> convert_model_id(["north", 7])
    'north,7'
    """
    if len(values) == 1:
        return _convert_model_field(values[0])
    model_id = ",".join(_convert_model_field(value).replace(",", "\\,") for value in values)
    _check_model_id_length(model_id, model_id)
    return model_id


def _convert_model_field(value: Any) -> str:
    value = get_raw_value(value)
    if type(value) in _MODEL_ID_TYPES:
        return format_model_id(value)
    raise InvalidRecordError("no-model", f"the --model-by field holds {format_value(value)}")


@lru_cache(maxsize=2**16, typed=True)
def format_model_id(value: object) -> str:
    """Format a key or a scalar as printable text. Distinct keys give distinct ids."""
    if value is None or value in ("", b"") or value != value:
        raise InvalidRecordError(
            "no-model", "the key or field that --model-by names is absent or empty"
        )
    if type(value) is float and value.is_integer():
        value = int(value)
    if isinstance(value, bytes):
        text = value.decode("utf-8", "surrogateescape")
    else:
        text = format_value(value) if isinstance(value, bool) else str(value)
    text = _ESCAPED.sub(
        lambda match: match[0].encode("unicode_escape").decode(), text[: MAX_MODEL_ID_LENGTH + 1]
    )
    _check_model_id_length(text, value)
    return text


def _check_model_id_length(model_id: str, value: object) -> None:
    if len(model_id) > MAX_MODEL_ID_LENGTH:
        subject = f"the length of model id {format_value(value)}"
        raise build_limit_error("no-model", subject, MAX_MODEL_ID_LENGTH)


def convert_event_time(value: Any, date_order: str | None = None) -> int:
    value = get_raw_value(value)
    if value is None:
        raise InvalidRecordError("bad-time", "the field that --time-field names is absent or null")
    try:
        return to_epoch_ms(value, date_order)
    except ValueError as error:
        cause = f"the time field holds {format_value(value)}, {error}"
        raise InvalidRecordError("bad-time", cause) from None


def _encode_non_feature_value(value: object) -> Any:
    if isinstance(value, NonFeatureValue):
        return value.value
    raise TypeError(f"type {type(value).__name__} has no JSON encoding")


_encode = msgspec.json.Encoder(enc_hook=_encode_non_feature_value, decimal_format="number").encode


def encode_passed_fields(fields: dict[str, Any]) -> bytes:
    try:
        text = _encode(fields)
    except (TypeError, ValueError, msgspec.EncodeError) as error:
        cause = f"a field of --pass-fields cannot be written as JSON: {format_parser_error(error)}"
        raise InvalidRecordError("unreadable", cause) from None
    if len(text) > MAX_PASSED_BYTES:
        subject = f"{len(text):,} bytes of --pass-fields"
        raise build_limit_error("too-large", subject, MAX_PASSED_BYTES)
    return text


def convert_column[T](
    convert: Callable[[Any], T], column: Sequence[Any], placeholder: T
) -> tuple[list[T], dict[int, InvalidRecordError]]:
    """Return the converted values, with `placeholder` for invalid ones, and the errors by index."""
    converted: list[T] = []
    errors: dict[int, InvalidRecordError] = {}
    remaining = map(convert, column)
    while True:
        try:
            converted += remaining  # keeps the values before an error, and resumes after it
            return converted, errors
        except InvalidRecordError as error:
            errors[len(converted)] = error
            converted.append(placeholder)
