"""The compiled loop that validates and scores each row, and appends it to the pending block."""

import math
from typing import Any

import numba
import numpy as np

from stream_pca.jit.compiler import entry_point, kernel, types
from stream_pca.model import constants
from stream_pca.model.backends.low_rank.products import add_scaled_row
from stream_pca.model.kernels import run_counters

# The loop's mutable scalars. Each is stored under its name.
COUNTERS = np.dtype(
    [
        ("n_learned", "i8"),
        ("n_pending", "i8"),  # rows in the pending block
        ("n_in_sketch", "i8"),  # n_learned at the end of the last block
        ("n_statistics", "i8"),  # rows ever written to the ring of T² and SPE values
        ("n_on_time", "i8"),
        ("n_very_late", "i8"),
        ("frozen", "i8"),
        ("only_baseline", "i8"),
        ("has_limits", "i8"),
        ("t2_limit", "f8"),
        ("spe_limit", "f8"),
        ("elapsed", "f8"),  # half-lives since the last block
        ("clock_ms", "f8"),
        ("previous_time_ms", "f8"),
    ]
)
# Values that are constant within a block.
PARAMETERS = np.dtype(
    [
        ("max_rows", "i8"),
        ("max_values", "i8"),
        ("baseline_rows", "i8"),
        ("n_scores", "i8"),  # 0 during warm-up
        ("only_normal", "i8"),
        ("half_life_rows", "f8"),
        ("half_life_ms", "f8"),
        ("mean_square", "f8"),
    ]
)

BLOCK_HALF_LIVES = 0.25  # a block ends once it spans this age, so that scores follow a change
MIN_BLOCK_ROWS = 16
MAX_AGE_HALF_LIVES = 300.0
_JUMP_HALF_LIVES, _VERY_LATE_HALF_LIVES, _MIN_ON_TIME_ROWS = 5.0, 20.0, 8
_CANCELLATION_RTOL = 1e-14
_MAX_STATISTIC = 1e300
_MAX_LIMIT_GROWTH = 1.5  # for each block, so that a burst of outliers does not hide the next

_count_flag = kernel(run_counters.count_flag)


def _build_input_type(dtype: Any) -> Any:
    return types.Array(dtype, 1, "C", readonly=True)


def _build_signature(basis_dtype: Any) -> Any:
    f8, i4, i8 = types.float64, types.int32, types.int64
    floats, integers = _build_input_type(f8), _build_input_type(i8)
    from_dtype: Any = numba.from_dtype
    return types.Tuple([i8, types.boolean])(
        from_dtype(COUNTERS)[::1],
        from_dtype(PARAMETERS)[::1],
        types.Tuple([basis_dtype[:, ::1], f8[::1], f8[::1], f8[::1]]),
        types.Tuple([f8[::1], i4[::1], i8[::1], f8[::1], f8[::1]]),
        f8[:, ::1],
        types.Tuple([floats, _build_input_type(i4), integers]),
        *(floats, integers, floats, f8[:, ::1], i8, i8),
    )


@entry_point(types.boolean(types.float64[::1], types.boolean, types.int64, types.float64))
def count_flag(counters: Any, is_outlier: bool, n_features: int, time_ms: float) -> bool:
    return _count_flag(counters, is_outlier, n_features, time_ms)


@kernel
def _copy_row(source: Any, row: int, markers: Any, d: int, data: Any, indices: Any) -> Any:
    """Copy a row's non-zero values, with NaN for a marker. Return status, length and NaN count."""
    values, columns, indptr = source
    is_dense = len(indptr) == 0
    first, last = (row * d, row * d + d) if is_dense else (indptr[row], indptr[row + 1])
    length = n_missing = 0
    for entry in range(first, last):
        value = values[entry]
        if value == 0.0:
            continue
        for marker in markers:
            if value == marker:
                value = math.nan
        if math.isnan(value):
            n_missing += 1
        elif abs(value) > constants.MAX_MAGNITUDE:
            return constants.TOO_LARGE, 0, 0
        data[length], indices[length] = value, entry - first if is_dense else columns[entry]
        length += 1
    return constants.MOSTLY_MISSING if 2 * n_missing > d else constants.ACCEPTED, length, n_missing


@kernel
def _project_row(data: Any, indices: Any, model: Any, mean_square: float, scores: Any) -> float:
    """Write the centred row's coordinates to `scores`, and return its squared length."""
    basis, mean, mean_scores = model[0], model[1], model[2]
    if 2 * len(data) > len(mean):  # centre each value, because the mean can dwarf the variance
        scores[:] = 0.0
        square, entry = 0.0, 0
        for j in range(len(mean)):
            value = -mean[j]
            if entry < len(data) and indices[entry] == j:
                value = 0.0 if math.isnan(data[entry]) else value + data[entry]
                entry += 1
            square += value * value
            add_scaled_row(scores, value, basis[j])
        return square
    for i in range(len(scores)):
        scores[i] = -mean_scores[i]
    square = mean_square
    for entry in range(len(data)):
        j = indices[entry]
        value = mean[j] if math.isnan(data[entry]) else data[entry]
        square += value * (value - 2 * mean[j])
        add_scaled_row(scores, value, basis[j])
    return square if square > _CANCELLATION_RTOL * mean_square else 0.0


@kernel
def _advance_clock(c: Any, time_ms: float, half_life_ms: float) -> float:
    """Return the row's age in half-lives. One wrong timestamp, even the first, erases nothing."""
    if not c.n_learned:
        c.clock_ms = c.previous_time_ms = time_ms
    lead = (time_ms - c.clock_ms) / half_life_ms
    if lead < -_VERY_LATE_HALF_LIVES:
        c.n_very_late += 1
        if c.n_on_time < _MIN_ON_TIME_ROWS and c.n_very_late >= c.n_on_time:
            c.clock_ms, c.n_on_time, c.n_very_late, lead = time_ms, 1, 0, 0.0
    else:
        c.n_on_time, c.n_very_late = c.n_on_time + 1, 0
    is_confirmed = time_ms - c.previous_time_ms <= _JUMP_HALF_LIVES * half_life_ms
    if lead > 0 and (lead <= _JUMP_HALF_LIVES or is_confirmed):
        c.clock_ms, c.elapsed = time_ms, c.elapsed + min(lead, MAX_AGE_HALF_LIVES)
    c.previous_time_ms = time_ms
    return float(max(-lead, 0.0))


@entry_point([_build_signature(types.float32), _build_signature(types.float64)])
def process_rows(
    counters: Any,
    parameters: Any,
    model: Any,
    pending: Any,
    statistics: Any,
    source: Any,
    markers: Any,
    times_ms: Any,
    weights: Any,
    out: Any,
    start: int,
    stop: int,
) -> tuple[int, bool]:
    """Process rows until the block is full. Return the next row's index, and whether it is full.

    `model` is (basis, mean, the mean's coordinates, variances), `pending` is a `PendingBlock`, and
    `source` is CSR (data, indices, indptr), with an empty indptr for a flattened dense matrix.
    `weights` may be empty. An `out` of one row is reused for every row.
    """
    c, p, variances = counters[0], parameters[0], model[3]
    data, indices, indptr, row_weights, positions = pending
    for row in range(start, stop):
        result, offset = out[row if len(out) > 1 else 0], indptr[c.n_pending]
        status, length, n_missing = _copy_row(
            source, row, markers, len(model[1]), data[offset:], indices[offset:]
        )
        result[constants.STATUS], result[constants.N_LEARNED] = status, c.n_learned
        result[constants.N_SCORES], result[constants.OUTLIER] = 0, -1
        result[constants.T2] = result[constants.SPE] = result[constants.ANOMALY_SCORE] = math.nan
        result[constants.N_IMPUTED] = n_missing if status == constants.ACCEPTED else 0
        weight = weights[row] if len(weights) else 1.0
        if status != constants.ACCEPTED or weight == 0:
            continue
        end = offset + length
        if p.n_scores:
            scores = result[constants.SCORES : constants.SCORES + p.n_scores]
            scores[len(variances) :] = 0.0
            scores = scores[: len(variances)]
            square = _project_row(
                data[offset:end], indices[offset:end], model, p.mean_square, scores
            )
            t2 = 0.0
            for i in range(len(variances)):
                if variances[i] > 0:
                    t2 += scores[i] * scores[i] / variances[i]
                    square -= scores[i] * scores[i]
            t2, spe = min(t2, _MAX_STATISTIC), min(max(square, 0.0), _MAX_STATISTIC)
            result[constants.N_SCORES] = p.n_scores
            result[constants.T2], result[constants.SPE] = t2, spe
            if c.has_limits:
                ratio = min(max(t2 / c.t2_limit, spe / c.spe_limit), _MAX_STATISTIC)
                result[constants.ANOMALY_SCORE], result[constants.OUTLIER] = ratio, ratio > 1
                if p.only_normal and ratio > 1:
                    continue
                t2 = min(t2, _MAX_LIMIT_GROWTH * c.t2_limit)
                spe = min(spe, _MAX_LIMIT_GROWTH * c.spe_limit)
            # A sample of only normal rows would shrink the limits with every block.
            if not c.frozen and not (p.only_normal and c.has_limits):
                index = c.n_statistics % len(statistics)
                statistics[index, 0], statistics[index, 1] = t2, spe
                c.n_statistics += 1
        if c.frozen:
            continue
        age = 0.0
        if p.half_life_ms:
            age = _advance_clock(c, float(times_ms[row]), p.half_life_ms)
        elif p.half_life_rows:
            c.elapsed += 1 / p.half_life_rows
        row_weights[c.n_pending], positions[c.n_pending] = weight, c.elapsed - age
        c.n_pending += 1
        c.n_learned += math.ceil(weight)
        indptr[c.n_pending] = end
        if (
            c.n_pending >= p.max_rows
            or end >= p.max_values
            or (c.elapsed >= BLOCK_HALF_LIVES and c.n_pending >= MIN_BLOCK_ROWS)
            or (
                not c.has_limits
                and c.n_learned - math.ceil(weight) < p.baseline_rows <= c.n_learned
            )
        ):
            return row + 1, True
    return stop, False
