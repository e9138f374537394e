"""The library's manifold estimator. Pickles refer to it by this module's name."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.embedding.limits import MANIFOLD_METHODS
from stream_pca.model.estimators.base import StreamingEstimator
from stream_pca.model.inputs.tables import RowLike, TableLike
from stream_pca.model.options import DEFAULT_MANIFOLD_DIMENSIONS, ModelOptions
from stream_pca.model.pca_result import F64


@dataclass(eq=False, repr=False)
class StreamingManifold(StreamingEstimator):
    """Nonlinear embedding of a stream of rows, in bounded memory.

    The model summarizes the rows by landmarks, embeds their neighbour graph, and places each row
    by barycentric weights on nearby landmarks. `update` scores in the embedding of the last refit,
    and `transform` in that of the current landmarks. `spe` is a row's squared distance from the
    manifold. Results do not depend on how rows are batched. Instances are not thread-safe.

    Parameters
    ----------
    n_components : int, default=2
        The dimension of the embedding.
    method : {"laplacian", "isomap", "lle"}, default="laplacian"
        Laplacian eigenmaps, Isomap, or locally linear embedding.
    n_landmarks : int, default=500
        The most landmarks, from 20 to 4000. A refit takes time cubic in it.
    n_neighbors : int, optional
        The neighbours of each landmark in the graph. By default max(6, 2 * n_components + 2).
    refit_every : int, default=10000
        The most rows between refits. Until it is reached, the interval doubles.
    standardize : bool, default=False
        Measure distances between z-scores, for features in different units.
    half_life : float, optional
        Exponential forgetting, in rows.
    baseline : int, str or timedelta, optional
        Rows learned before rows are flagged, at least 50. By default max(500, 10 * n_features).
    learn : {"all", "normal", "baseline"}, default="all"
        After the baseline, learn every row, only rows within the control limit, or none.
    confidence : float, default=0.99
        The confidence level of the control limit, in [0.5, 1).
    alarm_run, clear_run, missing, difference, log_returns, lags
        As in `StreamingPCA`.

    Attributes
    ----------
    landmarks_ : ndarray of shape (m, d)
        The embedded landmarks, m <= n_landmarks. Those of isolated outliers are left out.
    landmark_coordinates_ : ndarray of shape (m, n_components)
    n_graph_components_ : int
        The connected components of the neighbour graph. Several are joined by their shortest
        edges, so that distances between them in the embedding mean little.
    limits_ : Limits or None
        The `spe` limit, or None until the baseline is complete. There is no `t2` limit.
    mean_, scale_, n_components_, n_features_in_, feature_names_in_, n_samples_seen_, \
n_samples_skipped_, alarm_, frozen_
        As in `StreamingPCA`.
    """

    n_components: int = DEFAULT_MANIFOLD_DIMENSIONS
    _: KW_ONLY
    method: str = "laplacian"
    n_landmarks: int = ModelOptions.n_landmarks
    n_neighbors: int | None = ModelOptions.n_neighbors
    refit_every: int = ModelOptions.refit_every
    standardize: bool = ModelOptions.standardize
    half_life: float | None = None
    baseline: int | str | timedelta | None = ModelOptions.baseline
    learn: str = ModelOptions.learn
    confidence: float = ModelOptions.confidence
    alarm_run: int | None = ModelOptions.alarm_run
    clear_run: int | None = ModelOptions.clear_run
    missing: float | Sequence[float] | None = ModelOptions.missing
    difference: bool = ModelOptions.difference
    log_returns: bool = ModelOptions.log_returns
    lags: int = ModelOptions.lags

    def compute_distances(
        self, X: TableLike, *, previous: TableLike | RowLike | None = None
    ) -> F64:
        """Return each row's distance from the manifold. Parameters are as in `transform`."""
        return self.snapshot().compute_distances(self._convert(X), previous=previous)

    @property
    def landmarks_(self) -> F64:
        """The embedded landmarks, in the units of the analysed rows."""
        return self._get_embedding().landmarks

    @property
    def landmark_coordinates_(self) -> F64:
        """The coordinates of `landmarks_`."""
        return self._get_embedding().coordinates

    @property
    def n_graph_components_(self) -> int:
        """The connected components of the neighbour graph, before they were joined."""
        return self._get_embedding().n_graph_components

    def _get_embedding(self) -> LandmarkEmbedding:
        embedding = self.snapshot().embedding
        assert embedding is not None
        return embedding

    def _get_option_values(self) -> dict[str, Any]:
        values = self.get_params()
        if (method := values.pop("method")) not in MANIFOLD_METHODS:
            raise InvalidOptionsError(
                f"method must be one of {', '.join(MANIFOLD_METHODS)}, got {method!r:.80}"
            )
        return values | {"manifold": method}

    @classmethod
    def _convert_options(cls, options: ModelOptions) -> dict[str, Any]:
        if not options.manifold:
            raise InvalidInputError("the state is that of a PCA model: use StreamingPCA.from_bytes")
        return dataclasses.asdict(options) | {"method": options.manifold}
