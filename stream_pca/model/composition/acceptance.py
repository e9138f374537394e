"""Takes a model's present behaviour as its new baseline."""

import numpy as np

from stream_pca.errors import InvalidOptionsError
from stream_pca.model.composition.parts import ModelParts, create_parts, replace_backend


def accept_recent_rows(parts: ModelParts) -> ModelParts:
    """Return the parts that continue. The detector flags rows throughout."""
    detector = parts.dynamic_detector
    if detector is None:
        raise InvalidOptionsError(
            "accept needs the dynamic detector, and this model uses T² and SPE: reset it instead"
        )
    rows, times_ms = detector.accept()
    if parts.options.learn == "all" or detector.is_frozen:
        return parts
    # The backend would never learn rows outside its old limits, so it restarts from these rows.
    empty = create_parts(parts.options, parts.preprocessor.n_features, parts.features)
    empty.backend.learn(np.ascontiguousarray(rows), times_ms.astype(np.int64))
    return replace_backend(parts, parts.options, empty.backend, empty.timer)
