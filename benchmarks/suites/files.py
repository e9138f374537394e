"""`fit` on a large CSV file, against pandas with IncrementalPCA."""

import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from benchmarks.data import make_rows
from benchmarks.measurement import print_table

COMMAND = Path(sys.executable).with_name("stream-pca")
ROUND_COUNT = 5
PEER = """
import sys, pandas, sklearn.decomposition
model = sklearn.decomposition.IncrementalPCA(int(sys.argv[2]), batch_size=20_000)
if sys.argv[3] == "chunks":
    for chunk in pandas.read_csv(sys.argv[1], chunksize=20_000):
        model.partial_fit(chunk.to_numpy())
else:
    model.fit(pandas.read_csv(sys.argv[1], engine="pyarrow").to_numpy())
"""
# A child inherits its parent's peak memory, so an intermediate small process launches it.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_process(command):
    """Seconds and megabytes."""
    started = time.perf_counter()
    arguments = sys.executable, "-c", MEASURE, *map(str, command)
    peak = subprocess.run(arguments, check=True, capture_output=True).stdout
    return time.perf_counter() - started, int(peak) * 1024 / 1e6


def generate_rows(harness):
    for d, k in [shape for shape in harness.shapes if shape[0] < 100]:
        path, rows = harness.directory / "rows.csv", make_rows(harness.scale_count(1_000_000), d)
        csv.write_csv(pa.table(list(rows.T), [f"sensor_{index}" for index in range(d)]), path)
        peer = sys.executable, "-c", PEER, path, k
        commands = {
            "**stream-pca fit**": (COMMAND, "fit", path, "-k", k),
            "pandas, in chunks": (*peer, "chunks"),
            "pandas, whole, by pyarrow": (*peer, "whole"),
        }
        rounds = [list(map(measure_process, commands.values())) for _ in range(ROUND_COUNT)]
        best = list(map(min, zip(*rounds, strict=True)))
        for index, (name, (seconds, mb)) in enumerate(zip(commands, best, strict=True)):
            ratio = f"{seconds / best[0][0]:.1f}x" if index else ""
            yield "" if index else d, name, f"{seconds:.2f}", f"{mb:.0f}", ratio


def run_suite(harness):
    print_table(
        "A million-row CSV", ("d", "Program", "Seconds", "Peak MB", "Ratio"), generate_rows(harness)
    )
