"""The accuracy that docs/detection.md states, on labelled public data."""

import pytest

from benchmarks import detection_data
from tests.model.detection.support import create_model
from tests.shared_data import get_shared_file


@pytest.fixture
def directory():
    return get_shared_file("skab").parent


def test_skab(directory):
    f1, false_alarm_rate = detection_data.measure_skab(directory, "dynamic")
    assert f1 >= 0.80
    assert false_alarm_rate <= 0.13
    assert detection_data.measure_fault_free_run(directory) < 0.02


def test_tennessee_eastman(directory):
    assert detection_data.measure_tennessee_eastman(directory, "dynamic") >= 0.84


def test_batadal(directory):
    n_attacks_found, score, _ = detection_data.measure_batadal(directory, "dynamic")
    assert n_attacks_found == 14
    assert score >= 0.90


def test_servers_with_alert_defaults(directory):
    accuracy = detection_data.measure_servers(directory, baseline=None)
    assert accuracy.normal_time_in_alarm <= 0.05
    assert accuracy.false_alarms_per_1000_rows <= 1
    assert accuracy.events_found >= 0.4
    assert accuracy.first_feature_correct >= 0.7


def test_injected_biases_are_attributed(directory):
    detected, named_first = detection_data.measure_injected_biases(directory, (160,))
    assert detected >= 0.85
    assert named_first >= 0.99


def test_every_stuck_sensor_is_found(directory):
    train, normal = (
        detection_data.read_tennessee_eastman(directory, n) for n in ("train", "normal")
    )
    assert create_model(baseline=500).fit(train).update_many(normal).alarms == ()
    assert detection_data.count_stuck_sensors_found(directory) == 52
