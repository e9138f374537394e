"""Envelopes, the formats besides JSON, and the limits."""

import base64
import json
import struct

import msgspec
import numpy as np
import pytest

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions
from tests.decoding.helpers import (
    MISSING,
    decode_features,
    decode_message,
    decode_row,
    decode_rows,
    encode_message,
    get_failure,
    to_row_list,
)

NAMES = ("a", "b", "c")


def make_object(row):
    return dict(zip(NAMES, row, strict=True))


def make_metric(fields, host="h1", timestamp=1700000000):
    return {
        "fields": fields,
        "name": "cpu",
        "tags": {"host": host, "core": "0"},
        "timestamp": timestamp,
    }


def make_change_event(after, op="u"):
    source = {"connector": "postgresql", "ts_ms": 1700000000123, "table": "t", "xmin": 5}
    return {"before": {"a": -1}, "after": after, "source": source, "op": op, "ts_ms": 17}


def encode_unscaled(number):
    return base64.b64encode(number.to_bytes(9, "big", signed=True)).decode()


FORMS = {
    "array": ("json", lambda row: row),
    "values": ("json", lambda row: {"id": 1, "values": row}),
    "named": ("json", make_object),
    "reversed": ("json", lambda row: dict(reversed(make_object(row).items()))),
    "strings": ("json", lambda row: make_object(map(repr, row))),
    "indented": ("json", lambda row: json.dumps(make_object(row), indent=2).encode()),
    "telegraf": ("json", lambda row: make_metric(make_object(row))),
    "connect": ("json", lambda row: {"schema": {"type": "struct"}, "payload": make_object(row)}),
    "debezium": ("json", lambda row: make_change_event(make_object(row))),
    "mongodb": ("json", lambda row: make_change_event(json.dumps(make_object(row)))),
    "msgpack": ("msgpack", lambda row: msgspec.msgpack.encode(make_object(row))),
    "csv": ("csv", lambda row: ",".join(map(repr, row)).encode() + b"\r\n"),
    "influx": ("influx", lambda row: b"cpu,host=h a=%r,b=%r,c=%r 1700000000000000000\n" % (*row,)),
    "float32": ("float32", lambda row: struct.pack("<3f", *row)),
    "float64": ("float64", lambda row: struct.pack("<3d", *row)),
}


@pytest.mark.parametrize("form", FORMS)
def test_all_encodings_give_identical_rows(form):
    rng = np.random.default_rng(1)
    table = (rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-30, 30, (200, 3))).astype("f4")
    format_name, serialize = FORMS[form]
    values = [encode_message(serialize(row)) for row in table.tolist()]
    rows = Decoder(InputOptions(format=format_name, fields=NAMES)).decode(values, [None] * 200)
    assert [row[:4] for row in to_row_list(rows)] == [
        (index, -1, NAMES, row) for index, row in enumerate(table.tolist())
    ]
    assert rows.values.dtype == ("f4" if form == "float32" else "f8")


@pytest.mark.parametrize("actual", ["array", "named", "msgpack", "csv", "influx", "float32"])
@pytest.mark.parametrize("requested", ["json", "msgpack", "csv", "influx", "float32", "float64"])
def test_format_mismatch_suggests_detected_format(actual, requested):
    format_name, serialize = FORMS[actual]
    if requested != format_name:
        cause = get_failure(serialize([1.25, -20.5, 300.7]), format=requested)
        assert f"looks like --format {format_name}" in cause


@pytest.mark.parametrize("text", [b"[1.5, 2.5, 3.25]", b"1.5,2.5,3.5,4.25", b"cpu a=1.5,b=2.25"])
def test_binary_format_rejects_text(text):
    assert "is text, not float32" in get_failure(text, format="float32")


def test_schema_id_prefix_suggests_registry_format():
    assert "--format registry" in get_failure(b"\0\0\0\0\x07" + struct.pack("<d", 1.5))


def test_telegraf_fields_timestamp_and_tags():
    row = decode_row(
        make_metric({"a": 1, "b": 2}), model_by="host", pass_fields=("name", "tags.core")
    )
    assert row[2:] == (("a", "b"), [1, 2], "h1", 1700000000000, b'{"name":"cpu","tags.core":"0"}')
    assert decode_features(make_metric({"a": 1, "b": 2}), fields=("fields.b*",)) == {"fields.b": 2}
    assert decode_row(make_metric({"a": 1}, timestamp="Tue 14 Nov")).time_ms is None
    batch = {"metrics": [make_metric({"a": 1}), make_metric({"a": 2}, "h2", 1700000001000)]}
    assert [row[1:6] for row in decode_rows(batch, model_by="tags.host")] == [
        (0, ("a",), [1], "h1", 1700000000000),
        (1, ("a",), [2], "h2", 1700000001000),
    ]


def test_line_protocol():
    lines = (
        b"# a comment\n"
        b'cpu,host=a\\ b x=1.5,n=2i,u=3u,ok=t,note="two\nlines" 1700000000123456789\n'
        b"cpu x=\n\n"
        b"cpu,host=c x=4\r\n"
    )
    rows, failures, _ = decode_message(lines, format="influx", model_by="host")
    assert [row[1:6] for row in rows] == [
        (0, ("x", "n", "u"), [1.5, 2, 3], "a b", 1700000000123),
        (2, ("x",), [4], "c", None),
    ]
    assert [(failure.row_index, failure.kind) for failure in failures] == [(1, "unreadable")]


def test_line_protocol_rejects_invalid_utf8():
    assert "not line protocol" in get_failure(b'cpu a=1,c="x\xffy",d=t 1', format="influx")


def test_csv_lines():
    assert decode_features(b'1.5, 2,"3",,NA,+4,.5\n', format="csv") == [
        1.5,
        2,
        3,
        MISSING,
        MISSING,
        4,
        0.5,
    ]
    assert [row.values for row in decode_rows(b"1,2\r\n\r\n3,4", format="csv")] == [[1, 2], [3, 4]]
    options = {"fields": ("ts", "m", "id", "_", "a"), "time_field": "ts", "model_by": "m"}
    row = decode_row(b'2023-11-14,"p,1",007,x,5', format="csv", pass_fields=("id",), **options)
    assert row[2:] == (("a",), [5], "p,1", 1699920000000, b'{"id":"007"}')
    assert "separated by commas" in get_failure(b"1,5;2,5", format="csv")
    assert "name the columns with --fields" in get_failure(b"press,1,2", format="csv")
    assert "non-numeric" in get_failure(b"1],[2", format="csv")


def test_raw_floats_by_width():
    rows = decode_rows(struct.pack("<4f", 1, 2, 3, np.nan), format="float32", width=2)
    assert [row[1:4] for row in rows] == [(0, 2, [1, 2]), (1, 2, [3, MISSING])]
    assert decode_row(struct.pack("<2d", 1, 2), format="float64", width=2).values == [1, 2]
    assert "wrong-length" in get_failure(struct.pack("<3f", 1, 2, 3), format="float32", width=2)
    assert "7 bytes is not a multiple" in get_failure(bytes(7), format="float32")
    assert "give --width" in get_failure(bytes(4 * 4097), format="float32")


def test_debezium_after_image_and_deletes():
    row = decode_row(make_change_event({"id": 4, "a": 1}), model_by="id", time_field="source.ts_ms")
    assert row[2:6] == (("a",), [1], "4", 1700000000123)
    assert decode_features(make_change_event({"a": 1}), fields=("after.a",)) == {"after.a": 1}
    for delete_event in (
        make_change_event(None, "d"),
        {"source": {}, "op": "t", "ts_ms": 1},
        {"schema": {}, "payload": make_change_event(None, "d")},
        {"schema": None, "payload": None},
        {"a": 1, "__deleted": "true"},
        {"a": 1, "__op": "d"},
    ):
        assert decode_message(delete_event) == ([], [], 1)
    assert decode_features({"a": 1, "__deleted": "false", "__ts_ms": 5}) == {"a": 1}
    assert "no operation 'x'" in get_failure(make_change_event({"a": 1}, "x"))


def test_connect_schema_decodes_decimals_and_excludes_times():
    decimal = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    columns = [
        {"field": "price", "parameters": {"scale": "2"}, **decimal},
        {"field": "fee", "parameters": {"scale": "2"}, **decimal},
        {"field": "rate", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "seen", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "due", "type": "int32", "name": "io.debezium.time.Date"},
        {"field": "remark", "type": "string"},
    ]
    rate = {"scale": 3, "value": encode_unscaled(1500)}
    after = {"price": encode_unscaled(-1234), "fee": None, "rate": rate, "seen": 17 * 10**14}
    after |= {"due": 19675, "remark": None}
    schema = {"type": "struct", "fields": [{"field": "after", "fields": columns}]}
    message = {"schema": schema, "payload": make_change_event(after)}
    assert decode_features(message) == {"price": -12.34, "fee": MISSING, "rate": 1.5}
    row = decode_row(message, time_field="seen", pass_fields=("price", "due", "remark"))
    assert row.time_ms == 17 * 10**11
    assert row.passed == b'{"price":-12.34,"due":"2023-11-14","remark":null}'
    assert decode_features(make_change_event({"rate": rate})) == {"rate": 1.5}
    cause = get_failure(make_change_event({"price": "BNI="}), fields=("price",))
    assert "decimal.handling.mode=double" in cause


def make_nested_message(depth):
    return b'{"values":[1],"x":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


LIMITS = {
    "too-wide": (lambda n: [1] * n, 100_000),
    "too-deep": (make_nested_message, 32),
    "too-many-rows": (lambda n: [[1]] * n, 65_535),
    "too-large": (lambda n: b"[1]".ljust(n), 16 * 2**20),
}


@pytest.mark.parametrize("kind", LIMITS)
def test_limits_are_inclusive(kind):
    make_message, limit = LIMITS[kind]
    rows = Decoder(InputOptions()).decode(
        [encode_message(make_message(limit)), encode_message(make_message(limit + 1))], [None] * 2
    )
    assert set(rows.message_indices.tolist()) == {0}
    assert [failure[:3] for failure in rows.failures] == [(1, -1, kind)]
    assert f"{limit:,}" in rows.failures[0].cause


def test_amplification_is_bounded():
    def get_cause(message, **options):
        return get_failure(message, copies=1, **options)

    assert "too-deep" in get_cause(b"[" * 100_000)
    assert "too-deep" in get_cause(b"\x91" * 100_000 + b"\x01", format="msgpack")
    assert "not MessagePack" in get_cause(b"\xdd\xff\xff\xff\xff", format="msgpack")
    assert "over 1,000 rows are invalid" in get_cause([[1]] + [["x"]] * 1001)
    assert "length of field name" in get_cause({"k" * 513: {"a": 1}})
    shared = {"values": [[1]] * 100, "text": "x" * 400_000}
    assert "all passed fields" in get_cause(shared, pass_fields=("text",))
