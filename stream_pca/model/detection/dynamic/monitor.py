"""The life cycle of one operating mode: learn a baseline, watch, and relearn after `accept`."""

import logging

import numpy as np

from stream_pca.errors import InvalidInputError
from stream_pca.model.constants import ANOMALY_SCORE, OUTLIER
from stream_pca.model.detection.baseline_timer import BaselineTimer
from stream_pca.model.detection.dynamic.baseline import BaselineDiagnosis, BaselineLearner
from stream_pca.model.detection.dynamic.chart import ChartSettings, ResidualChart
from stream_pca.model.detection.dynamic.layout import DRIFT_INDEX, FAULT_INDEX
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.options import ModelOptions, get_default_baseline_rows, get_min_baseline_rows
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState, pop_section

logger = logging.getLogger(__name__)

_MIN_ROWS = 20  # for five folds after the lags


def get_buffer_capacity(options: ModelOptions, n_features: int) -> int:
    capacity = get_default_baseline_rows(n_features)
    if isinstance(options.baseline, int):
        return max(_MIN_ROWS, min(capacity, options.baseline))
    return capacity


class ModeMonitor:
    """`chart` watches rows once a baseline is complete. `_learner` collects the next baseline."""

    __slots__ = ("_learner", "_n_features", "_options", "_settings", "_timer", "chart", "diagnosis")

    def __init__(self, options: ModelOptions, n_features: int, settings: ChartSettings) -> None:
        self._options, self._n_features, self._settings = options, n_features, settings
        self.chart: ResidualChart | None = None
        self.diagnosis = BaselineDiagnosis()
        self._learner: BaselineLearner | None = self._create_learner()
        self._timer = BaselineTimer.from_options(options)

    def apply_settings(self, settings: ChartSettings) -> None:
        self._settings = settings
        if self.chart:
            self.chart.apply_settings(settings)

    def break_sequence(self) -> None:
        """Do not predict the next row from the previous ones."""
        for chart in filter(None, [self.chart, self._learner.chart if self._learner else None]):
            chart.state.h.n_consecutive = 0

    def process_rows(
        self, rows: F64, times_ms: I64, out: F64, start: int, stop: int, is_frozen: bool
    ) -> list[AlarmTransition]:
        """Write the anomaly scores and outlier flags of rows[start:stop] to `out`."""
        transitions: list[AlarmTransition] = []
        while start < stop:
            chart, learner = self.chart, self._learner
            if chart is None:
                end = stop if is_frozen else self._learn_first_baseline(rows, times_ms, start, stop)
                out[start:end, ANOMALY_SCORE], out[start:end, OUTLIER] = np.nan, -1
            elif learner is None or is_frozen:
                end, row_transitions = chart.advance(rows, times_ms, out, start, stop)
                transitions += row_transitions
            else:
                was_in_alarm = self._is_in_alarm(chart)
                end = min(stop, start + self._count_remaining_rows(learner))
                end, row_transitions = chart.advance(rows, times_ms, out, start, end)
                transitions += row_transitions
                # Only the last row can have changed an alarm.
                if not was_in_alarm:
                    self._learn_rows(learner, rows, times_ms, start, end - self._is_in_alarm(chart))
            start = end
        return transitions

    def accept(self) -> tuple[F64, F64]:
        """Take the recent rows as normal, and return them and their times."""
        if self.chart is None:
            raise InvalidInputError("the baseline is not complete, so there is nothing to accept")
        self._learner = self._create_learner()
        return self.chart.accept_recent_rows()

    def _create_learner(self) -> BaselineLearner:
        capacity = get_buffer_capacity(self._options, self._n_features)
        return BaselineLearner(self._n_features, capacity)

    @staticmethod
    def _is_in_alarm(chart: ResidualChart) -> bool:
        return chart.is_raised(FAULT_INDEX) or chart.is_raised(DRIFT_INDEX)

    def _count_remaining_rows(self, learner: BaselineLearner) -> int:
        """A baseline after `accept` has as many rows as the first one."""
        n_rows = self._options.baseline
        if not isinstance(n_rows, int):
            n_rows = self.diagnosis.n_rows or get_default_baseline_rows(self._n_features)
        return max(max(n_rows, _MIN_ROWS) - learner.n_rows, 0)

    def _learn_first_baseline(self, rows: F64, times_ms: I64, start: int, stop: int) -> int:
        learner = self._learner
        assert learner is not None
        if self._timer is None:
            stop = min(stop, start + self._count_remaining_rows(learner))
            self._learn_rows(learner, rows, times_ms, start, stop)
            return stop
        has_min_rows = learner.n_rows >= get_min_baseline_rows(self._n_features)
        stop = self._timer.find_stop(times_ms, start, stop, has_min_rows)
        learner.learn(rows, times_ms, start, stop)
        if stop == start:
            self._complete_baseline(learner)
        return stop

    def _learn_rows(
        self, learner: BaselineLearner, rows: F64, times_ms: I64, start: int, stop: int
    ) -> None:
        learner.learn(rows, times_ms, start, stop)
        if not self._count_remaining_rows(learner):
            self._complete_baseline(learner)

    def _complete_baseline(self, learner: BaselineLearner) -> None:
        chart, self.diagnosis = learner.complete(self._settings)
        if self.chart:
            chart.continue_alarms(self.chart)
        self.chart, self._learner, self._timer = chart, None, None
        for warning in self.diagnosis.format_warnings():
            logger.warning("%s", warning)

    def get_state(self, prefix: str) -> dict[str, NamedState]:
        learner, learner_chart = self._learner.get_state() if self._learner else (None, None)
        sections = {
            "diagnosis": NamedState(self.diagnosis._asdict(), {}),
            "chart": self.chart.state.to_named_state() if self.chart else None,
            "timer": self._timer.get_state() if self._timer else None,
            "learner": learner,
            "learner_chart": learner_chart,
        }
        return {prefix + name: state for name, state in sections.items() if state}

    def restore_state(self, prefix: str, sections: dict[str, NamedState]) -> None:
        self.diagnosis = BaselineDiagnosis.from_state(pop_section(sections, prefix + "diagnosis"))
        if chart_state := sections.pop(prefix + "chart", None):
            state = ChartState.from_named_state(self._n_features, chart_state)
            self.chart, self._learner, self._timer = (
                ResidualChart(state, self._settings),
                None,
                None,
            )
        if self._timer:
            self._timer.restore_state(pop_section(sections, prefix + "timer"))
        if self.chart is None or prefix + "learner" in sections:
            self._learner = self._create_learner()
            self._learner.restore_state(
                pop_section(sections, prefix + "learner"),
                sections.pop(prefix + "learner_chart", None),
            )
