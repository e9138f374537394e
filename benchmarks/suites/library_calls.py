"""The cost of sample weights, residuals, likelihoods, imputation and table input."""

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.data import make_rows
from benchmarks.measurement import measure_seconds, print_table
from stream_pca import StreamingPCA

ROW_COUNTS = (1_000, 50_000)
REPEATS = 3


def build_cases(rows, k):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 5, len(rows))
    incomplete_rows = np.where(rng.random(rows.shape) < 0.02, np.nan, rows)
    frame = pd.DataFrame(rows).add_prefix("x")
    arrow_table, model = pa.table(frame), StreamingPCA(k).fit(frame)
    return {
        "partial_fit": lambda: StreamingPCA(k).partial_fit(rows),
        "partial_fit, weights": lambda: StreamingPCA(k).partial_fit(rows, sample_weight=weights),
        "update_many": lambda: StreamingPCA(k).update_many(rows),
        "update_many, residuals": lambda: StreamingPCA(k).update_many(rows, residuals=True),
        "transform": lambda: model.transform(rows),
        "transform, 2% missing": lambda: model.transform(incomplete_rows),
        "transform, pandas": lambda: model.transform(frame),
        "transform, Arrow": lambda: model.transform(arrow_table),
        "score_samples": lambda: model.score_samples(rows),
    }


def measure_cases(harness):
    for d, k in harness.shapes:
        for row_count in ROW_COUNTS:
            rows = make_rows(max(k + 2, harness.scale_count(row_count)), d)
            for name, workload in build_cases(rows, k).items():
                if harness.is_selected(name):
                    seconds = min(measure_seconds(workload) for _ in range(REPEATS))
                    yield name, f"{d}, {k}", f"{len(rows):,}", f"{seconds / len(rows) * 1e6:.2f}"


def run_suite(harness):
    print_table("Library calls", ("Call", "d, k", "Rows", "µs per row"), measure_cases(harness))
