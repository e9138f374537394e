"""Row weights from event time, the sliding window and the robust option."""

import math
from typing import Any

from stream_pca.jit.compiler import kernel
from stream_pca.model.kernels.pointers import get_pointer
from stream_pca.model.kernels.vectors import set_scaled

# A row further ahead of the clock advances it only if the next row confirms the jump.
_JUMP_HALF_LIVES = 5.0
_VERY_LATE_HALF_LIVES = 20.0
# Age is capped at this value, which keeps every weight above zero.
MAX_AGE_HALF_LIVES = 300.0
# After this many on-time rows, very late rows can no longer set the clock back.
_MIN_ON_TIME_ROWS = 8


@kernel
def confirms_time_jump(h: Any, time_ms: float) -> bool:
    return bool(
        h.has_pending_time_jump and time_ms >= h.pending_jump_ms - _JUMP_HALF_LIVES * h.half_life_ms
    )


@kernel
def compute_time_weight(h: Any, time_ms: float) -> float:
    if not h.n_learned:
        h.clock_ms = time_ms
    lead = (time_ms - h.clock_ms) / h.half_life_ms
    h.has_pending_time_jump = lead > _JUMP_HALF_LIVES
    if h.has_pending_time_jump:
        h.pending_jump_ms = time_ms
        set_scaled(get_pointer(h, h.pending_jump_row), get_pointer(h, h.row), 1.0, h.n_features)
        return float(h.row_weight)
    if lead < -_VERY_LATE_HALF_LIVES:
        h.n_very_late += 1
        if h.n_on_time < _MIN_ON_TIME_ROWS and h.n_very_late >= h.n_on_time:
            h.clock_ms, h.n_on_time, h.n_very_late = time_ms, 1, 0
            return float(h.row_weight)
    else:
        h.n_on_time += 1
        h.n_very_late = 0
    weight: float = h.row_weight * 2.0 ** max(lead, -MAX_AGE_HALF_LIVES)
    if lead > 0.0:
        h.clock_ms, h.row_weight = time_ms, weight
        # In a slow stream, a resynchronization scheduled by row count would come too late.
        h.resync_requested |= weight > 8.0
    return weight


@kernel
def slide_window(h: Any) -> None:
    """Write the row to the ring buffer; request resynchronization if it evicts a dominant row."""
    ring_row = get_pointer(h, h.ring + h.n_learned % h.window * h.n_features)
    if h.n_learned >= h.window:
        origin, mean, squares = (
            get_pointer(h, h.origin),
            get_pointer(h, h.mean),
            get_pointer(h, h.squares),
        )
        threshold = min(0.3, 0.05 + 25.0 / h.window) / h.row_weight
        n_dominated = 0
        for j in range(h.n_features):
            n_dominated += ((ring_row[j] - origin[j]) - mean[j]) ** 2 > threshold * squares[j]
        h.resync_requested |= n_dominated > 0
    set_scaled(ring_row, get_pointer(h, h.row), 1.0, h.n_features)


@kernel
def bound_influence(h: Any, t2: float, spe: float) -> float:
    """Shrink a row beyond `t2_bound` or `spe_bound` towards the centre, and return the factor.

    An isolated outlier is shrunk more the further out it is. If over 30% of recent rows exceed the
    bounds, the process has changed, so rows are shrunk only to the bound and the model can adapt.
    """
    excess = max(t2 / h.t2_bound, spe / h.spe_bound)
    h.bounded_fraction += ((excess > 1.0) - h.bounded_fraction) / 32.0
    if not excess > 1.0:
        return 1.0
    factor = 1.0 / (math.sqrt(excess) if h.bounded_fraction > 0.3 else excess)
    row, origin, mean = get_pointer(h, h.row), get_pointer(h, h.origin), get_pointer(h, h.mean)
    for j in range(h.n_features):
        centre = h.center * (origin[j] + mean[j])
        row[j] = centre + factor * (row[j] - centre)
    return factor
