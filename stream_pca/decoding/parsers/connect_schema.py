"""Applies a Kafka Connect schema to a value: decimals, times, and nulls of non-numeric types."""

import base64
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from stream_pca.decoding.errors import InvalidRecordError, format_value
from stream_pca.decoding.values import NonFeatureValue

DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DATE_NAMES = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")
_TIME_PREFIXES = ("org.apache.kafka.connect.data.Time", "io.debezium.time.")
_STRUCTURED_PREFIX = "io.debezium.time.Structured"
_NON_NUMERIC_TYPES = ("string", "boolean", "bytes", "struct", "array", "map")
_MAX_DECIMAL_BYTES = 512


def apply_schema(schema: Any, value: Any, legacy: bool) -> Any:
    """Decode decimals and mark non-features. `schema` is untrusted and may have any structure.

    `legacy` is `InputOptions.uses_legacy_rules`.
    """
    if type(schema) is not dict:
        return value
    name = schema.get("name")
    name = name if type(name) is str else ""
    if name == DECIMAL:
        parameters = schema.get("parameters")
        return decode_decimal(value, parameters.get("scale") if type(parameters) is dict else None)
    if name.endswith(".VariableScaleDecimal"):
        return decode_decimal(value["value"], value["scale"]) if is_scaled_decimal(value) else value
    if name in _DATE_NAMES and type(value) is int and (not legacy or abs(value) < 700_000):
        return _convert_date(value)
    if name.startswith(_STRUCTURED_PREFIX) and type(value) is dict and not legacy:
        return _convert_structured_time(value)
    if (
        name.startswith(_TIME_PREFIXES)
        and "Duration" not in name
        and type(value) in (int, type(None))
    ):
        return NonFeatureValue(value)
    if value is None:
        return NonFeatureValue(None) if schema.get("type") in _NON_NUMERIC_TYPES else None
    if type(value) is list and type(items := schema.get("items")) is dict:
        # Skip arrays of plain numbers, which need no conversion and may be long.
        if "name" in items or items.get("type") in _NON_NUMERIC_TYPES:
            return [apply_schema(items, item, legacy) for item in value]
    elif type(value) is dict and value:
        fields = _get_fields_by_name(schema)
        return {key: apply_schema(fields.get(key), item, legacy) for key, item in value.items()}
    return value


def _convert_date(days: int) -> date | NonFeatureValue:
    try:
        return date(1970, 1, 1) + timedelta(days=days)
    except OverflowError:  # PostgreSQL's infinity
        return NonFeatureValue(days)


def _convert_structured_time(parts: dict[str, Any]) -> NonFeatureValue:
    try:
        hour, minute, second = (parts.get(name) or 0 for name in ("hour", "minute", "second"))
        instant = datetime(parts["year"], parts["month"], parts["day"], hour, minute, second)
        microseconds = (parts.get("nanos") or 0) // 1000
        microseconds += (parts.get("picoseconds") or 0) // 10**6
        offset_seconds = parts.get("offsetSeconds") or 0
        return NonFeatureValue(instant + timedelta(0, -offset_seconds, microseconds))
    except KeyError, TypeError, ValueError, OverflowError:  # a time of day, a duration, infinity
        return NonFeatureValue(parts)


def _get_fields_by_name(schema: dict[str, Any]) -> dict[str, Any]:
    fields = schema.get("fields")
    if type(fields) is list:  # cached in the schema, because each item of an array needs it
        fields = schema["fields"] = {
            field["field"]: field
            for field in fields
            if type(field) is dict and type(field.get("field")) is str
        }
    return fields if type(fields) is dict else {}


def is_scaled_decimal(value: Any) -> bool:
    """Whether `value` is Debezium's VariableScaleDecimal, which needs no schema."""
    return (
        type(value) is dict
        and value.keys() == {"scale", "value"}
        and type(value["value"]) in (str, bytes)
    )


def decode_decimal(unscaled: Any, scale: Any) -> Any:
    """Decode big-endian unscaled bytes or their base64. Other values are returned unchanged."""
    if type(unscaled) not in (str, bytes):
        return unscaled
    try:
        raw = base64.b64decode(unscaled, validate=True) if type(unscaled) is str else unscaled
        if not 0 < len(raw) <= _MAX_DECIMAL_BYTES:
            raise ValueError
        return Decimal(f"{int.from_bytes(raw, 'big', signed=True)}e{-int(scale)}")
    except ValueError, TypeError, ArithmeticError:
        cause = (
            f"{format_value(unscaled)} with scale {format_value(scale)} is not a "
            "Kafka Connect decimal"
        )
        raise InvalidRecordError("non-numeric", cause) from None
