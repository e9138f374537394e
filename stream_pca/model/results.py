"""The result types of `StreamingPCA.update` and `update_many`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.constants import (
    ANOMALY_SCORE,
    N_IMPUTED,
    N_LEARNED,
    N_SCORES,
    OUTLIER,
    SCORES,
    SPE,
    STATUS,
    T2,
)
from stream_pca.model.detection.events import FAULT, AlarmKind, AlarmTransition
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64
from stream_pca.model.score_batch import ScoreBatch


class AlarmFeature(NamedTuple):
    """A feature's observed and expected values, and its `share` of the alarm's contributions."""

    feature: str
    observed: float
    expected: float
    share: float


class AlarmEvent(NamedTuple):
    """An alarm raised or cleared at index `row` of a call. `features` is by decreasing share.

    `updated` marks an alarm that was already raised, and whose features have changed.
    """

    row: int
    raised: bool
    n_outliers: int
    features: tuple[AlarmFeature, ...]
    kind: AlarmKind = FAULT
    updated: bool = False


def build_alarm_events(
    model: PCAModel, transitions: Sequence[AlarmTransition]
) -> tuple[AlarmEvent, ...]:
    """Replace the feature indices in `transitions` with the model's feature names."""
    return tuple(
        AlarmEvent(
            transition.row,
            transition.raised,
            transition.n_outliers,
            tuple(
                AlarmFeature(
                    model.get_feature_name(item.feature), item.observed, item.expected, item.share
                )
                for item in transition.contributions
            ),
            transition.kind,
            transition.is_update,
        )
        for transition in transitions
    )


class Result:
    """The output of `StreamingPCA.update` for one row."""

    # Reads a one-row `ScoreBatch.matrix` lazily: unpacking it would double the cost of `update`.
    __slots__ = ("_matrix", "alarms")

    def __init__(self, matrix: F64, alarms: tuple[AlarmEvent, ...]) -> None:
        self._matrix = matrix
        self.alarms = alarms

    @property
    def scores(self) -> F64 | None:
        """The row's scores, or None during warm-up."""
        n_scores = int(self._matrix.item(N_SCORES))
        return self._matrix[0, SCORES : SCORES + n_scores] if n_scores else None

    @property
    def t2(self) -> float | None:
        """Hotelling's T², or None during warm-up."""
        return self._matrix.item(T2) if self._matrix.item(N_SCORES) else None

    @property
    def spe(self) -> float | None:
        """The squared prediction error, or None during warm-up."""
        return self._matrix.item(SPE) if self._matrix.item(N_SCORES) else None

    @property
    def anomaly_score(self) -> float | None:
        """The detector's statistic divided by its limit, or None until the baseline is complete."""
        return None if self.outlier is None else self._matrix.item(ANOMALY_SCORE)

    @property
    def outlier(self) -> bool | None:
        """Whether `anomaly_score` exceeds 1, or None until the baseline is complete."""
        outlier_flag = self._matrix.item(OUTLIER)
        return None if outlier_flag < 0 else outlier_flag > 0

    @property
    def version(self) -> int:
        """The version of the model that scored the row: the number of rows that it had learned."""
        return int(self._matrix.item(N_LEARNED))

    @property
    def filled(self) -> int:
        """The number of missing values that were imputed."""
        return 0 if self.skipped else int(self._matrix.item(N_IMPUTED))

    @property
    def skipped(self) -> bool:
        """Whether the row was over half missing, and therefore neither scored nor learned."""
        return bool(self._matrix.item(STATUS))

    def __repr__(self) -> str:
        names = "scores", "t2", "spe", "anomaly_score", "outlier", "filled", "skipped", "alarms"
        return f"Result({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


@dataclass(frozen=True, eq=False)
class Results:
    """The output of `StreamingPCA.update_many`: arrays with NaN or False where `Result` has None.

    Attributes
    ----------
    scores : ndarray of shape (n_rows, n_components)
    t2, spe : ndarray of shape (n_rows,)
        Hotelling's T² and the squared prediction error.
    anomaly_score : ndarray of shape (n_rows,)
        The detector's statistic divided by its limit.
    outlier : bool ndarray of shape (n_rows,)
        Whether `anomaly_score` exceeds 1.
    alarm : bool ndarray of shape (n_rows,)
        Whether an alarm of kind `fault` is raised after the row.
    judged : bool ndarray of shape (n_rows,)
        Whether the control limits applied to the row.
    filled : int ndarray of shape (n_rows,)
        The number of missing values that were imputed.
    skipped : bool ndarray of shape (n_rows,)
        Whether the row was over half missing, and therefore neither scored nor learned.
    version : int ndarray of shape (n_rows,)
        The version of the model that scored the row: the number of rows that it had learned.
    alarms : tuple of AlarmEvent
        The alarms that these rows raised or cleared.
    residuals : ndarray of shape (n_rows, d), or None unless `residuals=True`
        Each analysed row, centred and scaled, minus its reconstruction in the basis that scored
        it. The squares of a row's residuals sum to its `spe`.
    """

    scores: F64
    t2: F64
    spe: F64
    anomaly_score: F64
    outlier: NDArray[np.bool_]
    alarm: NDArray[np.bool_]
    judged: NDArray[np.bool_]
    filled: NDArray[np.int64]
    skipped: NDArray[np.bool_]
    version: NDArray[np.int64]
    alarms: tuple[AlarmEvent, ...]
    residuals: F64 | None = None

    def __len__(self) -> int:
        return len(self.t2)


def _compute_alarm_mask(
    n_rows: int, transitions: Sequence[AlarmTransition], is_raised: bool
) -> NDArray[np.bool_]:
    """Work backwards from `is_raised`, the state after the last row."""
    mask, stop = np.empty(n_rows, bool), n_rows
    for transition in reversed(transitions):
        if transition.kind == FAULT and not transition.is_update:
            mask[transition.row : stop] = transition.raised
            stop, is_raised = transition.row, not transition.raised
    mask[:stop] = is_raised
    return mask


def build_results(
    model: PCAModel,
    batch: ScoreBatch,
    transitions: Sequence[AlarmTransition],
    residuals: F64 | None = None,
) -> Results:
    """Copy the columns of `batch`, so that the results do not keep its matrix alive."""
    n_components, is_accepted = model.options.n_components, batch.is_accepted
    n_columns = n_components if isinstance(n_components, int) else None
    return Results(
        scores=batch.get_padded_scores(n_columns).copy(),
        t2=batch.t2.copy(),
        spe=batch.spe.copy(),
        anomaly_score=batch.anomaly_score.copy(),
        outlier=batch.is_outlier,
        alarm=_compute_alarm_mask(len(batch), transitions, model.is_alarm_raised),
        judged=batch.has_limits,
        filled=batch.n_imputed.astype(np.int64) * is_accepted,
        skipped=~is_accepted,
        version=batch.n_learned.astype(np.int64),
        alarms=build_alarm_events(model, transitions),
        residuals=residuals,
    )
