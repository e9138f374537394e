"""Resynchronization: resets the per-row basis from the exact moments, at data-determined rows."""

import numpy as np

from stream_pca.model.backends.covariance import calibration, limits, orientation
from stream_pca.model.backends.covariance.schedule import (
    get_min_scoring_rows,
    schedule_resynchronization,
)
from stream_pca.model.backends.covariance.statistics import coverage
from stream_pca.model.backends.covariance.statistics import moments as exact_moments
from stream_pca.model.backends.spectrum import (
    decompose,
    find_nearest_rotation,
)
from stream_pca.model.kernels.layout import StateBuffer
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64
from stream_pca.model.signs import align_signs

_STABLE_BASIS_MIN_ROWS = 50
# Above this count, the full rank-one update is too slow, and rows update only the subspace.
MAX_ROTATED_COMPONENTS = 64
_EXTRA_DIRECTIONS = 24


def count_extra_directions(n_tracked: int, n_features: int) -> int:
    return _EXTRA_DIRECTIONS if n_features >= max(128, 2 * n_tracked + _EXTRA_DIRECTIONS) else 0


def get_stable_components(state: StateBuffer) -> F64:
    k = state.h.stable_rows
    return state.get_matrix(state.h.stable_rotation, k, k) @ state.get_components()[:k]


def set_basis(state: StateBuffer, values: F64, vectors: F64) -> None:
    m = len(values)
    if m != state.h.n_tracked or (state.h.tracks_subspace and state.h.n_extra):
        n_extra = 0 if state.h.tracks_subspace else count_extra_directions(m, state.h.n_features)
        state.resize_basis(m, n_extra)
    h = state.h
    h.n_extended, h.n_buffered = m, 0
    state.get_vector(h.values, m)[:] = values
    state.get_matrix(h.basis, m)[:] = vectors
    if h.n_extra:
        span = m + h.n_extra + 1
        state.get_matrix(h.pending_rotation, m + 1, span)[:] = np.eye(m + 1, span)
        state.get_matrix(h.pending_rotation, m + 1, span)[m] = 0


def resynchronize_basis(
    state: StateBuffer,
    options: ModelOptions,
    *,
    precise: bool,
    folds: list[F64] | None,
    is_basis_stale: bool,
) -> bool:
    """Reset the basis, scale and limits. `folds` is passed once, at the end of the baseline.

    Return False, without a reset, if the signs need the per-row basis and `is_basis_stale`.
    """
    h = state.h
    coverage.update_active_features(state)
    moments, size = (
        exact_moments.renormalize_moments(state),
        exact_moments.get_effective_size(state),
    )
    previous = state.get_matrix(h.resync_basis, h.n_extended and h.n_tracked)
    spectrum = decompose(
        moments.get_analysed_matrix(), options.n_components, None if precise else previous
    )
    needs_basis = orientation.signs_need_basis(h, previous, spectrum, size)
    if needs_basis and is_basis_stale:
        return False
    vectors = align_signs(
        spectrum.vectors, state.get_components() if needs_basis and len(previous) else previous
    )
    if h.sign_anchor >= 0:
        orientation.apply_sign_anchor(h, vectors, size, ends_baseline=folds is not None)
        h.is_anchored = 1
    if folds:
        calibration.calibrate_limits(state, folds, moments, spectrum)
    elif h.has_limits:
        calibration.update_calibration(state, moments, options.confidence)
    if k := h.stable_rows:
        stable = state.get_matrix(h.stable_rotation, k, k)
        is_active = h.has_stable_rotation
        stable[:] = (
            find_nearest_rotation(vectors[:k], get_stable_components(state))
            if is_active
            else np.eye(k)
        )
        h.has_stable_rotation = is_active or h.n_learned >= _STABLE_BASIS_MIN_ROWS
    h.tracks_subspace = spectrum.k > MAX_ROTATED_COMPONENTS
    n_tracked = spectrum.k if h.tracks_subspace else len(vectors)
    set_basis(state, spectrum.values[:n_tracked] * moments.divisor, vectors[:n_tracked])
    h = state.h
    state.get_matrix(h.resync_basis, n_tracked)[:] = vectors[:n_tracked]
    state.get_vector(h.inverse_scale)[:] = 1 / moments.scale
    state.get_vector(h.resync_variance)[:] = state.get_vector(h.squares) / moments.divisor
    h.n_scores = spectrum.k if h.n_learned >= get_min_scoring_rows(options) else 0
    h.trace, h.divisor = spectrum.total * moments.divisor, moments.divisor
    h.resync_weight, h.resync_total = h.weight, spectrum.total
    h.resync_residual = spectrum.residual[0] * spectrum.total
    h.residual_concentration = spectrum.residual[1] / (spectrum.residual[0] ** 2 or 1.0)
    if not (h.only_normal and h.has_limits):
        h.unfiltered_weight = h.weight
    if h.has_limits:
        h.t2_limit, h.spe_limit = limits.compute_control_limits(
            h, spectrum, size, options.confidence
        )
    if h.warmed_up:
        h.t2_bound, h.spe_bound = limits.compute_influence_bounds(spectrum, size, h.n_features)
    schedule_resynchronization(state, spectrum, size, options)
    h.precision_until = 0
    return True
