"""Outlier handling for the warm-up rows of `robust`, which arrive before any limit exists."""

import numpy as np

from stream_pca.model.pca_result import F64

WARMUP_ROWS = 50
_MAD_TO_DEVIATION = 1.4826
_MAX_DEVIATIONS = 8.0


def shrink_outliers(rows: F64) -> F64 | None:
    """Return `rows` with outliers shrunk towards the median, or None if there is no outlier."""
    rows = rows.copy()
    is_observed = ~np.isnan(rows).all(axis=0)
    median = np.nanmedian(rows[:, is_observed], axis=0)
    offsets = rows[:, is_observed] - median
    robust_std = _MAD_TO_DEVIATION * np.nanmedian(np.abs(offsets), axis=0)
    # A feature whose MAD is 0 cannot identify outliers, so it is ignored.
    deviations = np.abs(np.nan_to_num(offsets)) / np.where(robust_std > 0, robust_std, np.inf)
    excess = deviations.max(axis=1, keepdims=True) / _MAX_DEVIATIONS
    if not (excess > 1).any():
        return None
    factor = (1 / np.maximum(excess, 1)) ** 2
    rows[:, is_observed] = np.where(excess > 1, median + offsets * factor, rows[:, is_observed])
    return rows
