"""Selects and connects the parts of a model. Rows pass preprocessor, detector, backend."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from stream_pca.model.backends.protocol import ModelBackend, SupportsCoverage
from stream_pca.model.composition.preprocessed_model import PreprocessedModel
from stream_pca.model.detection.baseline_timer import BaselineTimer
from stream_pca.model.detection.control_limits import ControlLimitDetector
from stream_pca.model.detection.detector import Detector
from stream_pca.model.detection.dynamic.layout import MAX_FEATURES as MAX_DYNAMIC_FEATURES
from stream_pca.model.inputs.feature_names import FeatureNames, validate_feature_names
from stream_pca.model.options import (
    MAX_WINDOW_VALUES,
    RUNTIME_OPTIONS,
    ModelOptions,
    get_min_baseline_rows,
    uses_low_rank,
    validate_low_rank_options,
    validate_options,
)
from stream_pca.model.pca_result import F64, PCAResult
from stream_pca.model.preprocessing.preprocessor import (
    Preprocessor,
    count_output_features,
    find_anchor_index,
)
from stream_pca.model.projection import Projection

if TYPE_CHECKING:
    from stream_pca.model.detection.dynamic.detector import DynamicDetector

PCABackend = ModelBackend[PCAResult]


def select_backend(options: ModelOptions, n_features: int) -> type[PCABackend]:
    """Return the backend class for analysed rows of `n_features` values."""
    if options.manifold:
        from stream_pca.model.backends.manifold.manifold_backend import ManifoldBackend

        return ManifoldBackend  # imported late, because it loads kernels
    if uses_low_rank(options, n_features):
        from stream_pca.model.backends.low_rank.low_rank_pca import LowRankPCA  # loads a kernel

        return LowRankPCA
    return CovariancePCA


def select_dynamic_detector(options: ModelOptions, n_features: int) -> type[DynamicDetector] | None:
    """Return its class, unless T² and SPE apply: by choice, or for wide or low-rank models."""
    if (
        options.detector != "dynamic"
        or options.solver == "low_rank"
        or n_features > MAX_DYNAMIC_FEATURES
    ):
        return None
    from stream_pca.model.detection.dynamic.detector import DynamicDetector  # loads a kernel

    return DynamicDetector


def get_backend_options(
    options: ModelOptions, preprocessor: Preprocessor, timer: BaselineTimer | None = None
) -> ModelOptions:
    """Return the options as the backend needs them.

    A difference can equal a sentinel, so preprocessing replaces `missing`. A backend counts rows,
    so a duration becomes a short baseline, after which it learns every row until `timer` ends.
    """
    if isinstance(options.baseline, str):
        n_analysed = preprocessor.n_output_features
        is_low_rank = uses_low_rank(options, n_analysed)
        n_rows = get_min_baseline_rows(int(options.n_components) if is_low_rank else n_analysed)
        learn = "all" if timer else options.learn
        options = dataclasses.replace(options, baseline=n_rows, learn=learn)
    return _drop_markers(options, preprocessor)


def _drop_markers(options: ModelOptions, preprocessor: Preprocessor) -> ModelOptions:
    return dataclasses.replace(options, missing=()) if preprocessor.is_active else options


def is_mostly_missing(backend: PCABackend, mask: NDArray[np.bool_], count_gaps: bool) -> bool:
    """Return whether `backend` rejects a row whose `mask` of missing values is over half true."""
    return not isinstance(backend, SupportsCoverage) or backend.is_mostly_missing(mask, count_gaps)


class ModelParts:
    """`fixed_projection` is set if the model was made from a projection and cannot learn.

    `timer` is set until a baseline that is given as a duration has elapsed.
    """

    def __init__(
        self,
        options: ModelOptions,
        preprocessor: Preprocessor,
        backend: PCABackend,
        features: FeatureNames,
        fixed_projection: Projection | None = None,
        history: F64 | None = None,
        timer: BaselineTimer | None = None,
    ) -> None:
        self.options, self.preprocessor, self.backend = options, preprocessor, backend
        self.features, self.fixed_projection = features, fixed_projection
        self.timer, self.dynamic_detector = timer, None
        if dynamic_class := select_dynamic_detector(options, backend.n_features):
            self.dynamic_detector = dynamic_class(_drop_markers(options, preprocessor), backend)
        self.detector: Detector = self.dynamic_detector or ControlLimitDetector(
            options, backend, is_armed=timer is None
        )
        self.preprocessed: PreprocessedModel | None = None
        if preprocessor.is_active:
            self.preprocessed = PreprocessedModel(
                preprocessor,
                self.detector,
                lambda: backend.n_learned,
                partial(is_mostly_missing, backend, count_gaps=True),
                options,
                history,
            )
        self.encoded_settings: bytes | None = None  # cache for storage.encode_parts

    @property
    def history(self) -> F64 | None:
        return self.preprocessed.history if self.preprocessed else None

    def rename_features(self, names: FeatureNames) -> None:
        self.features = validate_feature_names(names, self.preprocessor.n_features)
        if self.fixed_projection and self.fixed_projection.features != self.features:
            self.fixed_projection = self.fixed_projection.replace(features=self.features)
        self.encoded_settings = None

    def require_learnable(self, action: str) -> None:
        if self.fixed_projection:
            raise InvalidOptionsError(
                f"a model made from a projection cannot {action}: use its full state"
            )


def create_parts(options: ModelOptions, n_features: int, features: FeatureNames) -> ModelParts:
    validate_options(options)
    if uses_low_rank(options, n_features):
        validate_low_rank_options(options, f"{n_features} features, which need solver=low_rank")
    preprocessor = Preprocessor.from_options(options, n_features)
    n_analysed = preprocessor.n_output_features
    if options.n_components > n_analysed:
        noun = "features of the kernel's map" if options.kernel else "features"
        raise InvalidOptionsError(
            f"n_components (-k) is {options.n_components}, but there are only "
            f"{n_analysed} {noun}: choose at most that many"
        )
    if (options.window or 0) * n_analysed > MAX_WINDOW_VALUES:
        raise InvalidOptionsError(
            f"window must be at most {MAX_WINDOW_VALUES // n_analysed} rows with {n_analysed} "
            f"features, got {options.window}: use half_life"
        )
    features = validate_feature_names(features, n_features)
    sign_anchor = find_anchor_index(options.sign_anchor, n_features, features)
    timer = BaselineTimer.from_options(options)
    backend = select_backend(options, n_analysed).create(
        get_backend_options(options, preprocessor, timer), n_analysed, sign_anchor
    )
    return ModelParts(options, preprocessor, backend, features, timer=timer)


def create_fixed_parts(
    projection: Projection, options: ModelOptions, history: F64 | None = None
) -> ModelParts:
    if not len(projection.components):
        raise InvalidInputError("the model had too few observations to have components")
    preprocessor = projection.preprocessor
    options = dataclasses.replace(
        projection.options,
        alarm_run=options.alarm_run,
        clear_run=options.clear_run,
        missing=options.missing or projection.missing,
    )
    validate_options(options)
    backend = select_backend(options, preprocessor.n_output_features).from_solution(
        get_backend_options(options, preprocessor), projection.pca_result
    )
    return ModelParts(options, preprocessor, backend, projection.features, projection, history)


def reconfigure_parts(parts: ModelParts, requested: ModelOptions) -> ModelParts:
    """Return a copy of `parts` with the `RUNTIME_OPTIONS` of `requested`."""
    changes = {name: getattr(requested, name) for name in RUNTIME_OPTIONS}
    if parts.fixed_projection:
        del changes["learn"]
    return copy_parts(parts, changes, parts.timer)


def copy_parts(
    parts: ModelParts, changes: Mapping[str, Any], timer: BaselineTimer | None
) -> ModelParts:
    """Return a copy of `parts` with other option values and another `timer`."""
    options = dataclasses.replace(parts.options, **changes)
    validate_options(options)
    preprocessor, backend = parts.preprocessor, parts.backend
    backend = backend.from_state(
        get_backend_options(options, preprocessor, timer), backend.n_features, backend.get_state()
    )
    if options.confidence != parts.options.confidence:
        backend.update_limits()
    return replace_backend(parts, options, backend, timer)


def replace_backend(
    parts: ModelParts, options: ModelOptions, backend: PCABackend, timer: BaselineTimer | None
) -> ModelParts:
    copy = ModelParts(
        options,
        parts.preprocessor,
        backend,
        parts.features,
        parts.fixed_projection,
        parts.history,
        timer,
    )
    copy.detector.restore_state(parts.detector.get_state())
    return copy


def estimate_bytes(options: ModelOptions, n_features: int) -> int:
    n_analysed = count_output_features(options, n_features)
    n_lagged = n_features * (options.lags + 1)
    n_factors = {None: 0, "rbf": 1, "poly": options.degree}[options.kernel]
    rank = options.n_components if isinstance(options.n_components, int) else n_analysed
    kernel_weight_rows, snapshot_rows = n_factors * (n_lagged + 1), 2 * (rank + 2)
    detector_class = select_dynamic_detector(options, n_analysed) or ControlLimitDetector
    return (
        select_backend(options, n_analysed).estimate_bytes(options, n_analysed)
        + detector_class.estimate_bytes(options, n_analysed)
        + 8 * (n_lagged + (kernel_weight_rows + snapshot_rows) * n_analysed)
    )
