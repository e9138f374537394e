"""Models with many components, narrow rows and a fixed model, against scikit-learn and NumPy."""

import numpy as np
import sklearn
from sklearn.decomposition import PCA, IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.data import make_rows
from benchmarks.measurement import measure_seconds, print_table
from benchmarks.suites.library import BATCH, learn_rows, measure_interleaved, score_and_learn
from stream_pca import StreamingPCA
from stream_pca.model.inputs.event_times import NO_TIMES
from stream_pca.model.pca_model import PCAModel

# Resynchronization is most frequent at the start of a stream, so two lengths are measured.
STREAMS = (
    ("update_many", 512, 160, 6_000),
    ("update_many", 512, 160, 50_000),
    ("update_many", 512, 0.9, 50_000),
    ("update_many", 1536, 256, 30_000),
    ("update_many", 24, 4, 400_000),
    ("update_many", 24, 6, 400_000),
    ("partial_fit", 24, 6, 400_000),
)
STEPS = {
    "update_many": (StreamingPCA.update_many, score_and_learn),
    "partial_fit": (learn_rows, learn_rows),
}


def format_row(name, d, k, row_count, us, peer_us):
    return (
        name,
        f"{d}, {k}",
        f"{row_count:,}",
        f"{us:.3g}",
        f"{peer_us:.3g}",
        f"{peer_us / us:.2f}x",
    )


def measure_best_microseconds(workloads, row_count):
    def measure(workload, threads):
        with threadpool_limits(threads):
            return measure_seconds(workload) / row_count * 1e6

    return np.min([[measure(each, n) for each in workloads] for n in [1, None] * 3], axis=0)


def compare_streams(harness):
    for name, d, k, row_count in STREAMS:
        if not harness.is_selected(f"{name} {d}"):
            continue
        rows = make_rows(max(harness.scale_count(row_count), 4 * BATCH), d)
        peer_k = k if isinstance(k, int) else PCA(k).fit(rows).n_components_
        step, peer_step = STEPS[name]
        us, peer_us = measure_interleaved(
            (lambda k=k: StreamingPCA(k), step, rows, BATCH),
            # The peer's cost for each row is constant, so it processes fewer rows.
            (
                lambda k=peer_k: IncrementalPCA(k),
                peer_step,
                rows[: 2_000_000 // d + 2 * BATCH],
                BATCH,
            ),
        )
        yield format_row(f"`{name}`; `IncrementalPCA`", d, k, len(rows), us, peer_us)


def compare_fits(harness):
    rows = make_rows(6_000, 512)
    for attribute in "components_", "limits_":
        if harness.is_selected(f"fit {attribute}"):
            workloads = (
                lambda name=attribute: getattr(StreamingPCA(160).fit(rows), name),
                lambda: PCA(160).fit(rows),
            )
            times = measure_best_microseconds(workloads, len(rows))
            yield format_row(f"`fit`, then `{attribute}`; `PCA`", 512, 160, len(rows), *times)


def compare_fixed_model(harness):
    if not harness.is_selected("fixed"):
        return
    rows = make_rows(20_000, 768).astype(np.float32)
    projection = StreamingPCA(32).fit(rows[:2000]).snapshot()
    model, batches = PCAModel.from_projection(projection, projection.options), np.split(rows, 20)
    matrix, offset = projection.affine()
    workloads = (
        lambda: [model.score_rows(batch.astype(np.float64), NO_TIMES) for batch in batches],
        lambda: [batch @ matrix.T + offset for batch in batches],
    )
    times = measure_best_microseconds(workloads, len(rows))
    yield format_row("Fixed, float32, with T² and SPE; one product", 768, 32, len(rows), *times)


def run_suite(harness):
    header = "Ours; peer", "d, k", "Rows", "Ours, µs a row", "Peer", "Ratio"
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        comparisons = compare_streams, compare_fits, compare_fixed_model
        print_table("Model sizes", header, (row for each in comparisons for row in each(harness)))
