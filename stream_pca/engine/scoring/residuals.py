"""Scoring with `--residuals`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.outputs.score_messages import ResidualBlock
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.score_batch import ScoreBatch

# A score with more residuals might not fit in one record.
MAX_RESIDUALS = 16_384


class ResidualScorer(NamedTuple):
    """Has `ModelEntry.score_and_learn`, and appends each call's residuals to `blocks`."""

    entry: ModelEntry
    batch_indices: NDArray[np.intp]  # of each row, in the `RowBatch`
    blocks: list[ResidualBlock]

    def score_and_learn(
        self, rows: F64, times_ms: I64, scores: ScoreBatch, start: int, stop: int
    ) -> Sequence[AlarmTransition]:
        scorer, part = self.entry.scorer, slice(start, stop)
        if (count := scorer.n_analysed_features) > MAX_RESIDUALS:
            return self.entry.score_and_learn(rows, times_ms, scores, start, stop)
        # A model writes residuals to the last columns, and other models in `scores` have others.
        batch = ScoreBatch.allocate(stop - start, scores.max_scores + count)
        transitions = self.entry.score_and_learn(
            rows[part], times_ms[part], batch, 0, len(batch), residuals=True
        )
        scores.matrix[part] = batch.matrix[:, :-count]
        # A block is added during warm-up too, so that a score file knows its columns.
        has_scores = batch.is_accepted & (batch.n_scores > 0)
        indices, values = self.batch_indices[part][has_scores], batch.matrix[has_scores, -count:]
        self.blocks.append(ResidualBlock(indices, values, scorer))
        return [transition._replace(row=start + transition.row) for transition in transitions]
