"""Version 1 of each stage's state opens in every later release."""

from functools import partial

import pytest

from stream_pca.engine.assembly.merger import PartitionMerger
from tests.assembly.readings import make_readings, pivot_readings
from tests.assembly.stage_driver import TAG_OPTIONS, StageDriver
from tests.project import ROOT

FIXTURES = ROOT / "tests/fixtures"
# The fixtures hold the state after these readings in partition 0 of 2.
READINGS = make_readings(0, 4)


def test_open_intervals_are_restored():
    driver = StageDriver(2, aggregate="mean", **TAG_OPTIONS)
    driver.stage.restore_state((FIXTURES / "assembler-1.msgpack").read_bytes())
    driver.finish().assert_rows(pivot_readings(READINGS, "mean"))


def test_unmerged_rows_are_restored():
    driver = StageDriver(2, partial(PartitionMerger, 5000), fields=("value", "quality"))
    driver.stage.restore_state((FIXTURES / "merger-1.msgpack").read_bytes())
    expected = [reading["value"] for reading in READINGS]
    assert driver.finish().get_frame().value.tolist() == pytest.approx(expected)
