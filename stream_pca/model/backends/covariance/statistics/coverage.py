"""A feature's life cycle: unobserved, starting (learned but not scored), active, then expired."""

import numpy as np

from stream_pca.model.backends.covariance.statistics import late_starts
from stream_pca.model.backends.covariance.statistics.late_starts import Mask
from stream_pca.model.backends.covariance.statistics.moments import get_scatter
from stream_pca.model.kernels.layout import StateBuffer
from stream_pca.model.pca_result import F64

# A feature that starts within this many rows is taken to have held its first value until then.
_MAX_CONSTANT_ROWS = 4
# Any value of a feature would be an outlier until the model knows its variance.
_MAX_AWAITED_VALUES = 50
MIN_REESTIMATION_ROWS = 8


def _set_constant(state: StateBuffer, features: Mask, values: F64 | float) -> None:
    """Give `features`, which have no scatter, these `values` in every row so far."""
    h = state.h
    state.get_vector(h.mean)[features] = 0
    state.get_vector(h.origin if h.center else h.mean)[features] = values
    state.get_matrix(h.ring, h.window)[: h.n_learned, features] = values
    state.window_segments = {}


def start_features(state: StateBuffer, row: F64) -> None:
    """Begin to learn each unobserved feature that has a value in `row`."""
    h = state.h
    is_new = (state.get_vector(h.is_observed) == 0) & ~np.isnan(row)
    _set_constant(state, is_new, row[is_new])
    if h.n_learned > _MAX_CONSTANT_ROWS:
        mean = state.get_vector(h.origin) + state.get_vector(h.mean)
        late_starts.add_cohort(state, is_new, h.weight, mean, get_scatter(state))
        n_values = min(_MAX_AWAITED_VALUES, h.n_learned // 3 + 1)
        state.get_vector(h.awaited_values)[is_new] = 1 + n_values
        h.n_starting += int(is_new.sum())
        h.next_resync = min(h.next_resync, h.n_learned + MIN_REESTIMATION_ROWS)
        h.precision_until = 0
    state.get_vector(h.is_observed)[is_new], state.get_vector(h.gap_rows)[is_new] = 1, 0
    h.n_unobserved -= int(is_new.sum())


def update_active_features(state: StateBuffer) -> None:
    """Activate the features that have enough values, and remove those that have expired."""
    h = state.h
    if not (h.n_starting or h.has_gaps):
        return
    awaited_values = state.get_vector(h.awaited_values)
    is_expired = state.get_vector(h.gap_row_weight) < 0
    awaited_values[(awaited_values == 1) | is_expired] = 0
    h.n_starting = int(np.count_nonzero(awaited_values))
    if not is_expired.any():
        return
    scatter = state.get_matrix(h.scatter, h.n_features)
    scatter[is_expired] = scatter[:, is_expired] = 0
    state.get_matrix(h.block, h.block_rows)[:, is_expired] = 0
    for region in h.squares, h.is_observed, h.gap_row_weight, *[h.imputed_squares] * bool(h.window):
        state.get_vector(region)[is_expired] = 0
    _set_constant(state, is_expired, 0.0)
    h.n_unobserved += int(is_expired.sum())
    if late := state.late_starts:
        state.late_starts = late._replace(cohorts=np.where(is_expired, 0, late.cohorts))
