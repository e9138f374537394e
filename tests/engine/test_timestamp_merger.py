import random

import pytest

from stream_pca.engine.timestamp_merger import TimestampMerger
from tests.engine.harness import make_batch


def merge_by_oldest_head(timestamps):
    heads, order = [0] * len(timestamps), []
    while candidates := [
        (ts[heads[p]], p) for p, ts in enumerate(timestamps) if heads[p] < len(ts)
    ]:
        _, partition = min(candidates)
        order.append((partition, heads[partition]))
        heads[partition] += 1
    return order


def merge_in_random_batches(timestamps, starts, rng):
    positions = {p: start for p, start in enumerate(starts) if start < len(timestamps[p])}
    merger, order = TimestampMerger(positions), []
    while not merger.is_done:
        partition = rng.choice(list(positions))
        start = positions[partition]
        times = timestamps[partition][start : start + rng.randint(0, 9)]
        positions[partition] += len(times)
        if is_last := positions[partition] == len(timestamps[partition]):
            del positions[partition]
        batch = make_batch([b""] * len(times), None, start, partition, times)
        merger.add_batch(partition, batch, is_last=is_last)
        if ready := merger.pop_ready():
            order += zip(ready.partitions.tolist(), ready.offsets.tolist(), strict=True)
    return order


@pytest.mark.parametrize("seed", range(60))
def test_order_is_independent_of_fetches_and_restarts(seed):
    rng = random.Random(seed)
    timestamps = [
        [index // 2 + rng.randint(-4, 4) for index in range(rng.randint(0, 40))] for _ in range(4)
    ]
    expected = merge_by_oldest_head(timestamps)
    assert merge_in_random_batches(timestamps, [0] * 4, rng) == expected
    restart_index = rng.randint(0, len(expected))
    starts = [sum(p == partition for p, _ in expected[:restart_index]) for partition in range(4)]
    assert merge_in_random_batches(timestamps, starts, rng) == expected[restart_index:]
