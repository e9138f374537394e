"""Order across partitions, against `heapq.merge`."""

import heapq
import random
from functools import partial

import pytest

from stream_pca.engine.assembly.merger import PartitionMerger
from tests.assembly.readings import START_MS
from tests.assembly.stage_driver import StageDriver


def create_driver(partition_count, max_bytes=2**26, **options):
    create_stage = partial(PartitionMerger, 5000, max_bytes)
    return StageDriver(partition_count, create_stage, time_field="ts", fields=("a", "b"), **options)


def make_row(seconds, machine="m0"):
    return {"machine": machine, "ts": START_MS + 1000 * seconds, "a": seconds, "b": 0.5}


@pytest.mark.parametrize("seed", range(30))
def test_order_does_not_depend_on_fetching(seed):
    rng, driver = random.Random(seed), create_driver(3, model_by="machine")
    logs = [[], [], []]
    for tick in range(200):
        row = make_row(tick // 2 + rng.randrange(3), rng.choice(["m0", "m1"]))
        logs[rng.choices(range(3), [6, 3, 1])[0]].append(row)
    positions = [0, 0, 0]
    while pending := [p for p, log in enumerate(logs) if positions[p] < len(log)]:
        partition, count = rng.choice(pending), rng.choice([1, 5, 60])
        driver.feed(logs[partition][positions[partition] :][:count], partition)
        positions[partition] += count
        if drained := [p for p, log in enumerate(logs) if positions[p] >= len(log)]:
            driver.wait(1, drained)
        if rng.random() < 0.3:
            driver.restart()
    driver.wait(1)
    for machine in ("m0", "m1"):
        queues = [
            [
                (row["ts"], (partition, offset), {"a": row["a"], "b": 0.5})
                for offset, row in enumerate(log)
                if row["machine"] == machine
            ]
            for partition, log in enumerate(logs)
        ]
        assert driver.rows[machine] == list(heapq.merge(*queues))


def test_absurd_time_does_not_block_its_partition():
    rows = [make_row(second) for second in range(20)]
    rows[4]["ts"] *= 2
    driver = create_driver(2).feed(rows[::2], 0).feed(rows[1::2], 1).finish()
    assert [second for second in driver.get_frame().a if second != 4] == [0, 1, 2, 3, *range(5, 20)]


def test_model_of_one_partition_waits_only_at_first():
    driver = create_driver(2).feed([make_row(0)])
    assert not driver.rows
    assert len(driver.wait(6).feed([make_row(1)]).rows["default"]) == 2


def test_rows_past_the_limit_are_released_and_not_lost():
    driver = create_driver(2, max_bytes=2000).feed([make_row(0)], 1)
    driver.feed([make_row(second) for second in range(1, 100)], 0, batch_size=7)
    assert driver.stage.pending_count < 15
    assert driver.finish().get_frame().a.tolist() == list(range(100))


def test_expiry_makes_room_for_new_models():
    driver = create_driver(2, model_by="machine", max_models=1)
    driver.feed([make_row(0, "old")]).wait(2, expire_after_ms=1000)
    driver.feed([make_row(2, "new")], 0).feed([make_row(1, "new")], 1).finish()
    assert driver.get_frame("new").a.tolist() == [1, 2]
