"""What each model option costs in `update_many`."""

import time

import numpy as np

from benchmarks.data import make_rows
from benchmarks.measurement import print_table
from benchmarks.suites.library import BATCH, ROWS
from stream_pca import StreamingPCA

CASES = {
    "plain": {},
    "standardize": {"standardize": True},
    "a share of 0.9": {"n_components": 0.9},
    "update_every=100": {"update_every": 100},
    "learn=normal": {"learn": "normal", "standardize": True},
    "half_life=5000": {"half_life": 5000},
    "half_life=5000s": {"half_life": "5000s"},
    "window=15000": {"window": 15_000},  # the same effective sample size
    "half_life=500": {"half_life": 500},
    "window=1500": {"window": 1500},
    "robust": {"robust": True},
    "sign_anchor": {"sign_anchor": "0"},
    "stable_basis": {"stable_basis": True},
    "difference": {"difference": True},
    "log_returns": {"log_returns": True},
    "lags=1": {"lags": 1},
    "kernel=rbf": {"kernel": "rbf"},
    "kernel=poly": {"kernel": "poly"},
    "10% missing": {},
}
ROUND_ROWS = 5000
MAX_SECONDS = 10


def measure_option_cost(name, k, rows):
    """Interleave the option with the plain model, so that machine noise affects both equally."""
    case_rows = rows
    if name == "10% missing":
        gaps = np.random.default_rng(0).random(rows.shape) < 0.1
        case_rows = np.where(gaps & (gaps.mean(axis=1, keepdims=True) < 0.5), np.nan, rows)
    times = np.arange(len(rows)).astype("M8[s]") if name.endswith("5000s") else None
    model, plain = StreamingPCA(**{"n_components": k} | CASES[name]), StreamingPCA(n_components=k)
    seconds, n_rows = np.zeros(2), 0
    for start in range(0, len(rows), ROUND_ROWS):
        row_slice = slice(start, start + ROUND_ROWS)
        case_seconds = feed_rows(
            model, case_rows[row_slice], times if times is None else times[row_slice]
        )
        seconds += case_seconds, feed_rows(plain, rows[row_slice], None)
        n_rows += len(rows[row_slice])
        if seconds[0] > MAX_SECONDS:
            break
    return f"{seconds[0] / n_rows * 1e6:,.2f} ({seconds[1] / seconds[0]:.0%})"


def feed_rows(model, rows, times):
    started = time.perf_counter()
    for start in range(0, len(rows), BATCH):
        part = slice(start, start + BATCH)
        model.update_many(rows[part], times if times is None else times[part])
    return time.perf_counter() - started


def generate_rows(harness):
    data = [(k, make_rows(harness.scale_count(ROWS[d]), d) + 10) for d, k in harness.shapes]
    for name in filter(harness.is_selected, CASES):
        measure_option_cost(name, 4, make_rows(1000, 16) + 10)  # loads the kernels
        yield name, *(measure_option_cost(name, k, rows) for k, rows in data)


def run_suite(harness):
    header = "Option", *(f"d={d}, k={k}" for d, k in harness.shapes)
    print_table(
        "Options: µs a row, and share of the plain model's speed", header, generate_rows(harness)
    )
