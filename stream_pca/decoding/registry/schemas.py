"""Parsers of message bodies for Avro and JSON schemas.

Each schema is converted to a Kafka Connect schema, so that `apply_schema` serves all three kinds.
"""

import io
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.parsers.connect_schema import DECIMAL, apply_schema
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.paths import check_nesting
from stream_pca.decoding.values import NonFeatureValue

BodyParser = Callable[[bytes], Any]
Schema = dict[str, Any]

_NON_NUMERIC_TYPES = {"string": "string", "enum": "string", "boolean": "boolean", "bytes": "bytes"}
_NON_NUMERIC_TYPES |= {"fixed": "bytes", "map": "map", "array": "array", "object": "struct"}
_TIME_TYPE_PREFIXES = ("timestamp-", "local-timestamp-", "time-", "date")
_TIME_TYPES = ["int-date", "int-time-millis", "long-time-micros"] + [
    f"long-{zone}timestamp-{unit}"
    for zone in ("", "local-")
    for unit in ("millis", "micros", "nanos")
]
_TOLERANT_SUFFIX = "-or-integer"  # of logical types that also read values outside datetime's range


class AvroParser:
    """A BodyParser. `references` are the schemas that `text` depends on, in dependency order."""

    def __init__(self, text: str, references: list[str], legacy: bool) -> None:
        self.named_types: dict[str, Any] = {}
        for item in (*references, text):
            definition = json.loads(item, object_hook=partial(_replace_logical_type, legacy=legacy))
            self.schema = fastavro.parse_schema(definition, self.named_types)
        connect_schema = _AvroSchemaConverter(self.named_types).convert(self.schema)
        self.convert_document = partial(apply_schema, connect_schema, legacy=legacy)

    def __call__(self, body: bytes) -> Any:
        stream = io.BytesIO(body)
        try:
            document = fastavro.schemaless_reader(stream, self.schema, None)
        except Exception as error:  # fastavro has no specific exception type for invalid input
            reason = "it is truncated" if isinstance(error, EOFError) else type(error).__name__
            raise InvalidRecordError("unreadable", f"not Avro of its schema: {reason}") from None
        if stream.tell() != len(body):
            raise InvalidRecordError("unreadable", "not Avro of its schema: it has trailing bytes")
        check_nesting(document)
        return self.convert_document(document)


def _replace_logical_type(node: Schema, legacy: bool) -> Schema:
    logical_type = node.get("logicalType")
    if logical_type == "decimal":  # fastavro takes minutes to decode a decimal of one megabyte
        del node["logicalType"]
        node |= {"connect.name": DECIMAL, "connect.parameters": {"scale": node.get("scale", 0)}}
    elif isinstance(logical_type, str) and logical_type.startswith(_TIME_TYPE_PREFIXES):
        key = f"{node.get('type')}-{logical_type}"
        if key + _TOLERANT_SUFFIX in LOGICAL_READERS and (key in LOGICAL_READERS or not legacy):
            node["logicalType"] += _TOLERANT_SUFFIX
    return node


def _read_time(key: str, value: int, *schemas: Any) -> Any:
    try:
        return LOGICAL_READERS[key](value, *schemas)
    except KeyError, OverflowError, ValueError:  # nanoseconds, or PostgreSQL's infinity
        return NonFeatureValue(value)


# Registered under new names, so that other users of fastavro in the process are unaffected.
LOGICAL_READERS.update({key + _TOLERANT_SUFFIX: partial(_read_time, key) for key in _TIME_TYPES})


class _AvroSchemaConverter:
    """Also rejects schemas with which a short message could exhaust the stack or the memory."""

    def __init__(self, named_types: dict[str, Any]) -> None:
        self._named_types = named_types
        self._records: dict[str, Schema | None] = {}  # None during its conversion

    def convert(self, node: Any) -> Schema:
        if isinstance(node, list):
            options = [self.convert(option) for option in node if option != "null"]
            return options[0] if len(options) == 1 else {}
        if isinstance(node, str):
            node = self._named_types.get(node, {"type": node})
        kind = node["type"]
        if kind in ("record", "error"):
            return self._convert_record(node)
        schema = _build_connect_type(kind, node.get("connect.name"), node)
        if node.get("logicalType", "").startswith(_TIME_TYPE_PREFIXES):
            schema["type"] = "string"  # so that a null time is not a feature
        if kind == "array":
            schema["items"] = self.convert(node["items"])
            if self._has_zero_size(node["items"]):
                raise ValueError("an array of zero-size items has no bound on its length")
        elif kind == "map":
            self.convert(node["values"])
        return schema

    def _convert_record(self, node: Schema) -> Schema:
        name = node["name"]
        if name not in self._records:
            self._records[name] = None
            fields = {field["name"]: self.convert(field["type"]) for field in node["fields"]}
            self._records[name] = {"type": "struct", "name": name, "fields": fields}
        if (record := self._records[name]) is None:
            raise ValueError("a recursive record has no bound on its nesting")
        return record

    def _has_zero_size(self, node: Any) -> bool:
        if isinstance(node, list):
            return False
        if isinstance(node, str):
            node = self._named_types.get(node, {"type": node})
        if node["type"] in ("record", "error"):
            return all(self._has_zero_size(field["type"]) for field in node["fields"])
        return bool(node["type"] == "null" or node.get("size") == 0)


def create_json_parser(text: str, legacy: bool) -> BodyParser:
    connect_schema = _convert_json_schema(json.loads(text))
    return lambda body: apply_schema(connect_schema, parse_json(body), legacy)


def _convert_json_schema(node: Any) -> Schema:
    if not isinstance(node, dict):
        return {}
    if choices := node.get("oneOf") or node.get("anyOf"):
        options = [item for item in choices if item not in ({"type": "null"}, True, False)]
        return _convert_json_schema(options[0]) if len(options) == 1 else {}
    kind = node.get("type")
    if isinstance(kind, list):
        kinds = [item for item in kind if item != "null"]
        kind = kinds[0] if len(kinds) == 1 else None
    schema = _build_connect_type(kind, node.get("title"), node)
    schema["fields"] = {
        key: _convert_json_schema(item) for key, item in node.get("properties", {}).items()
    }
    schema["items"] = _convert_json_schema(node.get("items"))
    return schema


def _build_connect_type(kind: Any, name: Any, node: Schema) -> Schema:
    schema = {"type": _NON_NUMERIC_TYPES.get(kind), "parameters": node.get("connect.parameters")}
    return schema | {"name": name} if name else schema
