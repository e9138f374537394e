"""Compiled handling of a row's missing, stuck and formerly constant values."""

import math
from typing import Any

from stream_pca.jit.compiler import kernel
from stream_pca.model.detection.dynamic import layout
from stream_pca.model.kernels.pointers import Pointer, get_pointer

_MIN_RELATIVE_CHANGE, _MIN_CHANGE = 1e-6, 1e-100  # above the rounding error of float32


@kernel
def is_mostly_missing(h: Any, source: Pointer) -> bool:
    """Whether over half of the predictor's features are missing, or all features are."""
    if not h.has_limit and not h.learning:  # cross-validation, whose rows are already accepted
        return False
    inverse_scale = get_pointer(h, h.adaptive_marginal + h.n_features)
    n_values = n_included = n_included_missing = 0
    for j in range(h.n_features):
        n_values += not math.isnan(source[j])
        if inverse_scale[j]:
            n_included += 1
            n_included_missing += math.isnan(source[j])
    return n_values == 0 or 2 * n_included_missing > n_included


@kernel
def mask_stuck_values(h: Any, source: Pointer) -> int:
    """Copy `source` to `masked_row` with NaN for stuck values, and return their count.

    Return 0 if that would leave under half of the values, which are too few to impute from.
    """
    if not get_pointer(h, h.alarms + layout.STUCK_INDEX * layout.ALARM_LENGTH)[layout.RAISED]:
        return 0
    d, runs, masked = h.n_features, get_pointer(h, h.stuck_runs), get_pointer(h, h.masked_row)
    n_stuck = n_missing = 0
    for j in range(d):
        is_stuck = runs[layout.RUN_LENGTH * d + j] >= runs[layout.RUN_LIMIT * d + j]
        masked[j] = math.nan if is_stuck else source[j]
        n_stuck += is_stuck and not math.isnan(source[j])
        n_missing += math.isnan(masked[j])
    return n_stuck if 2 * n_missing <= d else 0


@kernel
def _rescale_predictor(h: Any, flags: Pointer, weights: Pointer, marginal: Pointer) -> None:
    d, row, origin = h.n_features, get_pointer(h, h.lagged_row), get_pointer(h, h.origin)
    for j in range(d):
        change = abs(row[j] - marginal[j])
        min_change = max(_MIN_RELATIVE_CHANGE * abs(origin[j] + marginal[j]), _MIN_CHANGE)
        z = change * marginal[d + j]
        if flags[j] and change > min_change and z < 1.0:
            marginal[d + j] /= z
            for i in range(h.stride):  # residual j depends on feature j alone
                weights[j * h.stride + i] /= z


@kernel
def rescale_constant_features(h: Any) -> None:
    """A constant feature has no variance, so its scale is its smallest change, and at most 1."""
    flags = get_pointer(h, h.constant_flags)
    weights, marginal = get_pointer(h, h.adaptive_weights), get_pointer(h, h.adaptive_marginal)
    _rescale_predictor(h, flags, weights, marginal)
    weights, marginal = get_pointer(h, h.baseline_weights), get_pointer(h, h.baseline_marginal)
    _rescale_predictor(h, get_pointer(flags, h.n_features), weights, marginal)
