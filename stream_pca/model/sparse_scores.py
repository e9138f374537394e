"""Projects sparse rows without making them dense. It needs no Numba."""

import dataclasses

import numpy as np

from stream_pca.model.inputs.missing_values import find_missing_values
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.pca_result import F64


def project_sparse_rows(
    rows: SparseRows, mean: F64, columns: F64, missing: tuple[float, ...]
) -> tuple[F64, F64]:
    """Return `(rows - mean) @ columns`, and each centred row's squared length.

    A missing value is its feature's mean, and a row that is over half missing gets NaN.
    """
    is_missing, means = find_missing_values(rows.data, missing), mean[rows.indices]
    data = np.where(is_missing, means, rows.data)
    scores = dataclasses.replace(rows, data=data).to_scipy() @ columns - mean @ columns
    squares = mean @ mean + np.bincount(rows.get_entry_rows(), data * (data - 2 * means), len(rows))
    is_skipped = 2 * rows.count_by_row(is_missing) > rows.n_features
    scores[is_skipped] = squares[is_skipped] = np.nan
    return scores, squares
