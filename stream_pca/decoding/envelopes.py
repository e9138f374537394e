"""Extracts rows from the envelopes of Kafka Connect, Debezium and Telegraf."""

from typing import Any

from msgspec import Struct

from stream_pca.decoding.errors import InvalidRecordError, check_row_count, format_value
from stream_pca.decoding.parsers.connect_schema import (
    apply_schema,
    decode_decimal,
    is_scaled_decimal,
)
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.parsers.extended_json import is_extended_json, unwrap_extended_json
from stream_pca.decoding.paths import ABSENT, Fields, find_value
from stream_pca.decoding.values import get_raw_value

_METRIC_KEYS = frozenset({"name", "tags", "fields", "timestamp"})
_MSGPACK_METRIC_KEYS = _METRIC_KEYS | {"time"}
_ROW_OPERATIONS = ("c", "r", "u")  # create, snapshot read, update
_SKIPPED_OPERATIONS = ("d", "t", "m")  # delete, truncate, logical message


class UnwrappedRow(Struct, gc=False):
    """One row's fields or values, and the envelopes in which paths are also resolved."""

    body: Any
    enclosing_scopes: tuple[Fields, ...] = ()
    time: Any = None  # the envelope's timestamp

    def find_value(self, path: str) -> Any:
        value = find_value(self.body, path)
        for scope in self.enclosing_scopes:
            if value is ABSENT:
                value = find_value(scope, path)
        return value


class MessageItems(Struct, gc=False):
    """The items of a message, each of which holds one row."""

    items: list[Any]
    is_batch: bool
    enclosing_scopes: tuple[Fields, ...] = ()


def split_message(document: Any, legacy: bool) -> MessageItems:
    """`legacy` is `InputOptions.uses_legacy_rules`, here and below."""
    scopes: tuple[Fields, ...] = ()
    if _is_connect_envelope(document):
        payload = document["payload"]
        if payload is None:
            return MessageItems([], False)
        document = apply_schema(document["schema"], payload, legacy)
        scopes = ({"payload": document},)
    if type(document) is dict and len(document) == 1 and is_batch(document.get("metrics")):
        document = document["metrics"]
    if is_batch(document):
        check_row_count(len(document))
        return MessageItems(document, True)
    return MessageItems([document], False, scopes)


def is_batch(value: Any) -> bool:
    return (
        type(value) is list and bool(value) and type(value[0]) in (list, dict, InvalidRecordError)
    )


def unwrap_envelope(item: Any, scopes: tuple[Fields, ...], legacy: bool) -> UnwrappedRow | None:
    """Return the row in one item of a message, or None for a delete."""
    if type(item) is list:
        return UnwrappedRow(item)
    if type(item) is not dict:
        raise _build_item_error(item)
    if _is_change_event(item):
        if (body := _get_after_image(item)) is None:
            return None
        scopes = (item, *scopes)
    elif (
        type(item.get("fields")) is dict
        and "name" in item
        and item.keys() <= (_METRIC_KEYS if legacy else _MSGPACK_METRIC_KEYS)
    ):
        tags = (item["tags"],) if type(item.get("tags")) is dict else ()
        time = item.get("timestamp", item.get("time"))
        return UnwrappedRow(item["fields"], (*tags, item, *scopes), time)
    # Debezium's ExtractNewRecordState rewrites a delete as a flat row with one of these fields.
    elif item.get("__deleted") in ("true", True) or item.get("__op") in _SKIPPED_OPERATIONS:
        return None
    else:
        body = _decode_decimals(item) if "__deleted" in item or "__op" in item else item
    return UnwrappedRow(body if legacy else unwrap_extended_json(body), scopes)


def unwrapping_depends_on_values(node: Fields) -> bool:
    """Whether objects with the keys and types of `node` may be unwrapped in different ways."""
    return (
        _is_connect_envelope(node)
        or "__deleted" in node
        or "__op" in node
        or is_scaled_decimal(node)
        or is_extended_json(node)
    )


def _build_item_error(item: Any) -> InvalidRecordError:
    if type(item) is InvalidRecordError:  # a line that the parser rejected
        return item
    cause = f"a row is an array or an object, not {format_value(item)}"
    if type(item) is str and item.lstrip()[:1] in ("{", "["):
        cause += ": the JSON is encoded twice, so serialize it only once in the producer"
    return InvalidRecordError("unreadable", cause)


def _is_connect_envelope(document: Any) -> bool:
    return (
        type(document) is dict
        and len(document) == 2
        and "payload" in document
        and "schema" in document
    )


def _is_change_event(item: Fields) -> bool:
    return type(item.get("op")) is str and (
        "after" in item
        or "before" in item
        or (type(item.get("source")) is dict and "ts_ms" in item)
    )


def _get_after_image(event: Fields) -> Fields | None:
    operation, after = event["op"], event.get("after")
    if operation in _SKIPPED_OPERATIONS:
        return None
    if operation not in _ROW_OPERATIONS:
        cause = f"Debezium has no operation {format_value(operation)}"
        raise InvalidRecordError("unreadable", cause)
    if type(after) is str:  # a document of the MongoDB connector
        after = parse_json(after.encode("utf-8", "surrogatepass"))
    if type(after) is not dict:
        cause = f"the change event's 'after' is {format_value(get_raw_value(after))}, not a row"
        raise InvalidRecordError("no-features", cause)
    return _decode_decimals(after)


def _decode_decimals(row: Fields) -> Fields:
    return {
        name: decode_decimal(value["value"], value["scale"]) if is_scaled_decimal(value) else value
        for name, value in row.items()
    }
