import json
import struct
import tracemalloc

import numpy as np
import pytest

from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.monitor.state import models
from stream_pca.monitor.state.alarms import AlarmFilter
from stream_pca.monitor.state.fleet import FleetQuery, build_fleet_rows, select_fleet_rows
from stream_pca.monitor.state.outputs import OutputAggregator
from stream_pca.monitor.state.records import warn_invalid_record
from stream_pca.monitor.terminal.lines import format_contributions
from stream_pca.records import chunking
from stream_pca.records.messages import SCORE_HEADER
from stream_pca.records.record_batch import RecordBatch
from tests.monitor.output_topics import (
    BASE_TIMESTAMP_MS,
    make_alert,
    make_components,
    make_dead_letter_headers,
    make_score,
)

NAMES = TopicNames("p")


def make_batch(values, keys=None, headers=None, timestamps=None):
    n = len(values)
    timestamps = np.array(timestamps or [BASE_TIMESTAMP_MS] * n)
    return RecordBatch(
        np.zeros(n), np.arange(n), timestamps, keys or [None] * n, values, headers or [()] * n
    )


@pytest.fixture
def outputs():
    return OutputAggregator(NAMES)


def test_binary_and_json_scores_give_equal_series(outputs):
    vectors = [[], [1.5], [1.5, -2.0], [1.5, -2.0, 9.0]]
    headers = [("traceparent", b"x"), (SCORE_HEADER, make_score("binary", scores=None))]
    values = [struct.pack(f"<{len(vector)}f", *vector) for vector in vectors]
    outputs.add_batches(NAMES.scores, [make_batch(values, headers=[headers] * 4)])
    outputs.add_batches(
        NAMES.scores, [make_batch([make_score("json", scores=v or None) for v in vectors])]
    )
    for name in ("binary", "json"):
        columns = outputs.models[name].series.get_columns()
        assert (columns["x"], columns["y"]) == ([0, 1.5, 1.5, 1.5], [0, 0, -2, -2])


def test_partitions_are_merged_by_timestamp(outputs):
    first = make_batch([make_score(t2=1), make_score(t2=3)], timestamps=[10, 30])
    second = make_batch([make_score(t2=2), make_score(t2=4)], timestamps=[20, 40])
    outputs.add_batches(NAMES.scores, [first, second])
    assert outputs.models["default"].series.get_columns()["t2_max"] == [1, 2, 3, 4]


def test_outlier_with_overflowed_statistics_is_retained(outputs):
    unscored = make_score(scores=None, t2=None, spe=None, outlier=None)
    overflowed = make_score(scores=[None, 1], t2=None, spe=None, outlier=True)
    outputs.add_batches(NAMES.scores, [make_batch([unscored, overflowed])])
    columns = outputs.models["default"].series.get_columns()
    assert (columns["outliers"], columns["t2_max"]) == ([1], [1e300])


def test_invalid_records_are_skipped(outputs, caplog):
    invalid_values = [
        None,
        b"",
        b"\xff",
        b"[1]",
        b'{"model": 3}',
        b'{"a":' * 100_000,
        b'{"model": "\xff"}',
    ]
    warn_invalid_record.cache_clear()
    for topic in (NAMES.scores, NAMES.components, NAMES.alerts):
        for value in invalid_values:
            outputs.add_batches(topic, [make_batch([value], keys=[b"\xff"])])
    outputs.add_batches(NAMES.scores, [make_batch([*invalid_values, make_score()])])
    ragged = make_components(components=[[1, 2], [3]])
    outputs.add_batches(NAMES.components, [make_batch([ragged], keys=[b"default"])])
    assert list(outputs.models) == ["default"]
    assert outputs.models["default"].series.get_columns()["rows"] == [1]
    assert outputs.models["default"].get_summary() is None
    assert len(caplog.records) == 3


def test_chunked_model_summary_keeps_largest_loadings(outputs):
    message = make_components(features=[f"f{i}" for i in range(4096)], k=16)
    records = chunking.split_message(b"default", message, "default", 1000)
    records.append((chunking.build_pinned_key("default", 7), make_components(version=7)))
    assert len(records) > 3
    for key, value in records:
        outputs.add_batches(NAMES.components, [make_batch([value], keys=[key])])
    summary = outputs.models["default"].get_summary()
    loadings = np.array(json.loads(message)["components"])[:8]
    assert (summary.version, summary.n_features, len(summary.variance_ratios)) == (1000, 4096, 16)
    assert {f"f{i}" for i in np.abs(loadings).argmax(axis=1)} <= set(summary.features)
    assert summary.loadings == [loadings[:, int(name[1:])].tolist() for name in summary.features]


def test_cleared_alarm_retains_its_contributions(outputs):
    cleared = make_alert("cleared", features=(), timestamp=BASE_TIMESTAMP_MS + 5, outliers=40)
    outputs.add_batches(
        NAMES.alerts, [make_batch([make_alert(), make_alert(model="other"), cleared])]
    )
    other, cleared_alarm = outputs.alarms.list_alarms(AlarmFilter())
    assert (other.model, other.active, cleared_alarm.active) == ("other", True, False)
    assert (cleared_alarm.raised_at, cleared_alarm.cleared_at, cleared_alarm.outliers) == (
        BASE_TIMESTAMP_MS,
        BASE_TIMESTAMP_MS + 5,
        40,
    )
    assert cleared_alarm.features[0].feature == "flow"


@pytest.mark.parametrize(
    ("observed", "expected", "expected_text"),
    [
        (102.1234, 90.8888, "102.1 (expected 90.89"),
        (1e9 + 5.123, 1e9 + 0.4, "1000000005 (expected 1000000000"),
        (None, 0.0, "- (expected 0"),
    ],
)
def test_rounding_distinguishes_observed_from_expected(outputs, observed, expected, expected_text):
    message = json.loads(make_alert(features=["a"]))
    message["features"][0] |= {"observed": observed, "expected": expected}
    outputs.add_batches(NAMES.alerts, [make_batch([json.dumps(message).encode()])])
    assert format_contributions(*outputs.alarms.active.values()) == f"a {expected_text}, 75%)"


def test_components_alarm_flag_applies_only_without_alerts(outputs):
    outputs.add_batches(
        NAMES.alerts, [make_batch([make_alert(model="a"), make_alert("cleared", "b")])]
    )
    stale = [
        make_components("a"),
        make_components("b", alarm=True),
        make_components("c", alarm=True),
    ]
    outputs.add_batches(NAMES.components, [make_batch(stale, keys=[b"a", b"b", b"c"])])
    assert list(outputs.alarms.active_by_model) == ["a", "c"]
    outputs.add_batches(NAMES.components, [make_batch([None, None], keys=[b"b", b"c"])])
    assert list(outputs.alarms.active_by_model) == list(outputs.models) == ["a"]


def test_excess_dead_letter_codes_are_counted_as_other(outputs):
    error_codes = ["width"] * 3 + [f"kind {i}" for i in range(1000)]
    headers = [
        make_dead_letter_headers(error_code, "why", offset)
        for offset, error_code in enumerate(error_codes)
    ]
    outputs.add_batches(
        NAMES.dead_letters, [make_batch([b"x" * 10_000] * len(error_codes), headers=headers)]
    )
    other, width, *rest = outputs.dead_letters.get_summaries()
    assert (width.error_code, width.count, width.record_id) == ("width", 3, "partition 0, offset 2")
    assert len(rest) < 50 and len(width.value) < 1000
    assert other.count + len(rest) == 1000


def test_memory_is_bounded_and_outliers_are_retained(outputs):
    names = [f"m{i}" for i in range(300)]
    normal_batch = make_batch([make_score(name) for name in names])
    for name in names:
        outputs.models[name].series.capacity = models.REDUCED_CAPACITY
    tracemalloc.start()
    outputs.add_batches(NAMES.scores, [make_batch([make_score("m299", t2=1e6, outlier=True)])])
    for _ in range(300):
        outputs.add_batches(NAMES.scores, [normal_batch])
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 6000 * len(names)
    columns = outputs.models.mark_viewed("m299").series.get_columns()
    assert (sum(columns["rows"]), sum(columns["outliers"]), max(columns["t2_max"])) == (301, 1, 1e6)


def test_model_count_and_detailed_series_count_are_bounded(outputs, monkeypatch):
    monkeypatch.setattr(models, "MAX_MODELS", 500)
    outputs.add_batches(NAMES.scores, [make_batch([make_score(f"m{i}") for i in range(600)])])
    for name in list(outputs.models):
        outputs.models.mark_viewed(name)
    capacities = [model.series.capacity for model in outputs.models.values()]
    assert len(capacities) == 500
    assert sum(size > models.REDUCED_CAPACITY for size in capacities) == models.MAX_DETAILED_MODELS


def test_alarms_of_one_model_are_tracked_by_id(outputs):
    alerts = [
        make_alert(id="d", kind="drift", started_at=5),
        make_alert(id="f", started_at=7),
        make_alert(id="s", kind="stuck"),
        make_alert("updated", id="f", features=["level"]),
        make_alert("cleared", id="s", kind="stuck", timestamp=BASE_TIMESTAMP_MS + 9),
        make_alert("updated", "other", id="expired-raising"),
    ]
    outputs.add_batches(NAMES.alerts, [make_batch(alerts)])

    def list_ids(**selection):
        return [alarm.id for alarm in outputs.alarms.list_alarms(AlarmFilter(**selection))]

    assert list_ids() == ["expired-raising", "f", "d", "s"]
    assert list_ids(state="open", model="default") == ["f", "d"]
    assert (list_ids(state="cleared"), list_ids(kind="drift")) == (["s"], ["d"])
    assert list_ids(text="LEVEL") == ["f"]
    fault = outputs.alarms.get_alarm("f")
    assert (fault.started_at, fault.record_ids) == (7, [(0, 1), (0, 3)])


def test_alarm_that_a_release_0_1_command_ended_is_cleared_at_the_time_of_the_record(outputs):
    published = [BASE_TIMESTAMP_MS, BASE_TIMESTAMP_MS + 6_000_000]
    batch = make_batch([make_alert(), make_alert("cleared")], timestamps=published)
    outputs.add_batches(NAMES.alerts, [batch])
    (alarm,) = outputs.alarms.list_alarms(AlarmFilter())
    assert [alarm.raised_at, alarm.cleared_at] == published and len(alarm.id) == 16


def test_pinned_model_is_summarized_by_its_pinned_version(outputs):
    pinned = make_components(version=7, limits={"t2": 1.0, "spe": 0.25})
    latest = make_components(pinned={"version": 7, "variance_lost": 0.1})
    outputs.add_batches(NAMES.components, [make_batch([latest], keys=[b"default"])])
    assert outputs.models["default"].get_summary().limits is None
    key = chunking.build_pinned_key("default", 7)
    outputs.add_batches(NAMES.components, [make_batch([pinned], keys=[key])])
    key = chunking.build_history_prefix("default") + b"1000"
    outputs.add_batches(NAMES.components, [make_batch([make_components(version=9)], keys=[key])])
    summary = outputs.models["default"].get_summary()
    assert (summary.version, summary.limits.t2, summary.pinned.variance_lost) == (7, 1.0, 0.1)
    outputs.add_batches(NAMES.components, [make_batch([make_components()], keys=[b"default"])])
    assert outputs.models["default"].get_summary().limits.t2 == 9


def test_fleet_state_follows_event_time_and_each_models_interval(outputs):
    hour = 3_600_000
    ages = {
        "stopped": [7 * hour + 1000, 7 * hour],
        "hourly": [3 * hour, 2 * hour],
        "running": [2000, 1000],
        "alarmed": [0],
    }
    scores = [
        make_score(name, time=BASE_TIMESTAMP_MS - age, anomaly_score=age / hour)
        for name, model_ages in ages.items()
        for age in model_ages
    ]
    outputs.add_batches(NAMES.scores, [make_batch(scores)])
    outputs.add_batches(NAMES.alerts, [make_batch([make_alert(model="alarmed", kind="stuck")])])
    rows = build_fleet_rows(outputs.models, outputs.alarms, BASE_TIMESTAMP_MS)
    assert [(r.model, r.state, r.top_feature) for r in select_fleet_rows(rows, FleetQuery())] == [
        ("alarmed", "stuck", "flow"),
        ("stopped", "stale", None),
        ("hourly", "normal", None),
        ("running", "normal", None),
    ]
    by_score = select_fleet_rows(rows, FleetQuery(sort="-score"))
    assert [row.model for row in by_score] == ["alarmed", "running", "hourly", "stopped"]
