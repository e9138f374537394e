"""Counts consecutive outlier flags, so that a row loop can pause when a run is complete.

The counters belong to the caller, an `AlarmRule`, which decides what a complete run means. Pausing
after every row to count in Python would cost more than scoring the row.
"""

from typing import Any

# Indices in the float64 array of counters.
AWAITS_NORMAL = 0  # 1 if a run of normal rows is awaited, 0 if a run of outliers
REQUIRED_LENGTH = 1
OUTLIER_RUN = 2
NORMAL_RUN = 3
N_OUTLIERS = 4  # since the start of the awaited or last completed run of outliers
FIRST_OUTLIER_MS = 5  # the times of the first and the latest of those outliers
LAST_OUTLIER_MS = 6
CONTRIBUTIONS = 8  # n_features sums over those outliers, then the latest outlier's values


def count_flag(counters: Any, is_outlier: bool, n_features: int, time_ms: float = 0.0) -> bool:
    """Count one row, and return whether the awaited run is complete. Runs compiled or in Python.

    For an outlier, the caller then adds its contributions and stores its values.
    """
    if is_outlier:
        if not counters[AWAITS_NORMAL] and not counters[OUTLIER_RUN]:
            counters[N_OUTLIERS], counters[FIRST_OUTLIER_MS] = 0.0, time_ms
            for j in range(n_features):
                counters[CONTRIBUTIONS + j] = 0.0
        counters[N_OUTLIERS] += 1.0
        counters[LAST_OUTLIER_MS] = time_ms
        counters[OUTLIER_RUN] += 1.0
        counters[NORMAL_RUN] = 0.0
    else:
        counters[OUTLIER_RUN] = 0.0
        counters[NORMAL_RUN] += 1.0
    run_length = counters[NORMAL_RUN] if counters[AWAITS_NORMAL] else counters[OUTLIER_RUN]
    return bool(run_length >= counters[REQUIRED_LENGTH])
