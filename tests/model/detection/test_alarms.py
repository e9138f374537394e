"""Each kind of alarm of the dynamic detector, on the simulated plant."""

import numpy as np
import pytest
from scipy.signal import lfilter

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from tests.model.detection.support import create_model, list_alarms, make_plant_rows


def test_normal_rows_raise_nothing():
    model = create_model()
    results = model.update_many(make_plant_rows(9000))
    assert results.alarms == ()
    assert model.baseline_warnings_ == []
    assert results.judged.tolist() == [False] * 500 + [True] * 8500


@pytest.mark.parametrize(("n_features", "coefficient"), [(1, 0.5), (4, 0.9), (16, 0.9), (16, 0)])
def test_autocorrelated_gaussian_rows_have_at_most_one_false_alarm_in_10000(
    n_features, coefficient
):
    rng = np.random.default_rng(n_features)
    rows = lfilter([1], [1, -coefficient], rng.normal(size=(30_500, n_features)), axis=0)
    mixed = rows @ rng.normal(size=(n_features, n_features))
    assert (
        sum(alarm.raised for alarm in create_model(n_components=1).update_many(mixed).alarms) <= 3
    )


@pytest.mark.parametrize("size", [1.2, 0.7, np.minimum(np.arange(6000) / 3000, 1) * 2.2])
def test_bias_and_slow_drift_stay_raised_until_removed(size):
    results = create_model().update_many(make_plant_rows(9000, (2000, 8000, 8, size)))
    raised, cleared = list_alarms(results, "drift")
    assert raised[::2] == ("raised", "x8")
    assert 2000 < raised[1] < 3500
    assert cleared[0] == "cleared"
    assert 8000 < cleared[1] < 8300
    assert not results.alarm[8100:].any()


def test_fault_names_sensor_and_expected_value():
    rows = make_plant_rows(2300, (2000, 2100, 8, 2.2))
    results = create_model().update_many(rows)
    raised, cleared = results.alarms
    assert 2002 <= raised.row <= 2005
    assert 2110 <= cleared.row <= 2130
    assert np.flatnonzero(results.alarm).tolist() == list(range(raised.row, cleared.row))
    feature = raised.features[0]
    assert (feature.feature, feature.observed) == ("x8", rows[raised.row, 8])
    assert feature.share > 0.7
    assert feature.expected == pytest.approx(make_plant_rows(2300)[raised.row, 8], abs=3)
    assert (results.outlier == (results.anomaly_score > 1)).all()


@pytest.mark.parametrize("feature", [5, 8])
def test_standing_drift_does_not_hide_new_fault(feature):
    rows = make_plant_rows(4500, (2000, 4500, 8, 2.2), (4000, 4100, feature, 2.2))
    results = create_model().update_many(rows)
    faults = [alarm for alarm in list_alarms(results, "fault") if alarm[0] == "raised"]
    assert [(row // 10, name) for _, row, name in faults] == [(200, "x8"), (400, f"x{feature}")]
    assert "cleared" not in [state for state, *_ in list_alarms(results, "drift")]


@pytest.mark.parametrize("learn", ["normal", "baseline"])
def test_alarm_is_updated_when_cause_moves(learn):
    rows = make_plant_rows(2200, (2000, 2100, 8, 2.2), (2100, 2200, 3, 2.2))
    raised, updated = list_alarms(create_model(learn=learn).update_many(rows), "fault")
    assert (raised[::2], updated[::2]) == (("raised", "x8"), ("updated", "x3"))
    assert 2100 < updated[1] < 2150


def test_frozen_fault_is_never_learned():
    results = create_model(learn="baseline").update_many(
        make_plant_rows(4000, (1000, 4000, 8, 2.2))
    )
    assert results.alarm[1010:].all()


@pytest.mark.parametrize(
    ("kind", "value", "options"),
    [("stuck", 2.8, {}), ("missing", np.nan, {}), ("missing", -1, {"missing": -1})],
)
def test_stuck_and_missing_sensors(kind, value, options):
    rows = make_plant_rows(2000)
    rows[1000:1500, 4] = value
    rows[1200:1300, 6] = rows[1200, 6] if kind == "stuck" else value
    assert list_alarms(create_model(**options).update_many(rows), kind) == [
        ("raised", 1009, "x4"),
        ("updated", 1209, "x6"),
        ("updated", 1300, "x4"),
        ("cleared", 1500, None),
    ]


def test_outage_of_most_sensors_raises_missing():
    rows = make_plant_rows(1200)
    rows[1000:1100, 2:] = np.nan
    alarms = create_model().update_many(rows).alarms
    assert [(alarm.kind, alarm.row) for alarm in alarms] == [("missing", 1009), ("missing", 1100)]


def test_constant_absent_and_intermittent_features_are_normal():
    rows = make_plant_rows(5000, (4000, 4100, 8, 2.2))
    rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    rows[:, 0], rows[:, 1] = 7.0, np.nan
    alarms = create_model().update_many(rows).alarms
    assert [(alarm.kind, alarm.row // 50) for alarm in alarms] == [("fault", 80), ("fault", 82)]


@pytest.mark.parametrize("learn", ["normal", "baseline", "all"])
@pytest.mark.parametrize("accept_row", [2020, 2200, 3000])
def test_accept_takes_new_operating_point_and_keeps_watching(accept_row, learn):
    faults = [(accept_row + 100, accept_row + 130, 3, 2.2), (6000, 6050, 8, 2.2)]
    rows = make_plant_rows(7000, (2000, 7000, 8, 3), *faults)
    model = create_model(learn=learn)
    model.update_many(rows[:accept_row])
    assert not model.accept().alarm_
    results = model.update_many(rows[accept_row:])
    assert results.judged.all()
    raised = [
        (a.kind, (a.row + accept_row) // 10, a.features[0].feature)
        for a in results.alarms
        if a.raised
    ]
    assert raised == [("fault", accept_row // 10 + 10, "x3"), ("fault", 600, "x8")]
    if learn != "all":
        assert model.mean_[8] == pytest.approx(rows[3500:5500, 8].mean(), abs=1)


def test_accept_needs_complete_dynamic_baseline():
    with pytest.raises(InvalidInputError, match="baseline is not complete"):
        create_model().fit(make_plant_rows(100)).accept()
    with pytest.raises(InvalidOptionsError, match="needs the dynamic detector"):
        create_model(detector="pca").fit(make_plant_rows(600)).accept()


@pytest.mark.parametrize("detector", ["pca", "dynamic"])
def test_set_thresholds_equals_model_created_with_them(detector):
    rows, thresholds = (
        make_plant_rows(1500, (1000, 1100, 8, 2.2)),
        {"confidence": 0.9, "alarm_run": 20},
    )
    changed = create_model(detector=detector, learn="baseline").fit(rows[:600])
    created = create_model(detector=detector, learn="baseline", **thresholds).fit(rows[:600])
    actual = changed.set_thresholds(**thresholds).update_many(rows[600:])
    expected = created.update_many(rows[600:])
    np.testing.assert_allclose(actual.anomaly_score, expected.anomaly_score, rtol=1e-9)
    assert 415 <= actual.alarms[0].row == expected.alarms[0].row <= 421
    with pytest.raises(InvalidOptionsError, match="confidence must be"):
        changed.set_thresholds(confidence=2)


@pytest.mark.parametrize(("start", "stop"), [(0, 50), (200, 300), (150, 230), (250, 500)])
@pytest.mark.parametrize("is_stop", [False, True])
def test_baseline_with_stop_or_fault_is_reported(start, stop, is_stop):
    rows = make_plant_rows(600, (start, stop, 8, 2.2))
    if is_stop:
        rows[start:stop] = 0
    assert "baseline's 500 rows" in create_model().fit(rows).baseline_warnings_[0]


def test_fault_within_one_fold_is_left_out_of_baseline():
    rows = make_plant_rows(1200, (200, 300, 8, 2.2), (1000, 1100, 8, 2.2))
    assert create_model().update_many(rows).alarm[1010:1100].all()


@pytest.mark.parametrize(("value", "change"), [(0.0, 1e-9), (0.002, -1e-5), (7.0, 0.01), (7.0, 50)])
def test_change_of_constant_feature_raises_fault_in_any_unit(value, change):
    rows = make_plant_rows(1200)
    rows[:, 0] = value
    rows[800:900, 0] = np.float32(value)
    rows[1000:1100, 0] += change
    raised, cleared = list_alarms(create_model().update_many(rows), "fault")
    assert (raised[0], raised[1] // 10, raised[2], cleared[0]) == ("raised", 100, "x0", "cleared")


@pytest.mark.parametrize("first_value_row", [300, 800, 1200])
def test_features_without_values_do_not_make_rows_mostly_missing(first_value_row):
    late_columns = np.random.default_rng(0).normal(size=(1200, 14))
    late_columns[:first_value_row] = np.nan
    rows = np.hstack([make_plant_rows(1200, (1000, 1100, 8, 4)), late_columns])
    results = create_model().update_many(rows)
    assert results.judged.tolist() == [False] * 500 + [True] * 700
    state, row, feature = list_alarms(results, "fault")[0]
    assert (state, row // 20, feature) == ("raised", 50, "x8")


@pytest.mark.parametrize("learn", ["normal", "baseline"])
def test_rounding_after_baseline_is_no_lasting_fault(learn):
    rng = np.random.default_rng(0)
    rows = 50 + 0.8 * rng.normal(size=(3000, 1)) + 0.05 * rng.normal(size=(3000, 8))
    rows[2500:2600, 3] += 3
    rows[1000:] = rows[1000:].round()
    results = create_model(learn=learn).update_many(rows)
    assert results.alarm[1000:2500].mean() < 0.05
    assert {alarm.kind for alarm in results.alarms if alarm.row < 2500} <= {"fault"}
    assert results.alarm[2520:2600].all()


@pytest.mark.parametrize("learn", ["normal", "baseline"])
@pytest.mark.parametrize("feature", [0, 4, 6])
def test_stuck_sensor_neither_repeats_fault_nor_hides_one(feature, learn):
    rows = make_plant_rows(4000, (3500, 3600, 8, 3))
    rows[1000:, feature] = rows[1000, feature]
    alarms = list_alarms(create_model(learn=learn).update_many(rows), "fault")
    raises = [(row // 50, name) for state, row, name in alarms if state == "raised" and row > 1020]
    assert raises == [(70, "x8")]
