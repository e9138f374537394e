"""The interfaces of a detector, and of the backend as a detector uses it."""

from collections.abc import Sequence
from typing import Any, Protocol

from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState

# A C-contiguous float64 matrix, or a CSR matrix for a backend that supports sparse rows.
Rows = Any


class LearnFunction(Protocol):
    def __call__(self, rows: Rows, times_ms: I64, weights: F64 | None = None, /) -> None: ...


class DetectFunction(Protocol):
    def __call__(
        self, rows: Rows, times_ms: I64, out: F64, start: int, stop: int, residuals: bool = False, /
    ) -> Sequence[AlarmTransition]: ...


class ScoreFunction(Protocol):
    def __call__(
        self,
        rule: AlarmRule | None,
        rows: Rows,
        times_ms: I64,
        out: F64,
        start: int,
        stop: int,
        residuals: bool = False,
        /,
    ) -> Sequence[AlarmTransition]: ...


class RowScorer(Protocol):
    """The part of a backend that processes rows."""

    @property
    def n_features(self) -> int: ...

    @property
    def baseline_complete(self) -> bool:
        """Whether rows get outlier flags yet."""

    @property
    def score_and_learn(self) -> ScoreFunction:
        """Score each of rows[start:stop] into the same row of `out`, then learn it.

        `out` is a `ScoreBatch.matrix`, and no shape is checked. `times_ms` may be empty without
        event time. Each outlier flag is counted in `rule`, if any, whose transitions are returned.
        With `residuals`, `out` has `n_features` further columns, which receive the residuals of
        each row that is scored.
        """

    @property
    def learn(self) -> LearnFunction:
        """Reach the same state as `score_and_learn`, without scoring.

        `weights` come from `convert_sample_weight`. An integer weight equals repeating the row.
        """


class Detector(Protocol):
    """Passes rows to a backend, decides their final outlier flags, and owns the alarm rules.

    A detector with its own statistic passes no rule to the backend, and overwrites the flags.
    """

    @property
    def baseline_complete(self) -> bool:
        """Whether rows get outlier flags yet."""

    @property
    def is_alarm_raised(self) -> bool:
        """Whether the alarm of kind `fault` is raised."""

    def reset_alarms(self) -> None:
        """Forget all alarms, without transitions."""

    @property
    def score_and_learn(self) -> DetectFunction:
        """As `RowScorer.score_and_learn`. Transitions of all kinds are returned in row order."""

    @property
    def learn(self) -> LearnFunction:
        """Learn rows without returning scores or transitions."""

    def get_state(self) -> dict[str, NamedState]:
        """Return the complete state, including the rules, by section name."""

    def restore_state(self, sections: dict[str, NamedState]) -> None:
        """Remove this detector's sections from `sections` and copy them."""
