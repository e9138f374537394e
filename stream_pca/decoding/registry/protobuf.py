"""Parses Protobuf message bodies with the descriptors that a Schema Registry serves."""

import base64
import importlib
import io
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from stream_pca.decoding.errors import (
    MAX_NESTING,
    InvalidRecordError,
    build_nesting_error,
    format_parser_error,
)
from stream_pca.decoding.parsers.connect_schema import decode_decimal
from stream_pca.decoding.values import NonFeatureValue

_ROOT_FILE = "stream-pca/root.proto"
# Imports that registries do not list as references, and the packages that provide them.
_BUILTIN_PACKAGES = {
    "google/protobuf/": "google.protobuf.",
    "google/type/": "google.type.",
    "confluent/type/": "confluent_kafka.schema_registry.confluent.type.",
    "confluent/": "confluent_kafka.schema_registry.confluent.",
}


def create_protobuf_parser(schema: str, references: Mapping[str, str]) -> Callable[[bytes], Any]:
    """`schema` and `references` (by import path) are base64 FileDescriptorProtos."""
    pool = descriptor_pool.DescriptorPool()
    root = _add_file(pool, _ROOT_FILE, {**references, _ROOT_FILE: schema}, {})

    @lru_cache(maxsize=64)
    def get_message_class(indices: tuple[int, ...]) -> Any:
        names, messages = [root.package], root.message_type
        for index in indices:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        descriptor = pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor)

    def parse_body(body: bytes) -> Any:
        stream = io.BytesIO(body)
        try:
            message_class = get_message_class(_read_message_indices(stream))
            return _convert_message(message_class.FromString(stream.read()), MAX_NESTING)
        except (DecodeError, IndexError, ValueError) as error:
            cause = f"not Protobuf of its schema: {format_parser_error(error)}"
            raise InvalidRecordError("unreadable", cause) from None

    return parse_body


def _add_file(pool: Any, path: str, sources: Mapping[str, str], added: dict[str, Any]) -> Any:
    """Add the file at import path `path` to `pool`, after the files that it imports."""
    if path not in added:
        data = base64.b64decode(sources[path]) if path in sources else _load_builtin_file(path)
        added[path] = file = descriptor_pb2.FileDescriptorProto.FromString(data)
        file.name = path
        for dependency in file.dependency:
            _add_file(pool, dependency, sources, added)
        pool.Add(file)
    return added[path]


def _load_builtin_file(path: str) -> bytes:
    for prefix, package in _BUILTIN_PACKAGES.items():
        stem = path.removeprefix(prefix).removesuffix(".proto")
        if path.startswith(prefix) and stem.isidentifier():
            return bytes(importlib.import_module(f"{package}{stem}_pb2").DESCRIPTOR.serialized_pb)
    raise ValueError(f"it imports {path}, which is not among its references")


def _read_message_indices(stream: io.BytesIO) -> tuple[int, ...]:
    """Read the path of the message type within its file. An empty path means the first type."""
    count = _read_zigzag_varint(stream)
    if count > MAX_NESTING:
        raise ValueError(f"the message type has {count} indices")
    return tuple(_read_zigzag_varint(stream) for _ in range(count)) or (0,)


def _read_zigzag_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80 and not value & 1:
            return value >> 1
        if byte < 0x80:
            break
    raise ValueError("a message index is negative or too large")


def _convert_message(message: Any, remaining_depth: int) -> Any:
    if remaining_depth == 0:
        raise build_nesting_error()
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Timestamp":
        return NonFeatureValue(message.ToDatetime())
    if descriptor.full_name == "google.protobuf.Duration":
        return message.seconds + message.nanos / 1e9
    if descriptor.full_name == "confluent.type.Decimal":
        return decode_decimal(message.value or b"\0", message.scale)
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if descriptor.file.name.startswith(("google/protobuf/struct", "google/type/date")):
        value = json_format.MessageToDict(message)
        return NonFeatureValue(value) if "date" in descriptor.file.name else value
    # A scalar without presence is omitted from the encoding when it is 0, and must be read as 0.
    return {
        field.name: _convert_field(field, getattr(message, field.name), remaining_depth - 1)
        for field in descriptor.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _convert_field(field: Any, value: Any, remaining_depth: int) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        value_field = field.message_type.fields_by_name["value"]
        # Map iteration order is undefined, and the order of features must be deterministic.
        return {
            str(key): _convert_item(value_field, value[key], remaining_depth)
            for key in sorted(value)
        }
    if not field.is_repeated:
        return _convert_item(field, value, remaining_depth)
    if field.message_type or field.enum_type:
        return [_convert_item(field, item, remaining_depth) for item in value]
    return list(value)


def _convert_item(field: Any, value: Any, remaining_depth: int) -> Any:
    if field.message_type:
        return _convert_message(value, remaining_depth)
    if field.enum_type:
        constant = field.enum_type.values_by_number.get(value)
        return constant.name if constant else NonFeatureValue(value)
    return value
