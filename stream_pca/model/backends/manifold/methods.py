"""Laplacian eigenmaps, Isomap and locally linear embedding of a neighbour graph.

Each returns centred coordinates of shape (m, k), and a positive eigenvalue for each axis that tells
how well the axis is separated from the others. The most global axis comes first.
"""

import numpy as np
import scipy.linalg
from scipy.sparse import eye_array
from scipy.sparse.csgraph import dijkstra

from stream_pca.model.backends.manifold.graph import NeighborGraph
from stream_pca.model.pca_result import F64

_MIN_AFFINITY = 0.001  # keeps a long edge between components numerically connected
_LLE_RIDGE = 0.1


def _compute_affinities(graph: NeighborGraph) -> F64:
    """Return each edge's heat kernel, times the squared Jaccard index of its neighbourhoods.

    The bandwidth follows the local spacing. An edge between two sheets or two clusters has few
    shared neighbours, so it gets little weight.
    """
    first, second = graph.edges.nonzero()
    ratios = graph.distances[first, second] ** 2 / (graph.radii[first] * graph.radii[second])
    members = graph.edges.sign() + eye_array(len(graph.radii), format="csr")
    sizes, shared = members.sum(axis=1), (members @ members)[first, second]
    overlaps = shared / (sizes[first] + sizes[second] - shared)
    affinities = np.zeros_like(graph.distances)
    affinities[first, second] = np.maximum(np.exp(-ratios) * overlaps**2, _MIN_AFFINITY)
    return affinities


def _find_lowest_eigenpairs(matrix: F64, k: int, null_vector: F64) -> tuple[F64, F64]:
    """Return the k lowest eigenpairs orthogonal to `null_vector`, whose eigenvalue is 0."""
    shift = 2 * np.abs(matrix).sum(axis=1).max() + 1
    deflated = matrix + shift * np.outer(null_vector, null_vector) / (null_vector @ null_vector)
    values, vectors = scipy.linalg.eigh(deflated, subset_by_index=(0, k - 1), overwrite_a=True)
    return values, vectors


def _standardize_axes(coordinates: F64) -> F64:
    standardized: F64 = (coordinates - coordinates.mean(axis=0)) / coordinates.std(axis=0)
    return standardized


def embed_laplacian(graph: NeighborGraph, k: int) -> tuple[F64, F64]:
    """Belkin and Niyogi (2003): the lowest solutions of L y = λ D y."""
    affinities = _compute_affinities(graph)
    roots = np.sqrt(affinities.sum(axis=1))
    laplacian = np.eye(len(roots)) - affinities / roots / roots[:, None]
    values, vectors = _find_lowest_eigenpairs(laplacian, k, roots)
    return _standardize_axes(vectors / roots[:, None]), values


def embed_isomap(graph: NeighborGraph, k: int) -> tuple[F64, F64]:
    """Tenenbaum, de Silva and Langford (2000): classical scaling of the geodesic distances."""
    gram = -0.5 * dijkstra(graph.edges) ** 2
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1)[:, None]
    values, vectors = _find_lowest_eigenpairs(-gram, k, np.ones(len(gram)))
    variances = np.where(-values > -1e-12 * values[0], -values, 0)
    return vectors * np.sqrt(variances) * graph.extent, variances


def embed_lle(graph: NeighborGraph, k: int) -> tuple[F64, F64]:
    """Roweis and Saul (2000): the coordinates that each landmark's barycentric weights preserve."""
    m = len(graph.radii)
    residual_operator = np.eye(m)
    degrees = np.diff(graph.edges.indptr)
    for degree in np.unique(degrees):
        indices = np.flatnonzero(degrees == degree)
        neighbors = graph.edges.indices[graph.edges.indptr[indices, None] + np.arange(degree)]
        squares = graph.distances[indices[:, None], neighbors] ** 2
        between = graph.distances[neighbors[:, :, None], neighbors[:, None]] ** 2
        gram = (squares[:, :, None] + squares[:, None] - between) / 2
        gram = gram / squares.sum(axis=1)[:, None, None] + _LLE_RIDGE * np.eye(degree)
        weights = np.linalg.solve(gram, np.ones((len(indices), degree, 1)))[..., 0]
        residual_operator[indices[:, None], neighbors] = -weights / weights.sum(axis=1)[:, None]
    _, vectors = _find_lowest_eigenpairs(residual_operator.T @ residual_operator, k, np.ones(m))
    # Every linear function of the true coordinates has a cost near 0, so the eigenvectors are an
    # arbitrary mixture of them. The graph Laplacian separates them.
    affinities = _compute_affinities(graph)
    energy = vectors.T @ (affinities.sum(axis=1)[:, None] * vectors - affinities @ vectors)
    values, rotation = np.linalg.eigh(energy)
    return _standardize_axes(vectors @ rotation), values


METHODS = {"laplacian": embed_laplacian, "isomap": embed_isomap, "lle": embed_lle}
