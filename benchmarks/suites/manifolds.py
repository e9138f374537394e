"""Manifold models: speed against scikit-learn, cost per row, and accuracy over ten seeds.

`--only '^speed'` takes about a minute. The other cases are `accuracy` and `isomap-peer`; the last
runs scikit-learn's Isomap on fewer rows, because 50,000 need a 20 GB distance matrix.
"""

import itertools

import numpy as np
from sklearn.manifold import Isomap, LocallyLinearEmbedding, SpectralEmbedding

from benchmarks.manifold_data import (
    SHAPES,
    compute_rank_correlation,
    make_shape,
    measure_digit_accuracy,
    measure_unrolling,
)
from benchmarks.measurement import measure_seconds, print_table
from stream_pca import StreamingManifold

PEERS = {
    "laplacian": SpectralEmbedding(n_neighbors=10, eigen_solver="arpack", random_state=0),
    "lle": LocallyLinearEmbedding(n_neighbors=10, eigen_solver="arpack", random_state=0),
    "isomap": Isomap(n_neighbors=10),
}
SEEDS = range(10)
BATCH_ROWS = 10_000


def measure_embedding(estimator, rows, positions):
    outputs = []
    seconds = measure_seconds(lambda: outputs.append(estimator.fit_transform(rows)))
    return seconds, max(compute_rank_correlation(outputs[0][:, c:], positions) for c in (0, 1))


def compare_with_peers(harness):
    for method, peer in PEERS.items():
        if not harness.is_selected("isomap-peer" if method == "isomap" else f"speed-{method}"):
            continue
        row_count = harness.scale_count(10_000 if method == "isomap" else 50_000)
        for n_features in 3, 64:
            rows, positions = make_shape("swiss roll", row_count, 0, n_features)
            seconds, quality = measure_embedding(StreamingManifold(method=method), rows, positions)
            peer_seconds, peer_quality = measure_embedding(peer, rows, positions)
            yield (
                method,
                f"{row_count:,}, {n_features}",
                f"{seconds:.2f} s ({quality:.3f})",
                f"{peer_seconds:.2f} s ({peer_quality:.3f})",
                f"{peer_seconds / seconds:.1f}x",
            )


def measure_row_costs(harness):
    """One stream of a million rows for the default method, and its first tenth for the others."""
    batch_rows = harness.scale_count(BATCH_ROWS)
    rows, _ = make_shape("swiss roll", 100 * batch_rows, 0, 64)
    for method in PEERS:
        model = StreamingManifold(method=method)
        batches = np.split(rows, 100)[: 100 if method == "laplacian" else 10]
        seconds = [measure_seconds(lambda m=model, b=batch: m.update_many(b)) for batch in batches]
        for stop in sorted({10, len(batches)}):
            microseconds = 1e6 * np.mean(seconds[stop - 10 : stop]) / batch_rows
            span = f"{(stop - 10) * batch_rows:,} to {stop * batch_rows:,}"
            yield method, span, f"{microseconds:.1f}"


def measure_accuracy(harness):
    row_count = harness.scale_count(20_000)
    cases = {
        f"{shape}, {'sorted' if is_sorted else 'shuffled'}": (shape, is_sorted)
        for shape, is_sorted in itertools.product(SHAPES, (False, True))
    }
    for name, (shape, is_sorted) in cases.items():
        values = [
            [measure_unrolling(m, shape, s, is_sorted, row_count) for s in SEEDS] for m in PEERS
        ]
        yield f"{name}: rank correlation", *map(format_range, values)
    values = [[measure_digit_accuracy(method, seed) for seed in SEEDS] for method in PEERS]
    yield "digits: five-neighbour accuracy", *map(format_range, values)


def format_range(values):
    return f"{np.mean(values):.4f} ({min(values):.4f})"


def run_suite(harness):
    StreamingManifold().fit_transform(make_shape("swiss roll", 100, 0)[0])  # loads the kernels
    if harness.is_selected("speed-rows"):
        header = "Method", "Rows", "µs a row"
        print_table("Learning, scoring and refits at d=64", header, measure_row_costs(harness))
    header = "Method", "Rows, d", "stream-pca", "scikit-learn", "Speed-up"
    title = "fit_transform of a swiss roll (rank correlation)"
    if comparisons := list(compare_with_peers(harness)):
        print_table(title, header, comparisons)
    if harness.is_selected("accuracy"):
        title = "Held-out rows: mean (minimum) of ten seeds"
        print_table(title, ("Data", *PEERS), measure_accuracy(harness))
