"""Readings a second with --interval, against plain rows and a Quix Streams window."""

from functools import partial

import numpy as np

from benchmarks.data import make_messages
from benchmarks.measurement import Rate, compare_rates, print_table

READING_COUNT = 5_000_000
SHAPES = ((1, 16), (1000, 50))  # machines, and tags for each
_START_MS = 1_700_000_000_000
_OPTIONS = "-k", 4, "--interval", "1s", "--tag-field", "tag", "--time-field", "ts"
_QUALITY_OPTIONS = "--quality-field", "quality", "--good-quality", "192"
_OPEN_INTERVALS = 2  # the last ones of each machine, which only idleness closes


def generate_readings(n_seconds, n_machines, n_tags):
    rng = np.random.default_rng(0)
    for second in range(n_seconds):
        for index, value in enumerate(rng.normal(50, 5, n_machines * n_tags).tolist()):
            reading = index % n_tags, _START_MS + 1000 * second + index % n_tags, value
            yield b'{"tag":"sensor_%02d","ts":%d,"value":%.4f,"quality":192}' % reading


def measure_readings(measure_rows, n_tags):
    """Both programs write one record for each row of `n_tags` readings."""
    rate = measure_rows()
    return Rate(rate.per_second * n_tags, rate.cpu_us / n_tags, rate.peak_mb)


def generate_rows(harness):
    n = harness.scale_count(READING_COUNT)
    with harness.create_topic(make_messages(n // 2, 16)) as plain_topic:
        for n_machines, n_tags in SHAPES:
            n_seconds = max(n // (n_machines * n_tags), 3 * _OPEN_INTERVALS)
            keys = [f"machine-{index // n_tags}" for index in range(n_machines * n_tags)]
            readings = generate_readings(n_seconds, n_machines, n_tags)
            with harness.create_topic(readings, keys=keys) as topic:
                row_count = (n_seconds - _OPEN_INTERVALS) * n_machines
                options = *_OPTIONS, *_QUALITY_OPTIONS, *("--model-by", "key") * (n_machines > 1)
                worker = partial(harness.measure_command, topic, row_count, *options)
                runs = {"**stream-pca worker**": partial(measure_readings, worker, n_tags)}
                if harness.is_selected(name := "stream-pca worker, plain rows at d=16"):
                    runs[name] = partial(harness.measure_command, plain_topic, n // 2, "-k", 4)
                if harness.is_selected(name := "Quix Streams tumbling window, without PCA"):
                    peer = partial(
                        harness.measure_peer, "quix_window", topic, row_count, 1000, max_seconds=20
                    )
                    runs[name] = partial(measure_readings, peer, n_tags)
                for index, line in enumerate(compare_rates(runs)):
                    yield "" if index else f"{n_machines:,} × {n_tags}", *line


def run_suite(harness):
    print_table(
        "Row assembly",
        ("Machines × tags", "Program", "Messages a second", "Worker's ratio", "Peak MB"),
        generate_rows(harness),
    )
