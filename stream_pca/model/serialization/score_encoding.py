"""Unit-length and int8 encoding of scores."""

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_result import F64

INT8_MAX = 127
_INT8_RANGE_SIGMAS = 5


def normalize_rows(matrix: F64) -> F64:
    """Scale each row to length 1, ignoring NaN. A row of zeros is unchanged."""
    norms = np.sqrt(np.nansum(matrix * matrix, axis=1, keepdims=True))
    normalized: F64 = matrix / np.where(norms > 0, norms, 1)
    return normalized


def compute_int8_scale(score_variances: F64, unit_length: bool) -> float:
    """Return the value of one int8 step.

    All components share it, so that cosines and distances of the raw integers stay valid.
    """
    if not score_variances.any():
        return 1.0
    variance = score_variances.max() / (score_variances.sum() if unit_length else 1)
    max_value = _INT8_RANGE_SIGMAS * float(np.sqrt(variance))
    return (min(max_value, 1) if unit_length else max_value) / INT8_MAX


def quantize_scores(matrix: F64, scale: float | F64) -> NDArray[np.int8]:
    """Round `matrix / scale`, and clip it to ±INT8_MAX. NaN becomes 0."""
    steps = np.rint(np.nan_to_num(matrix) / scale).clip(-INT8_MAX, INT8_MAX)
    quantized: NDArray[np.int8] = steps.astype(np.int8, order="C")
    return quantized
