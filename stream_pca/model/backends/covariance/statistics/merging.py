"""Adds the moments of one model to those of another."""

import numpy as np

from stream_pca.model.backends.covariance.statistics import coverage, late_starts
from stream_pca.model.backends.covariance.statistics.moments import (
    Moments,
    add_moments,
    get_effective_size,
    get_scatter,
)
from stream_pca.model.kernels.layout import StateBuffer
from stream_pca.model.pca_result import F64


def _get_mean_and_scatter(state: StateBuffer, origin: F64) -> tuple[F64, F64]:
    """Return the mean, relative to `origin`, and the scatter matrix."""
    if state.late_starts:
        moments = Moments(state)
        return (moments.origin - origin) + moments.offset, moments.centred * moments.divisor
    h = state.h
    return (state.get_vector(h.origin) - origin) + state.get_vector(h.mean), get_scatter(state)


def merge_moments(state: StateBuffer, other: StateBuffer) -> None:
    """A feature that only one model has observed is estimated for the other's rows."""
    h, other_h = state.h, other.h
    is_observed = state.get_vector(h.is_observed) > 0
    other_is_observed = other.get_vector(other_h.is_observed) > 0
    if (is_new := other_is_observed & ~is_observed).any():
        other_mean = other.get_vector(other_h.origin) + other.get_vector(other_h.mean)
        coverage.start_features(state, np.where(is_new, other_mean, np.nan))
        awaited_values = state.get_vector(h.awaited_values)
        awaited_values[is_new] = other.get_vector(other_h.awaited_values)[is_new]
        h.n_starting = int(np.count_nonzero(awaited_values))
    origin, mean = state.get_vector(h.origin), state.get_vector(h.mean)
    other_offset, scatter = _get_mean_and_scatter(other, origin)
    deviation = np.where(other_is_observed, other_offset - mean, 0.0)
    if (is_lacking := is_observed & ~other_is_observed).any():
        offset, own_scatter = _get_mean_and_scatter(state, origin)
        source = late_starts.to_sums(h.weight, offset - mean, own_scatter)
        sums = late_starts.to_sums(other_h.weight, deviation, scatter)
        is_shared, size = is_observed & other_is_observed, get_effective_size(state)
        late_starts.fill_by_regression(sums, source, is_shared, is_lacking, size)
        deviation, scatter = late_starts.from_sums(sums)
    add_moments(state, other_h.weight, deviation, scatter)
    h.weight_pairs += other_h.weight_pairs
    h.weight_squares += other_h.weight_squares
    h.fold_squares += other_h.weight_squares
    h.n_learned += other_h.n_learned
