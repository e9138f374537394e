"""Compiled alarm rules. Each sets a bit of `pending` when its alarm needs a transition."""

import math
from typing import Any

from stream_pca.jit.compiler import inlined_kernel, kernel
from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.layout import (
    COUNT,
    DRIFT_INDEX,
    FAULT_INDEX,
    N_OUTLIERS,
    RAISED,
    RUN_FLAG,
    RUN_LENGTH,
    RUN_LIMIT,
    RUN_START_MS,
    START_MS,
    START_ROW,
)
from stream_pca.model.kernels.pointers import Pointer, get_pointer
from stream_pca.model.kernels.vectors import set_scaled

_FAULT_REVIEW_ROWS, _DRIFT_REVIEW_ROWS = 32, 128


@inlined_kernel
def get_alarm(h: Any, index: int) -> Pointer:
    return get_pointer(h, h.alarms + index * layout.ALARM_LENGTH)


@kernel
def _follow_alarm(h: Any, index: int, is_bad: bool, time_ms: float, review_rows: int) -> None:
    """Record the start of a possible alarm, and request reviews of a raised one."""
    alarm = get_alarm(h, index)
    if not alarm[RAISED] and not alarm[COUNT]:
        if not is_bad:
            return
        alarm[START_ROW], alarm[START_MS], alarm[N_OUTLIERS] = h.n_rows - 1, time_ms, 0.0
    alarm[N_OUTLIERS] += is_bad
    age = h.n_rows - int(alarm[START_ROW])
    if age == layout.ONSET_ROWS and not alarm[RAISED]:
        length = layout.HISTORY_ROWS * (h.n_features + 1)
        onset_history = get_pointer(h, h.onset_histories + index * length)
        set_scaled(onset_history, get_pointer(h, h.history), 1.0, length)
    if alarm[RAISED] and is_bad and age % review_rows == 0:
        h.pending |= 1 << (layout.REVIEW_SHIFT + index)


@kernel
def count_fault_evidence(h: Any, is_outlier: bool, time_ms: float) -> None:
    """Raise after `raise_after` consecutive outliers; clear after `clear_after` normal rows."""
    _follow_alarm(h, FAULT_INDEX, is_outlier, time_ms, _FAULT_REVIEW_ROWS)
    alarm = get_alarm(h, FAULT_INDEX)
    is_raised = alarm[RAISED] != 0.0
    alarm[COUNT] = 0.0 if is_outlier == is_raised else alarm[COUNT] + 1.0
    if alarm[COUNT] >= (h.clear_after if is_raised else h.raise_after):
        alarm[RAISED], alarm[COUNT] = not is_raised, 0.0
        h.pending |= 1 << FAULT_INDEX


@kernel
def count_drift_evidence(h: Any, max_bias: float, time_ms: float) -> None:
    """Count up for a row off the baseline and down for others. Raise at the top; clear at zero."""
    alarm = get_alarm(h, DRIFT_INDEX)
    if alarm[RAISED]:  # lower limits, so that a marginal cause keeps the alarm raised
        is_bad = h.baseline_level > h.drift_clear_limit or 1.5 * max_bias > h.bias_limit
    else:
        is_bad = h.baseline_level > h.baseline_limit or max_bias > h.bias_limit
    _follow_alarm(h, DRIFT_INDEX, is_bad, time_ms, _DRIFT_REVIEW_ROWS)
    alarm[COUNT] = min(max(alarm[COUNT] + (1.0 if is_bad else -1.0), 0.0), layout.DRIFT_ROWS)
    if alarm[COUNT] == (0.0 if alarm[RAISED] else layout.DRIFT_ROWS):
        alarm[RAISED] = not alarm[RAISED]
        h.pending |= 1 << DRIFT_INDEX


@kernel
def _flag_long_runs(h: Any, runs: Pointer, index: int) -> None:
    d = h.n_features
    lengths, limits = get_pointer(runs, RUN_LENGTH * d), get_pointer(runs, RUN_LIMIT * d)
    if not h.has_limit:
        for j in range(d):
            limits[j] = max(limits[j], lengths[j])
        return
    flags, n_changed = get_pointer(runs, RUN_FLAG * d), 0
    for j in range(d):
        n_changed += (lengths[j] >= limits[j]) != (flags[j] != 0.0)
    if n_changed:
        h.pending |= 1 << index


@kernel
def count_runs(h: Any, source: Pointer, time_ms: float) -> None:
    """Extend or restart each feature's run of equal values and its run of missing values."""
    d, last_values = h.n_features, get_pointer(h, h.last_values)
    stuck, missing = get_pointer(h, h.stuck_runs), get_pointer(h, h.missing_runs)
    for j in range(d):
        if math.isnan(source[j]):
            if not missing[RUN_LENGTH * d + j]:
                missing[RUN_START_MS * d + j] = time_ms
            missing[RUN_LENGTH * d + j] += 1.0
            continue
        missing[RUN_LENGTH * d + j] = 0.0
        if source[j] == last_values[j]:
            stuck[RUN_LENGTH * d + j] += 1.0
        else:
            stuck[RUN_LENGTH * d + j], stuck[RUN_START_MS * d + j] = 1.0, time_ms
            last_values[j] = source[j]
    _flag_long_runs(h, stuck, layout.STUCK_INDEX)
    _flag_long_runs(h, missing, layout.MISSING_INDEX)
