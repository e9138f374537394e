"""Conversion of array-like input to float64."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.model.pca_result import F64


class NonNumericError(InvalidInputError, TypeError):
    """Input cannot be converted to real numbers. scikit-learn expects a `TypeError`."""


def to_float_array(values: Any) -> F64:
    """Return a C-contiguous float64 array, with NaN for None, `pd.NA` and masked values.

    The result may share memory with `values`.
    """
    array = values if type(values) is np.ndarray else _to_array(values)
    if array.dtype.kind in "cmMV":
        data_type = "Complex data" if array.dtype.kind == "c" else f"Data of type {array.dtype}"
        raise NonNumericError(f"{data_type} not supported: features must be real numbers")
    if array.dtype.kind == "O":
        item_types = set(map(type, array.flat))
        if array.ndim == 1 and item_types & {list, tuple, np.ndarray}:
            return to_float_array(array.tolist())  # a column of vectors
        if item_types & {np.datetime64, np.timedelta64}:  # NumPy would cast these to float
            raise NonNumericError("features must be numbers, got a datetime64 or timedelta64")
        if pandas := sys.modules.get("pandas"):
            array = np.where(pandas.isna(array), np.nan, array)
    try:
        return np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise NonNumericError(f"features must be numbers: {error}") from error


def _to_array(values: Any) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, to_float_array(values.data))
    if hasattr(values, "toarray"):
        raise NonNumericError("sparse input must be a matrix of rows, or one row for update")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InvalidInputError(
            "the rows have different lengths: every row needs one value per feature"
        ) from error


def validate_feature_count(rows: F64, n_features: int, class_name: str) -> None:
    """Raise scikit-learn's message unless `rows` has `n_features` columns."""
    if rows.shape[1] != n_features:
        raise InvalidInputError(
            f"X has {rows.shape[1]} features, "
            f"but {class_name} is expecting {n_features} features as input"
        )
