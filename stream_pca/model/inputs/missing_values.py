"""Missing values: NaN and the markers of the `missing` option."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_result import F64

_FLOAT32_RANGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


@lru_cache(maxsize=64)
def expand_missing_markers(missing: tuple[float, ...]) -> tuple[float, ...]:
    """Return the markers and their float32 roundings: float32 stores -999.9 as -999.9000244."""
    minimum, maximum = _FLOAT32_RANGE
    rounded = [float(np.float32(marker)) for marker in missing if minimum <= abs(marker) <= maximum]
    return tuple(dict.fromkeys([*missing, *rounded]))


def find_missing_values(rows: F64, missing: tuple[float, ...]) -> NDArray[np.bool_]:
    """Return a mask of the values that are NaN or equal a marker in `missing`."""
    mask: NDArray[np.bool_] = np.isnan(rows)
    for marker in expand_missing_markers(missing):
        mask |= rows == marker
    return mask


def mask_missing_values(rows: F64, missing: tuple[float, ...]) -> F64:
    """Return `rows` with NaN in place of each marker in `missing`. `rows` is not modified."""
    return np.where(find_missing_values(rows, missing), np.nan, rows) if missing else rows
