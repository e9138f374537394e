"""Estimates the SPE inflation: how far the SPE of new rows exceeds that of the training rows.

The textbook limit ignores it. Five-fold cross-validation on the baseline measures it. It then
decays as size^-1 if the k-th eigenvalue is well separated from the next, and as size^-0.5 if not.
The rows between two resynchronizations are held out from the first, and estimate that exponent.
"""

import math

import numpy as np

from stream_pca.model.backends.covariance.limits import (
    get_filtered_fraction,
    get_spe_inflation,
    get_truncated_variance_ratio,
)
from stream_pca.model.backends.covariance.statistics import late_starts
from stream_pca.model.backends.covariance.statistics import moments as exact_moments
from stream_pca.model.backends.spectrum import Spectrum, decompose
from stream_pca.model.kernels.layout import StateBuffer
from stream_pca.model.pca_result import F64

N_FOLDS = 5
_EXPONENT_RANGE = (0.5, 1.0)
_MAX_INFLATION = 100.0
_MAX_UNDERCOVERAGE = 0.9
_MIN_INFLATION = 0.02


def get_fold_length(n_features: int) -> int:
    return 3 + n_features * (n_features + 1) // 2


def close_fold(state: StateBuffer) -> F64:
    """Return the fold's weight, squared weights and decay, then the cumulative scatter triangle."""
    h = state.h
    triangle = exact_moments.get_scatter(state)[np.tri(h.n_features, dtype=bool)]
    fold = np.concatenate([[h.fold_weight, h.fold_squares, h.fold_decay], triangle])
    h.fold_weight, h.fold_squares, h.fold_decay = 0.0, 0.0, 1.0
    return fold


def _unpack_symmetric(triangle: F64, n_features: int) -> F64:
    matrix, lower = np.empty((n_features, n_features)), np.tri(n_features, dtype=bool)
    matrix[lower] = matrix.T[lower] = triangle
    return matrix


def _fill_late_features(state: StateBuffer, moments: exact_moments.Moments, fold: F64) -> F64:
    """Re-estimate the late features in a fold's covariance triangle, which has no mean.

    The fold also holds the revisions that were made during it to the estimates for earlier rows.
    """
    assert state.late_starts is not None
    d, is_late = state.h.n_features, state.late_starts.cohorts > 0
    sums = late_starts.to_sums(1.0, np.zeros(d), _unpack_symmetric(fold, d))
    source = late_starts.to_sums(1.0, np.zeros(d), moments.centred)
    size = exact_moments.get_effective_size(state)
    late_starts.fill_by_regression(sums, source, ~is_late, is_late, size)
    triangle: F64 = sums[1:, 1:][np.tri(d, dtype=bool)]
    return triangle


def calibrate_limits(
    state: StateBuffer, folds: list[F64], moments: exact_moments.Moments, spectrum: Spectrum
) -> None:
    h = state.h
    sizes, blocks = [], []
    previous_scatter: F64 | float = 0.0
    for fold in folds:
        weight, squares, decay = fold[:3]
        if squares > 0:
            sizes.append(weight**2 / squares)
            blocks.append((fold[3:] - decay * previous_scatter) * (sizes[-1] / weight))
            if state.late_starts:
                blocks[-1] = _fill_late_features(state, moments, blocks[-1] / sizes[-1]) * sizes[-1]
        previous_scatter = fold[3:]
    h.inflation_exponent = sum(_EXPONENT_RANGE) / 2
    # The theoretical value for a large eigengap, used if a merge supplied the entire baseline.
    h.baseline_size = exact_moments.get_effective_size(state)
    h.holdout_spe_inflation = 2 * spectrum.k / h.baseline_size
    if len(blocks) < 2 or not spectrum.residual[0]:
        return
    total_scatter, total_size, k = np.sum(blocks, axis=0), sum(sizes), spectrum.rank
    spe_ratios, t2_ratios = [], []
    for size, block in zip(sizes, blocks, strict=True):
        fitted_size = total_size - size
        fitted = moments.get_analysed_matrix(
            _unpack_symmetric((total_scatter - block) / fitted_size, h.n_features)
        )
        fit = decompose(fitted, k, spectrum.vectors)
        held_out = moments.get_analysed_matrix(_unpack_symmetric(block / size, h.n_features))
        held_out_variances = _get_variances_along(fit.vectors[:k], held_out)
        training_spe = max(
            fit.residual[0] * fit.total, spectrum.residual[0] * spectrum.total / _MAX_INFLATION
        )
        spe_ratios.append((held_out.trace() - held_out_variances.sum()) / training_spe)
        if fit.rank == k < fitted_size - 1:
            t2_ratios.append(
                (held_out_variances / fit.values[:k]).sum() / k * (1 - k / fitted_size)
            )
    # Clip the ratios, because a spike in one fold does not predict later rows.
    clipped_ratios = np.minimum(spe_ratios, 3 * sorted(spe_ratios)[len(blocks) // 2])
    h.holdout_spe_inflation = min(
        max(float(clipped_ratios @ sizes) / total_size - 1, 0.0), _MAX_INFLATION
    )
    h.baseline_size = total_size * (1 - 1 / len(blocks))
    if t2_ratios:
        h.t2_undercoverage = min(max(1 - sum(t2_ratios) / len(t2_ratios), 0.0), _MAX_UNDERCOVERAGE)


def _get_variances_along(vectors: F64, matrix: F64) -> F64:
    variances: F64 = (vectors @ matrix * vectors).sum(axis=1)
    return variances


def update_calibration(
    state: StateBuffer, moments: exact_moments.Moments, confidence: float
) -> None:
    """Update `inflation_exponent` from the rows since the last resynchronization."""
    h = state.h
    old_weight, new_weight = h.resync_weight, h.weight - h.resync_weight
    if exact_moments.has_forgetting(h) or not (new_weight > 0 and h.resync_residual > 0):
        return
    expected = get_spe_inflation(h, old_weight)
    if expected < _MIN_INFLATION or old_weight <= h.baseline_size:
        return
    inverse_scale = state.get_vector(h.inverse_scale)
    matrix = moments.get_covariance() * inverse_scale * inverse_scale[:, None]
    held_out_variances = _get_variances_along(state.get_matrix(h.resync_basis, h.n_scores), matrix)
    residual = float(matrix.trace() - held_out_variances.sum()) * moments.divisor
    ratio = (residual / h.resync_residual - (old_weight - 1)) / new_weight
    if h.only_normal:
        variance_ratio = get_truncated_variance_ratio(max(h.n_features - h.n_scores, 1), confidence)
        ratio *= (1 - get_filtered_fraction(h) * (1 - variance_ratio)) / variance_ratio
    inflation = expected + (ratio - 1 - expected) * new_weight / (new_weight + old_weight / 2)
    exponent = math.log(h.holdout_spe_inflation / max(inflation, 1e-9)) / math.log(
        old_weight / h.baseline_size
    )
    h.inflation_exponent = min(max(exponent, _EXPONENT_RANGE[0]), _EXPONENT_RANGE[1])
