"""Compiled histograms of the smoothed log statistic, whose quantiles give the limit.

Bins widen away from `histogram_center`, so that a fixed number covers any range.
"""

import math
from typing import Any

from stream_pca.jit.compiler import entry_point, kernel, types
from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.layout import N_BINS
from stream_pca.model.kernels.pointers import Pointer, create_header_getter, get_pointer

UPPER_QUANTILE = 0.84  # one standard deviation above the median; a dirty tail cannot move it
_RECENT_ROWS = 300.0  # the memory of `recent_histogram`
_RECENT_UPDATE_ROWS = 32
_MAX_POSITION = 0.995

get_chart_header = create_header_getter(layout.ChartHeader)


@kernel
def _find_quantile(h: Any, counts: Pointer, rank: float) -> float:
    index = 0
    while index < N_BINS - 1 and rank > counts[index]:
        rank -= counts[index]
        index += 1
    fraction = min(rank / counts[index], 1.0) if counts[index] > 0.0 else 0.5
    position = min(max(2.0 * (index + fraction) / N_BINS - 1.0, -_MAX_POSITION), _MAX_POSITION)
    return float(h.histogram_center + h.histogram_scale * position / (1.0 - abs(position)))


@kernel
def _summarize(h: Any, counts: Pointer, max_total: float) -> tuple[float, float]:
    """Scale `counts` down to `max_total`, and return their median and spread."""
    total = 0.0
    for index in range(N_BINS):
        total += counts[index]
    if total > max_total:
        for index in range(N_BINS):
            counts[index] *= max_total / total
        total = max_total
    median = _find_quantile(h, counts, 0.5 * total)
    return median, max(_find_quantile(h, counts, UPPER_QUANTILE * total) - median, h.min_spread)


@kernel
def count_level(h: Any) -> None:
    """Add `adaptive_level`. While the chart learns, the limit follows the recent noise level."""
    distance = (h.adaptive_level - h.histogram_center) / h.histogram_scale
    position = (1.0 + distance / (1.0 + abs(distance))) * (N_BINS / 2)
    index = min(int(position), N_BINS - 1) if position >= 0.0 else 0
    get_pointer(h, h.histogram)[index] += 1.0
    recent_counts = get_pointer(h, h.recent_histogram)
    recent_counts[index] += 1.0
    if h.rows_until_refit % _RECENT_UPDATE_ROWS == 0:
        h.recent_median, h.recent_spread = _summarize(h, recent_counts, _RECENT_ROWS)


@entry_point(types.none(types.float64[::1]), nogil=False)
def summarize_histograms(state: Any) -> None:
    """Update the medians and spreads of the adaptive predictor."""
    h = get_chart_header(state)
    counts, recent_counts = get_pointer(h, h.histogram), get_pointer(h, h.recent_histogram)
    max_total = h.max_weight if h.has_limit else math.inf
    h.adaptive_median, h.adaptive_spread = _summarize(h, counts, max_total)
    h.recent_median, h.recent_spread = _summarize(h, recent_counts, _RECENT_ROWS)
