"""The default detector: a row is an outlier if its T² or SPE exceeds the backend's limit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from stream_pca.model.constants import ANOMALY_SCORE, OUTLIER
from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.detection.detector import DetectFunction, Rows, RowScorer
from stream_pca.model.detection.events import FAULT, AlarmTransition
from stream_pca.model.options import ModelOptions, get_run_lengths
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState, pop_section

_SECTION = "alarm.fault"


class ControlLimitDetector:
    """Implements `Detector` with the backend's own flags and one alarm, of kind `fault`.

    Unless `is_armed`, it removes the flags, because the baseline's duration has not elapsed.
    """

    __slots__ = ("_backend", "_is_armed", "learn", "rule", "score_and_learn")

    def __init__(self, options: ModelOptions, backend: RowScorer, is_armed: bool = True) -> None:
        self._backend, self._is_armed = backend, is_armed
        self.rule = AlarmRule(FAULT, backend.n_features, *get_run_lengths(options))
        self.score_and_learn: DetectFunction = (
            partial(backend.score_and_learn, self.rule) if is_armed else self._score_without_flags
        )
        self.learn = backend.learn

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        return AlarmRule.estimate_bytes(n_features)

    @property
    def baseline_complete(self) -> bool:
        return self._is_armed and self._backend.baseline_complete

    @property
    def is_alarm_raised(self) -> bool:
        return self.rule.is_raised

    def reset_alarms(self) -> None:
        self.rule.reset()

    def get_state(self) -> dict[str, NamedState]:
        return {_SECTION: self.rule.get_state()}

    def restore_state(self, sections: dict[str, NamedState]) -> None:
        self.rule.restore_state(pop_section(sections, _SECTION))

    def _score_without_flags(
        self, rows: Rows, times_ms: I64, out: F64, start: int, stop: int, residuals: bool = False
    ) -> Sequence[AlarmTransition]:
        self._backend.score_and_learn(None, rows, times_ms, out, start, stop, residuals)
        out[start:stop, ANOMALY_SCORE], out[start:stop, OUTLIER] = np.nan, -1
        return ()
