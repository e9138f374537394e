"""Reading and rescaling the exact moments. The row loop adds rows to them."""

import numpy as np

from stream_pca.model.backends.covariance.statistics import late_starts, window
from stream_pca.model.kernels.layout import MIN_VARIANCE, Header, StateBuffer
from stream_pca.model.kernels.weighting import MAX_AGE_HALF_LIVES
from stream_pca.model.pca_result import F64

# A standard deviation below _CONSTANT_RTOL * |mean| is under float64 resolution, so the feature
# is treated as constant.
_CONSTANT_RTOL = 1e-24
_TRANSPOSE_BLOCK_ROWS = 32  # fits the CPU cache


def get_scatter(state: StateBuffer) -> F64:
    """Return a copy of the full centred scatter matrix."""
    h = state.h
    stored = state.get_matrix(h.scatter, h.n_features)
    if not h.block_rows:
        return stored.copy()
    full_matrix = stored.copy()  # SYRK fills one triangle
    for first in range(0, h.n_features, _TRANSPOSE_BLOCK_ROWS):
        last = first + _TRANSPOSE_BLOCK_ROWS
        full_matrix[:last, first:last] += stored[first:last, :last].T
    np.fill_diagonal(full_matrix, stored.diagonal())
    if h.n_blocked:
        block = state.get_matrix(h.block, h.n_blocked)
        full_matrix += block.T @ block
    return full_matrix


def get_row_count(state: StateBuffer) -> int:
    h = state.h
    return int(min(h.n_learned, h.window or h.n_learned))


def has_forgetting(h: Header) -> bool:
    return bool(h.half_life_ms or h.weight_growth > 1)


def get_effective_size(state: StateBuffer) -> float:
    h = state.h
    if h.window or not h.n_learned:
        return float(get_row_count(state))
    if not has_forgetting(h):  # this order is exact for integer sample weights
        return float(h.weight * (h.weight / h.weight_squares))
    return float(h.weight**2 / h.weight_squares)


def find_inactive_features(state: StateBuffer) -> late_starts.Mask:
    """Return which features scoring ignores, because they are unobserved or starting."""
    h = state.h
    is_unobserved: late_starts.Mask = state.get_vector(h.is_observed) == 0
    return is_unobserved | (state.get_vector(h.awaited_values) > 0)


class Moments:
    """A snapshot of the mean, covariance and scale."""

    def __init__(self, state: StateBuffer) -> None:
        h = state.h
        if h.window:
            self.origin, self.offset, matrix = window.compute_moments(state)
            has_imputed = state.get_vector(h.last_imputed) > h.n_learned - h.window
            matrix.flat[:: h.n_features + 1] += (
                has_imputed * state.get_vector(h.imputed_squares) / h.row_weight
            )
            weight, divisor = float(get_row_count(state)), get_row_count(state) - 1.0
        else:
            self.origin, self.offset = state.get_vector(h.origin), state.get_vector(h.mean)
            matrix, weight = get_scatter(state), h.weight
            divisor = h.weight_pairs / weight
        self.late_starts = state.late_starts
        if late := state.late_starts:
            sums = late_starts.to_sums(weight, (self.origin - late.centre) + self.offset, matrix)
            self.late_starts = late_starts.complete_sums(state, sums, get_effective_size(state))
            offset, scatter = late_starts.from_sums(sums)
            is_late = late.cohorts > 0  # the moments of all other features stay exact
            self.offset = np.where(is_late, (late.centre - self.origin) + offset, self.offset)
            matrix[is_late], matrix[:, is_late] = scatter[is_late], scatter[is_late].T
        self._is_active = None
        if h.n_unobserved or h.n_starting:
            self._is_active = ~find_inactive_features(state)
        self.divisor = divisor or weight
        self.mean: F64 = self.origin + self.offset
        matrix *= 1 / self.divisor
        self.centred: F64 = matrix
        self.variance: F64 = matrix.diagonal().copy()
        self.varies = self.variance > MIN_VARIANCE + (_CONSTANT_RTOL * self.mean) ** 2
        self.scale = self.get_std() if h.standardize else np.ones(h.n_features)
        self._mean_weight = 0.0 if h.center else weight / self.divisor
        self._standardize = h.standardize

    def get_std(self) -> F64:
        return np.sqrt(np.where(self.varies, self.variance, 1.0))

    def get_covariance(self, centred: F64 | None = None) -> F64:
        """Return the covariance, taken about zero if `center` is off; zero if inactive."""
        centred = self.centred if centred is None else centred
        if self._mean_weight:
            centred = centred + self._mean_weight * np.outer(self.mean, self.mean)
        if self._is_active is None:
            return centred
        return centred * np.outer(self._is_active, self._is_active)

    def get_analysed_matrix(self, centred: F64 | None = None) -> F64:
        """Return the matrix whose eigenvectors are the components."""
        covariance = self.get_covariance(centred)
        if not self._standardize:
            return covariance
        scaled: F64 = covariance / self.scale
        scaled /= self.scale[:, None]
        return scaled


def _scale_weights(state: StateBuffer, factor: float) -> None:
    h = state.h
    state.get_vector(h.squares)[:] *= factor
    state.get_vector(h.imputed_squares, h.n_features if h.window else 0)[:] *= factor
    state.get_matrix(h.scatter, h.n_features)[:] *= factor
    state.get_matrix(h.block, h.n_blocked)[:] *= factor**0.5
    if h.has_gaps:
        state.get_vector(h.gap_row_weight)[:] *= factor
    if late := state.late_starts:
        prefix_sums = tuple(factor * sums for sums in late.prefix_sums)
        state.late_starts = late._replace(prefix_sums=prefix_sums)
    for name in "weight", "row_weight", "unfiltered_weight", "fold_weight", "fold_decay":
        setattr(h, name, getattr(h, name) * factor)
    for name in "weight_squares", "weight_pairs", "fold_squares":
        setattr(h, name, getattr(h, name) * factor**2)


def _store_late_features(state: StateBuffer, moments: Moments, is_late: late_starts.Mask) -> None:
    """Replace the earlier estimates of the late features' scatter by those in `moments`."""
    h = state.h
    scatter = get_scatter(state)
    scatter[is_late] = moments.centred[is_late] * moments.divisor
    scatter[:, is_late] = scatter[is_late].T
    state.get_matrix(h.scatter, h.n_features)[:] = np.tril(scatter) if h.block_rows else scatter
    state.get_vector(h.squares)[is_late], h.n_blocked = scatter.diagonal()[is_late], 0


def renormalize_moments(state: StateBuffer) -> Moments:
    """Rescale all weights so that `row_weight` is 1, and move the origin to the mean."""
    h = state.h
    if h.row_weight != 1:
        _scale_weights(state, 1 / h.row_weight)
        h.row_weight = 1.0
    moments = Moments(state)
    if state.late_starts and not h.window:
        _store_late_features(state, moments, state.late_starts.cohorts > 0)
    state.late_starts = moments.late_starts
    if h.window:
        # Between resynchronizations these decay exponentially, which suffices for the basis.
        h.weight = h.weight_squares = get_row_count(state)
        h.weight_pairs = h.weight * (h.weight - 1)
        state.get_vector(h.squares)[:] = moments.variance * moments.divisor
        state.get_vector(h.imputed_squares)[
            state.get_vector(h.last_imputed) <= h.n_learned - h.window
        ] = 0
    if h.center:
        state.get_vector(h.mean)[:] = moments.offset - (moments.mean - moments.origin)
        state.get_vector(h.origin)[:] = moments.mean
    else:
        state.get_vector(h.mean)[:] = moments.mean
    return moments


def add_moments(state: StateBuffer, weight: float, deviation: F64, scatter: F64 | float) -> None:
    """Apply Chan's update for rows with this total `weight`, mean `deviation` and `scatter`."""
    h = state.h
    fraction = weight / (h.weight + weight)
    added = scatter + h.weight * fraction * np.outer(deviation, deviation)
    state.get_matrix(h.scatter, h.n_features)[:] += np.tril(added) if h.block_rows else added
    state.get_vector(h.squares)[:] += added.diagonal()
    state.get_vector(h.mean)[:] += fraction * deviation
    h.weight_pairs += 2 * weight * h.weight
    h.weight += weight
    h.fold_weight += weight


def accept_time_jump(state: StateBuffer) -> None:
    """Advance the clock, and correct the weight of the row that was learned at the old clock."""
    h = state.h
    age = min((h.pending_jump_ms - h.clock_ms) / h.half_life_ms, MAX_AGE_HALF_LIVES)
    _scale_weights(state, 2.0**-age / h.row_weight)
    assigned_weight = h.row_weight
    deviation = (
        state.get_vector(h.pending_jump_row) - state.get_vector(h.origin) - state.get_vector(h.mean)
    )
    pairs = h.weight_pairs + 2 * (1 - assigned_weight) * (h.weight - assigned_weight)
    add_moments(state, 1 - assigned_weight, deviation, 0.0)
    h.weight_pairs = pairs
    h.weight_squares += 1 - assigned_weight**2
    h.fold_squares += 1 - assigned_weight**2
    h.row_weight, h.clock_ms, h.has_pending_time_jump, h.n_on_time = 1.0, h.pending_jump_ms, 0, 1
