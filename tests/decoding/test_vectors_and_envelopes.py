"""Vector encodings, tag lists, and the typed values of Debezium and Telegraf."""

import base64
import json
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest

from stream_pca.decoding.parsers.floats import pack_floats, unpack_floats
from tests.decoding.helpers import MISSING, decode_features, decode_row, decode_rows, get_failure
from tests.decoding.test_decoder_formats import make_change_event

VECTOR = [1.5, -2.0, 0.25, 3.0, 0.0, -0.5, 8.0, 1.0]
USAGE = {"usage": {"prompt_tokens": 6, "total_tokens": 6}}
PACKED = {
    "float32": np.array(VECTOR, "<f4").tobytes(),
    "float64": np.array(VECTOR, "<f8").tobytes(),
    "float16": np.array(VECTOR, "<f2").tobytes(),
    "bfloat16": np.array(VECTOR, "<f4").view("<u2")[1::2].tobytes(),
}
BASE64 = base64.b64encode(PACKED["float32"]).decode()


@pytest.mark.parametrize("float_type", PACKED)
def test_float_types_as_raw_bytes_base64_and_msgpack_binary(float_type):
    data = PACKED[float_type]
    assert decode_features(data, format=float_type) == VECTOR
    message = {"embedding": base64.b64encode(data).decode(), **USAGE}
    assert decode_features(message, vector_type=float_type) == VECTOR
    message = msgspec.msgpack.encode({"embedding": data, **USAGE})
    assert decode_features(message, format="msgpack", vector_type=float_type) == VECTOR
    assert pack_floats(np.array(VECTOR), float_type).tobytes() == data


def test_bfloat16_rounds_to_nearest_even():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, np.nan, 1e39])
    actual = unpack_floats(pack_floats(values, "bfloat16").tobytes(), "bfloat16")
    np.testing.assert_array_equal(actual, [1, 1 + 2**-6, 1 + 2**-7, np.nan, np.inf])


@pytest.mark.parametrize("encoded", [VECTOR, BASE64, json.dumps(VECTOR), str(np.array(VECTOR))])
def test_vector_encodings_by_default_and_by_fields(encoded):
    assert decode_features({"index": 0, "text_embedding": encoded, **USAGE}) == VECTOR
    assert decode_features({"r": {"x": encoded}, "stars": 4}, fields=("r.x",)) == VECTOR


@pytest.mark.parametrize("fields", [(), ("data.*.embedding",)])
@pytest.mark.parametrize("encoded", [VECTOR, BASE64])
def test_response_gives_one_row_for_each_vector(encoded, fields):
    message = {
        "data": [{"index": i, "embedding": encoded} for i in range(3)],
        "model": "m",
        **USAGE,
    }
    rows = decode_rows(message, fields=fields, model_by="model", pass_fields=("index",))
    assert [(row.row, row.values, row.model, row.passed) for row in rows] == [
        (i, VECTOR, "m", b'{"index":%d}' % i) for i in range(3)
    ]


@pytest.mark.parametrize(
    "message",
    [
        {"embeddings": [VECTOR] * 2, "total_duration": 5},
        {"embeddings": {"float": [VECTOR] * 2}, "meta": {"input_tokens": 5}},
        {"embeddings": [{"values": VECTOR}] * 2},
        {"predictions": [{"embeddings": {"values": VECTOR, "statistics": {"tokens": 4}}}] * 2},
    ],
)
def test_other_response_layouts(message):
    assert [row.values for row in decode_rows(message)] == [VECTOR] * 2


def test_base64_decimal_is_not_taken_for_a_vector():
    assert "decimal.handling.mode" in get_failure({"price": "AQIDBA=="}, fields=("price",))


def test_sparse_vectors():
    sparse, dense = {"indices": [3, 0], "values": [1.5, 2]}, [2, 0, 0, 1.5, 0]
    assert decode_features(sparse | {"size": 5}) == decode_features(sparse, width=5) == dense
    spark = {"label": 1.5, "features": {"type": 0, "size": 5, **sparse}}
    assert decode_features(spark) == decode_features(spark, fields=("features",)) == dense
    assert decode_features({"features": {"type": 1, "values": dense}}) == dense
    assert decode_features({"indices": [], "values": [], "size": 2}) == [0, 0]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"indices": [1], "values": [1]}, "give --width"),
        ({"indices": [2], "values": [1], "size": 2}, "sparse index 2"),
        ({"indices": [-1], "values": [1], "size": 2}, "sparse index -1"),
        ({"indices": [1, 1], "values": [1, 2], "size": 2}, "duplicate index"),
        ({"indices": [0, 1], "values": [1], "size": 2}, "2 indices and 1 values"),
        ({"indices": [0], "values": [1], "size": 10**12}, "too-wide"),
        ({"embedding": base64.b64encode(bytes(30)).decode(), **USAGE}, "--vector-type float32"),
        ({"spectrum": VECTOR, "temp": 1.5}, "'spectrum' of 8 numbers is next to 'temp'"),
        ({"tag": "a", "value": 1.5, "quality": 192}, "--tag-field 'tag' --value-field 'value'"),
        (
            {"values": [{"id": "a", "v": 1.5}]},
            "--tag-field 'values.*.id' --value-field 'values.*.v'",
        ),
        ({"count": 1, "rows": [{"a": 1.5, "b": 2}]}, "'rows.*.FIELD'"),
        (json.dumps({"a": 1}), "encoded twice"),
    ],
)
def test_unsafe_input_names_its_cause(message, expected):
    assert expected in get_failure(message)


def test_single_reading_is_a_row_with_a_model_for_each_tag():
    assert decode_features({"tag": "a", "value": 1.5}, model_by="tag") == {"value": 1.5}


@pytest.mark.parametrize("fields", [("data.*.value",), ("data.a.b.value", "data.cc.value")])
def test_tag_list_is_matched_by_name(fields):
    items = [{"Tagname": "a.b", "value": 1}, {"Tagname": "cc", "value": 2}]
    for order in items, items[::-1]:
        actual = decode_features({"data": order}, fields=fields)
        assert actual == {"data.a.b.value": 1, "data.cc.value": 2}
    assert "distinct name" in get_failure({"data": items * 2}, fields=fields)


def test_mongodb_extended_json():
    document = {
        "_id": {"$numberLong": "1004"},
        "seen": {"$date": 1700000000123},
        "price": {"$numberDecimal": "12.34"},
        "m": {"count": {"$numberLong": "7"}, "ratio": {"$numberDouble": "NaN"}},
    }
    for message in make_change_event(json.dumps(document)), document:
        assert decode_features(message) == {"price": 12.34, "m.count": 7, "m.ratio": MISSING}
        row = decode_row(message, fields=("price", "m.count"), model_by="_id", time_field="seen")
        assert row[3:6] == ([12.34, 7], "1004", 1700000000123)
    assert "not a valid $numberLong" in get_failure({"a": {"$numberLong": "x"}})


def test_connect_times_are_not_features():
    columns = [
        {"field": "seen", "type": "struct", "name": "io.debezium.time.StructuredZonedTimestamp"},
        {"field": "until", "type": "int32", "name": "org.apache.kafka.connect.data.Date"},
    ]
    seen = {"year": 2023, "month": 11, "day": 15, "hour": 0, "minute": 13, "second": 20}
    seen |= {"nanos": 123_000_000, "offsetSeconds": 7200}
    payload = {"seen": seen, "until": 2_932_896, "a": 1.5}
    message = {"schema": {"type": "struct", "fields": columns}, "payload": payload}
    assert decode_features(message) == {"a": 1.5}
    row = decode_row(message, time_field="seen", pass_fields=("until",))
    assert (row.time_ms, row.passed) == (1700000000123, b'{"until":"9999-12-31"}')
    assert "seen.nanos" in decode_features(message, feature_selection="names")


def test_telegraf_msgpack():
    time = datetime.fromtimestamp(1700000000, UTC)
    metric = {"name": "cpu", "time": time, "tags": {"core": "3"}, "fields": {"a": 1.5, "b": 2}}
    row = decode_row(msgspec.msgpack.encode(metric), format="msgpack", model_by="core")
    assert row[2:6] == (("a", "b"), [1.5, 2], "3", 1700000000000)


def test_missing_markers():
    assert decode_features(b"1,n/a,#N/A,None,?", format="csv", missing_text=("?",)) == [
        1,
        *[MISSING] * 4,
    ]
    message = {"a": "Bad", "b": 1, "state": "on"}
    assert decode_features(message, missing_text=("bad",)) == {"a": MISSING, "b": 1}


@pytest.mark.parametrize("encoded", [VECTOR, BASE64], ids=["array", "base64"])
def test_first_embedding_of_a_response_is_read_only_if_it_is_the_only_one(encoded):
    items, fields = [{"embedding": encoded}], ("data.0.embedding",)
    assert decode_features({"data": items, **USAGE}, fields=fields) == VECTOR
    failure = get_failure({"data": items * 3, **USAGE}, fields=fields)
    assert failure.startswith("ambiguous") and "--fields 'data.*.embedding'" in failure
