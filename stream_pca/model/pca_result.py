"""A PCA solution. It needs only NumPy, so that reading a model compiles nothing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding

F64 = NDArray[np.float64]
I64 = NDArray[np.int64]


class Gaussian(NamedTuple):
    """A distribution of unscaled analysed rows. A constant feature has zero variance."""

    mean: F64
    covariance: F64


@dataclass(frozen=True)
class PCAResult:
    """A direction that holds only rounding noise has an `explained_variance` of exactly 0."""

    n_observations: int  # rows in the model; at most `window`
    effective_size: float
    mean: F64  # zeros if `center` is off
    scale: F64  # ones if `standardize` is off
    components: F64
    explained_variance: F64
    explained_variance_ratio: F64
    total_variance: float
    t2_limit: float | None
    spe_limit: float | None
    has_limits: bool  # the baseline is complete
    drift_degrees: float | None
    constant_features: tuple[int, ...]
    # Set only with `stable_basis`, whose scores are correlated, so T² needs their full covariance.
    score_covariance: F64 | None = None
    # Set only if the solution is not exact: the fraction of exact PCA's variance that it misses.
    estimated_loss: float | None = None
    # Features whose values are ignored: they have not started, or have left the model.
    inactive_features: tuple[int, ...] = ()
    ended_features: tuple[int, ...] = ()  # those that had values, but none in the latest rows
    # What the learning model imputes from. Without it, imputation uses probabilistic PCA.
    imputation: Gaussian | None = None
    discarded_variance_ratio: tuple[float, ...] = ()  # of the first few discarded components
    # Set for a manifold model. It has no loadings: `components` has the shape (k, 0).
    embedding: LandmarkEmbedding | None = None
