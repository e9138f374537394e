"""The per-row output of a model, with named columns."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_pca.model import constants
from stream_pca.model.pca_result import F64


class ScoreBatch:
    """Named, writable views of the C-contiguous float64 `matrix` that a model fills.

    One matrix, with one row per input row, keeps a call into the compiled row loop cheap.
    """

    __slots__ = ("matrix",)

    def __init__(self, matrix: F64) -> None:
        self.matrix = matrix

    @classmethod
    def allocate(cls, n_rows: int, max_scores: int) -> Self:
        """Return an uninitialized batch."""
        return cls(np.empty((n_rows, constants.SCORES + max_scores)))

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, indices: Any) -> ScoreBatch:
        """Select rows by slice (a view), or by index array or mask (a copy)."""
        return ScoreBatch(self.matrix[indices])

    def __setitem__(self, indices: Any, other: ScoreBatch) -> None:
        self.matrix[indices] = other.matrix

    @property
    def max_scores(self) -> int:
        return int(self.matrix.shape[1]) - constants.SCORES

    @property
    def status(self) -> F64:
        """`ACCEPTED`, or the reason for rejection. A rejected row does not change the model."""
        return self.matrix[:, constants.STATUS]

    @property
    def n_learned(self) -> F64:
        """The number of rows that the model had learned before this row."""
        return self.matrix[:, constants.N_LEARNED]

    @property
    def n_scores(self) -> F64:
        """The number of valid entries in `scores`; 0 during warm-up."""
        return self.matrix[:, constants.N_SCORES]

    @property
    def t2(self) -> F64:
        """Hotelling's T²; NaN during warm-up."""
        return self.matrix[:, constants.T2]

    @property
    def spe(self) -> F64:
        """The squared prediction error; NaN during warm-up."""
        return self.matrix[:, constants.SPE]

    @property
    def anomaly_score(self) -> F64:
        """The detector's statistic divided by its limit; NaN until the baseline is complete."""
        return self.matrix[:, constants.ANOMALY_SCORE]

    @property
    def outlier_flag(self) -> F64:
        """1 or 0, and -1 until the baseline is complete."""
        return self.matrix[:, constants.OUTLIER]

    @property
    def n_imputed(self) -> F64:
        """The number of missing values that were imputed."""
        return self.matrix[:, constants.N_IMPUTED]

    @property
    def scores(self) -> F64:
        """Shape (n_rows, max_scores). Entries beyond a row's `n_scores` are undefined."""
        return self.matrix[:, constants.SCORES :]

    @property
    def is_accepted(self) -> NDArray[np.bool_]:
        return np.equal(self.status, constants.ACCEPTED)

    @property
    def is_outlier(self) -> NDArray[np.bool_]:
        return self.outlier_flag > 0

    @property
    def has_limits(self) -> NDArray[np.bool_]:
        return self.outlier_flag >= 0

    def get_padded_scores(self, n_columns: int | None = None) -> F64:
        """Return the first `n_columns` (default: the largest `n_scores`) scores, padded with NaN.

        The result is a view if no row needs padding.
        """
        n_scores = self.n_scores
        if n_columns is None:
            n_columns = int(n_scores.max(initial=0))
        scores = self.widen(n_columns).scores[:, :n_columns]
        if n_scores.min(initial=n_columns) < n_columns:
            return np.where(np.arange(n_columns) < n_scores[:, None], scores, np.nan)
        return scores

    def widen(self, max_scores: int) -> ScoreBatch:
        """Return this batch if it has `max_scores` score columns or more, else a wider copy."""
        if max_scores <= self.max_scores:
            return self
        wider = ScoreBatch.allocate(len(self), max_scores)
        wider.matrix[:, : self.matrix.shape[1]] = self.matrix
        return wider

    def mark_unscored(self, indices: Any, status: int, n_learned: int = 0) -> None:
        """Fill in the rows at `indices`, which no backend scored."""
        self.status[indices], self.n_learned[indices] = status, n_learned
        self.n_scores[indices] = self.n_imputed[indices] = 0
        self.t2[indices] = self.spe[indices] = self.anomaly_score[indices] = np.nan
        self.outlier_flag[indices] = -1
