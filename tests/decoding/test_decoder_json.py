"""Decoding of JSON messages. Each case runs alone and in a batch, to cover both decoders."""

import json
import logging
from math import inf

import pytest

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions, get_declared_schema
from stream_pca.decoding.preview import format_preview
from stream_pca.errors import InvalidOptionsError
from tests.decoding.helpers import (
    MISSING,
    decode_features,
    decode_message,
    decode_row,
    decode_rows,
    encode_message,
    get_failure,
)

LONG = list(range(40))


@pytest.mark.parametrize(
    ("message", "features"),
    [
        (b"[1.5, 2, -3e2]", [1.5, 2, -300]),
        (b"\xef\xbb\xbf [1,\n2]\n", [1, 2]),
        (b'[null, NaN, "NaN", "", " 2.5 ", "007"]', [MISSING, MISSING, MISSING, MISSING, 2.5, 7]),
        (b"[Infinity, -Infinity, 1e999, " + b"9" * 400 + b"]", [inf, -inf, inf, inf]),
        (b"[123456789012345678901234567890]", [1.2345678901234568e29]),
        ({"values": [1, 2], "weight": 3}, [1, 2]),
        ({"id": 7, "ts": 1700000000, "a": 1, "b": 2}, {"a": 1, "b": 2}),
        (
            {"a": "1.5", "b": None, "on": True, "note": "x", "post": "00123"},
            {"a": 1.5, "b": MISSING},
        ),
        ({"m": {"id": 1, "temp": 2}, "flow": 3}, {"m.temp": 2, "flow": 3}),
        ({"temp": 1, "g": [2, 3], "expected": ["x"], "ids": [4]}, {"temp": 1, "g.0": 2, "g.1": 3}),
        ({"doc_id": 1, "embedding": [1, 2], "price": 9}, [1, 2]),
        ({"doc_id": 1, "v": [1, 2]}, [1, 2]),
        ({"data": {"v": LONG}, "price": 9}, LONG),
    ],
)
def test_default_feature_selection(message, features):
    assert decode_features(message) == features


@pytest.mark.parametrize(
    ("message", "fields", "features"),
    [
        ({"b": 2, "id": 1, "c": 3}, "id,a,b", {"id": 1, "a": MISSING, "b": 2}),
        ({"t_2": 2, "f": 3, "t_1": 1, "x": "y"}, "f,t_*", {"f": 3, "t_2": 2, "t_1": 1}),
        ({"a": {"b": 1, "c.d": 2}, "g": [{"v": 3}]}, "a.c.d,g.0.v", {"a.c.d": 2, "g.0.v": 3}),
        ({"a": {"b": 1, "c": [2]}, "z": 3}, "a.*", {"a.b": 1, "a.c.0": 2}),
        ({"r": {"vec": [1, 2]}, "values": [3]}, "r.vec", [1, 2]),
        ({"a": 1, "b": 2}, "a", {"a": 1}),
        ([1, "x", 3], "a,_,c", {"a": 1, "c": 3}),
        ({"values": [1, 2]}, "a,b", {"a": 1, "b": 2}),
        ({"values": [1]}, "a", {"a": 1}),
    ],
)
def test_fields_select_and_order_features(message, fields, features):
    options = {"fields": tuple(fields.split(","))}
    actual = decode_features(message, **options)
    assert (actual, list(actual)) == (features, list(features))
    assert get_declared_schema(InputOptions(**options)) in (None, tuple(features))


def test_only_exact_names_or_width_declare_schema():
    def get_schema(**options):
        return get_declared_schema(InputOptions(**options))

    assert get_schema(fields=("ts", "a", "b"), time_field="ts") == ("a", "b")
    assert get_schema(format="float32", width=3) == 3
    assert get_schema() is get_schema(fields=("v",)) is get_schema(fields=("a", "b*")) is None


@pytest.mark.parametrize(
    ("message", "fields", "expected"),
    [
        (b"", "", "unreadable: the message is empty"),
        (b"[1, 2", "", "unreadable: not JSON"),
        (b'{"a": 1, "note": "\xff"}', "", "unreadable: not JSON"),
        (b"null", "", "unreadable: a row is an array or an object, not null"),
        (b"[]", "", "no-features: the row is empty"),
        (b"[1, true]", "", "non-numeric: position 1 holds true"),
        (b"[1, [2]]", "", "non-numeric: position 1 holds an array"),
        (b'["1_000"]', "", "non-numeric: position 0 holds '1_000'"),
        ({"values": [1, "ERR"]}, "", "non-numeric: position 1 holds 'ERR'"),
        ({"a": 1, "b": "ERR"}, "a,b", "non-numeric: field 'b' holds 'ERR'"),
        ({"a1": 1, "a2": True}, "a*", "non-numeric: field 'a2' holds true"),
        ({"a": {"x": 1}}, "a", "put 'a.*' in --fields"),
        ({"a": "\x1b[2J" * 999}, "a", r"holds '\x1b[2J"),
        ({"id": 1, "state": "on"}, "", "no-features: the row has no number"),
        ({"x": 1}, "a,b", "none of --fields is present; the row has 'x'"),
        ([1, 2, 3], "a,b", "wrong-length: the row has 3 unnamed values, but --fields names 2"),
        ([1, 2], "a*", "no names for the patterns"),
        ({"u": LONG, "v": LONG}, "", "ambiguous: 'u', 'v'"),
        ({"a.b": 1, "a": {"b": 2}}, "", "ambiguous: two fields have the path 'a.b'"),
        (b'{"\\ud800": 1}', "", "is not Unicode"),
    ],
)
def test_failure_names_its_cause(message, fields, expected):
    assert expected in get_failure(message, fields=tuple(filter(None, fields.split(","))))


def test_name_based_selection_ignores_text_and_logs_once(caplog):
    decoder = Decoder(InputOptions(feature_selection="names"))
    with caplog.at_level(logging.INFO, "stream_pca"):
        rows = decoder.decode([b'{"a": 1, "b": 2}', b'{"a": 1, "b": "ERR"}'] * 20, [None] * 40)
    assert rows.schemas == [("a", "b"), ("a",)]
    assert caplog.text.count("'b' is not a number") == 1


@pytest.mark.parametrize(
    "message",
    [[[1, 2], [3, 4]], [{"a": 1, "b": 2}, {"a": 3, "b": 4}], {"values": [[1, 2], [3, 4]]}],
)
def test_multi_row_messages(message):
    assert [(row.row, row.values) for row in decode_rows(message)] == [(0, [1, 2]), (1, [3, 4])]


def test_invalid_row_does_not_affect_other_rows():
    rows, failures, _ = decode_message([[1, 2], [3, "x"], 4, [5]])
    assert [(row.row, row.values) for row in rows] == [(0, [1, 2]), (3, [5])]
    assert [(failure.row_index, failure.kind) for failure in failures] == [
        (1, "non-numeric"),
        (2, "unreadable"),
    ]
    assert "no row is valid; in row 0, position 0" in get_failure([["x"], ["y"]])


def test_tombstone_is_skipped():
    assert decode_message(None, model_by="key") == ([], [], 1)


def test_model_time_and_passed_fields_are_not_features():
    message = {"m": {"press": 7, "seen": 1700000000}, "a": 1, "grade": 5}
    row = decode_row(
        message, model_by="m.press", time_field="m.seen", pass_fields=("grade", "absent")
    )
    assert row[2:] == (("a",), [1], "7", 1700000000000, b'{"grade":5}')
    assert decode_features(message, fields=("a", "grade"), pass_fields=("a",)) == {
        "a": 1,
        "grade": 5,
    }


@pytest.mark.parametrize(
    "value", [2**70 + 1, "007", "1.50", 'é"\n😀', 0.1, 1.0, None, False, "", [1, {"k": None}]]
)
def test_passed_values_are_unchanged(value):
    copy = json.loads(decode_row({"values": [1], "p": value}, pass_fields=("p",)).passed)["p"]
    assert (copy, type(copy)) == (value, type(value))


def test_distinct_keys_give_distinct_printable_model_ids():
    keys = [b"a\x1f", b"a\\x1f", b"\xff", b"\\udcff", b"\\xff", "ÿ".encode(), b"\xc2\x85", b"\x85"]
    models = {decode_row([1], key=key, model_by="key").model for key in keys}
    assert len(models) == len(keys) and all(model.isprintable() for model in models)
    assert decode_row([1], key="presse-é".encode(), model_by="key").model == "presse-é"
    assert decode_row({"key": "k", "a": 1}, model_by=".key").model == "k"


def test_row_without_model_or_time_is_rejected():
    for key in (None, b"", b"k" * 257, b"\0" * 100):
        assert get_failure([[1], ["x"]], key=key, model_by="key").startswith("no-model")
    for message in ({"a": 1}, {"a": 1, "m": None}, {"a": 1, "m": [1]}, {"a": 1, "m": ""}):
        assert get_failure(message, model_by="m").startswith("no-model")
        assert get_failure(message, time_field="m").startswith("bad-time")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"format": "xml"}, "--format is one of"),
        ({"format": "csv", "width": 3}, "--width is for"),
        ({"fields": ("a", "")}, "check the commas"),
        ({"fields": ("a", "a")}, "twice"),
        ({"fields": ("ts",), "time_field": "ts"}, "besides the id and the time"),
        ({"pass_fields": ("a*",)}, "only --fields takes patterns"),
        ({"format": "csv", "fields": ("a*",)}, "no names to match"),
        ({"format": "csv", "time_field": "ts"}, "list them in --fields"),
        ({"format": "float32", "model_by": "m"}, "hold only features"),
        ({"format": "float32", "width": 0}, "from 1 to 100000"),
        ({"format": "float32", "width": 3, "fields": ("a", "b")}, "not --width 3"),
        ({"format": "registry"}, "needs --schema-registry"),
    ],
)
def test_invalid_options_are_rejected(options, expected):
    with pytest.raises(InvalidOptionsError, match=expected):
        Decoder(InputOptions(**options))


def test_preview_lists_messages_and_escapes_text():
    first = {"a\x1b": 1.5, "b": None, "m": "p1", "ts": 1700000000}
    messages = [first, None, [first] * 7, {"m": "p1", "ts": 0}]
    decoder = Decoder(InputOptions(model_by="m", time_field="ts", pass_fields=("m",)))
    lines = list(format_preview(decoder.decode(list(map(encode_message, messages)), [None] * 4), 4))
    assert lines[:3] == [
        r"2 features: a\x1b, b (in 8 rows)",
        r"message 0: a\x1b=1.5, b=missing; model p1; at 2023-11-14T22:13:20.000Z; "
        'passing {"m":"p1"}',
        "message 1: skipped, as a tombstone or a delete",
    ]
    assert lines[3].startswith("message 2, row 0: ")
    assert lines[-3] == "message 2: and 2 more rows"
    assert lines[-2].startswith("message 3: dead letter (no-features): ")
    assert lines[-1] == "4 messages: 8 rows, 1 dead letter, 1 skipped"
