"""Maximum-likelihood moments for features that start late (Anderson 1957; Stambaugh 1997).

Each cohort of late features is regressed on the older features over the rows that it has, and the
regression gives its expected moments over the earlier rows. The arithmetic uses "sums": weighted
sums of the outer products of [1, row - centre], which can be added and subtracted.
"""

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.covariance.statistics import window
from stream_pca.model.kernels.layout import MIN_VARIANCE, LateStarts, StateBuffer
from stream_pca.model.pca_result import F64

Mask = NDArray[np.bool_]

# Keeps an inverse finite if features are linearly dependent.
RIDGE = 1e-9
# A cohort is no longer re-estimated once the rows before it have this fraction of the weight.
_NEGLIGIBLE_WEIGHT = 0.01
_MAX_COHORTS, _MAX_COHORT_VALUES = 8, 1 << 20


def get_max_cohorts(n_features: int) -> int:
    return min(max(_MAX_COHORT_VALUES // n_features**2, 2), _MAX_COHORTS)


def get_shrinkage(n_features: int, size: float) -> float:
    """Return the weight of the identity that offsets a small sample's spurious correlations."""
    return (n_features / (n_features + size)) ** 2 + RIDGE


def to_sums(weight: float, offset: F64, scatter: F64) -> F64:
    """Return the sums of rows whose mean is `offset` from the centre."""
    augmented = np.r_[1.0, offset]
    sums: F64 = weight * np.outer(augmented, augmented)
    sums[1:, 1:] += scatter
    return sums


def from_sums(sums: F64) -> tuple[F64, F64]:
    """Return the offset of the mean from the centre, and the centred scatter matrix."""
    offset = sums[0, 1:] / sums[0, 0]
    return offset, sums[1:, 1:] - sums[0, 0] * np.outer(offset, offset)


def fill_by_regression(target: F64, source: F64, is_known: Mask, is_new: Mask, size: float) -> None:
    """Set the `is_new` features of the sums `target`, by their regression in the sums `source`.

    `size` is the effective sample size of `source`.
    """
    known, new = np.flatnonzero(is_known), np.flatnonzero(is_new)
    offset, scatter = from_sums(source)
    covariance = scatter / source[0, 0]
    # Scaling the ridge by the variance of all rows limits extrapolation from a narrow range.
    pooled_variance = from_sums(source + target)[1].diagonal() / (source[0, 0] + target[0, 0])
    variance = np.maximum(pooled_variance, covariance.diagonal())[known]
    varies = variance > MIN_VARIANCE + RIDGE * offset[known] ** 2
    known, std = known[varies], np.sqrt(variance[varies])[:, None]
    gram = covariance[np.ix_(known, known)] / std / std.T
    gram.flat[:: len(known) + 1] += get_shrinkage(len(known), max(size, 1.0))
    cross = covariance[np.ix_(known, new)]
    slopes = np.linalg.solve(gram, cross / std) / std
    residual = covariance[np.ix_(new, new)] - slopes.T @ cross
    np.fill_diagonal(residual, np.maximum(residual.diagonal(), 0))
    coefficients = np.vstack([offset[new] - offset[known] @ slopes, slopes])
    regressors, new = np.r_[0, known + 1], new + 1
    target[new] = coefficients.T @ target[regressors]
    target[:, new] = target[new].T
    within = target[np.ix_(new, regressors)] @ coefficients + target[0, 0] * residual
    target[np.ix_(new, new)] = (within + within.T) / 2


def _get_prefix_sums(state: StateBuffer, late: LateStarts) -> list[F64]:
    if not state.h.window:
        return list(late.prefix_sums)
    d, first = state.h.n_features, max(state.h.n_learned - state.h.window, 0)
    total, prefix_sums = np.zeros((d + 1, d + 1)), []
    for stop in late.start_rows:
        if stop > first:
            rows = window.compute_segment(state, first, stop)
            offset, first = (rows.origin - late.centre) + rows.offset, stop
            total = total + to_sums(rows.n_rows, offset, rows.scatter)
        prefix_sums.append(total)
    return prefix_sums


def _is_empty(suffix: F64, sums: F64) -> bool:
    return bool(suffix[0, 0] <= RIDGE * sums[0, 0])


def complete_sums(state: StateBuffer, sums: F64, size: float) -> LateStarts | None:
    """Re-estimate the late features in `sums`, and return the cohorts that remain to be updated."""
    h, late = state.h, state.late_starts
    assert late is not None
    is_observed = state.get_vector(h.is_observed) > 0
    suffixes = [sums - prefix for prefix in _get_prefix_sums(state, late)]
    for cohort, (suffix, start_row) in enumerate(zip(suffixes, late.start_rows, strict=True), 1):
        if not _is_empty(suffix, sums):
            prefix, is_new = sums - suffix, late.cohorts == cohort
            is_known, n_rows = is_observed & (late.cohorts < cohort), h.n_learned - start_row
            fill_by_regression(prefix, suffix, is_known, is_new, min(size, n_rows))
            new = np.flatnonzero(is_new) + 1
            sums[new] = prefix[new] + suffix[new]
            sums[:, new] = sums[new].T
    if h.window:
        n_expired = sum(row <= h.n_learned - h.window for row in late.start_rows)
    else:
        n_expired = sum(each[0, 0] > (1 - _NEGLIGIBLE_WEIGHT) * sums[0, 0] for each in suffixes)
    if n_expired == len(suffixes):
        return None
    return LateStarts(
        np.maximum(late.cohorts - n_expired, 0),
        late.start_rows[n_expired:],
        late.centre,
        () if h.window else tuple(sums - suffix for suffix in suffixes[n_expired:]),
    )


def add_cohort(state: StateBuffer, is_new: Mask, weight: float, mean: F64, scatter: F64) -> None:
    """Start a cohort after the rows with these moments, in which its features are constant."""
    h = state.h
    late = state.late_starts or LateStarts(np.zeros(h.n_features, np.int64), (), mean, ())
    centre = np.where(is_new, mean, late.centre)
    sums = to_sums(weight, mean - centre, scatter)
    if len(late.prefix_sums) >= get_max_cohorts(h.n_features):
        late = _merge_closest_cohorts(state, late, sums)
    state.late_starts = LateStarts(
        np.where(is_new, len(late.start_rows) + 1, late.cohorts),
        (*late.start_rows, h.n_learned),
        centre,
        () if h.window else (*late.prefix_sums, sums),
    )


def _merge_closest_cohorts(state: StateBuffer, late: LateStarts, sums: F64) -> LateStarts:
    """Treat one cohort's estimates as observed, back to the start of the previous cohort.

    The error grows with the fraction of rows that are estimated, and with the sampling error.
    """
    prefixes = [np.zeros_like(sums), *late.prefix_sums]
    weights = np.maximum([sums[0, 0] - prefix[0, 0] for prefix in prefixes], RIDGE * sums[0, 0])
    cohort = 1 + int(np.argmin((1 - weights[1:] / weights[:-1]) / np.sqrt(weights[1:])))
    suffix, is_new = sums - prefixes[cohort], late.cohorts == cohort
    if cohort > 1:
        between = prefixes[cohort] - prefixes[cohort - 1]
        is_known = (state.get_vector(state.h.is_observed) > 0) & (late.cohorts < cohort)
        if not _is_empty(suffix, sums):
            size = state.h.n_learned - late.start_rows[cohort - 1]
            fill_by_regression(between, suffix, is_known, is_new, size)
        else:
            between[1:][is_new] = between[:, 1:][:, is_new] = 0
        prefixes[cohort - 1] = prefixes[cohort] - between
    del prefixes[cohort]
    return LateStarts(
        late.cohorts - (late.cohorts >= cohort),
        late.start_rows[: cohort - 1] + late.start_rows[cohort:],
        late.centre,
        tuple(prefixes[1:]),
    )


def count_recent_rows(state: StateBuffer) -> int:
    """Return the number of rows learned since the latest cohort started, or since the first row."""
    late = state.late_starts
    return int(state.h.n_learned - (late.start_rows[-1] if late else 0))
