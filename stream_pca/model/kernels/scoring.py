"""Scores, T², SPE and per-feature contributions of the row that was last projected."""

import math
from typing import Any

from stream_pca.jit.compiler import kernel
from stream_pca.model.kernels.layout import EIGENVALUE_RTOL
from stream_pca.model.kernels.pointers import Pointer, get_pointer
from stream_pca.model.kernels.tracker import combine_components
from stream_pca.model.kernels.vectors import dot

# A statistic that would overflow is capped at this value, because JSON has no infinity.
_MAX_STATISTIC = 1e300


@kernel
def _cap_statistic(value: float) -> float:
    return value if value < _MAX_STATISTIC else _MAX_STATISTIC


@kernel
def _get_rank(h: Any) -> int:
    values, rank = get_pointer(h, h.values), int(h.n_scores)
    while rank and values[rank - 1] <= EIGENVALUE_RTOL * values[0]:
        rank -= 1
    return rank


@kernel
def compute_statistics(h: Any) -> tuple[float, float]:
    """Return T² and SPE. A coordinate along a zero-variance component counts towards SPE."""
    values, coordinates, rank = (
        get_pointer(h, h.values),
        get_pointer(h, h.coordinates),
        _get_rank(h),
    )
    t2 = spe = 0.0
    for i in range(rank):
        t2 += coordinates[i] * coordinates[i] / values[i]
    for i in range(rank, h.n_tracked + 1):
        spe += coordinates[i] * coordinates[i]
    return _cap_statistic(t2 * h.divisor), _cap_statistic(spe)


@kernel
def write_scores(h: Any, scores: Pointer) -> None:
    k, values, coordinates = h.n_scores, get_pointer(h, h.values), get_pointer(h, h.coordinates)
    for i in range(k):
        score, variance = coordinates[i], values[i]
        if h.has_stable_rotation:
            rotation = get_pointer(h, h.stable_rotation + i * k)
            score, variance = dot(rotation, coordinates, k), 0.0
            for j in range(k):
                variance += rotation[j] * rotation[j] * values[j]
        if h.whiten:
            is_degenerate = variance <= EIGENVALUE_RTOL * values[0]
            score = 0.0 if is_degenerate else score * math.sqrt(h.divisor / variance)
        scores[i] = score


@kernel
def write_residuals(h: Any, residuals: Pointer) -> None:
    """Write z minus its reconstruction from the components. The squares sum to SPE."""
    z = get_pointer(h, h.z)
    combine_components(h, get_pointer(h, h.coordinates), _get_rank(h), residuals)
    for j in range(h.n_features):
        residuals[j] = z[j] - residuals[j]


@kernel
def add_contributions(h: Any, contributions: Pointer) -> None:
    """Add each feature's term of T² / t2_limit + SPE / spe_limit to `contributions`."""
    values, coordinates, weights = (
        get_pointer(h, h.values),
        get_pointer(h, h.coordinates),
        get_pointer(h, h.weights),
    )
    z, work, rank = get_pointer(h, h.z), get_pointer(h, h.work), _get_rank(h)
    for i in range(rank):
        weights[i] = coordinates[i] * math.sqrt(h.divisor / (values[i] * h.t2_limit))
    combine_components(h, weights, rank, work)
    for j in range(h.n_features):
        contributions[j] += work[j] * work[j]
    combine_components(h, coordinates, rank, work)
    inverse_limit = 1.0 / max(h.spe_limit, 1.0 / _MAX_STATISTIC)
    for j in range(h.n_features):
        contributions[j] = _cap_statistic(contributions[j] + (z[j] - work[j]) ** 2 * inverse_limit)
