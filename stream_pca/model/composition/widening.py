"""Adds input features to a model that has already learned rows."""

from collections.abc import Sequence

import numpy as np

from stream_pca.errors import InvalidOptionsError
from stream_pca.model.backends.protocol import SupportsWidening
from stream_pca.model.composition.parts import ModelParts, create_parts, get_backend_options
from stream_pca.model.serialization.named_state import NamedState


def add_features(parts: ModelParts, names: Sequence[str]) -> ModelParts:
    """Return a copy of `parts` that also takes the features `names`, after its present ones."""
    parts.require_learnable("add features")
    options, n_inputs = parts.options, parts.preprocessor.n_features
    features = (*(parts.features or ()), *names)
    empty = create_parts(options, n_inputs + len(names), features)  # validates the new size
    if not isinstance(parts.backend, SupportsWidening) or type(empty.backend) is not type(
        parts.backend
    ):
        raise InvalidOptionsError("add_features needs a model that keeps a covariance matrix")
    preprocessor = empty.preprocessor
    columns = (
        np.arange(preprocessor.n_output_features).reshape(-1, len(features))[:, :n_inputs].ravel()
    )
    backend = empty.backend.from_state(
        get_backend_options(options, preprocessor, parts.timer),
        preprocessor.n_output_features,
        parts.backend.get_widened_state(columns, preprocessor.n_output_features),
    )
    history = parts.history
    if history is not None:
        history = np.pad(history, [(0, 0), (0, len(names))], constant_values=np.nan)
    wide = ModelParts(options, preprocessor, backend, features, None, history, parts.timer)
    sections = parts.detector.get_state()
    for section_name, (scalars, arrays) in sections.items():  # each array has a value per feature
        wide_arrays = {name: np.zeros(backend.n_features) for name in arrays}
        for name, values in arrays.items():
            wide_arrays[name][columns] = values
        sections[section_name] = NamedState(scalars, wide_arrays)
    wide.detector.restore_state(sections)
    return wide
