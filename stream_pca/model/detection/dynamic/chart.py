"""One chart: a frozen baseline predictor, an adaptive predictor, and their alarms."""

from typing import NamedTuple

import numpy as np

from stream_pca.model.detection.dynamic import layout, regression, rounding
from stream_pca.model.detection.dynamic.histograms import summarize_histograms
from stream_pca.model.detection.dynamic.layout import (
    COUNT,
    DRIFT_INDEX,
    FAULT_INDEX,
    RAISED,
    RUN_FLAG,
    RUN_LENGTH,
    RUN_LIMIT,
)
from stream_pca.model.detection.dynamic.row_loop import process_rows
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.detection.dynamic.transitions import collect_transitions
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.pca_result import F64, I64

_MIN_MEMORY_ROWS = 10_000  # the adaptive predictor forgets beyond this weight, or the baseline's
_MAX_REFIT_ROWS = 2500
_REFIT_GROWTH = 0.25  # so that each fit is tested on a held-out fifth
_MIN_ABSORBED_RATIO = 1 / 3  # of the weight of a lasting fault to that of the rows before it
_MIN_OBSERVED_FRACTION = 0.7  # for a feature that the baseline lacked to be included
_BIAS_LIMIT_PER_SPREAD = 0.5  # in standard deviations of a residual
_MIN_RUN_LIMIT, _RUN_LIMIT_FACTOR = 10, 3
_ALARM_EVENTS = (1 << FAULT_INDEX | 1 << DRIFT_INDEX) * (1 | 1 << layout.REVIEW_SHIFT)
_RUN_REGIONS = ("stuck_runs", "missing_runs")


class ChartSettings(NamedTuple):
    learning: int
    raise_after: int
    clear_after: int
    n_spreads: float  # from the median level to the limit


class ResidualChart:
    __slots__ = ("_settings", "state")

    def __init__(self, state: ChartState, settings: ChartSettings) -> None:
        self.state = state
        self.apply_settings(settings)

    def apply_settings(self, settings: ChartSettings) -> None:
        h, self._settings = self.state.h, settings
        h.learning, h.raise_after, h.clear_after, h.n_spreads = settings
        h.min_spread = regression.get_min_spread(h.n_features)
        h.baseline_limit = h.baseline_median + h.n_spreads * h.baseline_spread
        h.drift_clear_limit = (h.baseline_median + h.baseline_limit) / 2
        h.bias_limit = _BIAS_LIMIT_PER_SPREAD * h.n_spreads

    def is_raised(self, alarm_index: int) -> bool:
        return bool(self.state["alarms"][alarm_index, RAISED])

    def advance(
        self, rows: F64, times_ms: I64, out: F64, start: int, stop: int
    ) -> tuple[int, list[AlarmTransition]]:
        """Process rows[start:stop] up to the first event. Return the next index and transitions."""
        state = self.state
        end: int = process_rows(state.array, rows, times_ms, out, start, stop)
        if not (pending := state.h.pending):
            return end, []
        state.h.pending = 0
        if pending & layout.ABSORB_DUE and self.is_raised(FAULT_INDEX):
            self._start_drift_from_fault()
        transitions = collect_transitions(state, pending, end - 1)
        if pending & _ALARM_EVENTS and (variances := rounding.detect_rounding_noise(state)).any():
            rounding.add_noise_floor(state, variances)
        if pending & layout.FAULT_ROWS_OBSOLETE:
            self._discard_fault_rows()
        if pending & layout.ABSORB_DUE:
            self._absorb_fault_rows()
        elif pending & layout.REFIT_DUE:
            self.refit()
        return end, transitions

    def refit(self) -> None:
        state, h = self.state, self.state.h
        weight = self._flush_block()
        if h.has_limit and weight > h.max_weight:
            for name in "moments", "missing_weights":
                state[name][:] *= h.max_weight / weight
            weight = h.max_weight
        is_observed = state["missing_weights"] <= (1 - _MIN_OBSERVED_FRACTION) * weight
        regression.fit_predictor(state, is_observed | (state["adaptive_marginal"][1] > 0))
        summarize_histograms(state.array)
        interval = max(1, int(_REFIT_GROWTH * weight))
        h.rows_until_refit = min(interval, _MAX_REFIT_ROWS) if h.has_limit else interval

    def complete_baseline(self, n_rows: int, settings: ChartSettings) -> None:
        """Freeze a copy of the predictor, which has seen `n_rows` rows, and start to flag rows."""
        state, h = self.state, self.state.h
        h.has_limit, h.max_weight = 1, max(self._flush_block(), _MIN_MEMORY_ROWS)
        self.refit()
        self._copy_adaptive_to_baseline()
        h.adaptive_level = h.baseline_level = h.adaptive_median
        for name in _RUN_REGIONS:
            longest_runs = state[name][RUN_LIMIT]
            limits = np.maximum(_MIN_RUN_LIMIT, _RUN_LIMIT_FACTOR * longest_runs)
            state[name][RUN_LIMIT] = np.where(2 * longest_runs < n_rows, limits, np.inf)
        self.apply_settings(settings)

    def continue_alarms(self, previous: ResidualChart) -> None:
        """Take over the open `stuck` and `missing` alarms of the chart that this one replaces."""
        state, source = self.state, previous.state
        state["alarms"][layout.STUCK_INDEX :] = source["alarms"][layout.STUCK_INDEX :]
        state["last_values"][:] = source["last_values"]
        for name in _RUN_REGIONS:
            limits = np.where(source[name][RUN_FLAG], source[name], state[name])[RUN_LIMIT]
            state[name][:], state[name][RUN_LIMIT] = source[name], limits

    def reset_alarms(self) -> None:
        """Forget all alarms. One whose cause remains is raised again."""
        self.state["alarms"][:] = self.state["onset_histories"][:] = 0
        for name in _RUN_REGIONS:
            self.state[name][RUN_FLAG] = 0
        self._discard_fault_rows()

    def accept_recent_rows(self) -> tuple[F64, F64]:
        """Make the recent rows normal with a provisional baseline. Return them and their times."""
        state, h = self.state, self.state.h
        rows, times_ms, first_row = state.get_history()
        if self.is_raised(FAULT_INDEX):
            start = max(0, int(state["alarms"][FAULT_INDEX, layout.START_ROW]) - first_row)
            rows, times_ms = rows[start:], times_ms[start:]
        mean = self._center_rows(rows).mean(axis=0)
        if h.n_fault_rows >= layout.HISTORY_ROWS:
            self._absorb_fault_rows()
        else:
            self._shift_moments(np.append(np.tile(mean, h.n_lags + 1), 1))
            self.refit()
        self._shift_baseline(mean)
        if self._compute_baseline_level(rows) > h.baseline_limit:
            self._copy_adaptive_to_baseline()
        for name in _RUN_REGIONS:
            state[name][RUN_LIMIT, state[name][RUN_LENGTH] >= state[name][RUN_LIMIT]] = np.inf
        h.adaptive_level, h.baseline_level = h.adaptive_median, h.baseline_median
        state["bias"][:] = 0
        self.reset_alarms()
        self.apply_settings(self._settings)
        return rows, times_ms

    def _flush_block(self) -> float:
        """Add the blocked rows to `moments`, and return its weight."""
        state, moments = self.state, self.state.get_moments()
        rows, state.h.n_blocked = state["block"][: state.h.n_blocked, : len(moments)], 0
        state.set_moments(moments := moments + rows.T @ rows)
        return float(moments[-1, -1])

    def _copy_adaptive_to_baseline(self) -> None:
        state, h = self.state, self.state.h
        state["baseline_weights"][:] = state["adaptive_weights"]
        state["baseline_marginal"][:] = state["adaptive_marginal"]
        state["constant_flags"][1] = state["constant_flags"][0]
        h.baseline_median, h.baseline_spread = h.adaptive_median, h.adaptive_spread

    def _center_rows(self, rows: F64) -> F64:
        """Measure `rows` from the origin, with the baseline's mean for missing values."""
        centered = rows - self.state["origin"]
        return np.where(np.isnan(centered), self.state["baseline_marginal"][0], centered)

    def _shift_moments(self, lagged_mean: F64) -> None:
        self._flush_block()
        moments = self.state.get_moments()
        shift = np.eye(len(moments))
        shift[:, -1] += lagged_mean - moments[-1] / moments[-1, -1]
        self.state.set_moments(shift @ moments @ shift.T)

    def _shift_baseline(self, mean: F64) -> None:
        state, n_blocks = self.state, self.state.h.n_lags + 1
        state["baseline_marginal"][0] = mean
        weights, width = state["baseline_weights"], len(mean) * n_blocks
        weights[:, width] = -weights[:, :width] @ np.tile(mean, n_blocks)

    def _compute_baseline_level(self, rows: F64) -> float:
        lagged_rows = regression.build_lagged_rows(self._center_rows(rows), self.state.h.n_lags)
        residuals = lagged_rows @ self.state["baseline_weights"][:, : lagged_rows.shape[1]].T
        with np.errstate(over="ignore", divide="ignore"):
            return float(np.log(np.median((residuals**2).sum(axis=1))))

    def _start_drift_from_fault(self) -> None:
        """Make the next row off the baseline raise `drift`, before the `fault` can clear."""
        alarms = self.state["alarms"]
        if alarms[DRIFT_INDEX, COUNT] and not alarms[DRIFT_INDEX, RAISED]:
            alarms[DRIFT_INDEX, COUNT] = layout.DRIFT_ROWS - 1

    def _discard_fault_rows(self) -> None:
        if self.state.h.n_fault_rows:
            self.state["fault_moments"][:] = self.state.h.n_fault_rows = 0

    def _absorb_fault_rows(self) -> None:
        """Learn the rows of a lasting fault, so that the next fault is distinguishable.

        The old rows move to the new mean first. The distance between the two would otherwise count
        as noise, and hide a further shift in that direction.
        """
        state = self.state
        new = state.get_moments("fault_moments")
        self._shift_moments(new[-1] / new[-1, -1])
        multiplier = max(1, _MIN_ABSORBED_RATIO * self._flush_block() / new[-1, -1])
        state.set_moments(state.get_moments() + multiplier * new)
        self._discard_fault_rows()
        self.refit()
