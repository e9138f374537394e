"""Conversion between the state and a PCAResult."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.covariance import limits
from stream_pca.model.backends.covariance.imputation import estimate_gaussian
from stream_pca.model.backends.covariance.orientation import signs_need_basis
from stream_pca.model.backends.covariance.resynchronization import get_stable_components, set_basis
from stream_pca.model.backends.covariance.statistics import moments as exact_moments
from stream_pca.model.backends.spectrum import (
    Spectrum,
    compute_max_angle_degrees,
    decompose,
    find_nearest_rotation,
)
from stream_pca.model.kernels.layout import ENDED_GAP_ROWS, StateBuffer
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, PCAResult
from stream_pca.model.signs import align_signs

# A wider covariance would dominate the size of a pinned or exported model.
_MAX_IMPUTATION_FEATURES = 64


def _align_to_row_basis(
    state: StateBuffer, spectrum: Spectrum, size: float, apply_deferred_rows: Callable[[], None]
) -> F64:
    """Align signs with the per-row basis, applying deferred rows only if they can matter."""
    h, vectors = state.h, spectrum.vectors[: spectrum.k]
    resync_basis = state.get_matrix(h.resync_basis, h.n_extended and h.n_tracked)
    if not (len(resync_basis) and signs_need_basis(h, resync_basis, spectrum, size)):
        return align_signs(vectors, resync_basis)
    apply_deferred_rows()
    return align_signs(vectors, state.get_components())


def compute_solution(
    state: StateBuffer,
    options: ModelOptions,
    baseline_basis: F64 | None,
    apply_deferred_rows: Callable[[], None],
) -> PCAResult:
    h = state.h
    moments, size = exact_moments.Moments(state), exact_moments.get_effective_size(state)
    spectrum = decompose(moments.get_analysed_matrix(), options.n_components)
    k = spectrum.k
    variances = spectrum.values[:k]
    components = _align_to_row_basis(state, spectrum, size, apply_deferred_rows)
    drift = (
        None if baseline_basis is None else compute_max_angle_degrees(baseline_basis, components)
    )
    score_covariance = None
    if h.has_stable_rotation:
        rotation = find_nearest_rotation(components, get_stable_components(state))
        components, score_covariance = rotation @ components, rotation * variances @ rotation.T
        variances = score_covariance.diagonal().copy()
    if h.sign_anchor >= 0:
        unscored = components[h.n_scores :]  # no score has fixed their signs
        unscored[unscored[:, h.sign_anchor] < 0] *= -1
    t2 = spe = math.inf
    if h.has_limits:
        t2, spe = limits.compute_control_limits(h, spectrum, size, options.confidence)
    shares_covariance = h.n_features <= _MAX_IMPUTATION_FEATURES and not options.kernel
    return PCAResult(
        n_observations=exact_moments.get_row_count(state),
        effective_size=size,
        mean=moments.mean if h.center else np.zeros(h.n_features),
        scale=moments.scale,
        components=components,
        explained_variance=variances,
        explained_variance_ratio=_compute_variance_ratios(variances, spectrum.total),
        total_variance=spectrum.total,
        t2_limit=t2 if math.isfinite(t2) else None,
        spe_limit=spe if math.isfinite(spe) else None,
        has_limits=bool(h.has_limits),
        drift_degrees=drift,
        constant_features=_get_indices(~moments.varies),
        score_covariance=score_covariance,
        discarded_variance_ratio=tuple((spectrum.values[k:][:5] / (spectrum.total or 1)).tolist()),
        imputation=estimate_gaussian(state, moments) if shares_covariance else None,
        inactive_features=_get_indices(exact_moments.find_inactive_features(state)),
        ended_features=_get_indices(state.get_vector(h.gap_rows) >= ENDED_GAP_ROWS),
    )


def _get_indices(mask: NDArray[np.bool_]) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())


def _compute_variance_ratios(variances: F64, total: float) -> F64:
    ratios = variances / (total or 1.0)
    while (ratio_sum := max(ratios.sum(), sum(ratios))) > 1:  # rounding error when k == d
        ratios = ratios / np.nextafter(ratio_sum, 2)
    return ratios


def load_solution(state: StateBuffer, solution: PCAResult) -> None:
    """Set up `state` as a fixed model that scores with `solution`."""
    h = state.h
    values, vectors = solution.explained_variance, solution.components
    if solution.score_covariance is not None:
        ascending_values, rotation = np.linalg.eigh(solution.score_covariance)
        values, rotation = np.maximum(ascending_values[::-1], 0), rotation[:, ::-1]
        vectors = rotation.T @ vectors
        state.get_matrix(h.stable_rotation, *rotation.shape)[:] = rotation
        h.has_stable_rotation = 1
    set_basis(state, values, vectors)
    state.get_vector(h.origin)[:] = solution.mean
    state.get_vector(h.inverse_scale)[:] = 1 / solution.scale
    if solution.imputation:  # imputation adds `mean` to the origin, and frozen scoring does not
        state.get_vector(h.mean)[:] = solution.imputation.mean - solution.mean
        state.get_vector(h.mean)[list(solution.inactive_features)] = 0
    state.get_vector(h.is_observed)[:] = 1
    state.get_vector(h.is_observed)[list(solution.inactive_features)] = 0
    state.get_vector(h.gap_rows)[list(solution.ended_features)] = ENDED_GAP_ROWS
    h.n_unobserved = len(solution.inactive_features)
    h.n_scores, h.n_learned, h.frozen = len(values), solution.n_observations, 1
    h.trace, h.divisor, h.has_limits = solution.total_variance, 1.0, solution.has_limits
    h.t2_limit = math.inf if solution.t2_limit is None else solution.t2_limit
    h.spe_limit = math.inf if solution.spe_limit is None else solution.spe_limit
