"""MongoDB Extended JSON, as Debezium's MongoDB connector and mongoexport write it."""

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import Any

from stream_pca.decoding.errors import InvalidRecordError, format_value
from stream_pca.decoding.times import EPOCH
from stream_pca.decoding.values import NonFeatureValue


def _convert_date(value: Any) -> NonFeatureValue:
    value = _unwrap_value(value)
    try:
        return NonFeatureValue(EPOCH + timedelta(milliseconds=value))
    except TypeError, OverflowError, ValueError:  # ISO 8601 text, or a year after 9999
        return NonFeatureValue(value)


def _convert_decimal(text: Any) -> Decimal | float:
    number = Decimal(text)
    return number if number.is_finite() else float(number)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": _convert_decimal,
    "$date": _convert_date,
    "$oid": NonFeatureValue,
    "$uuid": NonFeatureValue,
    "$timestamp": lambda value: NonFeatureValue(value["t"]),
}


def is_extended_json(node: dict[Any, Any]) -> bool:
    return len(node) == 1 and next(iter(node)) in _CONVERTERS


def unwrap_extended_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Replace each `{"$numberLong": "7"}` and similar object in `fields` with its value."""
    if {dict, list}.isdisjoint(map(type, fields.values())):
        return fields
    return {name: _unwrap_value(value) for name, value in fields.items()}


def _unwrap_value(value: Any) -> Any:
    if type(value) is list:
        # Checking only the first item avoids a pass over every plain vector.
        return list(map(_unwrap_value, value)) if value and type(value[0]) is dict else value
    if type(value) is not dict:
        return value
    if not is_extended_json(value):
        return unwrap_extended_json(value)
    [(type_name, content)] = value.items()
    try:
        return _CONVERTERS[type_name](content)
    except ValueError, TypeError, KeyError, ArithmeticError:
        cause = f"{format_value(content)} is not a valid {type_name}"
        raise InvalidRecordError("non-numeric", cause) from None
