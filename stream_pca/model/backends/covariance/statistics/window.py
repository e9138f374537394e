"""A sliding window's exact moments, summed over segments of its rows.

Nothing is subtracted, because evicting a very large row would leave its rounding error behind.
"""

from itertools import pairwise

import numpy as np

from stream_pca.model.kernels.layout import Header, StateBuffer, WindowSegment
from stream_pca.model.pca_result import F64

N_SEGMENTS = 8
_MIN_SEGMENT_ROWS = 256


def get_segment_rows(h: Header) -> int:
    """Return the rows per segment, or 0 if rereading all rows is cheaper than caching segments."""
    rows = h.window // N_SEGMENTS
    return int(rows) if rows >= max(_MIN_SEGMENT_ROWS, h.n_features / 2) else 0


def compute_segment(state: StateBuffer, first: int, stop: int) -> WindowSegment:
    h = state.h
    ring, ring_index = state.get_matrix(h.ring, h.window), first % h.window
    end = ring_index + stop - first
    rows = np.concatenate([ring[ring_index:end], ring[: max(end - h.window, 0)]])
    origin = rows[0].copy()
    rows -= origin
    offset = np.ones(len(rows)) @ rows / len(rows)
    rows -= offset
    return WindowSegment(len(rows), origin, offset, rows.T @ rows)


def _get_segments(state: StateBuffer) -> list[WindowSegment]:
    """Split at fixed row numbers, so that the result does not depend on the cache contents."""
    h, size = state.h, get_segment_rows(state.h)
    first, stop = max(h.n_learned - h.window, 0), h.n_learned
    if not size:
        return [compute_segment(state, first, stop)]
    boundaries = first, *range(first + size - first % size, stop, size), stop
    keys = list(pairwise(boundaries))
    segments = {key: state.window_segments.get(key) or compute_segment(state, *key) for key in keys}
    state.window_segments = {
        key: segment for key, segment in segments.items() if segment.n_rows == size
    }
    return list(segments.values())


def compute_moments(state: StateBuffer) -> tuple[F64, F64, F64]:
    """Return an origin, the mean's offset from it, and the centred scatter matrix."""
    counts, origins, offsets, scatters = zip(*_get_segments(state), strict=True)
    if len(counts) == 1:
        return origins[0], offsets[0], scatters[0].copy()
    weights, means = np.array(counts, float), np.array(origins) - origins[0] + offsets
    offset = weights @ means / weights.sum()
    between = (means - offset) * np.sqrt(weights)[:, None]
    scatter = between.T @ between
    for within in scatters:
        scatter += within
    return origins[0], offset, scatter
