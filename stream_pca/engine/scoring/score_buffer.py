"""The scores, rejections and alerts of one `RowBatch`, while it is being scored."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.outputs.score_messages import ResidualBlock, ScoredRows
from stream_pca.model.row_status import REJECTIONS, Rejection
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.records.messages import Alert
from stream_pca.records.record_batch import RejectedRow
from stream_pca.records.row_batch import RowBatch

REJECTED_BY_ENGINE = -1  # a status that no model gives


class ScoreBuffer:
    """Indexed by position in `order`, a stable sort of the batch's rows by model."""

    def __init__(self, rows: RowBatch) -> None:
        self.rows = rows
        self.has_one_model = len(rows.models) == 1
        self.order = (
            np.arange(len(rows))
            if self.has_one_model
            else np.argsort(rows.model_codes, kind="stable")
        )
        self.times_ms = rows.times_ms[self.order]
        self.scores, self.max_scores = ScoreBatch.allocate(len(rows), 0), 0
        self.version_bases = np.zeros(len(rows), np.int64)
        self.rejected_rows: list[RejectedRow] = []
        self.alerts: list[Alert] = []
        self.residuals: list[ResidualBlock] = []  # by index in `rows`

    def get_model_ranges(self) -> list[tuple[str, int, int]]:
        """Return (model, start, stop) in order of first arrival, which decides admission."""
        rows = self.rows
        if self.has_one_model:
            return [(rows.models[0], 0, len(rows))]
        counts = np.bincount(rows.model_codes)
        stops = np.cumsum(counts)
        starts = stops - counts
        codes = np.flatnonzero(counts)
        codes = codes[np.argsort(self.order[starts[codes]])]
        names = map(rows.models.__getitem__, codes.tolist())
        return list(zip(names, starts[codes].tolist(), stops[codes].tolist(), strict=True))

    def reserve_scores(self, max_scores: int) -> None:
        self.scores = self.scores.widen(max_scores)
        self.max_scores = self.scores.max_scores

    def reject_rows(self, positions: Sequence[int], rejection: Rejection) -> None:
        self.scores.mark_unscored(positions, REJECTED_BY_ENGINE)
        self.reject_batch_rows(self.order[positions].tolist(), rejection)

    def reject_batch_rows(self, indices: Sequence[int], rejection: Rejection) -> None:
        """Add dead letters for the batch's rows at `indices`. The caller marks their scores."""
        rows = self.rows
        self.rejected_rows += [
            RejectedRow(*rows.get_row_id(index), *rejection, rows.to_record(index))
            for index in indices
        ]

    def collect_scored_rows(self) -> ScoredRows | None:
        """Reject the rows that models rejected, and return the others in the batch's order."""
        rows, scores = self.rows, self.scores
        statuses = scores.status
        if statuses.any():
            for status in np.unique(statuses[statuses > 0]).tolist():
                positions = np.flatnonzero(statuses == status).tolist()
                self.reject_rows(positions, REJECTIONS[int(status)])
        versions: NDArray[np.int64] = self.version_bases + scores.n_learned.astype(np.int64)
        if not self.has_one_model:
            inverse_order = np.empty_like(self.order)
            inverse_order[self.order] = np.arange(len(rows))
            scores, versions = scores[inverse_order], versions[inverse_order]
        if not self.rejected_rows:
            return ScoredRows(rows, scores, versions, self.residuals)
        indices = np.flatnonzero(scores.is_accepted)
        if not len(indices):
            return None
        residuals = [b._replace(indices=indices.searchsorted(b.indices)) for b in self.residuals]
        return ScoredRows(rows.take(indices), scores[indices], versions[indices], residuals)
