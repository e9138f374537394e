"""Row validation, and tracking of the features that have not started or have ended."""

import math
from typing import Any

from stream_pca.jit.compiler import kernel
from stream_pca.model.constants import ACCEPTED, MAX_MAGNITUDE, MOSTLY_MISSING, TOO_LARGE
from stream_pca.model.kernels.layout import ENDED_GAP_ROWS, FEATURES_STARTED, RESYNC_DUE
from stream_pca.model.kernels.pointers import Pointer, get_pointer

# A feature that has ended expires after four half-lives.
_EXPIRY_WEIGHT_RATIO = 16.0


@kernel
def _is_unobserved(h: Any, feature: int) -> bool:
    return bool(h.n_unobserved and not get_pointer(h, h.is_observed)[feature])


@kernel
def read_row(h: Any, source: Pointer) -> tuple[int, int]:
    """Copy `source` to `row`. Return its status and its count of missing values."""
    d, row = h.n_features, get_pointer(h, h.row)
    n_invalid = 0
    for j in range(d):
        row[j] = source[j]
        n_invalid += not abs(source[j]) <= MAX_MAGNITUDE
    for i in range(h.n_sentinels):
        sentinel = get_pointer(h, h.sentinels)[i]
        for j in range(d):
            if row[j] == sentinel:
                row[j] = math.nan
                n_invalid += 1
    if not n_invalid:
        return ACCEPTED, 0
    gap_rows, awaited_values = get_pointer(h, h.gap_rows), get_pointer(h, h.awaited_values)
    n_missing = n_expected = n_expected_missing = 0
    for j in range(d):
        if abs(row[j]) > MAX_MAGNITUDE:
            return TOO_LARGE, 0
        n_missing += math.isnan(row[j])
        if gap_rows[j] < ENDED_GAP_ROWS and not awaited_values[j] and not _is_unobserved(h, j):
            n_expected += 1
            n_expected_missing += math.isnan(row[j])
    is_mostly_missing = n_missing == d or (
        2 * n_missing > d and 2 * n_expected_missing > n_expected
    )
    return (MOSTLY_MISSING if is_mostly_missing else ACCEPTED), n_missing


@kernel
def find_imputable_features(h: Any, learns: bool) -> int:
    """Fill `missing_indices` and return their count. Report the first value of any feature."""
    row, count = get_pointer(h, h.row), 0
    for j in range(h.n_features):
        if _is_unobserved(h, j):
            if learns and not math.isnan(row[j]):
                h.pending |= FEATURES_STARTED
        elif math.isnan(row[j]):
            get_pointer(h, h.missing_indices)[count] = j
            count += 1
    return count


@kernel
def replace_unobserved_values(h: Any) -> None:
    """Give each unobserved feature the constant value that the moments assume."""
    for j in range(h.n_features):
        if _is_unobserved(h, j):
            get_pointer(h, h.row)[j] = get_pointer(h, h.origin)[j] + get_pointer(h, h.mean)[j]


@kernel
def count_gaps(h: Any, is_accepted: bool) -> None:
    """Count the row's gaps and values. Request resynchronization if a feature joins or expires."""
    row, awaited_values = get_pointer(h, h.row), get_pointer(h, h.awaited_values)
    gap_rows, gap_row_weight = get_pointer(h, h.gap_rows), get_pointer(h, h.gap_row_weight)
    h.has_gaps, is_due = 0, False
    for j in range(h.n_features):
        if _is_unobserved(h, j):
            continue
        if not math.isnan(row[j]):
            gap_rows[j] = gap_row_weight[j] = 0.0
            if is_accepted and awaited_values[j] > 1.0:
                awaited_values[j] -= 1.0
                is_due |= awaited_values[j] == 1.0
            continue
        if not gap_rows[j]:
            gap_row_weight[j] = h.row_weight
        gap_rows[j] += 1.0
        h.has_gaps = 1
        if h.window:
            is_forgotten = gap_rows[j] >= h.window
        else:
            is_forgotten = h.row_weight > _EXPIRY_WEIGHT_RATIO * gap_row_weight[j]
        if is_accepted and is_forgotten and gap_rows[j] >= ENDED_GAP_ROWS:
            gap_row_weight[j], is_due = -1.0, True
    if is_due:
        h.pending |= RESYNC_DUE
