"""The model that the library and the worker share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.backends.protocol import SupportsBatchFit, SupportsCovariance
from stream_pca.model.composition import acceptance, merging, storage, widening
from stream_pca.model.composition.feature_log import FeatureLog
from stream_pca.model.composition.parts import (
    ModelParts,
    copy_parts,
    create_fixed_parts,
    create_parts,
    estimate_bytes,
    is_mostly_missing,
    reconfigure_parts,
)
from stream_pca.model.composition.timed_baseline import TimedBaselineStage
from stream_pca.model.constants import ACCEPTED, MOSTLY_MISSING
from stream_pca.model.detection.control_limits import ControlLimitDetector
from stream_pca.model.detection.detector import DetectFunction, LearnFunction
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.inputs.feature_names import FeatureNames
from stream_pca.model.inputs.sparse_rows import RowMatrix, SparseRows
from stream_pca.model.options import THRESHOLD_OPTIONS, ModelOptions, uses_low_rank
from stream_pca.model.pca_result import F64, I64, PCAResult
from stream_pca.model.preprocessing.preprocessor import find_anchor_index
from stream_pca.model.projection import Projection
from stream_pca.model.row_status import require_accepted
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.model.signs import compute_cosines

if TYPE_CHECKING:
    from stream_pca.model.detection.dynamic.detector import DynamicDetector
    from stream_pca.model.factors import Factors


class PCAModel:
    """Named features, a preprocessor, a detector and a backend behind one interface.

    `score_and_learn(rows, times_ms, out, start, stop)` and `learn(rows, times_ms)` behave as a
    `Detector`'s, for input rows of `n_features` values.
    """

    def __init__(
        self, options: ModelOptions, n_features: int, features: FeatureNames = None
    ) -> None:
        self._set_parts(create_parts(options, n_features, features))

    def _set_parts(self, parts: ModelParts) -> None:
        self._parts, self._backend, self.options = parts, parts.backend, parts.options
        self.n_features, self.max_scores = parts.preprocessor.n_features, parts.backend.max_scores
        self.uses_event_time = any(
            isinstance(value, str) for value in (parts.options.half_life, parts.options.baseline)
        )
        self.dynamic_detector: DynamicDetector | None = parts.dynamic_detector
        # Bound methods, so that this class adds no call per row.
        timed_stage = TimedBaselineStage(parts, self._set_parts) if parts.timer else None
        first_stage = timed_stage or parts.preprocessed or parts.detector
        self.score_and_learn: DetectFunction = first_stage.score_and_learn
        self.learn: LearnFunction = first_stage.learn
        self._snapshot: Projection | None = None
        self._feature_log = FeatureLog()

    @classmethod
    def _from_parts(cls, parts: ModelParts) -> Self:
        model = cls.__new__(cls)
        model._set_parts(parts)
        return model

    @classmethod
    def from_projection(cls, projection: Projection, options: ModelOptions) -> Self:
        """Return a model that only scores. It reads run lengths and `missing` from `options`."""
        return cls._from_parts(create_fixed_parts(projection, options))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls._from_parts(storage.decode_parts(data))

    def to_bytes(self) -> bytes:
        return storage.encode_parts(self._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle through the versioned format."""
        return PCAModel.from_bytes, (self.to_bytes(),)

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        """Return an upper bound on the memory that such a model retains, without allocating it."""
        return estimate_bytes(options, n_features)

    @property
    def features(self) -> FeatureNames:
        return self._parts.features

    @features.setter
    def features(self, names: FeatureNames) -> None:
        self._parts.rename_features(names)
        self._snapshot = None

    @property
    def n_analysed_features(self) -> int:
        return self._backend.n_features

    def get_analysed_feature_names(self) -> list[str]:
        """Return a name for each residual. A kernel's features are named by position."""
        indices = range(self.n_analysed_features)
        if self._parts.preprocessor.feature_map:
            return [f"x{index}" for index in indices]
        return list(map(self.get_feature_name, indices))

    @property
    def n_learned(self) -> int:
        return self._backend.n_learned

    @property
    def baseline_complete(self) -> bool:
        return self._parts.detector.baseline_complete

    @property
    def baseline_warnings(self) -> list[str]:
        """Signs that the dynamic detector's baseline is unfit, each with its remedy."""
        return self.dynamic_detector.baseline_warnings if self.dynamic_detector else []

    @property
    def frozen(self) -> bool:
        return self._backend.frozen

    @property
    def is_low_rank(self) -> bool:
        """Whether the model is approximate. Its `learn` and `score_and_learn` take `SparseRows`."""
        return uses_low_rank(self.options, self.n_features)

    @property
    def is_fixed(self) -> bool:
        """Whether the model was made from a projection, and so cannot learn."""
        return self._parts.fixed_projection is not None

    @property
    def is_alarm_raised(self) -> bool:
        """Whether the alarm of kind `fault` is raised."""
        return self._parts.detector.is_alarm_raised

    def reset_alarm_state(self) -> None:
        self._parts.detector.reset_alarms()

    def inherit_alarm_state(self, other: PCAModel) -> None:
        """Continue the T² and SPE alarm of `other`, which this model replaces as the scorer.

        It is reset instead if this model has no limits yet, or analyses another feature count.
        """
        detector, source = self._parts.detector, other._parts.detector
        if not isinstance(detector, ControlLimitDetector):
            return
        is_compatible = self._backend.n_features == other._backend.n_features
        if isinstance(source, ControlLimitDetector) and is_compatible and self.baseline_complete:
            detector.restore_state(source.get_state())
        else:
            detector.reset_alarms()

    def get_feature_name(self, index: int) -> str:
        """Return the name of a `FeatureContribution.feature`."""
        return self._parts.preprocessor.get_feature_name(self.features, index)

    def get_row_statuses(self, rows: F64) -> NDArray[np.int8]:
        """Return each row's status. The model may still accept one that is `MOSTLY_MISSING`."""
        return self._parts.preprocessor.classify_rows(rows, self.options.missing)

    def validate_rows(self, rows: F64, allowed_status: int = ACCEPTED) -> NDArray[np.int8]:
        """Return the statuses, or raise for the first rejection other than `allowed_status`."""
        statuses = self.get_row_statuses(rows)
        require_accepted(statuses, allowed_status)
        return statuses

    def learn_rows(
        self, rows: RowMatrix, times_ms: I64, weights: F64 | None, statuses: NDArray[np.int8]
    ) -> NDArray[np.bool_]:
        """Call `learn`, and return which rows were skipped. It updates their `get_row_statuses`."""
        if self.is_low_rank:
            self.learn(rows, times_ms, weights)
        elif isinstance(rows, SparseRows):
            for part, chunk in rows.iter_dense_chunks():
                part_weights = None if weights is None else weights[part]
                self.learn_rows(chunk, times_ms[part], part_weights, statuses[part])
        else:
            self._learn_dense_rows(rows, times_ms, weights, statuses)
        is_skipped: NDArray[np.bool_] = statuses == MOSTLY_MISSING
        return is_skipped

    def _learn_dense_rows(
        self, rows: F64, times_ms: I64, weights: F64 | None, statuses: NDArray[np.int8]
    ) -> None:
        for part in self._parts.preprocessor.iter_resolved_ranges(
            rows,
            statuses,
            self.options.missing,
            lambda mask: is_mostly_missing(self._backend, mask, False),
        ):
            self.learn(rows[part], times_ms[part], None if weights is None else weights[part])

    def solve_batch(self, rows: RowMatrix) -> Projection | None:
        """Return the PCA that this empty model would learn from `rows`, without its limits.

        Return None if it depends on the order of the rows, or if learning them is about as fast.
        """
        parts, backend = self._parts, self._backend
        if isinstance(rows, SparseRows):
            return None
        is_clean = parts.preprocessor.is_clean(rows, self.options.missing)
        if parts.preprocessed or parts.timer or not is_clean:
            return None
        if not isinstance(backend, SupportsBatchFit) or not (solution := backend.solve_batch(rows)):
            return None
        return self._create_projection(solution, len(rows))

    def choose_signs(self, reference: F64 | None = None) -> None:
        """Give the components the signs of `reference`, or else of `sign_anchor`.

        This is a discontinuity, so it is only for a model that has had no output yet.
        """
        anchor = find_anchor_index(self.options.sign_anchor, self.n_features, self.features)
        if (reference is None and anchor < 0) or not isinstance(self._backend, SupportsBatchFit):
            return
        if projection := self.snapshot():
            vectors = projection.components
            signs = vectors[:, anchor] if reference is None else compute_cosines(vectors, reference)
            if (signs < 0).any():
                self._backend.flip_components(signs < 0)
                self._snapshot = None

    def score_rows(self, rows: F64, times_ms: I64) -> tuple[ScoreBatch, Sequence[AlarmTransition]]:
        """Call `score_and_learn` on all `rows`, with a new batch."""
        batch = ScoreBatch.allocate(len(rows), self.max_scores)
        return batch, self._score_all_rows(rows, times_ms, batch.matrix, False)

    def score_rows_with_residuals(
        self, rows: F64, times_ms: I64
    ) -> tuple[ScoreBatch, Sequence[AlarmTransition], F64]:
        """As `score_rows`, plus each analysed feature's residual; NaN for a row without scores."""
        n_analysed = self._backend.n_features
        batch = ScoreBatch.allocate(len(rows), self.max_scores + n_analysed)
        residuals = batch.matrix[:, -n_analysed:]
        residuals[:] = np.nan
        transitions = self._score_all_rows(rows, times_ms, batch.matrix, True)
        return batch, transitions, residuals.copy()

    def _score_all_rows(
        self, rows: RowMatrix, times_ms: I64, out: F64, residuals: bool
    ) -> Sequence[AlarmTransition]:
        if self.is_low_rank or not isinstance(rows, SparseRows):
            return self.score_and_learn(rows, times_ms, out, 0, len(rows), residuals)
        return [
            transition._replace(row=part.start + transition.row)
            for part, chunk in rows.iter_dense_chunks()
            for transition in self._score_all_rows(chunk, times_ms[part], out[part], residuals)
        ]

    def freeze(self) -> None:
        self._backend.freeze()
        if self.dynamic_detector:
            self.dynamic_detector.freeze()
        self._snapshot = None

    def resume(self) -> None:
        self._parts.require_learnable("learn")
        self._backend.resume()
        if self.dynamic_detector:
            self.dynamic_detector.resume()
        self._snapshot = None

    def apply_runtime_options(self, options: ModelOptions) -> None:
        """Apply the `RUNTIME_OPTIONS` of `options`, and keep all other options and state."""
        self._set_parts(reconfigure_parts(self._parts, options))

    def set_thresholds(self, changes: Mapping[str, Any]) -> None:
        """Change some of the `THRESHOLD_OPTIONS`. A projection keeps its stored limits."""
        if unknown_names := changes.keys() - THRESHOLD_OPTIONS:
            raise InvalidOptionsError(
                f"{min(unknown_names)!r:.80} is not a threshold: use {', '.join(THRESHOLD_OPTIONS)}"
            )
        self._set_parts(copy_parts(self._parts, changes, self._parts.timer))

    def accept(self) -> None:
        """Take the present behaviour as the new baseline. This can reset `n_learned`."""
        self._set_parts(acceptance.accept_recent_rows(self._parts))

    def add_features(self, names: Sequence[str]) -> None:
        """Append input features to a model that has names. They are treated as starting late."""
        self._set_parts(widening.add_features(self._parts, names))

    def merge(self, other: PCAModel) -> None:
        """Add the rows that `other` has learned."""
        merging.require_mergeable(self._parts, other._parts)
        source = PCAModel.from_bytes(self.to_bytes()) if other is self else other
        self._backend.merge(source._backend)
        self.features = self.features or other.features

    def snapshot(self) -> Projection | None:
        """Return the current PCA, cached until the model changes; None before the first row."""
        parts = self._parts
        if parts.fixed_projection:
            return parts.fixed_projection
        if self._snapshot is None or self._snapshot.version != self.n_learned:
            if (solution := self._backend.solve()) is None:
                return None
            self._snapshot = self._create_projection(solution, self.n_learned)
        return self._snapshot

    def _create_projection(self, solution: PCAResult, version: int) -> Projection:
        parts, options = self._parts, self.options
        projection = Projection(
            solution, parts.preprocessor, parts.features, options.whiten, options.missing, version
        )
        self._feature_log.log_changes(projection)
        return projection

    def create_pinned_copy(self) -> PCAModel:
        """Return a model fixed at this version, with the history needed to score the next row."""
        if (projection := self.snapshot()) is None:
            raise InvalidInputError("the model has no observations yet, so there is nothing to pin")
        return self._from_parts(create_fixed_parts(projection, self.options, self._parts.history))

    def get_covariance(self) -> F64:
        """Return the exact covariance of the analysed rows, before standardization."""
        self._parts.require_learnable("give a covariance")
        if not isinstance(self._backend, SupportsCovariance):
            raise InvalidOptionsError(f"a {self._backend.section_name} model keeps no covariance")
        return self._backend.get_covariance()

    def factor_analysis(self, n_factors: int, rotation: str | None = "varimax") -> Factors:
        """Return maximum-likelihood factors of the analysed rows, standardized if the model is."""
        from stream_pca.model.factors import factor_analysis  # SciPy's optimizers import slowly

        projection = self.snapshot()
        if projection is None or projection.n_observations < 2:
            raise InvalidInputError("factor analysis needs at least two observations")
        if self.options.kernel:
            raise InvalidOptionsError("factor analysis cannot be used with kernel")
        ddof_0_factor = 1 - 1 / projection.pca_result.effective_size  # as the likelihood needs
        scale = projection.scale
        covariance = self.get_covariance() / scale / scale[:, None] * ddof_0_factor
        return factor_analysis(covariance, n_factors, rotation, projection.analysed_features)
