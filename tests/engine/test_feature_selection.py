"""A pipeline selects each model's features from the values of its first rows."""

import json
from itertools import pairwise

import numpy as np
import pytest

from stream_pca import StreamingPCA
from stream_pca.engine.storage.settings_format import decode_settings
from stream_pca.monitor.terminal.model_text import format_model_summary
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import Engine
from tests.engine.test_stored_formats import read_version_1_settings

ROWS = make_correlated_rows(200, 4)
FEATURES = ["T", "NO", "key", "flow"]


def make_messages(rows=ROWS, **extra_fields):
    return [
        {"sno": index, "id": 7, "seen": 1_700_000_000 + index**2, "state": "on", "anomaly": 0}
        | dict(zip(FEATURES, row, strict=True))
        | extra_fields
        for index, row in enumerate(rows.tolist())
    ]


@pytest.mark.parametrize("n_rows", [13, 30, 200])
def test_model_equals_batch_pca_of_all_rows_of_the_measurements(n_rows):
    engine = Engine(n_components=2).feed(make_messages(ROWS[:n_rows]))
    components = engine.get_components()
    assert components["features"] == FEATURES
    assert_is_batch_pca(components, ROWS[:n_rows])
    assert len(engine.read_messages("scores")) == n_rows
    assert engine.get_rejections() == []


def test_model_show_lists_the_reasons():
    components = Engine(n_components=2).feed(make_messages()).get_components()
    summary = format_model_summary(json.dumps(components).encode())
    assert "Features: 'T', 'NO', 'key', 'flow'" in summary
    assert "Not used (a counter or clock): 'sno'" in summary
    assert "Not used (timestamps): 'seen'" in summary
    assert "Not used (not numeric): 'state'" in summary
    assert "Not used (a 0/1 label): 'anomaly'" in summary


@pytest.mark.parametrize("seed", range(6))
def test_outputs_are_independent_of_batching_and_restarts(seed):
    rng = np.random.default_rng(seed)
    messages = make_messages(note=None)
    for message in messages:
        name = str(rng.choice(["flow", "state", "note", "late"]))
        if rng.random() < 0.1 * (seed % 3):
            message[name] = rng.choice(np.array(["ERR", None, 1.5, True], object))
        if rng.random() < 0.05 * (seed % 2):
            del message["NO"]
    keys = rng.choice(["a", "b"], len(messages)).tolist()
    options = {"n_components": 2, "model_by": "key", "journal_partitions": 1}
    expected, actual = Engine(**options).feed(messages, keys), Engine(**options)
    bounds = [0, *sorted(rng.choice(np.arange(1, 200), 40, replace=False).tolist()), 200]
    for start, stop in pairwise(bounds):
        actual.feed(messages[start:stop], keys[start:stop], batch_size=1 if seed % 2 else None)
        if rng.random() < 0.3:
            actual.save_checkpoint()
        if rng.random() < 0.3:
            actual.restart()
    assert actual.read_messages("scores") == expected.read_messages("scores")
    assert actual.get_rejections() == expected.get_rejections()
    for model in "ab":
        assert actual.get_components(model) == expected.get_components(model)
        assert "sno" in expected.get_components(model)["excluded_fields"]


@pytest.mark.parametrize("fields", [(), tuple(FEATURES)])
def test_text_in_a_feature_is_a_dead_letter_with_or_without_fields(fields):
    messages = make_messages()
    messages[5]["flow"], messages[150]["T"], messages[160]["NO"] = "ERR", True, "Bad"
    engine = Engine(n_components=2, fields=fields, missing_text=("Bad",)).feed(messages)
    assert engine.get_rejections() == [(5, "non-numeric"), (150, "non-numeric")]
    assert (
        b"'flow'"
        in dict(engine.records["dead_letters"][0][2])["__connect.errors.exception.message"]
    )
    assert [s["offset"] for s in engine.read_messages("scores") if s.get("filled")] == [160]


def test_text_in_the_first_row_does_not_exclude_a_feature():
    messages = make_messages()
    messages[0]["flow"] = "ERR"
    components = Engine(n_components=2).feed(messages).get_components()
    assert components["features"] == FEATURES
    assert_is_batch_pca(components, ROWS[1:])


def test_text_in_a_field_that_was_only_null_rejects_no_row():
    messages = make_messages(remark=None)
    messages[5]["remark"] = messages[150]["remark"] = "checked"
    for batch_size in 1, None:
        engine = Engine(n_components=2).feed(messages, batch_size=batch_size)
        assert engine.get_rejections() == []
        assert engine.get_components()["features"] == FEATURES


def test_cumulative_counter_is_a_feature_only_with_differences():
    totals = np.random.default_rng(0).integers(1, 1000, 200).cumsum().tolist()
    messages = [m | {"sent": total} for m, total in zip(make_messages(), totals, strict=True)]
    assert Engine(n_components=2).feed(messages).get_components()["features"] == FEATURES
    components = Engine(n_components=2, difference=True).feed(messages).get_components()
    assert_is_batch_pca(components, np.diff(np.column_stack([ROWS, totals]), axis=0))


@pytest.mark.parametrize("batch_size", [5, 100])
def test_shards_agree_on_the_selection(batch_size):
    engine, messages = Engine(n_components=2, shards=2), make_messages()
    for index, start in enumerate(range(0, 200, batch_size)):
        engine.feed(messages[start : start + batch_size], partition=index % 2).publish()
    components = engine.publish(rounds=4).get_components()
    assert components["features"] == FEATURES
    assert "sno" in components["excluded_fields"]
    assert len(engine.read_messages("scores")) == 200
    if batch_size == 100:
        assert_is_batch_pca(components, ROWS)


def test_unnamed_initial_model_takes_the_names_of_the_measurements():
    initial_model = StreamingPCA(2).fit(ROWS).to_bytes()
    messages = [
        {"id": 7, "state": "on", **dict(zip("abcd", row, strict=True))} for row in ROWS.tolist()
    ]
    components = Engine(initial_model).feed(messages).get_components()
    assert (components["features"], components["n_observations"]) == (list("abcd"), 400)


def test_version_1_pipeline_keeps_selecting_by_name():
    assert decode_settings(read_version_1_settings(), 1).input.feature_selection == "names"
    messages = make_messages()
    messages[100]["flow"] = "ERR"
    engine = Engine(n_components=2, feature_selection="names").feed(messages)
    assert engine.get_components()["features"] == ["sno", "seen", "anomaly", "flow"]
    assert engine.get_rejections() == []


@pytest.mark.parametrize(
    "make_message",
    [
        lambda name, value: {"tag": name, "ts": 1_700_000_000, "value": value, "quality": 192},
        lambda name, value: {"symbol": name, "price": value, "ts": 1_700_000_000},
        lambda name, value: {"name": "opcua", "fields": {name: value}, "timestamp": 1_700_000_000},
    ],
)
def test_single_readings_are_dead_letters_that_name_the_assembly_options(make_message):
    messages = [make_message(name, value) for name, value in zip("abcd", ROWS[0], strict=True)]
    records = Engine(n_components=2).feed(messages).records["dead_letters"]
    assert len(records) == 4
    for _, _, headers in records:
        assert b"--interval" in dict(headers)["__connect.errors.exception.message"]


@pytest.mark.parametrize(
    ("message", "fields", "expected"),
    [
        ({"embedding": "PQrHv1YOLT4MAuu+", "usage": {"a": 1, "b": 2}}, (), ["usage.a", "usage.b"]),
        ({"_id": {"$numberLong": "7"}, "a": 1}, (), ["_id.$numberLong", "a"]),
        ({"tag": "a", "value": 1, "quality": 192}, (), ["value", "quality"]),
        ({"indices": [5, 7], "values": [1, 2]}, ("a", "b"), ["a", "b"]),
        ({"d": [{"id": "a", "v": 1}, {"id": "b", "v": 2}]}, ("d.*.v",), ["d.0.v", "d.1.v"]),
    ],
)
def test_selection_by_names_keeps_the_features_of_release_0_1(message, fields, expected):
    engine = Engine(n_components=1, feature_selection="names", fields=fields).feed([message] * 3)
    assert engine.get_components()["features"] == expected


@pytest.mark.parametrize(
    "option", [{"log_returns": True}, {"difference": True}, {"lags": 1}], ids=str
)
def test_rows_of_mixed_symbols_are_never_related(option):
    quotes = np.exp(ROWS[:80, :2] / 100).tolist()
    ticks = [
        {"symbol": ("AAA", "BBB")[index % 2], "venue": "X", "bid": bid, "ask": ask}
        for index, (bid, ask) in enumerate(quotes)
    ]
    for model_by in (None, "venue"):
        engine = Engine(n_components=1, model_by=model_by, **option).feed(ticks)
        assert engine.get_rejections() == [(offset, "ambiguous") for offset in range(80)]
    headers = dict(engine.records["dead_letters"][0][2])
    assert b"--model-by 'symbol'" in headers["__connect.errors.exception.message"]
    for remedy in ({"model_by": "symbol"}, {"fields": ("bid", "ask")}):
        engine = Engine(n_components=1, **option, **remedy).feed(ticks)
        assert len(engine.read_messages("scores")) == 80
    assert Engine(n_components=1).feed(ticks).get_rejections() == []


def test_interval_does_not_aggregate_mixed_symbols():
    ticks = [{"symbol": "AAA", "bid": 1.5, "ask": 2.5}] * 20
    rejections = Engine(n_components=1, interval="1s").feed(ticks).get_rejections()
    assert rejections == [(offset, "ambiguous") for offset in range(20)]
    engine = Engine(n_components=1, interval="1s", model_by="symbol").feed(ticks)
    assert engine.get_rejections() == []


def test_memory_estimate_includes_the_selection_sample():
    sampled, declared = (
        Engine(n_components=2, **options).feed(make_messages(ROWS[:5])).entries["default"].n_bytes
        for options in ({}, {"fields": tuple(FEATURES)})
    )
    assert sampled - declared >= ROWS[:64].nbytes


@pytest.mark.parametrize("model_by", [None, "machine", "key"])
@pytest.mark.parametrize("value", [1.5, "RUNNING"])
@pytest.mark.parametrize("interval", [None, "1s"])
def test_reading_is_rejected_unless_each_tag_has_a_model(model_by, value, interval):
    readings = [{"machine": "m0", "tag": "temp", "value": value, "quality": 192}] * 20
    engine = Engine(n_components=1, model_by=model_by, interval=interval)
    engine.feed(readings, keys=["m0"] * 20)
    assert engine.get_rejections() == [(offset, "ambiguous") for offset in range(20)]


@pytest.mark.parametrize(
    "options",
    [{"model_by": "tag"}, {"model_by": "machine,tag"}, {"model_by": "key", "fields": ("value",)}],
    ids=str,
)
def test_readings_are_rows_of_a_model_for_each_tag(options):
    readings = [
        {"id": index, "machine": "m0", "tag": "temp", "value": value}
        for index, value in enumerate(ROWS[:20, 0].tolist())
    ]
    engine = Engine(n_components=1, lags=2, **options).feed(readings, keys=["temp"] * 20)
    assert len(engine.read_messages("scores")) == 20


def test_memory_estimate_of_a_fixed_model_includes_its_imputation():
    rows = make_correlated_rows(200, 60)
    state = StreamingPCA(1).fit(rows).snapshot().to_json().encode()
    engine = Engine(state).feed(rows[:3].tolist())
    assert engine.entries["default"].n_bytes > 2 * np.cov(rows.T).nbytes
