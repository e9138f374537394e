"""Learns a baseline in bounded memory, and diagnoses it.

The first rows are buffered and cross-validated. A longer baseline continues in a chart, which
scores each row before learning it. Either way the limit comes from out-of-sample levels.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.constants import ANOMALY_SCORE, MAX_MAGNITUDE, SCORES
from stream_pca.model.detection.dynamic import layout, regression
from stream_pca.model.detection.dynamic.chart import ChartSettings, ResidualChart
from stream_pca.model.detection.dynamic.histograms import UPPER_QUANTILE, summarize_histograms
from stream_pca.model.detection.dynamic.rounding import find_resolutions
from stream_pca.model.detection.dynamic.row_loop import process_rows
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState, create_state_error

_N_FOLDS = 5
_DIAGNOSIS_SPREADS = 4.0
# The fit omits spikes and lasting faults. Milder deviations are variation that it must learn.
_SPIKE_EXCESS, _LASTING_ROWS, _LASTING_SPREADS = np.log(10), 30, 6.0
_MAX_GROSS_FRACTION = 0.3
_MIN_OBSERVED_FRACTION = 0.25
_MIN_ABNORMAL_ROWS, _MIN_ABNORMAL_FRACTION = 10, 0.02
_MAX_TREND_FRACTION = 0.7  # of a feature's variance; a linear trend has 0.75
_LEARNING = ChartSettings(layout.LEARN_ALL, 0, 0, _DIAGNOSIS_SPREADS)
_NO_OUTPUT, _NO_TIMES = np.empty((0, SCORES)), np.empty(0, np.int64)


class BaselineDiagnosis(NamedTuple):
    n_rows: int = 0
    n_abnormal_rows: int = 0
    n_trending_features: int = 0

    @classmethod
    def from_state(cls, state: NamedState) -> Self:
        types = dict.fromkeys(cls._fields, int)
        return cls(**{name: int(value) for name, value in state.get_scalars(types, types).items()})

    def format_warnings(self) -> list[str]:
        remedy = "Use a baseline that covers a whole cycle of normal operation, or `model accept`"
        warnings = []
        if self.n_abnormal_rows >= max(_MIN_ABNORMAL_ROWS, _MIN_ABNORMAL_FRACTION * self.n_rows):
            warnings.append(
                f"{self.n_abnormal_rows} of the baseline's {self.n_rows} rows do not fit the "
                f"others: it may hold a stop, a fault or several operating modes. {remedy}"
            )
        if self.n_trending_features:
            warnings.append(
                f"{self.n_trending_features} feature(s) trend or shift across the baseline's "
                f"{self.n_rows} rows: it may not cover the process. {remedy}"
            )
        return warnings


def _find_accepted_rows(rows: F64, previous_rows: F64) -> NDArray[np.bool_]:
    """A row needs values for half of the features that have had one, up to and in that row."""
    has_value = ~np.isnan(rows) & ~(np.abs(rows) > MAX_MAGNITUDE).any(axis=1, keepdims=True)
    has_started, n_values = ~np.isnan(previous_rows).all(axis=0), has_value.sum(axis=1)
    is_accepted, start = np.zeros(len(rows), bool), 0
    while True:
        n_expected = (has_value[start:] | has_started).sum(axis=1)
        is_accepted[start:] = 2 * n_values[start:] >= np.maximum(n_expected, 1)
        starts_feature = is_accepted[start:] & (n_expected > has_started.sum())
        if not starts_feature.any():
            return is_accepted
        start += int(starts_feature.argmax()) + 1
        has_started |= has_value[start - 1]


def _impute_buffer(centered: F64) -> tuple[F64, F64]:
    """Return the rows imputed by expectation maximization, and the variance that this omits."""
    is_missing = np.isnan(centered)
    imputed, omitted_variance = np.where(is_missing, 0, centered), np.zeros(centered.shape[1])
    for _ in range(3 if is_missing.any() else 0):
        mean, scale = imputed.mean(axis=0), np.sqrt(imputed.var(axis=0) + omitted_variance)
        divisor = np.where(scale > 0, scale, 1)
        z = (imputed - mean) / divisor
        diagonal = omitted_variance / divisor**2 + regression.MARGINAL_RIDGE
        precision = np.linalg.inv(z.T @ z / len(z) + np.diag(diagonal))
        expected = mean + scale * regression.impute_rows((centered - mean) / divisor, precision)
        imputed = np.where(is_missing, expected, centered)
        omitted_variance = is_missing.mean(axis=0) * scale**2 / precision.diagonal()
    return imputed, omitted_variance


def _cross_validate(rows: F64, is_used: NDArray[np.bool_]) -> tuple[ChartState, F64]:
    """Return a state with the moments of the used rows, and each row's held-out log statistic."""
    state = ChartState(rows.shape[1])
    n_lags, observed_fractions = state.h.n_lags, 1 - np.isnan(rows).mean(axis=0)
    origin = state["origin"]
    origin[:] = np.nan
    origin[observed_fractions > 0] = np.nanmedian(rows[:, observed_fractions > 0], axis=0)
    state.h.n_unobserved, state["last_values"][:] = np.isnan(origin).sum(), np.nan
    imputed, omitted_variance = _impute_buffer(rows - origin)
    lagged_rows = regression.build_lagged_rows(imputed, n_lags)
    width = lagged_rows.shape[1]
    state["lagged_row"][width - 1] = 1
    omitted = np.diag(np.append(np.tile(omitted_variance, n_lags + 1), 0))
    folds = np.array_split(np.arange(len(rows)), _N_FOLDS)
    blocks = [lagged_rows[fold[is_used[fold]]] for fold in folds]
    moments = [block.T @ block + len(block) * omitted for block in blocks]
    out = np.empty((len(rows), SCORES))
    for index, fold in enumerate(folds):
        state.set_moments(np.sum(moments[:index] + moments[index + 1 :], axis=0))
        regression.fit_predictor(state, observed_fractions >= _MIN_OBSERVED_FRACTION)
        process_rows(state.array, rows, _NO_TIMES, out, fold[0], fold[-1] + 1)
    state.set_moments(np.sum(moments, axis=0))
    state["missing_weights"][:] = np.isnan(rows[is_used]).sum(axis=0)
    return state, out[:, ANOMALY_SCORE]


def _find_bins(state: ChartState, levels: F64) -> I64:
    """The vectorized form of the binning in `count_level`."""
    distances = (levels - state.h.histogram_center) / state.h.histogram_scale
    positions = (1 + distances / (1 + np.abs(distances))) * (layout.N_BINS / 2)
    bins: I64 = np.minimum(positions, layout.N_BINS - 1).astype(np.int64)
    return bins


def _calibrate(state: ChartState, statistics: F64) -> F64:
    """Fill the histogram with the smoothed `statistics`, and return those levels."""
    h, levels = state.h, np.empty(len(statistics))
    level = float(np.median(statistics))
    for index, statistic in enumerate(statistics.tolist()):
        levels[index] = level = level + layout.EWMA_WEIGHT * (statistic - level)
    median, upper = np.quantile(levels, [0.5, UPPER_QUANTILE])
    h.adaptive_level = h.histogram_center = median
    h.min_spread = regression.get_min_spread(h.n_features)
    h.histogram_scale = 2 * max(upper - median, h.min_spread)
    counts = np.bincount(_find_bins(state, levels), minlength=layout.N_BINS)
    state["histogram"][:] = state["recent_histogram"][:] = counts
    summarize_histograms(state.array)
    return levels


def _count_trending_features(rows: F64) -> int:
    """Count the features that one shifted interval of rows largely explains.

    Each is tested by itself, and as its residual from the other features, which reveals a bias.
    """
    z = rows[:, ~np.isnan(rows).all(axis=0)]
    z = z - np.nanmedian(z, axis=0)  # makes a constant feature exactly zero
    z = np.nan_to_num(z - np.nanmean(z, axis=0))
    z /= np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
    correlation = z.T @ z / len(z) + regression.MARGINAL_RIDGE * np.eye(z.shape[1])
    series = np.stack([z, np.linalg.solve(correlation, z.T).T], axis=1)
    sums = series.cumsum(axis=0)
    lengths = np.abs(sums.argmax(axis=0) - sums.argmin(axis=0)).clip(1)
    explained = np.ptp(sums, axis=0) ** 2 / (lengths * (1 - lengths / len(z)))
    is_trending = explained > _MAX_TREND_FRACTION * (series**2).sum(axis=0)
    return int((is_trending.any(axis=0) & z.any(axis=0)).sum())


def _dilate_mask(mask: NDArray[np.bool_], n_before: int, n_after: int) -> NDArray[np.bool_]:
    """Also set the `n_before` entries before and the `n_after` entries after each set entry."""
    return np.convolve(mask, np.ones(n_before + n_after + 1))[n_before : n_before + len(mask)] > 0


def _fit_buffer(rows: F64, times_ms: F64) -> tuple[ResidualChart, BaselineDiagnosis]:
    is_used = np.arange(len(rows)) >= layout.get_lag_count(rows.shape[1])
    state, statistics = _cross_validate(rows, is_used)
    levels = _calibrate(state, statistics[is_used])
    # The lower quantile stays valid even if the upper one falls among abnormal rows.
    lower, median = np.quantile(levels, [1 - UPPER_QUANTILE, 0.5])
    spread = max(min(state.h.adaptive_spread, 1.5 * (median - lower)), state.h.min_spread)
    is_abnormal = levels > median + _DIAGNOSIS_SPREADS * spread
    diagnosis = BaselineDiagnosis(len(rows), int(is_abnormal.sum()), _count_trending_features(rows))
    is_spike = statistics > median + _DIAGNOSIS_SPREADS * spread + _SPIKE_EXCESS
    is_gross = _dilate_mask(is_spike, 0, state.h.n_lags)
    is_lasting = ~_dilate_mask(levels < median + _LASTING_SPREADS * spread, _LASTING_ROWS, 0)
    is_gross[is_used] |= _dilate_mask(is_lasting, layout.ONSET_ROWS, _LASTING_ROWS)
    if 0 < is_gross.mean() < _MAX_GROSS_FRACTION:
        is_used &= ~is_gross
        state, statistics = _cross_validate(rows, is_used)
        _calibrate(state, statistics[is_used])
    # The cross-validation had no times.
    numbers = np.arange(len(rows))[-layout.HISTORY_ROWS :]
    state["history"][numbers % layout.HISTORY_ROWS, -1] = times_ms[numbers]
    for name in "stuck_runs", "missing_runs":
        run_lengths = state[name][layout.RUN_LENGTH].astype(int)
        state[name][layout.RUN_START_MS] = times_ms[-np.maximum(run_lengths, 1)]
    chart = ResidualChart(state, _LEARNING)
    chart.refit()
    state["resolutions"][:] = find_resolutions(rows, state["adaptive_marginal"][1])
    return chart, diagnosis


class BaselineLearner:
    """Buffers up to `capacity` accepted rows, then continues in `chart`."""

    __slots__ = ("_buffer", "_capacity", "_diagnosis", "chart", "n_rows")

    def __init__(self, n_features: int, capacity: int) -> None:
        self._capacity, self.n_rows = capacity, 0
        self._buffer = np.empty((0, n_features + 1))  # each row is followed by its time
        self._diagnosis = BaselineDiagnosis()
        self.chart: ResidualChart | None = None

    def learn(self, rows: F64, times_ms: I64, start: int, stop: int) -> None:
        while start < stop:
            if self.chart is not None:
                start, _ = self.chart.advance(rows, times_ms, _NO_OUTPUT, start, stop)
                self.n_rows = self.chart.state.h.n_rows
                continue
            end = min(stop, start + self._capacity - self.n_rows)
            self._append_rows(rows[start:end], times_ms[start:end])
            if self.n_rows == self._capacity:
                self._fit_chart()
            start = end

    def _append_rows(self, rows: F64, times_ms: I64) -> None:
        if not np.abs(rows).max() <= MAX_MAGNITUDE:
            is_accepted = _find_accepted_rows(rows, self._buffer[: self.n_rows, :-1])
            rows, times_ms = rows[is_accepted], times_ms[is_accepted[: len(times_ms)]]
        start, stop = self.n_rows, self.n_rows + len(rows)
        if stop > len(self._buffer):  # one allocation, whose memory a chart can later reuse
            previous, self._buffer = self._buffer, np.empty((self._capacity, rows.shape[1] + 1))
            self._buffer[:start] = previous
        self._buffer[start:stop, :-1] = rows
        self._buffer[start:stop, -1] = times_ms if len(times_ms) else 0
        self.n_rows = stop

    def _fit_chart(self) -> ResidualChart:
        entries = self._buffer[: self.n_rows]
        self.chart, self._diagnosis = _fit_buffer(entries[:, :-1].copy(), entries[:, -1])
        self._buffer = entries[:0].copy()
        return self.chart

    def complete(self, settings: ChartSettings) -> tuple[ResidualChart, BaselineDiagnosis]:
        chart = self.chart or self._fit_chart()
        chart.complete_baseline(self.n_rows, settings)
        if self.n_rows == self._diagnosis.n_rows:
            return chart, self._diagnosis
        state = chart.state
        limit = state.h.baseline_median + _DIAGNOSIS_SPREADS * state.h.baseline_spread
        n_above = int(state["histogram"][_find_bins(state, np.array([limit]))[0] + 1 :].sum())
        return chart, BaselineDiagnosis(self.n_rows, max(n_above, self._diagnosis.n_abnormal_rows))

    def get_state(self) -> tuple[NamedState, NamedState | None]:
        """Return this learner's state and its chart's."""
        arrays = {"rows": self._buffer[: self.n_rows]}
        chart_state = self.chart.state.to_named_state() if self.chart else None
        return NamedState(self._diagnosis._asdict(), arrays), chart_state

    def restore_state(self, stored: NamedState, chart_state: NamedState | None) -> None:
        n_features = self._buffer.shape[1] - 1
        stored.reject_unknown_arrays({"rows"})
        self._diagnosis = BaselineDiagnosis.from_state(stored)
        self._buffer = stored.get_array("rows", (None, n_features + 1)).copy()
        self.n_rows = len(self._buffer)
        if self.n_rows >= self._capacity:
            raise create_state_error("the length of rows", f"< {self._capacity}", self.n_rows)
        if chart_state is not None:
            state = ChartState.from_named_state(n_features, chart_state)
            self.chart, self.n_rows = ResidualChart(state, _LEARNING), state.h.n_rows
