"""Imputation of missing values by their conditional mean.

`precision` holds d rows of the inverse correlation matrix, one row of standard deviations, and
scratch space.
"""

import math
from typing import Any

from stream_pca.jit.compiler import kernel
from stream_pca.model.constants import MAX_MAGNITUDE
from stream_pca.model.kernels.pointers import Pointer, get_pointer
from stream_pca.model.kernels.vectors import add_scaled, dot, set_scaled


@kernel
def _add_variance(h: Any, feature: int, amount: float) -> None:
    get_pointer(h, h.scatter)[feature * (h.n_features + 1)] += amount
    get_pointer(h, h.squares)[feature] += amount
    if h.window:
        get_pointer(h, h.imputed_squares)[feature] += amount
        get_pointer(h, h.last_imputed)[feature] = h.n_learned


@kernel
def _invert_in_place(matrix: Pointer, n: int) -> None:
    """Invert by Gauss-Jordan elimination; a positive definite matrix needs no pivoting."""
    for i in range(n):
        pivot_row = get_pointer(matrix, i * n)
        inverse = 1.0 / pivot_row[i]
        pivot_row[i] = 1.0
        set_scaled(pivot_row, pivot_row, inverse, n)
        for j in range(n):
            if j != i:
                factor = matrix[j * n + i]
                matrix[j * n + i] = 0.0
                add_scaled(get_pointer(matrix, j * n), pivot_row, -factor, n)


@kernel
def impute_missing_values(h: Any, precision: Pointer, n_missing: int) -> None:
    """Impute `row`, and leave the conditional correlation for `add_imputation_scatter`."""
    d, row, missing = h.n_features, get_pointer(h, h.row), get_pointer(h, h.missing_indices)
    origin, mean, z, gradient = (
        get_pointer(h, h.origin),
        get_pointer(h, h.mean),
        get_pointer(h, h.z),
        get_pointer(h, h.work),
    )
    deviation, conditional = get_pointer(precision, d * d), get_pointer(precision, d * d + d)
    for j in range(d):
        is_usable = deviation[j] > 0.0 and not math.isnan(row[j])
        z[j] = ((row[j] - origin[j]) - mean[j]) / deviation[j] if is_usable else 0.0
    for a in range(n_missing):
        precision_row = get_pointer(precision, int(missing[a]) * d)
        gradient[a] = dot(precision_row, z, d)
        for b in range(n_missing):
            conditional[a * n_missing + b] = precision_row[int(missing[b])]
    _invert_in_place(conditional, n_missing)
    for a in range(n_missing):
        j = int(missing[a])
        shift = deviation[j] * dot(get_pointer(conditional, a * n_missing), gradient, n_missing)
        row[j] = origin[j] + (mean[j] - (shift if abs(shift) <= MAX_MAGNITUDE else 0.0))


@kernel
def add_imputation_scatter(h: Any, precision: Pointer, n_missing: int, weight: float) -> None:
    """Add the conditional covariance, by which imputed values vary less than observed ones."""
    d, missing = h.n_features, get_pointer(h, h.missing_indices)
    deviation, conditional = get_pointer(precision, d * d), get_pointer(precision, d * d + d)
    for a in range(n_missing):
        i = int(missing[a])
        weighted_deviation = weight * deviation[i]
        _add_variance(h, i, weighted_deviation * deviation[i] * conditional[a * n_missing + a])
        for b in range(a):
            j = int(missing[b])
            amount = weighted_deviation * deviation[j] * conditional[a * n_missing + b]
            get_pointer(h, h.scatter)[i * d + j] += amount
            if not h.block_rows:
                get_pointer(h, h.scatter)[j * d + i] += amount
