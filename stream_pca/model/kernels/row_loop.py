"""The compiled loop that scores each row and then learns it."""

import math
from typing import Any

from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel, summing_kernel, types
from stream_pca.model import constants
from stream_pca.model.kernels import tracker
from stream_pca.model.kernels.coverage import (
    count_gaps,
    find_imputable_features,
    read_row,
    replace_unobserved_values,
)
from stream_pca.model.kernels.imputation import add_imputation_scatter, impute_missing_values
from stream_pca.model.kernels.layout import (
    CLASSIFY,
    COUNT_RUNS,
    LEARN,
    NEEDS_PRECISION,
    PHASE_BOUNDARY,
    PROJECTED,
    RESIDUALS,
    RESYNC_DUE,
    RUN_COMPLETE,
    SCORE,
    TIME_JUMPED,
    TRACK,
    WEIGHTED,
)
from stream_pca.model.kernels.pointers import (
    PLAIN,
    UPPER,
    Pointer,
    acquire_gil,
    dsyrk,
    get_header,
    get_pointer,
    release_gil,
)
from stream_pca.model.kernels.run_counters import CONTRIBUTIONS, count_flag
from stream_pca.model.kernels.scoring import (
    add_contributions,
    compute_statistics,
    write_residuals,
    write_scores,
)
from stream_pca.model.kernels.vectors import add_scaled, set_scaled
from stream_pca.model.kernels.weighting import (
    bound_influence,
    compute_time_weight,
    confirms_time_jump,
    slide_window,
)

FINISHED = -1
_MAX_ROW_WEIGHT = 2.0**100
_MAX_Z = 1e150  # keeps a sum of squares finite for any standard deviation
_MAX_ANOMALY_SCORE = 1e300  # JSON has no infinity
_MIN_SHIFT = 0.015
_RELEASE_GIL_MIN_VALUES = 8192

_count_flag = inlined_kernel(count_flag)


@kernel
def _standardize_row(h: Any) -> None:
    row, z, inverse_scale = (
        get_pointer(h, h.row),
        get_pointer(h, h.z),
        get_pointer(h, h.inverse_scale),
    )
    origin, mean = get_pointer(h, h.origin), get_pointer(h, h.mean)
    # A frozen model centres on the origin, which equals its published mean exactly.
    mean_weight = 1.0 if h.center and not h.frozen else 0.0
    for j in range(h.n_features):
        value = ((row[j] - origin[j]) - mean_weight * mean[j]) * inverse_scale[j]
        z[j] = min(max(value, -_MAX_Z), _MAX_Z)
    if h.n_starting:
        for j in range(h.n_features):
            if get_pointer(h, h.awaited_values)[j]:
                z[j] = 0.0


@kernel
def _add_to_moments(h: Any, weight: float, unit_weight: float) -> float:
    """Apply Welford's update for weight / unit_weight copies of the row, each of `unit_weight`.

    Return the scale of the row in the rank-one basis update.
    """
    d, row, origin, mean = (
        h.n_features,
        get_pointer(h, h.row),
        get_pointer(h, h.origin),
        get_pointer(h, h.mean),
    )
    fraction = weight / (h.weight + weight)
    factor = math.sqrt(h.weight * fraction)
    h.weight_pairs += 2.0 * weight * h.weight + weight * (weight - unit_weight)
    h.weight += weight
    h.weight_squares += weight * unit_weight
    h.fold_weight += weight
    h.fold_squares += weight * unit_weight
    step = get_pointer(h, h.block + h.n_blocked * d if h.block_rows else h.work)
    squares, scatter = get_pointer(h, h.squares), get_pointer(h, h.scatter)
    for j in range(d):
        deviation = (row[j] - origin[j]) - mean[j]
        mean[j] += fraction * deviation
        step[j] = factor * deviation
        squares[j] += step[j] * step[j]
    if h.keeps_scatter and h.block_rows:
        h.n_blocked += 1
        if h.n_blocked == h.block_rows:
            dsyrk((UPPER, PLAIN, d, h.n_blocked, 1.0, get_pointer(h, h.block), d, 1.0, scatter, d))
            h.n_blocked = 0
    elif h.keeps_scatter:
        for j in range(d):
            add_scaled(get_pointer(scatter, j * d), step, step[j], d)
    return factor if h.center else math.sqrt(weight)


@kernel
def _track_row(h: Any, factor: float) -> None:
    if h.buffer_rows:
        set_scaled(
            get_pointer(h, h.buffered_rows + h.n_buffered * h.n_features),
            get_pointer(h, h.z),
            factor,
            h.n_features,
        )
        h.n_buffered += 1
        if h.n_buffered < h.buffer_rows:
            return
        for i in range(h.n_buffered):
            tracker.project_row(h, get_pointer(h, h.buffered_rows + i * h.n_features))
            tracker.update_basis(h, 1.0)
        h.n_buffered = 0
    else:
        tracker.update_basis(h, factor)
    h.divisor = h.weight_pairs / h.weight


@kernel
def _scale_has_moved(h: Any) -> bool:
    squares, resync_variance = get_pointer(h, h.squares), get_pointer(h, h.resync_variance)
    divisor = h.weight_pairs / h.weight
    minimum, maximum = divisor / h.scale_tolerance, divisor * h.scale_tolerance
    n_moved = 0
    for j in range(h.n_features):
        n_moved += (squares[j] < minimum * resync_variance[j]) | (
            squares[j] > maximum * resync_variance[j]
        )
    return n_moved > 0


@summing_kernel
def _variances_have_shifted(h: Any) -> bool:
    """Detect a change beyond sampling error, which may lie in untracked directions."""
    squares, resync_variance = get_pointer(h, h.squares), get_pointer(h, h.resync_variance)
    inverse_divisor, inverse_total = h.weight / h.weight_pairs, 1.0 / h.resync_total
    squared_shift = squared_norm = 0.0
    for j in range(h.n_features):
        squared_shift += ((squares[j] * inverse_divisor - resync_variance[j]) * inverse_total) ** 2
        squared_norm += (resync_variance[j] * inverse_total) ** 2
    safety_factor = 3.0 + 40.0 / h.n_features  # a sum over few features varies more
    expected_shift = h.stationary_shift * (h.n_learned - h.last_resync)
    if h.tracks_subspace:  # it follows a change less closely, and has over 64 features
        return bool(squared_shift > squared_norm * (safety_factor - 1.0) * expected_shift)
    return bool(squared_shift > squared_norm * max(_MIN_SHIFT**2, safety_factor * expected_shift))


@kernel
def _schedule_events(h: Any) -> None:
    h.resync_tokens = min(h.resync_tokens + 1.0, h.max_resync_tokens)
    if h.standardize and _scale_has_moved(h):
        h.resync_requested = 1
    if h.stationary_shift and h.n_learned % 8 == 0 and _variances_have_shifted(h):
        h.resync_requested = 1
    if h.n_learned >= h.next_resync or h.row_weight > _MAX_ROW_WEIGHT:
        h.pending |= RESYNC_DUE
    elif h.resync_requested and h.n_scores and h.resync_tokens >= h.resync_cost:
        h.resync_tokens -= h.resync_cost
        h.pending |= RESYNC_DUE
    if h.n_learned >= h.next_phase_boundary:
        h.pending |= PHASE_BOUNDARY


@kernel
def _learn_row(
    h: Any, precision: Pointer, n_missing: int, time_ms: float, sample_weight: float
) -> float:
    if h.half_life_ms:
        weight = compute_time_weight(h, time_ms)
    else:
        if h.n_learned >= h.window:
            h.row_weight *= h.weight_growth
        weight = h.row_weight * sample_weight
    if h.window:
        slide_window(h)
    factor = _add_to_moments(h, weight, 1.0 if sample_weight > 1.0 else weight)
    if n_missing:
        add_imputation_scatter(h, precision, n_missing, weight)
    if sample_weight > 1.0:
        # Resynchronization stays scheduled by distinct rows, so weights do not add to its cost.
        n_repetitions = math.ceil(sample_weight) - 1
        h.n_learned += n_repetitions
        h.last_resync += n_repetitions
        h.next_resync += n_repetitions
    h.n_learned += 1
    _schedule_events(h)
    return factor


@kernel
def _compute_anomaly_score(h: Any, t2: float, spe: float) -> float:
    """Return the larger ratio of a statistic to its limit. A limit can be zero or infinite."""
    t2_ratio = t2 / h.t2_limit if t2 else 0.0
    spe_ratio = spe / h.spe_limit if spe else 0.0
    return float(min(max(t2_ratio, spe_ratio), _MAX_ANOMALY_SCORE))


@kernel
def _record_flag(h: Any, counters: Pointer, is_outlier: bool, time_ms: float) -> None:
    d = h.n_features
    if _count_flag(counters, is_outlier, d, time_ms):
        h.pending |= RUN_COMPLETE
    if is_outlier:
        add_contributions(h, get_pointer(counters, CONTRIBUTIONS))
        set_scaled(get_pointer(counters, CONTRIBUTIONS + d), get_pointer(h, h.row), 1.0, d)


@kernel
def _process_row(
    h: Any,
    precision: Pointer,
    counters: Pointer,
    source: Pointer,
    time_ms: float,
    result: Pointer,
    residuals: Pointer,
    mode: int,
) -> bool:
    """Return False, with the model unchanged, if an event must be handled before this row."""
    status, n_missing = read_row(h, source)
    learns = mode & LEARN != 0 and not h.frozen
    if mode & SCORE:
        result[constants.STATUS], result[constants.N_LEARNED] = status, h.n_learned
        result[constants.N_SCORES], result[constants.N_IMPUTED] = 0.0, n_missing
        result[constants.T2] = result[constants.SPE] = result[constants.ANOMALY_SCORE] = math.nan
        result[constants.OUTLIER] = -1.0
    if status != constants.ACCEPTED or mode & CLASSIFY:
        # Otherwise, no row would be accepted again after most features had ended together.
        if learns and status == constants.MOSTLY_MISSING and n_missing < h.n_features:
            count_gaps(h, False)
        return True
    if n_missing or h.n_unobserved:
        n_missing = find_imputable_features(h, learns)
    if learns and confirms_time_jump(h, time_ms):
        h.pending |= TIME_JUMPED
    if n_missing and h.n_learned >= h.precision_until:
        h.pending |= NEEDS_PRECISION
    if h.pending:
        return False
    if learns and h.n_learned < h.warmup_rows:
        warmup_row = get_pointer(h, h.warmup + h.n_learned * (h.n_features + 1))
        set_scaled(warmup_row, get_pointer(h, h.row), 1.0, h.n_features)
        warmup_row[h.n_features] = time_ms if h.half_life_ms else 0.0
    if learns and (n_missing or h.has_gaps or h.n_starting):
        count_gaps(h, True)
    if h.n_unobserved:
        replace_unobserved_values(h)
    if n_missing:
        impute_missing_values(h, precision, n_missing)
    projects = h.n_scores > 0 and mode & (SCORE | TRACK) != 0
    shrinkage = 1.0
    if projects:
        _standardize_row(h)
        is_projected = mode & PROJECTED != 0 and not (n_missing or h.n_unobserved or h.n_starting)
        if not (
            is_projected
            and tracker.reuse_projection(
                h, get_pointer(h, h.z), get_pointer(result, constants.SCORES)
            )
        ):
            tracker.project_row(h, get_pointer(h, h.z))
        t2, spe = compute_statistics(h)
        is_outlier = h.has_limits != 0 and (t2 > h.t2_limit or spe > h.spe_limit)
        if mode & SCORE:
            result[constants.N_SCORES] = h.n_scores
            result[constants.T2], result[constants.SPE] = t2, spe
            write_scores(h, get_pointer(result, constants.SCORES))
            if mode & RESIDUALS:
                write_residuals(h, residuals)
            if h.has_limits:
                result[constants.OUTLIER] = is_outlier
                result[constants.ANOMALY_SCORE] = _compute_anomaly_score(h, t2, spe)
                if mode & COUNT_RUNS:
                    _record_flag(h, counters, is_outlier, time_ms)
        learns = learns and not (is_outlier and h.only_normal != 0)
        if learns and 0 < h.warmup_rows <= h.n_learned:
            shrinkage = bound_influence(h, t2, spe)
    if learns:
        sample_weight = result[0] if mode & WEIGHTED else 1.0
        factor = _learn_row(h, precision, n_missing, time_ms, sample_weight)
        # Resynchronization takes its signs from the basis that scored last, so no score flips.
        if projects and h.updates_per_row and not h.pending & RESYNC_DUE:
            _track_row(h, factor * shrinkage)
    return True


@entry_point(
    types.int64(
        types.float64[::1],
        types.float64[::1],
        types.float64[::1],
        types.Array(types.float64, 2, "C", readonly=True),
        types.Array(types.int64, 1, "A", readonly=True),
        types.float64[:, ::1],
        types.int64,
        types.int64,
        types.int64,
    ),
    nogil=False,
)
def process_rows(
    state: Any,
    precision: Any,
    counters: Any,
    rows: Any,
    times_ms: Any,
    out: Any,
    start: int,
    stop: int,
    mode: int,
) -> int:
    """Process rows[start:stop]. Return FINISHED, or the index to resume at after `h.pending`.

    `counters` is an array as in run_counters.py, or empty. No shape is checked.
    """
    h, end = get_header(state), FINISHED
    if len(counters):
        mode |= COUNT_RUNS
    thread_state = release_gil() if (stop - start) * h.n_features >= _RELEASE_GIL_MIN_VALUES else 0
    for i in range(start, stop):
        time_ms = float(times_ms[i]) if i < len(times_ms) else 0.0
        source, result = get_pointer(rows, i * h.n_features), get_pointer(out, i * out.shape[1])
        residuals = get_pointer(result, out.shape[1] - h.n_features)
        is_processed = _process_row(
            h,
            get_pointer(precision, 0),
            get_pointer(counters, 0),
            source,
            time_ms,
            result,
            residuals,
            mode,
        )
        if h.pending:
            end = i + is_processed
            break
    if thread_state:
        acquire_gil(thread_state)
    return end
