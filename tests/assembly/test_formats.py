"""Readings in MessagePack and Avro equal the same readings in JSON."""

import io
from datetime import UTC, datetime

import fastavro
import msgspec
import pytest

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions
from tests.assembly.readings import TAGS, make_readings
from tests.assembly.stage_driver import QUALITY_OPTIONS, TAG_OPTIONS
from tests.decoding.helpers import decode_individually, encode_message
from tests.decoding.test_decoder_registry import (
    create_decoder,
    decode,
    make_record_schema,
    registry,  # noqa: F401
)

READINGS = make_readings(0, 30, bad_fraction=0.1)
READINGS[5]["value"] = None
OPTIONS = TAG_OPTIONS | QUALITY_OPTIONS | {"model_by": "machine"}
LIST_OPTIONS = OPTIONS | {
    "tag_field": "items.*.tag",
    "value_field": "items.*.value",
    "time_field": "items.*.ts",
    "quality_field": "items.*.quality",
}
LISTS = [{"machine": "m0", "items": READINGS[i : i + 2]} for i in range(0, len(READINGS), 2)]


def assert_equals_json(decoder, values, messages, options):
    expected = decode(Decoder(InputOptions(**options)), *map(encode_message, messages))
    assert len(expected[0]) >= len(READINGS) - 1 and not expected[1]
    assert decode(decoder, *values) == expected
    assert decode_individually(decoder, values, [None] * len(values)) == expected


@pytest.mark.parametrize("has_timestamp_type", [False, True])
def test_msgpack_readings(has_timestamp_type):
    messages = [
        reading | {"ts": datetime.fromtimestamp(reading["ts"] / 1000, UTC)}
        if has_timestamp_type
        else reading
        for reading in READINGS
    ]
    decoder = Decoder(InputOptions(format="msgpack", **OPTIONS))
    assert_equals_json(decoder, list(map(msgspec.msgpack.encode, messages)), READINGS, OPTIONS)


@pytest.mark.parametrize("is_list", [False, True])
@pytest.mark.parametrize("tag_type", ["string", {"type": "enum", "name": "Tag", "symbols": TAGS}])
def test_avro_readings(registry, tag_type, is_list):  # noqa: F811
    schema = make_record_schema(
        machine="string",
        tag=tag_type,
        ts={"type": "long", "logicalType": "timestamp-millis"},
        value=["null", "double"],
        quality="int",
    )
    messages, options = (LISTS, LIST_OPTIONS) if is_list else (READINGS, OPTIONS)
    if is_list:
        items = {"type": "array", "items": schema}
        schema = make_record_schema("Scan", machine="string", items=items)
    prefix, values = registry.add(schema), []
    for message in messages:
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, message)
        values.append(prefix + buffer.getvalue())
    assert_equals_json(create_decoder(registry.url, **options), values, messages, options)
