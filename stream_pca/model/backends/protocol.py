"""The interface between a model and the algorithm that learns and scores its rows."""

from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.detection.detector import RowScorer
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, PCAResult
from stream_pca.model.serialization.named_state import NamedState


class ModelBackend[Solution](RowScorer, Protocol):
    """Learns rows of `n_features` values, and summarizes them as a `Solution`.

    A backend has no feature names, preprocessing or alarm state, and its options are already valid.
    Its state must depend only on the sequence of rows: not on batch boundaries, on a restore, or on
    calls to `solve` and `get_state`. Nothing here requires memory quadratic in `n_features`.
    """

    section_name: str  # the key of its section in a stored state

    @classmethod
    def create(cls, options: ModelOptions, n_features: int, sign_anchor: int = -1) -> Self:
        """Return an empty backend. `sign_anchor` is a feature index, or -1 for none."""

    @classmethod
    def from_solution(cls, options: ModelOptions, solution: Solution) -> Self:
        """Return a backend that scores with `solution` and cannot learn."""

    @classmethod
    def from_state(cls, options: ModelOptions, n_features: int, state: NamedState) -> Self:
        """Restore a copy, or raise InvalidInputError. Only the runtime options may differ."""

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        """Return an upper bound on the retained memory, without allocating it."""

    def get_state(self) -> NamedState:
        """Return the complete state. Its arrays may be views, valid until the next row."""

    @property
    def max_scores(self) -> int: ...

    @property
    def n_learned(self) -> int: ...

    @property
    def frozen(self) -> bool: ...

    def solve(self) -> Solution | None:
        """Return the model to publish, or None if there is none yet."""

    def freeze(self) -> None:
        """Stop learning, and score exactly as `solve()` does."""

    def resume(self) -> None: ...

    def update_limits(self) -> None:
        """Recompute the control limits, after `from_state` with another `confidence`."""

    def merge(self, other: Self) -> None:
        """Add the rows that `other` has learned, or raise InvalidOptionsError if unsupported."""


@runtime_checkable
class SupportsCoverage(Protocol):
    """A backend that knows which features have not started or have ended."""

    def is_mostly_missing(self, is_missing: NDArray[np.bool_], count_gaps: bool) -> bool:
        """Return whether a row with this mask would be rejected next.

        With `count_gaps`, a rejection changes the state as that of a real row does.
        """


@runtime_checkable
class SupportsWidening(Protocol):
    def get_widened_state(self, columns: NDArray[np.intp], n_features: int) -> NamedState:
        """Return the state with `n_features`, of which all but `columns` have had no value yet."""


@runtime_checkable
class SupportsBatchFit(Protocol):
    """What `fit` uses, whose model nobody has read yet."""

    def solve_batch(self, rows: F64) -> PCAResult | None:
        """Return the PCA of complete `rows`, without limits; None if that saves little time."""

    def flip_components(self, is_flipped: NDArray[np.bool_]) -> None: ...


@runtime_checkable
class SupportsCovariance(Protocol):
    """The optional capability that `get_covariance` and factor analysis need."""

    def get_covariance(self) -> F64: ...
