"""Conversion of tables and single rows to a float64 matrix in the model's column order."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_like_dataframe, is_polars_lazyframe
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike

from stream_pca.errors import InvalidInputError
from stream_pca.model.inputs.arrays import NonNumericError, to_float_array
from stream_pca.model.inputs.feature_names import FeatureNames, match_feature_names
from stream_pca.model.inputs.feature_selection import find_non_features
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.options import MAX_FEATURES, ModelOptions
from stream_pca.model.pca_result import F64

RowLike = ArrayLike | Sequence[float | None] | Mapping[Any, Any]
TableLike = ArrayLike | Sequence[RowLike] | IntoDataFrame

# In fewer rows, a measurement can look like a counter or a label by chance.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 20, 1000


class NamedRows(NamedTuple):
    """A matrix of shape (n_rows, n_features), and its column names if the input had any."""

    rows: Any  # a float64 array, or SparseRows
    names: FeatureNames


def convert_table(table: Any, features: FeatureNames, is_fitted: bool) -> NamedRows:
    """Convert an array, a DataFrame or a list of mappings, ordering columns as `features`.

    `is_fitted` distinguishes a model without names from one that this table will name.
    """
    if isinstance(table, SparseRows):
        return NamedRows(table, None)
    if _is_scipy_sparse(table) and table.ndim == 2:
        return NamedRows(SparseRows.from_scipy(table), None)
    if _is_frame(table):
        return _align_columns(_convert_frame(table, features), features, is_fitted)
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):
        return _convert_mappings(table, features, is_fitted)
    if type(table) is dict or is_polars_lazyframe(table):
        raise InvalidInputError(
            f"X must be an array, a DataFrame or a list of mappings, got a {type(table).__name__}: "
            "convert it to a DataFrame"
        )
    rows = to_float_array(table)
    if rows.ndim != 2:
        raise InvalidInputError(
            f"Expected a 2D array of rows, got {rows.ndim}D. Reshape your data: "
            "X.reshape(1, -1) is one row, and X.reshape(-1, 1) is one feature"
        )
    return NamedRows(rows, None)


def convert_row(row: Any, features: FeatureNames, is_fitted: bool) -> NamedRows:
    """Convert a sequence, a mapping, a pandas Series or a one-row table to a one-row matrix."""
    if isinstance(row, Mapping):
        return _convert_mappings([row], features, is_fitted)
    if _is_scipy_sparse(row) and row.shape[:-1] in ((), (1,)):
        rows = SparseRows.from_scipy(row)
        return NamedRows(rows if rows.n_features > MAX_FEATURES else rows.to_dense(), None)
    if _is_frame(row):
        values, names = _convert_frame(row, features)
    else:
        names = _labels_to_names(row.keys(), features) if hasattr(row, "keys") else None
        values = to_float_array(row)
    if values.ndim > 1 and values.shape[:-1] != (1,):
        raise InvalidInputError(
            f"x must be one row, got shape {values.shape}: use update_many for several rows"
        )
    return _align_columns(NamedRows(values.reshape(1, -1), names), features, is_fitted)


def require_measurements(rows: F64, names: FeatureNames, options: ModelOptions) -> None:
    """Raise if a named column holds a counter, clock, id or label.

    The commands drop such a column. An estimator must use every column that it is given.
    """
    if names is None or len(rows) < _MIN_SAMPLE_ROWS:
        return
    sample = mask_missing_values(rows[:_MAX_SAMPLE_ROWS], options.missing)
    keep_cumulative = options.difference or options.log_returns
    if reasons := find_non_features(names, sample, keep_cumulative):
        listed = ", ".join(f"{name!r} ({reason})" for name, reason in islice(reasons.items(), 10))
        raise InvalidInputError(
            f"X has columns that are not measurements: {listed}. Drop them. To learn them anyway, "
            "pass X.to_numpy(), or declare the features first with partial_fit(X[:0])"
        )


def is_single_row(values: Any) -> bool:
    """Whether `values` is one row, as opposed to a table."""
    if _is_frame(values) or _is_scipy_sparse(values):
        return False
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        return True
    first = next(iter(values), ())
    return not isinstance(first, Mapping) and np.ndim(first) == 0


def _is_scipy_sparse(values: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(values))


def _is_frame(values: object) -> bool:
    # The first test spares each call with an array the lookups of each table library.
    return type(values) is not np.ndarray and (is_into_dataframe(values) or _is_arrow(values))


def _is_arrow(values: object) -> bool:
    """Whether `values` is an Arrow table or record batch."""
    return hasattr(type(values), "column_names") and hasattr(values, "__arrow_c_stream__")


def _convert_frame(table: Any, features: FeatureNames) -> NamedRows:
    if is_pandas_like_dataframe(table):
        # Before narwhals, which rejects duplicate labels with its own exception type.
        names = _labels_to_names(table.columns, features)
        if all(dtype.kind in "biuf" for dtype in set(table.dtypes)):
            return NamedRows(to_float_array(table), names)  # avoids narwhals' cost per column
        frame = nw.from_native(table.set_axis(range(table.shape[1]), axis=1), eager_only=True)
    elif _is_arrow(table):
        names = _labels_to_names(table.column_names, features)
        frame = nw.from_arrow(table, backend="pyarrow")
    else:
        names = _labels_to_names(table.columns, features)
        frame = nw.from_native(table, eager_only=True)
    if frame.columns and all(dtype.is_float() for dtype in frame.schema.values()):
        return NamedRows(to_float_array(frame.to_numpy()), names)
    rows = np.empty(frame.shape, order="F")
    for index, column in enumerate(frame.iter_columns()):
        rows[:, index] = _convert_column(column, names[index] if names else index)
    return NamedRows(np.ascontiguousarray(rows), names)


def _convert_column(column: nw.Series[Any], name: str | int) -> F64:
    prefix = f"column {name!r} is not numeric (dtype {column.dtype})"
    if column.dtype.is_temporal():
        raise NonNumericError(f"{prefix}: drop it, or pass it as times=")
    if column.dtype.is_nested():
        raise NonNumericError(f"{prefix}: if it holds the vectors, pass that column alone")
    try:
        values = to_float_array(column.to_numpy())
    except NonNumericError as error:
        raise NonNumericError(f"{prefix}: drop it ({error})") from error
    if values.ndim > 1:
        raise NonNumericError(f"{prefix}: if it holds the vectors, pass that column alone")
    return values


def _convert_mappings(
    mappings: Sequence[Any], features: FeatureNames, is_fitted: bool
) -> NamedRows:
    """Keys are feature names, and a feature that a mapping lacks is a missing value."""
    names, records = dict.fromkeys(features or ()), []
    for index, mapping in enumerate(mappings):
        if not isinstance(mapping, Mapping):
            raise InvalidInputError(
                f"row {index} must be a mapping like row 0, got {type(mapping).__name__}"
            )
        records.append({str(key): value for key, value in mapping.items()})
        names |= records[-1]
    if is_fitted and features is None and not _are_indices(names):
        raise InvalidInputError(
            f"the model has no feature names, so the keys {list(names)[:5]} cannot be matched: "
            "pass a sequence in column order, or fit on a DataFrame or on mappings"
        )
    try:
        rows = to_float_array([[record.get(name) for name in names] for record in records])
    except InvalidInputError:
        for name in names:
            _require_numbers(name, [record.get(name) for record in records])
        raise
    if rows.ndim != 2:
        _require_numbers(first := next(iter(names)), [record[first] for record in records])
    return _align_columns(NamedRows(rows, tuple(names)), features, is_fitted)


def _require_numbers(key: str, values: list[Any]) -> None:
    message = f"the value of key {key!r} is not a number: remove the key"
    try:
        is_scalar = to_float_array(values).ndim == 1
    except InvalidInputError as error:
        raise NonNumericError(f"{message} ({error})") from error
    if not is_scalar:
        raise NonNumericError(f"{message}, or pass its vectors alone")


def _labels_to_names(labels: Iterable[Any], features: FeatureNames) -> FeatureNames:
    """Return the labels as strings, or None for the default labels 0, 1, 2 and so on."""
    names = tuple(map(str, labels := list(labels)))
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise InvalidInputError(f"two columns are named {duplicate!r}: rename or drop one")
    is_default = all(
        isinstance(label, int | np.integer) and label == index for index, label in enumerate(labels)
    )
    return None if is_default and set(names) != set(features or ()) else names


def _are_indices(names: Collection[str]) -> bool:
    """Whether `names` is a permutation of "0", "1", "2" and so on."""
    return set(names) == set(map(str, range(len(names))))


def _align_columns(table: NamedRows, features: FeatureNames, is_fitted: bool) -> NamedRows:
    if table.names is None or table.names == features:
        return table
    if features is None:
        if is_fitted and _are_indices(table.names):
            return NamedRows(table.rows.take(np.argsort(list(map(int, table.names))), axis=1), None)
        return table
    return NamedRows(table.rows.take(match_feature_names(table.names, features), axis=1), features)
