"""Adds features to a stored state. Each is unobserved, and starts late with its first value."""

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_result import F64
from stream_pca.model.serialization.named_state import NamedState

_UNCHANGED_ARRAYS = ("values", "pending_rotation", "stable_rotation", "late_start_rows")


def _spread_rows(array: F64, columns: NDArray[np.intp], width: int, fill: float = 0.0) -> F64:
    """Treat `array` as rows of len(columns) values, and move those to `columns` of wider rows."""
    rows = array.reshape(-1, len(columns))
    wide = np.full((len(rows), width), fill, np.float64)
    wide[:, columns] = rows
    return wide


def _spread_matrices(array: F64, columns: NDArray[np.intp], width: int) -> F64:
    """As `_spread_rows`, on both axes of each square matrix in `array`."""
    matrices = array.reshape(-1, len(columns), len(columns))
    wide = np.zeros((len(matrices), width, width))
    wide[:, columns[:, None], columns] = matrices
    return wide.reshape(len(wide), -1)


def _spread_folds(folds: F64, columns: NDArray[np.intp], width: int) -> F64:
    rows, old_columns = np.tril_indices(len(columns))
    n_scalars = folds.shape[1] - len(rows)
    triangle = columns[rows] * (columns[rows] + 1) // 2 + columns[old_columns]
    positions = np.r_[:n_scalars, n_scalars + triangle]
    return _spread_rows(folds, positions, n_scalars + width * (width + 1) // 2)


def widen_state(state: NamedState, columns: NDArray[np.intp], n_features: int) -> NamedState:
    """Return the state for `n_features`, in which the present ones are the ascending `columns`."""
    arrays = {}
    for name, array in state.arrays.items():
        match name:
            case "precision":
                continue
            case _ if name in _UNCHANGED_ARRAYS:
                wide = array
            case "scatter":
                wide = _spread_matrices(array, columns, n_features)
            case "late_prefix_sums":
                wide = _spread_matrices(array, np.r_[0, columns + 1], n_features + 1)
            case "late_cohorts" | "late_centre":
                wide = _spread_rows(array, columns, n_features).T
            case "folds":
                wide = _spread_folds(array, columns, n_features)
            case "tail_sample":
                wide = _spread_rows(array, columns, n_features, np.nan)
            case "warmup":  # each row ends with its time
                wide = _spread_rows(array, np.r_[columns, n_features], n_features + 1, np.nan)
            case _:
                wide = _spread_rows(array, columns, n_features, name == "inverse_scale")
        arrays[name] = wide.ravel() if array.ndim == 1 else wide
    n_unobserved = state.scalars["n_unobserved"] + n_features - len(columns)
    sizes = {"n_features": n_features, "scatter_rows": n_features, "n_unobserved": n_unobserved}
    return NamedState({**state.scalars, **sizes}, arrays)
