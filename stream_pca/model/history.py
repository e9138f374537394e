"""Periods of event time, at whose ends a model is recorded."""

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_result import I64

NO_TIME = -(2**63)


def find_period_starts(times_ms: I64, latest_ms: int, period_ms: int) -> NDArray[np.intp]:
    """Return the index of each row whose period is later than that of every row before it.

    Periods are aligned to the Unix epoch. `latest_ms` is the latest time before these rows.
    """
    periods = np.maximum.accumulate(np.concatenate([[latest_ms], times_ms])) // period_ms
    return np.flatnonzero(periods[1:] > periods[:-1])
