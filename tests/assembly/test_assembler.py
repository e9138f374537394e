"""The assembler against pandas, under disorder, backlogs, idle input and wrong clocks."""

import random

import pytest

from stream_pca.engine.assembly import assembler
from tests.assembly.readings import START_MS, make_readings, pivot_readings
from tests.assembly.stage_driver import NOW_MS, QUALITY_OPTIONS, TAG_OPTIONS, StageDriver

YEAR_MS = 365 * 86_400_000


def make_reading(seconds, tag="a", value=1.5, start_ms=START_MS):
    return {"tag": tag, "ts": start_ms + int(1000 * seconds), "value": value, "quality": 192}


@pytest.mark.parametrize("seed", range(40))
def test_rows_equal_pandas_for_any_batching_and_restarts(seed, monkeypatch):
    monkeypatch.setattr(assembler, "_MAX_OUTPUT_ROWS", 3)
    rng, machines = random.Random(seed), ("m0", "m1", "m2")
    aggregate, max_age = rng.choice(["last", "mean"]), rng.choice([None, 1, 3])
    readings = make_readings(seed, 30, machines, jitter_ms=2000, bad_fraction=0.1)
    partition_count = rng.randint(1, 3)
    options = {"aggregate": aggregate, "max_age": max_age and f"{max_age}s", "lateness": "2s"}
    driver = StageDriver(
        partition_count, model_by="machine", **TAG_OPTIONS, **QUALITY_OPTIONS, **options
    )
    backlogs, record_ids = [[] for _ in range(partition_count)], {}
    for reading in readings:
        partition = rng.choices(range(partition_count), [9, 3, 1][:partition_count])[0]
        record_ids[reading["machine"], reading["ts"]] = partition, len(backlogs[partition])
        backlogs[partition].append(reading)
    while any(backlogs):
        partition, count = rng.randrange(partition_count), rng.choice([1, 7, 150])
        driver.feed(backlogs[partition][:count], partition)
        del backlogs[partition][:count]
        if rng.random() < 0.3:
            driver.restart()
        if drained := [index for index, backlog in enumerate(backlogs) if not backlog]:
            driver.wait(1, drained)
    driver.wait(10)
    assert not driver.get_rejections() and not driver.stage.pending_count
    for machine in machines:
        own = [reading for reading in readings if reading["machine"] == machine]
        driver.assert_rows(pivot_readings(own, aggregate, max_age), machine)
        for time_ms, record_id, _ in driver.rows[machine]:
            last_ms = max(r["ts"] for r in own if r["ts"] < time_ms + 1000)
            assert record_id == record_ids[machine, last_ms]


def test_interval_closes_when_the_clock_passes_its_end_by_the_lateness():
    driver = StageDriver(**TAG_OPTIONS).feed([make_reading(t / 2) for t in range(20)])
    assert driver.get_frame().index[-1] == START_MS + 7000
    driver.feed(
        [make_reading(8.1, value=2), make_reading(7.9), make_reading(10), make_reading(8.9)]
    )
    assert driver.get_rejections() == [(21, "late"), (23, "late")]
    assert driver.get_frame().a.tolist() == [1.5] * 9


def test_stopped_stream_closes_after_idle_timeout_interval_and_lateness():
    driver = StageDriver(**TAG_OPTIONS | {"interval": "10s"})
    driver.feed([make_reading(t) for t in range(21)]).wait(24)
    assert len(driver.get_frame()) == 2
    assert len(driver.wait(2).get_frame()) == 3
    driver.feed([make_reading(29), make_reading(30)])
    assert driver.get_rejections() == [(21, "late")]


def test_backlogged_partition_is_awaited_and_quiet_partition_is_not():
    driver = StageDriver(2, **TAG_OPTIONS)
    driver.feed([make_reading(t) for t in range(20)]).wait(60, [0])
    assert not driver.rows
    for second in range(20, 30):
        driver.feed([make_reading(second)]).wait(1)
    assert len(driver.get_frame()) >= 25


@pytest.mark.parametrize("index", [0, 3, 100, -1])
@pytest.mark.parametrize("shift_ms", [50 * YEAR_MS, 60_000])
def test_one_absurd_timestamp_closes_no_interval(index, shift_ms):
    readings = make_readings(1)
    messages = list(readings)
    messages.insert(index, readings[index] | {"ts": readings[-1]["ts"] + shift_ms})
    driver = StageDriver(**TAG_OPTIONS).feed(messages).wait(10)
    assert not driver.get_rejections()
    driver.assert_rows(pivot_readings(readings))


def test_absurd_timestamp_before_a_pause_closes_no_interval():
    driver = StageDriver(**TAG_OPTIONS).feed([make_reading(t) for t in range(20)])
    driver.feed([make_reading(0, start_ms=NOW_MS + YEAR_MS)]).wait(20)
    assert not driver.feed([make_reading(40)]).get_rejections()


def test_stream_resumes_after_a_gap():
    readings = make_readings(2, 20)
    readings += [reading | {"ts": reading["ts"] + 3_600_000} for reading in readings]
    driver = StageDriver(**TAG_OPTIONS).feed(readings)
    assert driver.stage.pending_count <= 3
    driver.finish().assert_rows(pivot_readings(readings))


@pytest.mark.parametrize("shift_ms", [YEAR_MS, -YEAR_MS])
def test_wrong_clock_harms_no_machine(shift_ms):
    readings = make_readings(3, 30, ("m0", "m1"))
    readings = [r | {"ts": r["ts"] + shift_ms * (r["machine"] == "m1")} for r in readings]
    driver = StageDriver(2, model_by="machine", **TAG_OPTIONS)
    driver.feed(readings[::2], 0).feed(readings[1::2], 1).wait(10)
    assert not driver.get_rejections()
    for machine in ("m0", "m1"):
        driver.assert_rows(
            pivot_readings([r for r in readings if r["machine"] == machine]), machine
        )


def test_corrected_clock_restarts_its_model():
    driver = StageDriver(**TAG_OPTIONS)
    driver.feed([make_reading(t, start_ms=NOW_MS + YEAR_MS) for t in range(20)]).wait(1)
    for second in range(20):
        driver.feed([make_reading(second, start_ms=NOW_MS)]).wait(1)
    assert [code for _, code in driver.get_rejections()] == ["late"] * 8
    assert driver.wait(10).get_frame().index[20:].tolist() == [
        NOW_MS + 1000 * t for t in range(8, 20)
    ]


def test_missing_marker_is_not_averaged_and_null_is_no_reading():
    driver = StageDriver(aggregate="mean", missing=(-999.0,), **TAG_OPTIONS)
    values = {0: 1, 0.2: -999, 0.4: 3, 1: None, 2: -999, 3: True}
    driver.feed([make_reading(t, value=value) for t, value in values.items()]).finish()
    assert driver.get_frame().a.fillna(-1).tolist() == [2, 2, -1, 1]


def test_readings_past_the_limits_are_dead_letters():
    driver = StageDriver(**TAG_OPTIONS).feed([make_reading(0, f"t{i}") for i in range(4098)])
    assert driver.get_rejections() == [(4096, "too-wide"), (4097, "too-wide")]
    for limits in ({"max_intervals": 20}, {"max_open_records": 40}):
        driver = StageDriver(limits=limits, lateness="1h", **TAG_OPTIONS)
        driver.feed([make_reading(t) for t in range(22)])
        assert driver.get_rejections() == [(20, "too-many-intervals"), (21, "too-many-intervals")]
    driver = StageDriver(model_by="value", max_models=2, **TAG_OPTIONS)
    driver.feed([make_reading(0, value=value) for value in (3, 1, 2, 1)])
    assert driver.get_rejections() == [(2, "too-many-models")]


@pytest.mark.parametrize("limits", [{"max_intervals": 20}, {"max_open_records": 100}])
def test_model_near_the_limit_stops_waiting_for_unseen_partitions(limits):
    readings = make_readings(4)
    driver = StageDriver(2, limits=limits, **TAG_OPTIONS).feed(readings)
    assert not driver.get_rejections() and driver.stage.pending_count <= 3
    driver.finish().assert_rows(pivot_readings(readings))


def test_expiry_frees_a_model_and_keeps_the_others():
    readings = make_readings(5, 40, ("m0", "m1"))
    driver = StageDriver(model_by="machine", max_models=2, **TAG_OPTIONS)
    driver.feed([reading | {"machine": "old"} for reading in make_readings(6, 5)])
    first = [reading for reading in readings if reading["machine"] == "m0"]
    for start in range(0, len(first), 5):
        driver.feed(first[start : start + 5]).wait(1, expire_after_ms=8000)
    second = [reading for reading in readings if reading["machine"] == "m1"]
    assert not driver.feed(second).finish().get_rejections()
    driver.assert_rows(pivot_readings(first), "m0")
    driver.assert_rows(pivot_readings(second), "m1")
