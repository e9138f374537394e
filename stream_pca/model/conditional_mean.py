"""Imputation by the conditional mean of a Gaussian, for many rows at once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_result import F64, Gaussian

_VALUES_PER_SOLVE = 1 << 20

Indices = NDArray[np.intp]


def iter_missing_groups(
    is_missing: NDArray[np.bool_], width: int
) -> Iterator[tuple[Indices, Indices]]:
    """Yield indices of rows with equally many missing values, and the columns of those values.

    Each group is one batched solve, which needs `width` numbers per missing value.
    """
    missing_counts = is_missing.sum(axis=1)
    for count in np.unique(missing_counts[missing_counts > 0]).tolist():
        indices = np.flatnonzero(missing_counts == count)
        batch_size = max(1, _VALUES_PER_SOLVE // (count * max(count, width)))
        for start in range(0, len(indices), batch_size):
            rows = indices[start : start + batch_size]
            yield rows, is_missing[rows].nonzero()[1].reshape(-1, count)


def _split_covariance(covariance: F64) -> tuple[F64, F64]:
    deviation = np.sqrt(covariance.diagonal())
    divisor = np.where(deviation > 0, deviation, 1.0)
    correlation = covariance / divisor / divisor[:, None]
    np.fill_diagonal(correlation, 1)
    return correlation, deviation


def invert_covariance(covariance: F64) -> tuple[F64, F64]:
    """Return the inverse of the correlation matrix, and the standard deviations."""
    correlation, deviation = _split_covariance(covariance)
    return np.linalg.inv(correlation), deviation


def require_invertible(covariance: F64) -> None:
    """Raise ValueError unless `invert_covariance` accepts `covariance`."""
    if (covariance.diagonal() < 0).any():
        raise ValueError("imputation_covariance must have a diagonal >= 0")
    if not np.abs(np.linalg.eigvalsh(_split_covariance(covariance)[0])).min() > 0:
        raise ValueError("imputation_covariance must not be singular")


def impute_rows(gaussian: Gaussian, rows: F64) -> F64:
    """Return `rows` with each NaN replaced by its conditional mean given the rest of its row."""
    precision, deviation = invert_covariance(gaussian.covariance)
    is_missing = np.isnan(rows)
    z = np.where(is_missing, 0, rows - gaussian.mean) / np.where(deviation > 0, deviation, np.inf)
    for indices, columns in iter_missing_groups(is_missing, len(precision)):
        z[indices[:, None], columns] = -np.linalg.solve(
            precision[columns[:, :, None], columns[:, None]],
            precision[columns] @ z[indices][..., None],
        )[..., 0]
    return np.where(is_missing, gaussian.mean + z * deviation, rows)
