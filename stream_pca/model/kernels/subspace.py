"""The per-row update for many components, which costs O(k d) instead of O(k² d).

To first order, a row tilts the subspace in one plane: from a combination of the components towards
the row's residual. Rotating in that plane keeps the basis orthonormal. The rotation within the
subspace changes neither SPE nor the captured variance, and is left to resynchronization.
"""

import math
from typing import Any

from stream_pca.jit.compiler import kernel
from stream_pca.model.kernels.layout import EIGENVALUE_RTOL
from stream_pca.model.kernels.pointers import Pointer, get_pointer
from stream_pca.model.kernels.vectors import (
    add_scaled,
    dot,
    fill_zeros,
    set_scaled,
    subtract_four_rows,
)

# The smallest eigenvalue gap that is assumed, as a fraction of the eigenvalue.
_MIN_RELATIVE_GAP = 0.1


@kernel
def update_subspace(h: Any, z: Pointer, untracked_variance: float) -> None:
    """Add the last projected row, whose weighted coordinates and residual norm are `z`.

    `untracked_variance` stands for all untracked eigenvalues. Their mean, weighted by themselves,
    minimizes the expected loss of captured variance.
    """
    d, m = h.n_features, h.n_tracked
    values, weights, basis = (
        get_pointer(h, h.values),
        get_pointer(h, h.poles),
        get_pointer(h, h.basis),
    )
    explained = dot(z, z, m)
    unit = values[0] + explained  # keeps the squared weights in range
    for i in range(m):
        gap = max(values[i] - untracked_variance, _MIN_RELATIVE_GAP * values[i])
        weights[i] = z[i] / math.sqrt(unit) / max(gap / unit, EIGENVALUE_RTOL)
        values[i] += z[i] * z[i]
    norm = math.sqrt(dot(weights, weights, m))
    if not (z[m] > 0.0 and norm > 0.0):
        return
    set_scaled(weights, weights, 1.0 / norm, m)
    # Diagonalize the 2 x 2 scatter matrix of the plane.
    along = dot(weights, z, m)
    gap = along * math.sqrt(unit) / norm + along * along - z[m] * z[m]
    angle = 0.5 * math.atan2(2.0 * along * z[m], gap)
    gain = 0.5 * (math.hypot(gap, 2.0 * along * z[m]) - gap)

    residual, step = get_pointer(basis, m * d), get_pointer(h, h.work)
    if math.sin(angle) * math.sqrt(explained) > 0.5 * z[m]:  # it would amplify rounding errors
        for i in range(m):
            row = get_pointer(basis, i * d)
            add_scaled(residual, row, -dot(row, residual, d), d)
    fill_zeros(step, d)
    for i in range(0, m & ~3, 4):
        subtract_four_rows(step, get_pointer(basis, i * d), d, get_pointer(weights, i), d)
    for i in range(m & ~3, m):
        add_scaled(step, get_pointer(basis, i * d), -weights[i], d)
    set_scaled(step, step, 1.0 - math.cos(angle), d)
    add_scaled(step, residual, math.sin(angle) / math.sqrt(dot(residual, residual, d)), d)
    for i in range(m - 1, -1, -1):  # the rows that were read last are still in the CPU cache
        add_scaled(get_pointer(basis, i * d), step, weights[i], d)
        values[i] += gain * weights[i] * weights[i]
