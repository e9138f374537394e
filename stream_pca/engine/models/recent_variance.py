"""How much of the latest rows' variance a pinned version keeps."""

import numpy as np

from stream_pca.model.projection import Projection
from stream_pca.model.score_batch import ScoreBatch

MAX_RECENT_ROWS = 500
MIN_RECENT_ROWS = 100
_BYTES_PER_ROW = 16  # two float64: the squared lengths of a row's scores and of its residual


def append_recent_rows(window: bytearray, projection: Projection, batch: ScoreBatch) -> None:
    """Add the rows that `projection` scored in `batch`, and drop all but the latest."""
    if projection.embedding:
        return
    batch = batch[np.flatnonzero(batch.n_scores * batch.is_accepted)[-MAX_RECENT_ROWS:]]
    squares = np.square(batch.scores[:, : len(projection.components)])
    if projection.whiten:
        squares *= projection.explained_variance
    window += np.column_stack([squares.sum(axis=1), batch.spe]).astype("<f8").tobytes()
    del window[: -MAX_RECENT_ROWS * _BYTES_PER_ROW]


def count_recent_rows(window: bytearray) -> int:
    return len(window) // _BYTES_PER_ROW


def compute_variance_kept(window: bytearray) -> float | None:
    """Return the fraction, about the pinned mean; None with too few rows or no variance."""
    if count_recent_rows(window) < MIN_RECENT_ROWS:
        return None
    kept, lost = np.frombuffer(bytes(window), "<f8").reshape(-1, 2).sum(axis=0).tolist()
    return kept / (kept + lost) if 0 < kept + lost < np.inf else None
