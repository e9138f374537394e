"""The exact backend: a full covariance matrix, and a per-row basis that tracks its eigenvectors."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.covariance import initial_state, orientation, stored_state, widening
from stream_pca.model.backends.covariance.resynchronization import MAX_ROTATED_COMPONENTS
from stream_pca.model.backends.covariance.row_driver import RowDriver
from stream_pca.model.backends.covariance.solution import compute_solution, load_solution
from stream_pca.model.backends.covariance.statistics import moments
from stream_pca.model.backends.covariance.statistics.merging import merge_moments
from stream_pca.model.backends.covariance.tail_calibration import TailSample
from stream_pca.model.detection.detector import LearnFunction, ScoreFunction
from stream_pca.model.inputs.event_times import NO_TIMES
from stream_pca.model.kernels.layout import Header
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, PCAResult
from stream_pca.model.serialization.named_state import NamedState

_CALIBRATION_FIELDS = (
    "holdout_spe_inflation",
    "t2_undercoverage",
    "t2_excess",
    "spe_excess",
    "baseline_size",
    "inflation_exponent",
)


class CovariancePCA:
    """Implements `ModelBackend[PCAResult]` for dense rows."""

    section_name = "covariance"

    def __init__(self, driver: RowDriver) -> None:
        self._driver = driver
        # Bound methods, so that this class adds no call per row.
        self.score_and_learn: ScoreFunction = driver.score_and_learn
        self.learn: LearnFunction = driver.learn
        h, n_components = driver.state.h, driver.options.n_components
        self.n_features: int = h.n_features
        max_components = n_components if isinstance(n_components, int) else h.n_features
        self.max_scores: int = max(max_components, h.n_scores)

    @classmethod
    def create(cls, options: ModelOptions, n_features: int, sign_anchor: int = -1) -> Self:
        driver = RowDriver(options, initial_state.create_state(options, n_features, sign_anchor))
        driver.baseline.schedule_next_boundary(driver.state.h)
        driver.tail_sample = TailSample.create(options, n_features)
        return cls(driver)

    @classmethod
    def from_solution(cls, options: ModelOptions, solution: PCAResult) -> Self:
        """Return a backend that scores with `solution` and cannot learn."""
        k, d = solution.components.shape
        header = Header(n_features=d, n_tracked=k, center=1, whiten=options.whiten, sign_anchor=-1)
        header.stable_rows = 0 if solution.score_covariance is None else k
        state = initial_state.allocate_state(header, options)
        load_solution(state, solution)
        driver = RowDriver(options, state)
        driver.fixed_covariance = solution.imputation.covariance if solution.imputation else None
        return cls(driver)

    @classmethod
    def from_state(cls, options: ModelOptions, n_features: int, state: NamedState) -> Self:
        backend = cls(stored_state.restore_driver(options, n_features, state))
        h = backend._driver.state.h
        if h.only_baseline != (options.learn == "baseline"):
            h.only_baseline = not h.only_baseline
            if h.has_limits:
                (backend.freeze if h.only_baseline else backend.resume)()
        return backend

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        sample_bytes = 8 * n_features * TailSample.get_capacity(options, n_features)
        return initial_state.estimate_bytes(options, n_features) + sample_bytes

    def get_state(self) -> NamedState:
        return stored_state.get_named_state(self._driver)

    @property
    def n_learned(self) -> int:
        return int(self._driver.state.h.n_learned)

    @property
    def baseline_complete(self) -> bool:
        return bool(self._driver.state.h.has_limits)

    @property
    def frozen(self) -> bool:
        return bool(self._driver.state.h.frozen)

    def solve(self) -> PCAResult | None:
        """Return exact PCA with the signs of the per-row basis; None before the first row."""
        if not self.n_learned:
            return None
        driver = self._driver
        return compute_solution(
            driver.state, driver.options, driver.baseline.basis, driver.apply_deferred_rows
        )

    def solve_batch(self, rows: F64) -> PCAResult | None:
        options = self._driver.options
        is_path_dependent = options.robust or options.stable_basis or options.learn != "all"
        k = options.n_components if isinstance(options.n_components, int) else self.n_features
        if is_path_dependent or options.half_life or options.window or k <= MAX_ROTATED_COMPONENTS:
            return None
        state = initial_state.create_state(
            options, self.n_features, self._driver.state.h.sign_anchor
        )
        state.h.next_resync = state.h.next_phase_boundary = len(rows) + 1
        driver = RowDriver(options, state)
        driver.learn(rows, NO_TIMES)
        solution = compute_solution(state, options, None, driver.apply_deferred_rows)
        return solution if len(solution.components) > MAX_ROTATED_COMPONENTS else None

    def get_widened_state(self, columns: NDArray[np.intp], n_features: int) -> NamedState:
        return widening.widen_state(self.get_state(), columns, n_features)

    def flip_components(self, is_flipped: NDArray[np.bool_]) -> None:
        self._driver.apply_deferred_rows()
        orientation.flip_components(self._driver.state, is_flipped)

    def is_mostly_missing(self, is_missing: NDArray[np.bool_], count_gaps: bool) -> bool:
        return self._driver.is_mostly_missing(is_missing, count_gaps)

    def get_covariance(self) -> F64:
        """Return the exact, unscaled covariance, taken about zero if `center` is off."""
        if not self.n_learned:
            return np.zeros((self.n_features, self.n_features))
        return moments.Moments(self._driver.state).get_covariance()

    def freeze(self) -> None:
        driver = self._driver
        driver.apply_deferred_rows()
        if driver.state.h.n_scores and not self.frozen:
            driver.state.h.can_defer = 0
            driver.resynchronize(precise=True)
        driver.state.h.frozen = 1

    def resume(self) -> None:
        h = self._driver.state.h
        h.frozen = not h.scatter_rows

    def update_limits(self) -> None:
        driver = self._driver
        if self.baseline_complete and driver.state.h.scatter_rows:
            driver.apply_deferred_rows()
            driver.resynchronize(precise=self.frozen)

    def merge(self, other: Self) -> None:
        driver, other_state = self._driver, other._driver.state
        if not other.n_learned:
            return
        driver.apply_deferred_rows()
        h = driver.state.h
        driver.baseline.close_fold_before_merge(driver.state)
        merge_moments(driver.state, other_state)
        h.can_defer = 0
        if driver.baseline.is_collecting_folds(h) and other_state.h.inflation_exponent:
            driver.baseline.folds = []
            for name in _CALIBRATION_FIELDS:
                setattr(h, name, getattr(other_state.h, name))
            driver.complete_baseline()
        if not driver.cross_phase_boundary():
            driver.resynchronize(precise=self.frozen)
