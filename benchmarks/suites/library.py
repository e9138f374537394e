"""The library against scikit-learn's IncrementalPCA, in speed and in accuracy."""

import numpy as np
import sklearn
from scipy.linalg import subspace_angles
from sklearn.decomposition import IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.data import make_rows
from benchmarks.measurement import measure_seconds, print_table
from stream_pca import StreamingPCA

BATCH = 500
ROWS = {16: 400_000, 64: 200_000, 768: 100_000}
REPEATS = 3


def measure_row_microseconds(create_model, step, rows, size, threads):
    """For each row, in a model that has seen one batch."""
    model = create_model().partial_fit(rows[:BATCH])
    parts = [rows[start : start + size] for start in range(BATCH, len(rows), size)]
    step(model, parts.pop())

    def workload():
        for part in parts:
            step(model, part)
        return model.components_  # forces any deferred computation

    with threadpool_limits(threads):
        return measure_seconds(workload) / (len(parts) * size) * 1e6


def measure_interleaved(*programs):
    """Return each program's best time over thread counts. Interleaving spreads machine noise."""
    rounds = [
        [measure_row_microseconds(*each, threads) for each in programs]
        for threads in [1, None] * REPEATS
    ]
    return np.min(rounds, axis=0)


def score_and_learn(model, rows):
    model.transform(rows)
    model.partial_fit(rows)


def learn_rows(model, rows):
    model.partial_fit(rows)


def compute_subspace_angle(model, rows):
    exact = np.linalg.eigh(np.cov(rows.T)).eigenvectors[:, -len(model.components_) :]
    return np.degrees(subspace_angles(exact, model.components_.T).max())


def compare_speeds(harness):
    for d, k in harness.shapes:
        rows = make_rows(harness.scale_count(ROWS[d]), d)
        create_ours, create_peer = (
            (lambda k=k: StreamingPCA(n_components=k)),
            (lambda k=k: IncrementalPCA(k)),
        )
        # The peer's cost for each row is constant, so it processes fewer rows.
        cases = (
            ("update(x)", lambda m, x: m.update(x[0]), score_and_learn, 1, len(rows) // 2, 1000),
            ("update_many", StreamingPCA.update_many, score_and_learn, BATCH, None, len(rows) // 5),
            ("partial_fit", learn_rows, learn_rows, BATCH, None, len(rows) // 5),
        )
        for name, step, peer_step, size, row_count, peer_row_count in cases:
            if harness.is_selected(name):
                us, peer_us = measure_interleaved(
                    (create_ours, step, rows[:row_count], size),
                    (create_peer, peer_step, rows[:peer_row_count], size),
                )
                yield (
                    f"`{name}`",
                    f"{d}, {k}",
                    f"{us:.3g}",
                    f"{peer_us:,.2f}",
                    f"{peer_us / us:.1f}x",
                )


def compare_accuracies(harness):
    for d, k in harness.shapes:
        rows = make_rows(20_000, d)
        model, peer = StreamingPCA(n_components=k), IncrementalPCA(k)
        for part in np.split(rows, len(rows) // BATCH):
            model.update_many(part)
            peer.partial_fit(part)
        yield (
            f"{d}, {k}",
            f"{compute_subspace_angle(model, rows):.0e}°",
            f"{compute_subspace_angle(peer, rows):.2g}°",
        )


def run_suite(harness):
    header = "Call", "d, k", "Ours, µs a row", "scikit-learn", "Ratio"
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        print_table("The library", header, compare_speeds(harness))
    if harness.is_selected(""):
        header = "d, k", "Ours", "scikit-learn"
        print_table(
            "Largest angle to batch PCA after 20,000 rows", header, compare_accuracies(harness)
        )
