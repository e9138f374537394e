"""Alert records, operating modes, silence and tuning, through the journal."""

import json

import numpy as np
import pytest

from stream_pca.demo.plant import SENSOR_NAMES
from stream_pca.errors import InvalidOptionsError
from tests.engine.harness import Engine
from tests.model.detection.support import create_model, make_plant_rows

START_MS = 1_700_000_000_000


def create_engine(initial_model=None, **options):
    defaults = {"n_components": 3, "alerts": True, "journal_partitions": 2, "time_field": "time"}
    return Engine(initial_model, **defaults | options)


def make_messages(rows, modes=None, first_row=0, interval_ms=1000):
    return [
        dict(zip(SENSOR_NAMES, row, strict=True), time=START_MS + interval_ms * (first_row + index))
        | ({} if modes is None else {"state": modes[index]})
        for index, row in enumerate(rows.tolist())
    ]


def list_alerts(engine):
    return [(alert["kind"], alert["state"]) for alert in engine.read_messages("alerts")]


def test_alert_records_describe_each_alarm():
    rows = make_plant_rows(2000, (1000, 1600, 8, 2.2), (1200, 1600, 3, 3))
    alerts = create_engine().feed(make_messages(rows), batch_size=170).read_messages("alerts")
    by_id = {alert["id"]: [a for a in alerts if a["id"] == alert["id"]] for alert in alerts}
    assert {records[0]["kind"] for records in by_id.values()} == {"fault", "drift"}
    for records in by_id.values():
        states = [record["state"] for record in records]
        assert states == ["raised", *["updated"] * (len(states) - 2), "cleared"]
        assert len({record["started_at"] for record in records}) == 1
    for alert in (records[0] for records in list(by_id.values())[:2]):
        feature, start = alert["features"][0], alert["start_index"]
        indices = (np.array(alert["times"]) - START_MS) // 1000
        assert alert["started_at"] == alert["times"][start] == START_MS + 1_000_000
        assert feature["feature"] == "coolant_flow_m3h"
        assert feature["observed_values"] == rows[indices, 8].tolist()
        errors = np.subtract(feature["observed_values"], feature["expected_values"])
        assert abs(errors[:start].mean()) < 1
        assert errors[start:].mean() == pytest.approx(2.2 * 4, abs=2)


def test_scores_equal_library_through_restarts_and_pinning():
    rows = make_plant_rows(1800, (900, 1500, 8, 2.2))
    messages, engine = make_messages(rows), create_engine()
    engine.feed(messages[:300]).save_checkpoint().feed(messages[300:950], batch_size=7).restart()
    engine.send_command("pin")
    engine.feed(messages[950:1100]).save_checkpoint().restart().feed(messages[1100:])
    expected = create_model().update_many(rows)
    actual = [score["anomaly_score"] for score in engine.read_messages("scores")]
    np.testing.assert_allclose(np.array(actual, float), expected.anomaly_score, rtol=1e-9)
    alerts = engine.read_messages("alerts")
    assert [(a["kind"], a["offset"]) for a in alerts] == [(a.kind, a.row) for a in expected.alarms]


def make_mode_rows(names):
    rows, modes = make_plant_rows(4000, (3500, 3560, 8, 2.2)), []
    for index, block in enumerate(np.split(rows, 20)):
        mode = [0, 1, 2, 1, 2][index % 5]
        block *= [0, 1, 1.3][mode]
        modes += [names[mode]] * 200
    return rows, modes


@pytest.mark.parametrize("names", [("off", "a", "b"), (0, 1.0, 2)])
def test_modes_have_own_baselines_and_stops_raise_nothing(names):
    rows, modes = make_mode_rows(names)
    messages, outputs = make_messages(rows, modes), []
    for batch_size in 4000, 33:
        engine = create_engine(mode_field="state", skip_modes=(str(names[0]),))
        engine.feed(messages[:2100], batch_size=batch_size).save_checkpoint().restart()
        engine.feed(messages[2100:], batch_size=batch_size)
        outputs.append((engine.read_messages("scores"), engine.read_messages("alerts")))
    assert outputs[0] == outputs[1]
    scores, (raised, cleared) = outputs[0]
    assert [score["scores"] is None for score in scores[400:]] == [
        m == names[0] for m in modes[400:]
    ]
    assert scores[3500]["fields"] == {"state": names[2]}
    assert (raised["mode"], raised["offset"] // 10, cleared["id"]) == (
        str(names[2]),
        350,
        raised["id"],
    )
    assert raised["features"][0]["feature"] == "coolant_flow_m3h"
    assert engine.get_components()["features"] == list(SENSOR_NAMES)


def test_mode_count_is_bounded_and_row_without_mode_keeps_it():
    engine = create_engine(mode_field="state")
    engine.feed(make_messages(make_plant_rows(20), [*range(17), None, 3, None]))
    assert engine.get_rejections() == [(16, "too-many-models")]
    assert engine.entries["default"].mode == "3"


def test_mode_options_are_validated():
    with pytest.raises(InvalidOptionsError, match="needs --detector dynamic"):
        create_engine(mode_field="state", detector="pca")
    with pytest.raises(InvalidOptionsError, match="needs --mode-field"):
        create_engine(skip_modes=("off",)).feed([{"a": 1}])


@pytest.mark.parametrize(
    ("options", "interval_ms", "timeout_ms"),
    [({}, 1000, 30_000), ({}, 60_000, 600_000), ({"silent_after": "2s"}, 60_000, 2000)],
)
def test_silent_model_raises_alarm_until_next_row(options, interval_ms, timeout_ms):
    messages = make_messages(make_plant_rows(41), interval_ms=interval_ms)
    engine = create_engine(model_by="key", **options)
    engine.feed(messages[:40] * 2, ["pump"] * 40 + ["fan"] * 40).report_progress(timeout_ms)
    assert list_alerts(engine) == []
    engine.feed(messages[40:], ["fan"], now_ms=timeout_ms).save_checkpoint().restart()
    for _ in range(2):
        engine.report_progress(timeout_ms + 1)
    assert engine.get_components("pump")["alarm"]
    raised, cleared = engine.feed(messages[40:], ["pump"]).read_messages("alerts")
    assert list_alerts(engine) == [("silent", "raised"), ("silent", "cleared")]
    assert (raised["model"], raised["started_at"]) == ("pump", messages[39]["time"])
    assert (cleared["id"], cleared["timestamp"]) == (raised["id"], messages[40]["time"])


def test_regular_uploads_and_stopped_machine_are_not_silent():
    engine = create_engine(mode_field="state", skip_modes=("off",))
    for upload in range(6):
        engine.report_progress(300_000 * upload)
        modes = ["off" if upload == 5 else "on"] * 40
        messages = make_messages(make_plant_rows(40, seed=0), modes, 40 * upload, 10)
        engine.feed(messages, now_ms=300_000 * upload)
    engine.report_progress(10**9)
    assert list_alerts(engine) == [("silent", "raised"), ("silent", "cleared")] * 2


def test_accept_clears_alarms_and_leaves_no_row_unwatched():
    messages = make_messages(make_plant_rows(3000, (1000, 3000, 8, 3), (1300, 1350, 3, 2.2)))
    engine = create_engine().feed(messages[:1200])
    assert engine.send_command("accept").error is None
    assert list_alerts(engine)[2:] == [("fault", "cleared"), ("drift", "cleared")]
    alerts = engine.restart().feed(messages[1200:]).read_messages("alerts")
    assert alerts[2]["timestamp"] == messages[1199]["time"]
    assert list_alerts(engine)[4:] == [("fault", "raised"), ("fault", "cleared")]
    assert alerts[4]["features"][0]["feature"] == "pump_current_a"
    scores = engine.read_messages("scores")[500:]
    assert all(score["scores"] and score["outlier"] is not None for score in scores)
    assert (np.diff([score["version"] for score in scores]) >= 0).all()


@pytest.mark.parametrize("action", ["reset", "load"])
def test_replacing_model_clears_its_alarms(action):
    rows = make_plant_rows(1200, (1000, 1200, 8, 3))
    engine = create_engine().feed(make_messages(rows))
    engine.send_command(action, payload=create_model().fit(rows).to_bytes() * (action == "load"))
    assert list_alerts(engine)[2:] == [("fault", "cleared"), ("drift", "cleared")]


def test_thresholds_apply_to_present_and_future_models():
    messages = make_messages(make_plant_rows(800, (700, 800, 8, 3)))
    engine = create_engine(model_by="key", journal_partitions=1).feed(messages[:600], ["old"] * 600)
    assert (
        "confidence must be" in engine.send_command("configure", payload=b'{"confidence":2}').error
    )
    engine.send_command("configure", payload=b'{"alarm_run":30}')
    engine.save_checkpoint().restart()
    assert json.loads(engine.send_command("configure", payload=b"{}").payload) == {"alarm_run": 30}
    engine.feed(messages[600:], ["old"] * 200).feed(messages, ["new"] * 800)
    alerts = engine.read_messages("alerts")
    assert [(alert["model"], alert["outliers"]) for alert in alerts] == [("old", 30), ("new", 30)]


def test_unfit_baseline_is_published():
    engine = create_engine().feed(make_messages(make_plant_rows(600, (200, 300, 8, 3))))
    assert "do not fit the others" in engine.get_components()["baseline_warnings"][0]


def test_mode_of_a_model_too_wide_for_the_dynamic_detector_is_a_dead_letter():
    rows = np.random.default_rng(0).normal(size=(3, 513)).tolist()
    engine = create_engine(mode_field="state", fields=("values",), time_field=None)
    engine.feed([{"values": row, "state": "running"} for row in rows])
    assert engine.get_rejections() == [(offset, "too-wide") for offset in range(3)]
