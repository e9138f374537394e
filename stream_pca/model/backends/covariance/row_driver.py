"""Calls the compiled row loop, and handles the events that it returns to Python."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.blas_threads import limit_blas_threads
from stream_pca.model.backends.covariance import imputation, robust
from stream_pca.model.backends.covariance.baseline import Baseline
from stream_pca.model.backends.covariance.initial_state import create_state
from stream_pca.model.backends.covariance.resynchronization import resynchronize_basis
from stream_pca.model.backends.covariance.statistics import coverage, moments
from stream_pca.model.backends.covariance.statistics.late_starts import count_recent_rows
from stream_pca.model.backends.covariance.tail_calibration import TailSample, calibrate_tails
from stream_pca.model.constants import MOSTLY_MISSING
from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.inputs.missing_values import find_missing_values
from stream_pca.model.inputs.sample_weights import get_repeating_options
from stream_pca.model.kernels import layout
from stream_pca.model.kernels.layout import (
    CLASSIFY,
    LEARN,
    PROJECTED,
    RESIDUALS,
    SCORE,
    TRACK,
    WEIGHTED,
    LateStarts,
    StateBuffer,
)
from stream_pca.model.kernels.row_loop import FINISHED, process_rows
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.score_batch import ScoreBatch

_EMPTY = np.empty(0)
_NO_OUTPUT = np.empty((0, 0))
_NO_TIMES = np.empty(0, np.int64)
_NOT_A_SENTINEL = 5e-324
_ALL_STEPS = SCORE | LEARN | TRACK
# For fewer rows, updating the basis is cheaper than copying the state.
_DEFER_MIN_ROWS = 16
# From these sizes, a frozen model projects rows by matrix products of at most _PRODUCT_BYTES.
_PRODUCT_MIN_ROWS, _PRODUCT_MIN_FEATURES, _PRODUCT_BYTES = 32, 128, 2**20
_MAX_ORIGIN_DEVIATIONS = 100
_REPEAT_VALUES = 1 << 20  # values in one chunk of repeated rows
_THREADED_BLAS_MIN_FEATURES = 65  # BLAS uses one thread for narrower rows anyway
_process_wide_rows = limit_blas_threads(process_rows)


class _DeferredRows(NamedTuple):
    """The last state with a current per-row basis, and the row batches learned since."""

    stored_prefix: F64
    precision: F64
    folds: list[F64]
    late_starts: LateStarts | None
    batches: list[tuple[F64, F64]]  # rows, and their weight column or _NO_OUTPUT


class RowDriver:
    """Owns the backend's mutable state. Call `apply_deferred_rows` before reading the basis."""

    def __init__(self, options: ModelOptions, state: StateBuffer) -> None:
        self.options, self.state = options, state
        self.baseline = Baseline(options, state.h.n_features)
        self.precision = _EMPTY
        self.fixed_covariance: F64 | None = None  # what a fixed model imputes from
        self.tail_sample: TailSample | None = None  # until the baseline is complete
        self._deferred: _DeferredRows | None = None
        is_wide = state.h.n_features >= _THREADED_BLAS_MIN_FEATURES
        self._process_rows = _process_wide_rows if is_wide else process_rows

    def score_and_learn(
        self,
        rule: AlarmRule | None,
        rows: F64,
        times_ms: I64,
        out: F64,
        start: int,
        stop: int,
        residuals: bool = False,
        mode: int = _ALL_STEPS,
    ) -> list[AlarmTransition]:
        """See `RowScorer.score_and_learn`. `mode` selects the row loop's steps."""
        if self._deferred:
            self.apply_deferred_rows()
        if self.tail_sample and mode == _ALL_STEPS and not self.state.h.frozen:
            self.tail_sample.add_rows(rows[start:stop])
        if stop - start >= _PRODUCT_MIN_ROWS and mode == _ALL_STEPS:
            h = self.state.h
            if h.frozen and h.n_features >= _PRODUCT_MIN_FEATURES:
                return self._score_by_product(rule, rows, out, start, stop, residuals)
        if residuals:
            mode |= RESIDUALS
        counters = _EMPTY if rule is None else rule.counters
        transitions: list[AlarmTransition] = []
        while True:
            state = self.state
            start = self._process_rows(
                state.array, self.precision, counters, rows, times_ms, out, start, stop, mode
            )
            if start == FINISHED:
                return transitions
            if rule is not None and state.h.pending & layout.RUN_COMPLETE:
                transitions.append(rule.toggle(start - 1, imputation.create_predictor(state)))
            self._handle_pending_events()

    def _score_by_product(
        self, rule: AlarmRule | None, rows: F64, out: F64, start: int, stop: int, residuals: bool
    ) -> list[AlarmTransition]:
        """Project many rows on a frozen basis with one matrix product."""
        state, h, transitions = self.state, self.state.h, []
        matrix = (state.get_components()[: h.n_scores] * state.get_vector(h.inverse_scale)).T
        scores, origin = ScoreBatch(out).scores[:, : h.n_scores], state.get_vector(h.origin)
        # Centring the scores instead of the rows saves a pass, but cancels digits of a far origin.
        squared_distance = np.sum((origin * state.get_vector(h.inverse_scale)) ** 2)
        is_near = squared_distance * h.divisor < _MAX_ORIGIN_DEVIATIONS**2 * h.trace
        origin_scores = origin @ matrix if is_near else 0.0
        step = max(_PRODUCT_MIN_ROWS, _PRODUCT_BYTES // rows[0].nbytes)
        for first in range(start, stop, step):
            last = min(first + step, stop)
            with np.errstate(all="ignore"):  # the row loop rejects or imputes non-finite values
                block = rows[first:last] if is_near else rows[first:last] - origin
                np.subtract(block @ matrix, origin_scores, out=scores[first:last])
            transitions += self.score_and_learn(
                rule, rows, _NO_TIMES, out, first, last, residuals, SCORE | PROJECTED
            )
        return transitions

    def is_mostly_missing(self, is_missing: NDArray[np.bool_], count_gaps: bool) -> bool:
        """See `SupportsCoverage.is_mostly_missing`."""
        row = np.where(is_missing, np.nan, _NOT_A_SENTINEL)[None]
        batch, mode = ScoreBatch.allocate(1, 0), SCORE | CLASSIFY | LEARN * count_gaps
        self.score_and_learn(None, row, _NO_TIMES, batch.matrix, 0, 1, mode=mode)
        return bool(batch.status[0] == MOSTLY_MISSING)

    def learn(self, rows: F64, times_ms: I64, weights: F64 | None = None) -> None:
        """See `RowScorer.learn`."""
        if self.tail_sample and not self.state.h.frozen:
            self.tail_sample.add_rows(rows, weights)
        if weights is None:
            self._learn_rows(rows, times_ms, _NO_OUTPUT)
        elif get_repeating_options(self.options):
            ends = weights.astype(np.int64).cumsum()
            total, step = int(weights.sum()), max(1, _REPEAT_VALUES // rows.shape[1])
            for first in range(0, total, step):
                indices = ends.searchsorted(np.arange(first, min(first + step, total)), "right")
                times = times_ms[indices] if self.state.h.half_life_ms else times_ms
                self._learn_rows(rows[indices], times, _NO_OUTPUT)
        else:
            is_used = weights > 0
            self._learn_rows(rows[is_used], times_ms, weights[is_used].reshape(-1, 1))

    def _learn_rows(self, rows: F64, times_ms: I64, weight_column: F64) -> None:
        """Learn rows, with the weights in `weight_column` unless it is empty.

        Resynchronization discards the per-row basis, so only later rows affect it. Those rows are
        buffered, and applied only if the basis is needed before the next resynchronization.
        """
        start, n_rows = 0, len(rows)
        while start < n_rows:
            state = self.state
            if state.h.frozen:
                return
            if not self._deferred and state.h.can_defer and n_rows - start >= _DEFER_MIN_ROWS:
                prefix, folds = state.get_stored_prefix().copy(), self.baseline.folds.copy()
                self._deferred = _DeferredRows(prefix, self.precision, folds, state.late_starts, [])
            deferred = self._deferred
            mode = (LEARN if deferred else LEARN | TRACK) | (WEIGHTED if weight_column.size else 0)
            end = self._process_rows(
                state.array,
                self.precision,
                _EMPTY,
                rows,
                times_ms,
                weight_column,
                start,
                n_rows,
                mode,
            )
            end = n_rows if end == FINISHED else end
            if deferred:
                deferred.batches.append((rows[start:end], weight_column[start:end]))
            self._handle_pending_events()
            if deferred and self._deferred:  # not resynchronized, so the rows outlive this call
                deferred.batches[-1] = rows[start:end].copy(), weight_column[start:end].copy()
            start = end

    def apply_deferred_rows(self) -> None:
        """Roll back to the last current basis, and learn the buffered rows with basis updates."""
        if self._deferred:
            prefix, self.precision, self.baseline.folds, late_starts, batches = self._deferred
            self._deferred, self.state.late_starts, self.state.window_segments = (
                None,
                late_starts,
                {},
            )
            self.state.get_stored_prefix()[:] = prefix
            for rows, weight_column in batches:
                self._learn_with_basis(rows, _NO_TIMES, weight_column)

    def _learn_with_basis(self, rows: F64, times_ms: I64, weight_column: F64 = _NO_OUTPUT) -> None:
        mode = LEARN | TRACK | (WEIGHTED if weight_column.size else 0)
        self.score_and_learn(None, rows, times_ms, weight_column, 0, len(rows), mode=mode)

    def _handle_pending_events(self) -> None:
        h = self.state.h
        pending, h.pending = h.pending, 0
        if pending & layout.FEATURES_STARTED:
            coverage.start_features(self.state, self.state.get_vector(h.row))
        if pending & layout.TIME_JUMPED:
            moments.accept_time_jump(self.state)
        if pending & layout.PHASE_BOUNDARY and self.cross_phase_boundary():
            return
        if pending & (layout.RESYNC_DUE | layout.TIME_JUMPED):
            self.resynchronize()
        elif pending & layout.NEEDS_PRECISION:
            self.precision = imputation.compute_precision(self.state, self.fixed_covariance)
            h.precision_until = h.n_learned + count_recent_rows(self.state) // 2 + 1

    def resynchronize(self, precise: bool = False, folds: list[F64] | None = None) -> None:
        is_stale = self._deferred is not None
        if resynchronize_basis(
            self.state, self.options, precise=precise, folds=folds, is_basis_stale=is_stale
        ):
            self._deferred, self.precision = None, _EMPTY
        else:
            self.apply_deferred_rows()  # ends with this same resynchronization

    def cross_phase_boundary(self) -> bool:
        """End the warm-up, a fold or the baseline, if due. Return whether it resynchronized."""
        h = self.state.h
        ends_warmup = not h.warmed_up and 0 < h.warmup_rows == h.n_learned
        if ends_warmup and self._relearn_warmup():
            return True
        h.warmed_up |= ends_warmup
        self.baseline.schedule_next_boundary(h)
        self.baseline.close_fold_if_due(self.state)
        if h.n_learned >= self.baseline.n_rows and not h.has_limits:
            self.complete_baseline()
        elif h.n_learned == h.warmup_rows:
            self.resynchronize()
        else:
            return False
        return True

    def _relearn_warmup(self) -> bool:
        """Restart from the warm-up rows with outliers shrunk. Return False if there is none."""
        h = self.state.h
        rows_and_times = self.state.get_matrix(h.warmup, h.warmup_rows, h.n_features + 1)
        rows = robust.shrink_outliers(rows_and_times[:, :-1])
        if rows is None:
            return False
        self.state = create_state(self.options, h.n_features, h.sign_anchor)
        self.baseline, self.precision = Baseline(self.options, h.n_features), _EMPTY
        self.baseline.schedule_next_boundary(self.state.h)
        self.state.h.warmed_up = 1
        self._learn_with_basis(rows, rows_and_times[:, -1].astype(np.int64))
        return True

    def complete_baseline(self) -> None:
        h = self.state.h
        h.has_limits, h.unfiltered_weight, h.keeps_scatter = 1, h.weight, not h.window
        folds, self.baseline.folds = self.baseline.folds, []
        self.resynchronize(precise=True, folds=folds)
        if self.tail_sample:
            self._calibrate_tails(self.tail_sample.get_rows())
        h = self.state.h  # resynchronization may reallocate the state
        self.baseline.basis = self.state.get_matrix(h.basis, h.n_scores).copy()
        h.frozen |= h.only_baseline

    def _calibrate_tails(self, rows: F64) -> None:
        self.tail_sample = None
        rows = rows[~find_missing_values(rows, self.options.missing).any(axis=1)]
        batch = ScoreBatch.allocate(len(rows), self.state.h.n_scores)
        self.score_and_learn(None, rows, _NO_TIMES, batch.matrix, 0, len(rows), mode=SCORE)
        if calibrate_tails(self.state.h, batch, self.options.confidence):
            self.resynchronize(precise=True)
