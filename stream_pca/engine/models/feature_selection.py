"""Selection of a model's features from the values of its first rows.

Without --fields, a named row carries all its scalar fields. The first row gives a provisional
selection, which is revised when the sample reaches each of `_SAMPLE_SIZES`. Row counts alone
trigger a revision, so the result does not depend on batch boundaries.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.models.feature_schema import align_rows, find_mismatch
from stream_pca.engine.storage.snapshot import SampleRun, SelectionState
from stream_pca.model.inputs.feature_selection import (
    NON_NUMERIC,
    PIPELINE_SAMPLE_ROWS,
    find_non_features,
)
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64
from stream_pca.records.decoded_rows import FeatureSchema, count_features

_SAMPLE_SIZES = (12, 24, PIPELINE_SAMPLE_ROWS)
_MAX_EXCLUDED_FIELDS = 16_384
_NULL_OBJECT = "null in place of an object"


def create_selection(*, is_final: bool = False) -> SelectionState:
    """With `is_final` there is no sample, and each field is classified from its first value."""
    return SelectionState({}, (), [], 0, 0 if is_final else _SAMPLE_SIZES[0])


def filter_row_schema(
    selection: SelectionState, features: FeatureSchema, row_schema: FeatureSchema, row: F64
) -> FeatureSchema:
    """Return `row_schema` without non-features. A new field is classified from `row` alone."""
    if isinstance(row_schema, int):
        return row_schema
    excluded = selection.excluded
    known_names = set(() if isinstance(features, int) else features)
    new_columns = [
        i for i, n in enumerate(row_schema) if n not in excluded and n not in known_names
    ]
    new_reasons: dict[str, str] = {}
    if new_columns:
        names = tuple(row_schema[column] for column in new_columns)
        values = row[new_columns]
        new_reasons = find_non_features(names, values[None])
        if len(excluded) + len(new_reasons) <= _MAX_EXCLUDED_FIELDS:
            excluded.update(new_reasons)
        if selection.revise_at:
            null_names = (name for name, value in zip(names, values, strict=True) if value != value)
            selection.unverified = tuple(dict.fromkeys([*selection.unverified, *null_names]))
    return tuple(n for n in row_schema if n not in excluded and n not in new_reasons)


def append_sample(
    selection: SelectionState, schema: FeatureSchema, rows: F64, times_ms: NDArray[np.int64]
) -> None:
    runs = selection.sample
    if not runs or runs[-1].schema != schema:
        runs.append(SampleRun(schema, bytearray(), bytearray()))
    runs[-1].values += rows.tobytes()
    runs[-1].times_ms += times_ms.tobytes()
    selection.sample_count += len(times_ms)


def revise_selection(
    selection: SelectionState, features: FeatureSchema, options: ModelOptions
) -> FeatureSchema:
    """Classify the fields of the sample, and return the model's features under the result."""
    named_runs = [(s, rows) for s, rows, _ in _iter_runs(selection) if not isinstance(s, int)]
    names = tuple(dict.fromkeys(name for schema, _ in named_runs for name in schema))
    if not names:
        return features
    sample = np.vstack([r if s == names else align_rows(names, s, r) for s, r in named_runs])
    sample = mask_missing_values(sample, options.missing)
    reasons = find_non_features(names, sample, options.difference or options.log_returns)
    counts = (np.isfinite(sample) & (sample != NON_NUMERIC)).sum(axis=0).tolist()
    number_counts = dict(zip(names, counts, strict=True))
    null_names = [name for name in names if not number_counts[name] and name not in reasons]
    if null_names:
        reasons |= dict.fromkeys(_get_parent_paths(names).intersection(null_names), _NULL_OBJECT)
    previously_excluded = selection.excluded
    selection.excluded = {name: reasons[name] for name in names if name in reasons}
    selection.unverified = tuple(name for name in null_names if name not in reasons)
    if isinstance(features, int):
        return features
    # Rare fields are left to schema inference, which counts the rows that have them.
    added = {
        name
        for name in previously_excluded
        if name not in reasons and 2 * number_counts.get(name, 0) > len(sample)
    }
    selected = added.union(features).difference(reasons)
    if selected == set(features):
        return features
    return tuple(name for name in dict.fromkeys([*names, *features]) if name in selected)


def advance_selection(selection: SelectionState) -> None:
    """Schedule the next revision, or end sampling after the last."""
    selection.revise_at = next((n for n in _SAMPLE_SIZES if n > selection.revise_at), 0)
    if not selection.revise_at:
        clear_sample(selection)


def clear_sample(selection: SelectionState) -> None:
    selection.sample, selection.sample_count = [], 0


def get_sample_rows(
    selection: SelectionState, features: FeatureSchema
) -> tuple[F64, NDArray[np.int64]]:
    """Return the sampled rows that fit `features`, aligned to them, with their event times."""
    matrices, times = [np.empty((0, count_features(features)))], [np.empty(0, np.int64)]
    for schema, rows, times_ms in _iter_runs(selection):
        if not find_mismatch(features, schema):
            matrices.append(np.asarray(align_rows(features, schema, rows), np.float64))
            times.append(times_ms)
    matrix = mask_unverified_text(np.vstack(matrices), features, selection.unverified)
    return matrix, np.concatenate(times)


def mask_unverified_text(matrix: F64, features: FeatureSchema, unverified: tuple[str, ...]) -> F64:
    """Make text a missing value in the features that were only null: they may be text fields."""
    if not unverified or isinstance(features, int):
        return matrix
    is_unverified = np.array(list(map(set(unverified).__contains__, features)))
    return np.where(is_unverified & (matrix == NON_NUMERIC), np.nan, matrix)


def _iter_runs(selection: SelectionState) -> Iterator[tuple[FeatureSchema, F64, NDArray[np.int64]]]:
    for run in selection.sample:
        # Copies, because a bytearray cannot grow while an array refers to it.
        rows = np.frombuffer(bytes(run.values)).reshape(-1, count_features(run.schema))
        yield run.schema, rows, np.frombuffer(bytes(run.times_ms), np.int64)


@lru_cache(maxsize=16)
def _get_parent_paths(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name[:i] for name in names for i, letter in enumerate(name) if letter == ".")
