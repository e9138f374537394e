"""`fit --recall`: samples a file's vectors, and reports the recall of each compression setting."""

import numpy as np

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.fit.rows import RowSource
from stream_pca.fit.tables import align_columns
from stream_pca.model.compression.recall import N_NEIGHBORS, RecallResult, measure_recall
from stream_pca.model.inputs.missing_values import find_missing_values
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64

_MIN_ROWS, _MAX_ROWS, _MAX_QUERIES = 100, 21_000, 1000
_MAX_FEATURES = 4096
_COMPONENT_COUNTS = (2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_MAX_COMPRESSION_RATIO = 24
_SETTINGS = ((True, "float32"), (True, "int8"), (False, "float32"), (False, "int8"))


def format_recall_report(model: PCAModel, rows: RowSource, target: float) -> list[str]:
    """`model` is not changed. It validates the rows, and its k is among those measured."""
    n_features, k = model.n_features, model.options.n_components
    if n_features > _MAX_FEATURES:
        raise InvalidOptionsError(
            f"--recall takes at most {_MAX_FEATURES:,} features, got {n_features:,}"
        )
    sample = _sample_rows(model, rows)
    if len(sample) < _MIN_ROWS:
        raise InvalidInputError(
            f"--recall needs at least {_MIN_ROWS} rows without missing values, and "
            f"{rows.table.source.name} has {len(sample)}"
        )
    queries, indexed = np.split(sample, [min(len(sample) // 5, _MAX_QUERIES)])
    counts = {c for c in _COMPONENT_COUNTS if n_features / _MAX_COMPRESSION_RATIO <= c}
    counts |= {n_features, *([k] if isinstance(k, int) else [])}
    component_counts = sorted(count for count in counts if count <= n_features)
    results = list(measure_recall(indexed, queries, component_counts))
    return [
        f"Cosine recall@{N_NEIGHBORS} of {len(queries):,} held-out queries among {len(indexed):,} "
        f"vectors of {4 * n_features:,} bytes",
        "",
        *_format_table(results, component_counts),
        "",
        _format_recommendation(results, target),
    ]


def _sample_rows(model: PCAModel, rows: RowSource) -> F64:
    """Return a seeded uniform sample of the complete rows, in random order."""
    rng = np.random.default_rng(0)
    blocks, priorities, threshold = [np.empty((0, model.n_features))], [np.empty(0)], 1.0

    def keep_lowest_priorities() -> None:
        merged = np.concatenate(priorities)
        indices = merged.argsort()[:_MAX_ROWS]
        blocks[:], priorities[:] = [np.concatenate(blocks)[indices]], [merged[indices]]

    for block, _, _ in rows.iter_blocks(model, "Sampling"):
        values = block.values if isinstance(block.values, np.ndarray) else block.values.to_dense()
        block_priorities = rng.random(len(values))
        is_complete = ~find_missing_values(values, model.options.missing).any(axis=1)
        is_selected = is_complete & (block_priorities < threshold)
        blocks.append(values[is_selected])
        priorities.append(block_priorities[is_selected])
        if sum(map(len, priorities)) > 1.5 * _MAX_ROWS:
            keep_lowest_priorities()
            threshold = priorities[0][-1]
    keep_lowest_priorities()
    return blocks[0]


def _format_table(results: list[RecallResult], component_counts: list[int]) -> list[str]:
    recalls = {result[:3]: result.recall for result in results}
    table = [
        ["", "bytes", "bytes", "centred", "centred", "uncentred", "uncentred"],
        ["k", *["float32", "int8"] * 3],
    ]
    for k in component_counts:
        cells = [f"{recalls[k, *setting]:.3f}" for setting in _SETTINGS]
        table.append([str(k), str(4 * k), str(k), *cells])
    return align_columns(table, 6)


def _format_recommendation(results: list[RecallResult], target: float) -> str:
    if sufficient := [result for result in results if result.recall >= target]:
        best = min(sufficient, key=lambda result: (result.n_bytes, -result.recall))
        heading = f"Recommended for a recall of {target:g}"
    else:
        best = max(results, key=lambda result: result.recall)
        heading = f"No setting reaches a recall of {target:g}. The best is"
    flags = f"-k {best.n_components}{'' if best.center else ' --no-center'}"
    return (
        f"{heading}: {flags} --unit-length --output {best.output} "
        f"({best.recall:.3f} at {best.n_bytes:,} bytes a vector)"
    )
