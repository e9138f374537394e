"""The low-rank backend. Block boundaries depend only on the rows, never on how they are batched."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stream_pca.errors import InvalidInputError
from stream_pca.model import constants
from stream_pca.model.backends.low_rank import row_loop, solution
from stream_pca.model.backends.low_rank.scorer import BlockScorer
from stream_pca.model.backends.low_rank.sketch import Sketch
from stream_pca.model.backends.low_rank.state import (
    MAX_BLOCK_ROWS,
    N_STATISTICS,
    State,
    estimate_bytes,
    get_max_block_values,
    get_max_rank,
)
from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.inputs.missing_values import expand_missing_markers
from stream_pca.model.inputs.sample_weights import get_repeating_options
from stream_pca.model.inputs.sparse_rows import RowMatrix, SparseRows
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, I64, PCAResult
from stream_pca.model.serialization.named_state import NamedState
from stream_pca.option_spec import parse_duration_seconds

_NO_WEIGHTS, _NO_INDICES, _NO_INDPTR = np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int64)
_MIN_CALIBRATION_ROWS = 10


class LowRankPCA:
    """Implements `ModelBackend[PCAResult]` for dense or sparse rows, in O(d * k) memory."""

    section_name = "low_rank"

    def __init__(self, options: ModelOptions, state: State) -> None:
        self._options, self._state = options, state
        self._counters = state.counters[0]
        self.n_features, self.max_scores = len(state.sketch.mean), int(options.n_components)
        self._max_rank = get_max_rank(self.max_scores, self.n_features)
        self._markers = np.array(expand_missing_markers(options.missing), np.float64)
        self._parameters = parameters = np.zeros(1, row_loop.PARAMETERS)
        parameters["max_values"] = get_max_block_values(self.max_scores, self.n_features)
        parameters["baseline_rows"] = options.baseline or max(500, 20 * self.max_scores)
        parameters["only_normal"] = options.learn == "normal"
        if isinstance(options.half_life, str):
            parameters["half_life_ms"] = 1000 * parse_duration_seconds(options.half_life)
        else:
            parameters["half_life_rows"] = options.half_life or 0
        self._start_block()

    @classmethod
    def create(cls, options: ModelOptions, n_features: int, sign_anchor: int = -1) -> Self:
        k = int(options.n_components)
        state = State.create(Sketch.create(n_features), k, sign_anchor)
        state.counters["only_baseline"] = options.learn == "baseline"
        return cls(options, state)

    @classmethod
    def from_solution(cls, options: ModelOptions, solution: PCAResult) -> Self:
        k, d = solution.components.shape
        sketch = Sketch(
            np.array(solution.components.T, order="C"),
            solution.explained_variance.copy(),
            solution.mean.copy(),
            np.ones(d, bool),
            np.zeros((d, 0)),
        )
        state = State.create(sketch, k, is_fixed=True)
        counters = state.counters[0]
        counters["n_learned"], counters["frozen"] = solution.n_observations, 1
        counters["has_limits"] = solution.has_limits
        counters["t2_limit"] = solution.t2_limit or math.inf
        counters["spe_limit"] = solution.spe_limit or math.inf
        return cls(options, state)

    @classmethod
    def from_state(cls, options: ModelOptions, n_features: int, state: NamedState) -> Self:
        backend = cls(options, State.from_named_state(state, int(options.n_components), n_features))
        only_baseline = options.learn == "baseline"
        if backend._counters["only_baseline"] != only_baseline:
            backend._counters["only_baseline"] = only_baseline
            if backend.baseline_complete:
                (backend.freeze if only_baseline else backend.resume)()
        return backend

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        return estimate_bytes(math.ceil(options.n_components), n_features)

    def get_state(self) -> NamedState:
        return self._state.to_named_state()

    @property
    def n_learned(self) -> int:
        return int(self._counters["n_learned"])

    @property
    def baseline_complete(self) -> bool:
        return bool(self._counters["has_limits"])

    @property
    def frozen(self) -> bool:
        return bool(self._counters["frozen"])

    @property
    def _limits(self) -> tuple[float, float]:
        return float(self._counters["t2_limit"]), float(self._counters["spe_limit"])

    def score_and_learn(
        self,
        rule: AlarmRule | None,
        rows: RowMatrix,
        times_ms: I64,
        out: F64,
        start: int,
        stop: int,
        residuals: bool = False,
    ) -> Sequence[AlarmTransition]:
        transitions: list[AlarmTransition] = []
        while start < stop:
            end, is_full = self._process_rows(rows, times_ms, _NO_WEIGHTS, out, start, stop)
            if residuals:
                self._scorer.write_residuals(rows, out, start, end)
            if rule is not None and self.baseline_complete:
                indices = range(start, end)
                transitions += self._scorer.count_flags(
                    rule, rows, times_ms, out, indices, self._limits
                )
            self._scorer.scale_scores(out[start:end])
            if is_full:
                self._finish_block()
            start = end
        return transitions

    def learn(self, rows: RowMatrix, times_ms: I64, weights: F64 | None = None) -> None:
        out = np.empty((1, constants.SCORES + self.max_scores))
        ranges = [(0, len(rows), 1)]
        if weights is not None and get_repeating_options(self._options):
            ranges = [(i, i + 1, int(count)) for i, count in enumerate(weights.tolist())]
            weights = None
        row_weights = _NO_WEIGHTS if weights is None else weights
        for first, stop, n_repetitions in ranges:
            for _ in range(n_repetitions):
                start = first
                while start < stop:
                    start, is_full = self._process_rows(
                        rows, times_ms, row_weights, out, start, stop
                    )
                    if is_full:
                        self._finish_block()

    def _process_rows(
        self, rows: RowMatrix, times_ms: I64, weights: F64, out: F64, start: int, stop: int
    ) -> tuple[int, bool]:
        source: tuple[Any, ...]
        if isinstance(rows, SparseRows):
            source = rows.data, rows.indices, rows.indptr
        else:
            source = rows.reshape(-1), _NO_INDICES, _NO_INDPTR
        state = self._state
        return row_loop.process_rows(
            state.counters,
            self._parameters,
            self._scorer.kernel_arguments,
            tuple(state.pending),
            state.statistics,
            source,
            self._markers,
            np.ascontiguousarray(times_ms),
            np.ascontiguousarray(weights),
            out,
            start,
            stop,
        )

    def _compute_current_sketch(self) -> Sketch:
        """Return the sketch with the pending rows added, and leave the state unchanged."""
        state, n_rows = self._state, int(self._counters["n_pending"])
        if not n_rows:
            return state.sketch
        elapsed, max_age = float(self._counters["elapsed"]), row_loop.MAX_AGE_HALF_LIVES
        decays = np.exp2(-np.clip(elapsed - state.pending.positions[:n_rows], 0, max_age))
        weights = state.pending.weights[:n_rows] * decays
        return state.sketch.decay(2 ** -min(elapsed, max_age)).add_rows(
            state.pending.get_rows(n_rows, self.n_features),
            weights,
            float(weights @ decays),  # a weight counts repetitions, so only the decay is squared
            self._options.center,
            self._max_rank,
        )

    def _finish_block(self) -> None:
        state, counters = self._state, self._counters
        state.sketch = self._compute_current_sketch()
        counters["n_pending"] = counters["elapsed"] = 0
        counters["n_in_sketch"] = self.n_learned
        is_due = self.n_learned >= self._parameters["baseline_rows"][0]
        if (
            is_due
            and not self.baseline_complete
            and counters["n_statistics"] >= _MIN_CALIBRATION_ROWS
        ):
            counters["has_limits"] = 1
            counters["frozen"] |= counters["only_baseline"]
        self.update_limits()
        self._start_block()

    def _start_block(self) -> None:
        state, parameters, k = self._state, self._parameters, self.max_scores
        self._scorer = BlockScorer(state.sketch, self._options, state.sign_anchor)
        n_rows = self.n_learned if state.is_fixed else int(self._counters["n_in_sketch"])
        # Blocks double in size, so the basis always has half of the rows or all but one block.
        parameters["max_rows"] = min(max(n_rows, k + 1 - n_rows), MAX_BLOCK_ROWS)
        parameters["n_scores"] = k if n_rows > k or state.is_fixed else 0
        parameters["mean_square"] = state.sketch.mean @ state.sketch.mean

    def solve(self) -> PCAResult | None:
        if not self.n_learned:
            return None
        return solution.compute_solution(
            self._compute_current_sketch(),
            self.max_scores,
            self.n_learned,
            self._state.sign_anchor,
            self._limits if self.baseline_complete else None,
        )

    def freeze(self) -> None:
        if not self.frozen:
            self._finish_block()
            self._counters["frozen"] = 1

    def resume(self) -> None:
        self._counters["frozen"] = self._state.is_fixed

    def update_limits(self) -> None:
        state, counters = self._state, self._counters
        if self.baseline_complete and counters["n_statistics"]:
            # The earlier half was scored by a basis of far fewer rows.
            n_recent = max(int(counters["n_statistics"]) // 2, _MIN_CALIBRATION_ROWS)
            counters["t2_limit"], counters["spe_limit"] = solution.compute_control_limits(
                state.sketch,
                state.get_recent_statistics()[-n_recent:],
                self.max_scores,
                self._options.confidence,
            )

    def merge(self, other: Self) -> None:
        if other.max_scores != self.max_scores:
            raise InvalidInputError(
                f"cannot merge low-rank models with n_components={self.max_scores} and "
                f"n_components={other.max_scores}"
            )
        if not other.n_learned:
            return
        state, counters = self._state, self._counters
        other_sketch = other._compute_current_sketch()
        state.sketch = self._compute_current_sketch().merge(other_sketch, self._max_rank)
        parts = state.get_recent_statistics(), other._state.get_recent_statistics()
        # Interleaved by relative age, so that the most recent values come from both models.
        ages = np.concatenate([np.linspace(0, 1, len(part)) for part in parts])
        statistics = np.concatenate(parts)[np.argsort(ages, kind="stable")][-N_STATISTICS:]
        state.statistics[: len(statistics)], counters["n_statistics"] = statistics, len(statistics)
        counters["n_learned"] += other.n_learned
        counters["n_pending"] = 0
        self._finish_block()
