"""Protobuf and schema ids in headers, written by Confluent's serializers."""

import base64
import random
import struct
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)

from tests.decoding.helpers import to_row_list
from tests.decoding.test_decoder_registry import (
    create_decoder,
    decode,
    make_record_schema,
    registry,  # noqa: F401
)

MOTOR_FILE = """
name: "motor.proto" package: "plant" syntax: "proto3"
message_type { name: "Motor" field { name: "rpm" number: 1 type: TYPE_FLOAT } }
"""
READING_FILE = """
name: "reading.proto" package: "plant" syntax: "proto3"
dependency: ["motor.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
enum_type { name: "State" value { name: "OFF" number: 0 } value { name: "ON" number: 1 } }
message_type {
  name: "Other" field { name: "embedding" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED }
}
message_type {
  name: "Outer"
  nested_type {
    name: "Reading"
    field { name: "temp" number: 1 type: TYPE_DOUBLE }
    field { name: "flow" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.DoubleValue" }
    field { name: "motor" number: 3 type: TYPE_MESSAGE type_name: ".plant.Motor" }
    field { name: "seen" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
    field { name: "state" number: 5 type: TYPE_ENUM type_name: ".plant.State" }
  }
}
"""


def get_message_class(name):
    pool = descriptor_pool.DescriptorPool()
    for module in timestamp_pb2, wrappers_pb2:
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in MOTOR_FILE, READING_FILE:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def serialize(server, message, in_header=False):
    config = {"subject.name.strategy.type": "TOPIC"}
    if in_header:
        config["schema.id.serializer"] = header_schema_id_serializer
    serializer = ProtobufSerializer(
        type(message), SchemaRegistryClient({"url": server.url}), config
    )
    context = SerializationContext("t", MessageField.VALUE, headers=[])
    return serializer(message, context), context.headers


@pytest.mark.parametrize("in_header", [False, True])
def test_nested_type_with_references_and_default_values(registry, in_header):  # noqa: F811
    reading_class = get_message_class("plant.Outer.Reading")
    seen = {"seconds": 1700000000, "nanos": 123_000_000}
    messages = [
        reading_class(temp=1.5, flow={"value": 2}, motor={"rpm": 3}, seen=seen, state=1),
        reading_class(motor={}, seen=seen),
    ]
    values, headers = zip(*(serialize(registry, m, in_header) for m in messages), strict=True)
    decoder = create_decoder(
        registry.url, fields=("temp", "flow", "motor.rpm"), time_field="seen", model_by="state"
    )
    rows = to_row_list(decoder.decode(values, [None] * 2, headers))
    assert [row[3:6] for row in rows] == [
        ([1.5, 2, 3], "ON", 1700000000123),
        ([0, "missing", 0], "OFF", 1700000000123),
    ]


def test_repeated_floats_and_corrupt_messages(registry):  # noqa: F811
    value, _ = serialize(registry, get_message_class("plant.Other")(embedding=[1, 2.5, 0]))
    decoder, rng = create_decoder(registry.url), random.Random(0)
    assert decode(decoder, value)[0][0].values == [1, 2.5, 0]
    corrupt = [value[:-1], value[:5], value[:5] + b"\x02\x12"]
    corrupt += [value[: rng.randrange(5, 12)] + rng.randbytes(9) for _ in range(300)]
    rows, failures, _ = decode(decoder, *corrupt)
    assert len(rows) + len(failures) == len(corrupt)
    assert all("not Protobuf of its schema" in failure.cause for failure in failures[:3])


def test_unresolved_import_is_a_dead_letter(registry):  # noqa: F811
    file = text_format.Parse(READING_FILE, descriptor_pb2.FileDescriptorProto())
    schema = base64.b64encode(file.SerializeToString()).decode()
    registry.schemas.append({"schema": schema, "schemaType": "PROTOBUF"})
    _, [failure], _ = decode(create_decoder(registry.url), b"\0\0\0\0\1\0")
    assert "imports motor.proto" in failure.cause


def test_avro_with_schema_id_or_guid_in_header(registry):  # noqa: F811
    prefix = registry.add(make_record_schema(a="double", b="double"))
    body, guid = struct.pack("<2d", 1.5, 2), b"\1" + UUID(int=1).bytes
    values = [body, body, prefix + body] * 8
    headers = [[("__value_schema_id", prefix)], [("__value_schema_id", guid)], []] * 8
    rows = to_row_list(create_decoder(registry.url).decode(values, [None] * 24, headers))
    assert [row.values for row in rows] == [[1.5, 2]] * 24
