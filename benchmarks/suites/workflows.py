"""The features of the guides, on a small and a large input."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.data import make_rows
from benchmarks.measurement import measure_seconds, print_table
from stream_pca import StreamingPCA
from stream_pca.cli.main import main
from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.user_function import UserFunction
from stream_pca.engine.inline_pipeline import InlinePipeline
from stream_pca.engine.input_slices import split_input
from stream_pca.model.compression.version_map import compute_version_map
from stream_pca.records.record_batch import RecordCollector
from tests.engine.harness import make_batch, make_factory

BATCH_SIZE = 2000
ENGINE_CASES = {
    "no option": {},
    "--residuals": {"residuals": True},
    "--history-every 1,000 rows": {"history_every": "1000s"},
    "--preprocess numpy:negative": {"preprocess": "numpy:negative"},
    "pinned, --output float32": {"output": "float32"},
    "pinned, --output int8": {"output": "int8"},
}


def measure_engine(options, n_rows, n_features, k):
    """Decode, score and encode float32 messages, without a broker."""
    factory = make_factory(n_components=k, format="float32", width=n_features, **options)
    pipeline, decoder = InlinePipeline(factory), Decoder(factory.settings.input)
    function = UserFunction(options["preprocess"]) if "preprocess" in options else None
    batch = make_batch([row.tobytes() for row in make_rows(BATCH_SIZE, n_features).astype("<f4")])

    def process_batches(start, stop):
        for first in range(start, stop, BATCH_SIZE):
            batch.timestamps[:] = 1000 * np.arange(first, first + BATCH_SIZE)
            rows = decoder.decode(batch.values, batch.keys)
            rows = function.apply(rows, ()) if function else rows
            for part in split_input(batch, rows, factory.settings):
                pipeline.route_slice(part, 2**50, RecordCollector())

    process_batches(0, BATCH_SIZE)
    if "output" in options:
        pipeline.processors[0].store.entries["default"].pin()
    return measure_seconds(partial(process_batches, BATCH_SIZE, BATCH_SIZE + n_rows))


def measure_fit(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        return measure_seconds(partial(main, ["fit", *map(str, arguments)], standalone_mode=False))


def generate_file_rows(directory, n_rows, n_features, k):
    rows, path = make_rows(n_rows, n_features), directory / "rows.parquet"
    frame = pd.DataFrame(rows, columns=[f"f{index}" for index in range(n_features)])
    frame.assign(time=pd.date_range("2000", periods=n_rows, freq="1h")).to_parquet(path)
    scores = "--scores", directory / "scores.parquet"
    history = "--time-field", "time", "--history-every", "30d", "--history"
    cases = {
        "fit --scores": scores,
        "fit --scores --residuals": (*scores, "--residuals"),
        "fit --history, every 720 rows": (*history, directory / "history.parquet"),
        "fit --recall": ("--recall",),
    }
    measure_fit(path, "-k", k, *scores)  # loads the kernels
    for name, arguments in cases.items():
        yield name, measure_fit(path, "-k", k, *arguments)
    old, new = (StreamingPCA(k).fit(half).snapshot() for half in np.array_split(rows, 2))
    yield "model map, all rows", measure_seconds(partial(map_scores, old, new, old.transform(rows)))


def map_scores(old, new, scores):
    version_map = compute_version_map(old, new)
    return scores @ version_map.matrix.T + version_map.offset


def generate_faust_rows(harness):
    for n_features, k in (16, 4), (128, 10):
        rows = make_rows(harness.scale_count(60_000), n_features)
        with harness.create_topic([row.tobytes() for row in rows]) as topic:
            for storage in "unsaved", "ModelTable", "to_bytes for each message":
                rate = harness.measure_peer(
                    "faust_table", topic, len(rows), k, storage, max_seconds=2
                )
                yield f"{n_features}, k={k}", storage, f"{rate.per_second:,.0f}"


def generate_rows(harness):
    for row_count, n_features, k in (4000, 16, 4), (harness.scale_count(20_000), 384, 32):
        n_rows = max(row_count // BATCH_SIZE, 1) * BATCH_SIZE
        timings = [
            (f"engine, {name}", n_rows, measure_engine(options, n_rows, n_features, k))
            for name, options in ENGINE_CASES.items()
        ]
        file_rows = generate_file_rows(harness.directory, n_rows, n_features, k)
        timings += [(name, n_rows, seconds) for name, seconds in file_rows]
        for name, count, seconds in timings:
            shape = f"{count:,} x {n_features}, k={k}"
            yield shape, name, f"{seconds:.3f}", f"{1e6 * seconds / count:.1f}"


def run_suite(harness):
    print_table("Workflows", ("Input", "Case", "Seconds", "µs a row"), generate_rows(harness))
    header = "Features", "Model storage", "Messages a second"
    print_table("In a user's Faust agent", header, generate_faust_rows(harness))
