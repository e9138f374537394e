"""Runs the row loop between refits, which happen at fixed counts of learned rows."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from stream_pca.errors import InvalidOptionsError
from stream_pca.model.backends.manifold import refit, row_loop, stored_state
from stream_pca.model.backends.manifold.landmarks import (
    N_LANDMARKS,
    N_LEARNED,
    LandmarkSet,
    create_landmark_set,
)
from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.embedding.placement import create_placer, reconstruct_row
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.options import ModelOptions, get_neighbor_count
from stream_pca.model.pca_result import F64, I64, PCAResult
from stream_pca.model.preprocessing.preprocessor import Preprocessor
from stream_pca.model.serialization.named_state import NamedState

logger = logging.getLogger(__name__)

_WARM_UP_ROWS = 32
_MIN_FORGETTING_INTERVAL = 100  # rows between refits, however short the half-life
_NO_OUTPUT, _EMPTY_VECTOR = np.empty((0, 0)), np.empty(0)
_EMPTY_PLACER = create_placer(
    LandmarkEmbedding("", np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0), np.int64), 0),
    _EMPTY_VECTOR,
)


class ManifoldBackend:
    """Implements `ModelBackend[PCAResult]`. Rows are scored in the embedding of the last refit."""

    section_name = "manifold"

    def __init__(
        self, options: ModelOptions, state: LandmarkSet, scorer: PCAResult | None, frozen: bool
    ) -> None:
        self._options, self._state, self.frozen = options, state, frozen
        self.n_features, self.max_scores = len(state.point), int(options.n_components)
        self._validator = Preprocessor(self.n_features)
        self._half_life = float(options.half_life or math.inf)
        self._set_scorer(scorer)

    @classmethod
    def create(cls, options: ModelOptions, n_features: int, sign_anchor: int = -1) -> Self:
        return cls(options, create_landmark_set(options.n_landmarks, n_features), None, False)

    @classmethod
    def from_solution(cls, options: ModelOptions, solution: PCAResult) -> Self:
        state = create_landmark_set(0, len(solution.mean))
        state.counts[N_LEARNED] = solution.n_observations
        return cls(options, state, solution, True)

    @classmethod
    def from_state(cls, options: ModelOptions, n_features: int, state: NamedState) -> Self:
        stored = stored_state.restore_state(options, n_features, state)
        backend = cls(options, stored.landmarks, stored.scorer, stored.frozen)
        if stored.only_baseline != (options.learn == "baseline") and backend.baseline_complete:
            (backend.resume if stored.only_baseline else backend.freeze)()
        return backend

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        n_neighbors = get_neighbor_count(options)
        # Landmarks, held-out rows, the scorer's two layouts, and one cached solution.
        row_length = 5 * n_features + 2 * (int(options.n_components) + n_neighbors) + 8
        scratch_length = (n_neighbors + 16) * (n_features + n_neighbors + 1)
        return 8 * (options.n_landmarks * row_length + scratch_length)

    def get_state(self) -> NamedState:
        only_baseline = self._options.learn == "baseline"
        return stored_state.get_named_state(
            stored_state.ManifoldState(self._state, self._scorer, self.frozen, only_baseline)
        )

    @property
    def n_learned(self) -> int:
        return int(self._state.counts.item(N_LEARNED))

    @property
    def baseline_complete(self) -> bool:
        return self._scorer is not None and self._scorer.has_limits

    def score_and_learn(
        self,
        rule: AlarmRule | None,
        rows: F64,
        times_ms: I64,
        out: F64,
        start: int,
        stop: int,
        residuals: bool = False,
    ) -> Sequence[AlarmTransition]:
        transitions, missing = [], self._options.missing
        rows, times_ms, out = rows[start:stop], times_ms[start:stop], out[start:stop]
        statuses = self._validator.classify_rows(rows, missing)
        rows, first = mask_missing_values(rows, missing), 0
        while first < len(rows):
            last = len(rows) if self.frozen else first + self._next_refit - self.n_learned
            scorer, span = self._scorer, slice(first, last)
            row_count, is_run_complete = row_loop.process_rows(
                self._state,
                self._placer,
                scorer.explained_variance if scorer else _EMPTY_VECTOR,
                (scorer and scorer.spe_limit) or 0.0,
                self._get_policy(),
                self._half_life,
                rows[span],
                statuses[span],
                times_ms[span],
                out[span],
                residuals,
                rule.counters if rule else _EMPTY_VECTOR,
            )
            first += row_count
            if rule and is_run_complete:
                transitions.append(rule.toggle(start + first - 1, self._predict_feature))
            if not self.frozen and self.n_learned >= self._next_refit:
                had_limits = self.baseline_complete
                self._refit()
                if self._options.learn == "baseline" and not had_limits:
                    self.frozen = self.baseline_complete
        return transitions

    def learn(self, rows: F64, times_ms: I64, weights: F64 | None = None) -> None:
        if weights is not None:
            raise InvalidOptionsError("sample_weight cannot be used with manifold")
        if not self.frozen:
            self.score_and_learn(None, rows, times_ms, _NO_OUTPUT, 0, len(rows))

    def solve(self) -> PCAResult | None:
        """Return the embedding of the current landmarks, aligned to the one that scores rows."""
        if self._scorer and self._scorer.n_observations == self.n_learned:
            return self._scorer
        if not self._state.counts[N_LANDMARKS]:
            return None
        return refit.compute_solution(self._state, self._options, self._scorer)

    def freeze(self) -> None:
        self._refit()
        self.frozen = True

    def resume(self) -> None:
        self.frozen = not self._state.weights.size

    def update_limits(self) -> None:
        scorer = self._scorer
        if scorer and scorer.embedding and scorer.has_limits and self._state.weights.size:
            limit = refit.compute_limit(self._state, self._options, scorer.embedding, scorer.scale)
            self._set_scorer(dataclasses.replace(scorer, spe_limit=limit))

    def merge(self, other: Self) -> None:
        raise InvalidOptionsError("cannot merge models with manifold: they depend on the row order")

    def _get_policy(self) -> int:
        if self.frozen:
            return row_loop.LEARN_NONE
        return row_loop.LEARN_NORMAL if self._options.learn == "normal" else row_loop.LEARN_ALL

    def _set_scorer(self, scorer: PCAResult | None) -> None:
        """Also schedule the next refit: the interval doubles up to `refit_every`."""
        self._scorer, self._placer, self._next_refit = scorer, _EMPTY_PLACER, _WARM_UP_ROWS
        if scorer and scorer.embedding:
            self._placer = create_placer(scorer.embedding, scorer.scale)
            n_rows, forgetting = scorer.n_observations, self._half_life / 2
            interval = min(
                n_rows, self._options.refit_every, max(forgetting, _MIN_FORGETTING_INTERVAL)
            )
            self._next_refit = n_rows + int(interval)
            if not scorer.has_limits:
                baseline_rows = refit.get_baseline_rows(self._options, self.n_features)
                self._next_refit = min(self._next_refit, baseline_rows)
        self._next_refit = max(self._next_refit, self.n_learned + 1)

    def _refit(self) -> None:
        previous, solution, state = self._scorer, self.solve(), self._state
        if solution is None or solution is previous:
            return
        self._set_scorer(solution)
        state.inverse_scale[:] = 1 / solution.scale
        if self._options.half_life:
            n_rows = solution.n_observations
            elapsed = n_rows - (previous.n_observations if previous else 0)
            factor = 2 ** -min(elapsed / self._half_life, 50)
            state.weights[:] = np.maximum(state.weights * factor, 1e-100)
            state.moments[::2] *= factor
            state.opened_at[:] = n_rows - (n_rows - state.opened_at) * factor
        if (count := _count_graph_components(solution)) > _count_graph_components(previous):
            logger.warning(
                "The neighbour graph has %d components after %d rows. They were joined by their "
                "shortest edges, so distances between them are unreliable: consider a larger "
                "n_neighbors",
                count,
                solution.n_observations,
            )

    def _predict_feature(self, row: F64, masked_features: list[int]) -> float:
        """Return the first masked feature of the point on the manifold that the others match."""
        masked = row.copy()
        masked[masked_features] = np.nan
        reconstruction = reconstruct_row(self._placer, row if np.isnan(masked).all() else masked)
        return float(reconstruction[masked_features[0]])


def _count_graph_components(solution: PCAResult | None) -> int:
    """Return 1 during the baseline, when few landmarks often leave gaps."""
    if solution and solution.embedding and solution.has_limits:
        return solution.embedding.n_graph_components
    return 1
