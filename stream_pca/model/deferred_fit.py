"""A `fit` that computes the components now, and the streaming state only if it is needed."""

from typing import NamedTuple

from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.projection import Projection

# Larger inputs are learned at once. Their cost is mostly per row, and a copy would be wasteful.
_MAX_RETAINED_BYTES = 1 << 28


class DeferredFit(NamedTuple):
    empty_model: PCAModel
    rows: F64
    times_ms: I64
    projection: Projection  # it lacks the control limits and the drift

    def build_model(self) -> PCAModel:
        model = PCAModel.from_bytes(self.empty_model.to_bytes())  # so that this can be retried
        model.learn(self.rows, self.times_ms)
        model.choose_signs(self.projection.components)
        return model


def defer_fit(model: PCAModel, rows: F64, times_ms: I64) -> DeferredFit | None:
    """Return None if the empty `model` should learn `rows` now."""
    if len(rows) < 2 or rows.nbytes > _MAX_RETAINED_BYTES:
        return None
    projection = model.solve_batch(rows)
    return DeferredFit(model, rows.copy(), times_ms, projection) if projection else None
