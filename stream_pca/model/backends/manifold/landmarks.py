"""Online k-means with a bounded number of landmarks, which follows the data in any row order.

A row moves its nearest landmark, unless it is far from all: then it opens a landmark, in the slot
of a stale one or of one of the closest pair, which is merged.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_pca.jit.compiler import kernel, types
from stream_pca.model.embedding.placement import (
    MATRIX,
    VECTOR,
    compute_distances,
    find_minimum_index,
)

# Indices in `LandmarkSet.counts`.
N_LEARNED, N_LANDMARKS, N_HELD_OUT = range(3)

# A landmark is stale if it receives rows at less than this fraction of the mean rate.
STALE_RATE = 0.15
# A row replaces a stale landmark, or forces a merge, only beyond these multiples of the typical
# squared distance. Otherwise, noise in many dimensions would make every row open a landmark.
_REUSE_FACTOR, _MERGE_FACTOR = 1.2, 1.6
_ERROR_SMOOTHING = 1 / 256
_HOLDOUT_STRIDE = 7
_REFRESH_STRIDE = 8


class LandmarkSet(NamedTuple):
    """All state that a row changes, for M landmarks of d features, and two scratch vectors."""

    counts: Any
    log_error: Any  # (1,): moving average of log(squared distance to the nearest landmark)
    columns: Any  # (d, M)
    weights: Any  # the rows that each landmark has absorbed
    opened_at: Any  # the value of N_LEARNED when it was opened
    separations: Any  # the squared distance to its nearest landmark, when last computed
    moments: Any  # (3, d): each feature's count, mean and sum of squared deviations
    inverse_scale: Any
    held_out: Any  # (M, d): a uniform sample of rows that move no landmark, for the control limit
    distances: Any
    point: Any


SCRATCH_FIELDS = ("distances", "point")
LANDMARK_SET = types.NamedTuple(
    [types.int64[::1], VECTOR, MATRIX, *[VECTOR] * 3, MATRIX, VECTOR, MATRIX, VECTOR, VECTOR],
    LandmarkSet,
)


def create_landmark_set(capacity: int, n_features: int) -> LandmarkSet:
    return LandmarkSet(
        counts=np.zeros(3, np.int64),
        log_error=np.zeros(1),
        columns=np.zeros((n_features, capacity)),
        weights=np.zeros(capacity),
        opened_at=np.zeros(capacity),
        separations=np.zeros(capacity),
        moments=np.zeros((3, n_features)),
        inverse_scale=np.ones(n_features),
        held_out=np.zeros((capacity, n_features)),
        distances=np.zeros(capacity),
        point=np.zeros(n_features),
    )


@kernel
def _update_moments(state: LandmarkSet, row: Any) -> None:
    moments = state.moments
    for j in range(len(row)):
        if math.isnan(row[j]):
            continue
        if moments[0, j] == 0:  # the first value of a feature is the best estimate for earlier rows
            for i in range(state.counts[N_LANDMARKS]):
                state.columns[j, i] = row[j]
        moments[0, j] += 1
        deviation = row[j] - moments[1, j]
        moments[1, j] += deviation / moments[0, j]
        moments[2, j] += deviation * (row[j] - moments[1, j])


@kernel
def _hold_out(state: LandmarkSet, row: Any, horizon: float) -> bool:
    """Reservoir sampling of the last `horizon` rows or so, with a hash of the row count."""
    n_learned, slot = state.counts[N_LEARNED], state.counts[N_HELD_OUT]
    capacity = len(state.held_out)
    if slot < capacity:
        if n_learned % _HOLDOUT_STRIDE:
            return False
        state.counts[N_HELD_OUT] += 1
    else:
        uniform = n_learned * 0.6180339887498949 % 1.0  # equidistributed, and has no period
        slot = int(uniform * max(min(n_learned, horizon), _HOLDOUT_STRIDE * capacity))
        if slot >= capacity:
            return False
    for j in range(len(row)):
        state.held_out[slot, j] = row[j]
    return True


@kernel
def _refresh_separation(state: LandmarkSet, index: int) -> int:
    """Recompute one landmark's separation, and return the index of its nearest landmark."""
    count = state.counts[N_LANDMARKS]
    for j in range(len(state.point)):
        state.point[j] = state.columns[j, index]
    compute_distances(state.columns, count, state.point, state.inverse_scale, state.distances)
    state.distances[index] = math.inf
    nearest = find_minimum_index(state.distances, count)
    state.separations[index] = state.distances[nearest]
    return nearest


@kernel
def _find_stale_landmark(state: LandmarkSet) -> int:
    """Return the index of the landmark with the lowest rate if it is stale, else -1."""
    count = state.counts[N_LANDMARKS]
    stale_index, lowest_rate = -1, STALE_RATE / count
    for i in range(count):
        rate = state.weights[i] / (state.counts[N_LEARNED] - state.opened_at[i])
        if rate < lowest_rate:
            stale_index, lowest_rate = i, rate
    return stale_index


@kernel
def _merge_closest_pair(state: LandmarkSet, squared_distance: float) -> int:
    """Return the freed slot, or -1 if no two landmarks are closer than `squared_distance`."""
    count, weights = state.counts[N_LANDMARKS], state.weights
    first = second = 0
    for _ in range(count):  # separations can be outdated, so the smallest is verified
        first = find_minimum_index(state.separations, count)
        recorded = state.separations[first]
        if squared_distance <= recorded:
            return -1
        second = _refresh_separation(state, first)
        if state.separations[first] <= recorded:
            break
    weights[second] += weights[first]
    step = weights[first] / weights[second]
    for j in range(len(state.point)):
        state.columns[j, second] += step * (state.columns[j, first] - state.columns[j, second])
    state.opened_at[second] = min(state.opened_at[first], state.opened_at[second])
    return first


@kernel
def learn_row(state: LandmarkSet, row: Any, horizon: float) -> None:
    state.counts[N_LEARNED] += 1
    n_learned, count = state.counts[N_LEARNED], state.counts[N_LANDMARKS]
    _update_moments(state, row)
    if _hold_out(state, row, horizon):
        return
    if count and n_learned % _REFRESH_STRIDE == 0:
        _refresh_separation(state, n_learned // _REFRESH_STRIDE % count)
    compute_distances(state.columns, count, row, state.inverse_scale, state.distances)
    nearest = find_minimum_index(state.distances, count)
    squared_distance, slot = state.distances[nearest] if count else 1.0, -1
    if squared_distance > 0:
        log_error = math.log(min(squared_distance, 1e300))
        if count < len(state.weights):
            slot = count
            state.counts[N_LANDMARKS] += 1
        elif log_error > state.log_error[0] + math.log(_REUSE_FACTOR):
            slot = _find_stale_landmark(state)
            if slot < 0 and log_error > state.log_error[0] + math.log(_MERGE_FACTOR):
                slot = _merge_closest_pair(state, squared_distance)
        smoothing = max(_ERROR_SMOOTHING, 1 / max(count, 1))
        state.log_error[0] += smoothing * (log_error - state.log_error[0])
    if slot < 0:
        state.weights[nearest] += 1
        step = 1 / state.weights[nearest]
        for j in range(len(row)):
            if not math.isnan(row[j]):
                state.columns[j, nearest] += step * (row[j] - state.columns[j, nearest])
        return
    for j in range(len(row)):
        state.columns[j, slot] = state.columns[j, nearest] if math.isnan(row[j]) else row[j]
    state.weights[slot], state.opened_at[slot] = 1.0, n_learned - 1
    state.separations[slot] = squared_distance
