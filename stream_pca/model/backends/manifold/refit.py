"""Computes a model from the current landmarks, in the orientation of the previous model."""

import numpy as np

from stream_pca.model.backends.manifold.graph import build_graph
from stream_pca.model.backends.manifold.landmarks import (
    N_HELD_OUT,
    N_LANDMARKS,
    N_LEARNED,
    STALE_RATE,
    LandmarkSet,
)
from stream_pca.model.backends.manifold.methods import METHODS
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.embedding.placement import place_rows
from stream_pca.model.options import ModelOptions, get_default_baseline_rows, get_neighbor_count
from stream_pca.model.pca_result import F64, PCAResult
from stream_pca.model.signs import align_signs

_MIN_BASELINE_ROWS = 50
_MIN_SUPPORT = 3  # rows that a new landmark needs before it is embedded
_DEGENERACY_WIDTH = 0.4  # axes may mix if the logarithms of their eigenvalues are about this close
_TAIL_PROBABILITIES = (0.15, 0.04)


def get_baseline_rows(options: ModelOptions, n_features: int) -> int:
    assert not isinstance(options.baseline, str)
    return max(options.baseline or get_default_baseline_rows(n_features), _MIN_BASELINE_ROWS)


def compute_solution(
    state: LandmarkSet, options: ModelOptions, previous: PCAResult | None
) -> PCAResult:
    """Return the model of `state`, which must have a landmark and is not changed."""
    counts, mean, squares = state.moments
    variances = squares / np.maximum(counts - 1, 1)
    is_constant = variances <= (1e-14 * mean) ** 2
    scale = np.sqrt(np.where(is_constant | (not options.standardize), 1, variances))
    landmarks, weights = _select_landmarks(state)
    graph = build_graph(landmarks / scale, get_neighbor_count(options))

    assert options.manifold
    k = int(options.n_components)
    coordinates, eigenvalues = np.zeros((len(landmarks), k)), np.zeros(k)
    if rank := min(k, len(landmarks) - 1):
        coordinates[:, :rank], eigenvalues[:rank] = METHODS[options.manifold](graph, rank)
    coordinates = align_signs(coordinates.T, np.empty((0, len(landmarks)))).T
    if previous and previous.embedding:
        target, _ = place_rows(previous.embedding, previous.scale, landmarks)
        coordinates = coordinates @ _compute_rotation(coordinates, eigenvalues, target)
    embedding = LandmarkEmbedding(
        options.manifold,
        landmarks,
        np.ascontiguousarray(coordinates),
        graph.neighbors,
        graph.n_components,
    )

    n_learned = int(state.counts[N_LEARNED])
    has_limits = n_learned >= get_baseline_rows(options, len(mean))
    return PCAResult(
        n_observations=n_learned,
        effective_size=float(counts.max()),
        mean=mean.copy(),
        scale=scale,
        components=np.empty((k, 0)),
        explained_variance=np.average(coordinates**2, axis=0, weights=weights),
        explained_variance_ratio=np.empty(0),
        total_variance=float(np.sum(variances / scale**2)),
        t2_limit=None,
        spe_limit=compute_limit(state, options, embedding, scale) if has_limits else None,
        has_limits=has_limits,
        drift_degrees=None,
        constant_features=tuple(np.flatnonzero(is_constant & options.standardize).tolist()),
        embedding=embedding,
    )


def _select_landmarks(state: LandmarkSet) -> tuple[F64, F64]:
    """Return the landmarks to embed, and their weights. Those of isolated outliers are left out."""
    count = state.counts[N_LANDMARKS]
    weights, ages = state.weights[:count], state.counts[N_LEARNED] - state.opened_at[:count]
    min_weight = np.maximum(
        STALE_RATE * ages / count, min(_MIN_SUPPORT, STALE_RATE * weights.mean())
    )
    is_selected = weights >= np.minimum(min_weight, weights.max())
    return np.ascontiguousarray(state.columns[:, :count].T[is_selected]), weights[is_selected]


def _compute_rotation(coordinates: F64, eigenvalues: F64, target: F64) -> F64:
    """Return the orthogonal Procrustes solution, restricted to axes of similar eigenvalues.

    An unrestricted rotation would keep the arbitrary orientation of the first, poor embedding.
    """
    logarithms = np.log(np.maximum(eigenvalues, 1e-300))
    similarity = np.exp(-((np.subtract.outer(logarithms, logarithms) / _DEGENERACY_WIDTH) ** 2))
    products = coordinates.T @ (target / (np.abs(target).max() or 1.0))
    products = products / (np.abs(products).max() or 1.0) * similarity
    left, _, right = np.linalg.svd(products + 1e-9 * np.eye(len(products)))
    rotation: F64 = left @ right
    return rotation


def compute_limit(
    state: LandmarkSet, options: ModelOptions, embedding: LandmarkEmbedding, scale: F64
) -> float:
    """Return the `confidence` quantile of the held-out rows' squared distances.

    Beyond two fixed quantiles it extrapolates an exponential tail, so that the limit neither needs
    a large sample nor follows a few outliers in it.
    """
    _, squares = place_rows(embedding, scale, state.held_out[: state.counts[N_HELD_OUT]])
    distances, (inner, outer) = np.sqrt(squares), _TAIL_PROBABILITIES
    lower, upper, limit = np.quantile(distances, [1 - inner, 1 - outer, options.confidence])
    if (probability := 1 - options.confidence) < outer:
        limit = upper + (upper - lower) * np.log(outer / probability) / np.log(inner / outer)
    rounding_error = 1e-12 * np.median(np.abs(embedding.landmarks / scale).max(axis=1))
    return float(max(limit, rounding_error, 1e-150) ** 2)
