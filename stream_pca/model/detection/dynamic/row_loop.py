"""The compiled loop that scores each row, updates the alarms' counters, and learns the row."""

import math
from typing import Any

from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel, types
from stream_pca.model.constants import ANOMALY_SCORE, MAX_MAGNITUDE, OUTLIER
from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.counters import (
    count_drift_evidence,
    count_fault_evidence,
    count_runs,
    get_alarm,
)
from stream_pca.model.detection.dynamic.histograms import count_level, get_chart_header
from stream_pca.model.detection.dynamic.row_checks import (
    is_mostly_missing,
    mask_stuck_values,
    rescale_constant_features,
)
from stream_pca.model.kernels.lanes import load, store
from stream_pca.model.kernels.layout import LANES
from stream_pca.model.kernels.pointers import (
    Pointer,
    acquire_gil,
    get_pointer,
    release_gil,
)
from stream_pca.model.kernels.vectors import add_scaled, dot, dot_four_rows, set_scaled

_MIN_STATISTIC, _MAX_STATISTIC = 1e-3, 1e300
_MAX_LOG_SCORE = 690.0
_MAX_BIAS_STEP = 5.0  # bounds the influence of a spike on `bias`
_IMPUTATION_SWEEPS = 8
_MAX_IMPUTED_Z = 8.0  # an imputed value feeds later predictions, which could diverge
_RELEASE_GIL_MIN_VALUES = 8192

_get_triangle_offset = inlined_kernel(layout.get_triangle_offset)


@kernel
def _shift_lagged_row(h: Any, source: Pointer) -> None:
    """Make `source` the newest row. A missing value starts from the feature's previous one."""
    d, row, origin = h.n_features, get_pointer(h, h.lagged_row), get_pointer(h, h.origin)
    if h.n_unobserved:
        for j in range(d):
            if math.isnan(origin[j]) and not math.isnan(source[j]):
                origin[j] = source[j]
                h.n_unobserved -= 1
    for lag in range(h.n_lags, 0, -1):
        set_scaled(get_pointer(row, lag * d), get_pointer(row, (lag - 1) * d), 1.0, d)
    for j in range(d):
        value = source[j] - origin[j]
        row[j] = row[j] if math.isnan(value) else value


@kernel
def _impute_row(h: Any, weights: Pointer, marginal: Pointer, source: Pointer, sweeps: int) -> None:
    """Minimize the residual over the missing values, by coordinate descent."""
    d, row, residual = h.n_features, get_pointer(h, h.lagged_row), get_pointer(h, h.residual)
    for _ in range(sweeps):
        for j in range(d):
            if not math.isnan(source[j]) or not marginal[d + j]:
                continue
            product = norm = 0.0
            for i in range(d):
                weight = weights[i * h.stride + j]
                product += weight * residual[i]
                norm += weight * weight
            value, bound = row[j] - product / norm, _MAX_IMPUTED_Z / marginal[d + j]
            if not math.isfinite(value):
                continue
            step = min(max(value, marginal[j] - bound), marginal[j] + bound) - row[j]
            row[j] += step
            for i in range(d):
                residual[i] += step * weights[i * h.stride + j]


@kernel
def _compute_log_statistic(
    h: Any, weights: Pointer, marginal: Pointer, source: Pointer, n_missing: int
) -> float:
    """Fill `residual`, and return the logarithm of its squared length."""
    d, row, residual = h.n_features, get_pointer(h, h.lagged_row), get_pointer(h, h.residual)
    for i in range(0, d - 3, 4):
        rows = get_pointer(weights, i * h.stride)
        dot_four_rows(rows, h.stride, row, h.stride, get_pointer(residual, i))
    for i in range(d - d % 4, d):
        residual[i] = dot(get_pointer(weights, i * h.stride), row, h.stride)
    if n_missing:
        _impute_row(h, weights, marginal, source, 1 if n_missing == 1 else _IMPUTATION_SWEEPS)
    statistic = dot(residual, residual, d) * d / (d - n_missing)
    return math.log(statistic + _MIN_STATISTIC if statistic < _MAX_STATISTIC else _MAX_STATISTIC)


@kernel
def _update_bias(h: Any) -> float:
    """Smooth `residual` into `bias`, and return the largest magnitude in `bias`."""
    bias, residual = get_pointer(h, h.bias), get_pointer(h, h.residual)
    max_bias = 0.0
    for j in range(h.n_features):
        value = residual[j] if residual[j] < _MAX_BIAS_STEP else _MAX_BIAS_STEP
        bias[j] += layout.BIAS_WEIGHT * (max(value, -_MAX_BIAS_STEP) - bias[j])
        max_bias = max(max_bias, abs(bias[j]))
    return max_bias


@kernel
def _add_block_to_moments(h: Any) -> None:
    """One pass adds four rows, in whole lanes. Entries above the diagonal are unused."""
    block, stride = get_pointer(h, h.block), h.stride
    for i in range(h.n_features * (h.n_lags + 1) + 1):
        target = get_pointer(h, h.moments + _get_triangle_offset(i))
        a, b, c, d = block[i], block[stride + i], block[2 * stride + i], block[3 * stride + i]
        for j in range(0, i + 1, LANES):
            total = load(target, j) + a * load(block, j) + b * load(block, stride + j)
            store(
                target, j, total + c * load(block, 2 * stride + j) + d * load(block, 3 * stride + j)
            )
    h.n_blocked = 0


@kernel
def _add_imputation_variance(h: Any, moments: Pointer, source: Pointer) -> None:
    d = h.n_features
    for j in range(d):
        if not math.isnan(source[j]):
            continue
        get_pointer(h, h.missing_weights)[j] += 1.0
        # Imputed values vary less than readings, by their conditional variance.
        weights, precision = get_pointer(h, h.adaptive_weights), 0.0
        for i in range(d):
            precision += weights[i * h.stride + j] ** 2
        for lag in range(h.n_lags + 1 if precision else 0):
            moments[_get_triangle_offset(lag * d + j) + lag * d + j] += 1.0 / precision


@kernel
def _learn_row(h: Any, source: Pointer, n_missing: int) -> None:
    block_row = get_pointer(h, h.block + h.n_blocked * h.stride)
    set_scaled(block_row, get_pointer(h, h.lagged_row), 1.0, h.stride)
    h.n_blocked += 1
    if h.n_blocked == layout.BLOCK_ROWS:
        _add_block_to_moments(h)
    if n_missing:
        _add_imputation_variance(h, get_pointer(h, h.moments), source)
    if not h.has_limit or _get_adaptive_excess(h) <= 0.0:  # a fault must not raise the limit
        count_level(h)
    h.rows_until_refit -= 1
    if h.rows_until_refit <= 0:
        h.pending |= layout.REFIT_DUE


@kernel
def _get_adaptive_excess(h: Any) -> float:
    if h.learning:
        return float(h.adaptive_level - (h.recent_median + h.n_spreads * h.recent_spread))
    return float(h.adaptive_level - (h.adaptive_median + h.n_spreads * h.adaptive_spread))


@kernel
def _get_log_score(h: Any) -> float:
    """Use the baseline predictor if it fits clearly better: a return to it is no fault."""
    excess = _get_adaptive_excess(h)
    if h.baseline_level < h.adaptive_level - h.baseline_spread:
        excess = min(excess, h.baseline_level - h.baseline_limit)
    return min(excess, _MAX_LOG_SCORE)


@kernel
def _route_row(h: Any, source: Pointer, n_missing: int) -> None:
    """Learn a row that fits the adaptive predictor. Collect a run of others in `fault_moments`."""
    is_faulty = get_alarm(h, layout.FAULT_INDEX)[layout.RAISED] != 0.0
    if h.learning == layout.LEARN_ALL or not (is_faulty or _get_adaptive_excess(h) > 0.0):
        _learn_row(h, source, n_missing)
        if h.n_fault_rows:
            h.pending |= layout.FAULT_ROWS_OBSOLETE
        return
    row, moments = get_pointer(h, h.lagged_row), get_pointer(h, h.fault_moments)
    for i in range(h.n_features * (h.n_lags + 1) + 1):
        add_scaled(get_pointer(moments, _get_triangle_offset(i)), row, row[i], (i + LANES) & -LANES)
    if n_missing:
        _add_imputation_variance(h, moments, source)
    h.n_fault_rows += 1
    if h.n_fault_rows >= layout.ABSORB_ROWS:
        h.pending |= layout.ABSORB_DUE


@kernel
def _process_row(h: Any, source: Pointer, time_ms: float) -> float:
    """Return the log anomaly score, or without a limit the row's log statistic. NaN if rejected."""
    d, n_missing, n_too_large = h.n_features, 0, 0
    for j in range(d):
        n_missing += math.isnan(source[j])
        n_too_large += abs(source[j]) > MAX_MAGNITUDE
    if n_too_large:
        return math.nan
    count_runs(h, source, time_ms)
    if n_missing and is_mostly_missing(h, source):
        return math.nan
    entry = get_pointer(h, h.history + h.n_rows % layout.HISTORY_ROWS * (d + 1))
    set_scaled(entry, source, 1.0, d)
    entry[d] = time_ms
    h.n_rows += 1
    h.n_consecutive += 1
    n_stuck = mask_stuck_values(h, source)
    if n_stuck:
        source, n_missing = get_pointer(h, h.masked_row), n_missing + n_stuck
    _shift_lagged_row(h, source)
    if h.has_constants:
        rescale_constant_features(h)
    if h.n_consecutive <= h.n_lags:
        return _get_log_score(h) if h.has_limit else math.nan
    max_bias = 0.0
    if h.has_limit:
        weights, marginal = get_pointer(h, h.baseline_weights), get_pointer(h, h.baseline_marginal)
        statistic = _compute_log_statistic(h, weights, marginal, source, n_missing)
        h.baseline_level += layout.EWMA_WEIGHT * (statistic - h.baseline_level)
        max_bias = _update_bias(h)
    weights, marginal = get_pointer(h, h.adaptive_weights), get_pointer(h, h.adaptive_marginal)
    statistic = _compute_log_statistic(h, weights, marginal, source, n_missing)
    h.adaptive_level += layout.EWMA_WEIGHT * (statistic - h.adaptive_level)
    if not h.has_limit:
        if h.learning:
            _learn_row(h, source, n_missing)
        return statistic
    log_score = _get_log_score(h)
    count_fault_evidence(h, math.exp(log_score) > 1.0, time_ms)
    count_drift_evidence(h, max_bias, time_ms)
    if h.learning:
        _route_row(h, source, n_missing)
    return log_score


@entry_point(
    types.int64(
        types.float64[::1],
        types.Array(types.float64, 2, "C", readonly=True),
        types.Array(types.int64, 1, "A", readonly=True),
        types.float64[:, ::1],
        types.int64,
        types.int64,
    ),
    nogil=False,
)
def process_rows(state: Any, rows: Any, times_ms: Any, out: Any, start: int, stop: int) -> int:
    """Process rows[start:stop] up to the first that sets `pending`. Return the next index.

    `out` is a `ScoreBatch.matrix`, or has no rows. Without a limit, its anomaly score column
    receives each row's log statistic. `times_ms` may be empty. No shape is checked.
    """
    h, index = get_chart_header(state), start
    thread_state = release_gil() if (stop - start) * h.n_features >= _RELEASE_GIL_MIN_VALUES else 0
    while index < stop and not h.pending:
        time_ms = float(times_ms[index]) if index < len(times_ms) else 0.0
        value = _process_row(h, get_pointer(rows, index * h.n_features), time_ms)
        if index < len(out):
            result = get_pointer(out, index * out.shape[1])
            score = math.exp(value) if h.has_limit else value
            result[ANOMALY_SCORE] = score
            result[OUTLIER] = -1.0 if math.isnan(score) else 1.0 * (score > 1.0)
        index += 1
    if thread_state:
        acquire_gil(thread_state)
    return index
