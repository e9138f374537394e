"""Maps the parts of a model to the settings and sections of a stored state."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from stream_pca.model.composition.parts import ModelParts, get_backend_options, select_backend
from stream_pca.model.detection.baseline_timer import BaselineTimer
from stream_pca.model.inputs.feature_names import FeatureNames, validate_feature_names
from stream_pca.model.options import DEFAULTS, ModelOptions, build_options
from stream_pca.model.preprocessing.preprocessor import Preprocessor
from stream_pca.model.projection import Projection
from stream_pca.model.serialization import state_format
from stream_pca.model.serialization.named_state import (
    NamedState,
    pop_section,
    reject_unknown_names,
)
from stream_pca.model.serialization.projection_format import (
    read_count,
    read_feature_map,
    split_arrays,
    translate_format_errors,
)


class _Settings(NamedTuple):
    options: ModelOptions
    n_features: int
    features: FeatureNames
    projection_metadata: dict[str, Any] | None


def encode_parts(parts: ModelParts) -> bytes:
    sections = {parts.backend.section_name: parts.backend.get_state()} | parts.detector.get_state()
    if parts.timer:
        sections["baseline_timer"] = parts.timer.get_state()
    projection_metadata = None
    if parts.fixed_projection:
        projection_metadata, arrays = split_arrays(parts.fixed_projection.to_dict())
        sections["projection"] = NamedState({}, arrays)
    if parts.history is not None:
        arrays = {"history": parts.history}
        if parts.preprocessor.feature_map and not parts.fixed_projection:
            arrays["kernel_weights"] = parts.preprocessor.feature_map.weights
        sections["preprocessing"] = NamedState({}, arrays)
    if parts.encoded_settings is None:
        settings = {
            "options": {name: getattr(parts.options, name) for name in DEFAULTS},
            "width": parts.preprocessor.n_features,
            "features": parts.features,
            "projection": projection_metadata,
        }
        parts.encoded_settings = json.dumps(settings).encode()
    return state_format.pack(parts.encoded_settings, sections)


def decode_parts(data: bytes) -> ModelParts:
    with translate_format_errors("the model state"):
        encoded_settings, sections = state_format.unpack(data)
        options, n_features, features, projection_metadata = _decode_settings(encoded_settings)
        preprocessing = sections.pop("preprocessing", NamedState({}, {}))
        preprocessing.reject_unknown_arrays({"history", "kernel_weights"})
        projection = None
        if projection_metadata is not None:
            arrays = pop_section(sections, "projection").arrays
            projection = Projection.from_dict(projection_metadata | arrays)
            preprocessor = projection.preprocessor
        else:
            preprocessor = _restore_preprocessor(options, n_features, preprocessing)
        history = None
        if preprocessor.is_active:
            history = preprocessing.get_array("history", (None, preprocessor.n_features))
        n_analysed = preprocessor.n_output_features
        backend_class = select_backend(options, n_analysed)
        backend_state = pop_section(sections, backend_class.section_name)
        timer = BaselineTimer.from_options(options) if "baseline_timer" in sections else None
        if timer:
            timer.restore_state(sections.pop("baseline_timer"))
        backend = backend_class.from_state(
            get_backend_options(options, preprocessor, timer), n_analysed, backend_state
        )
        parts = ModelParts(options, preprocessor, backend, features, projection, history, timer)
        parts.rename_features(features)  # checks them against a projection's feature count
        parts.detector.restore_state(sections)
        reject_unknown_names("section", sections)
    parts.encoded_settings = encoded_settings
    return parts


def _restore_preprocessor(
    options: ModelOptions, n_features: int, state: NamedState
) -> Preprocessor:
    feature_map = None
    if options.kernel:
        weights = state.get_array("kernel_weights", (None, None, None))
        feature_map = read_feature_map(options.kernel, weights, n_features * (options.lags + 1))
    return Preprocessor.from_options(options, n_features, feature_map)


@lru_cache(maxsize=8)  # the models of one checkpoint mostly share their settings
def _decode_settings(encoded: bytes) -> _Settings:
    settings = json.loads(encoded)
    reject_unknown_names("option", settings["options"].keys() - DEFAULTS.keys())
    n_features = read_count(settings["width"], "width")
    features = validate_feature_names(settings["features"], n_features)
    return _Settings(
        build_options(settings["options"]), n_features, features, settings["projection"]
    )
