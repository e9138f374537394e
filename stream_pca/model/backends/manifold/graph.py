"""The neighbour graph of the landmarks."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from stream_pca.model.pca_result import F64, I64

# An edge may exceed the neighbourhood radius of its denser end by this factor. A landmark on the
# boundary has a large radius, and its longest edges would connect separate sheets.
_MAX_EDGE_RATIO = 1.08
_MIN_DISTANCE = 1e-7  # relative to the spread; a sparse graph cannot hold an edge of length 0


class NeighborGraph(NamedTuple):
    extent: float  # the unit of all lengths, so that their squares cannot overflow
    distances: F64
    edges: csr_array  # their lengths; symmetric and connected
    radii: F64  # each landmark's distance to the last of its nearest neighbours
    neighbors: I64  # as `LandmarkEmbedding.neighbors`
    n_components: int  # before the repair


def build_graph(points: F64, n_neighbors: int) -> NeighborGraph:
    """Connect near neighbours, and join any separate components by the shortest edges."""
    points = points - np.median(points, axis=0)
    extent = float(np.abs(points).max()) or 1.0
    points, m = points / extent, len(points)
    norms = np.einsum("ij,ij->i", points, points)
    floor = max(_MIN_DISTANCE * (float(np.sqrt(np.median(norms))) or 1.0), 1e-150)
    distances = np.add.outer(norms, norms)
    distances -= 2 * (points @ points.T)  # NumPy computes this product exactly symmetric
    np.sqrt(np.maximum(distances, floor**2, out=distances), out=distances)
    np.fill_diagonal(distances, 0)
    rank = min(n_neighbors, m - 1)
    radii = np.maximum(np.partition(distances, rank)[:, rank], floor)
    is_edge = (distances <= np.maximum.outer(radii, radii)) & (distances > 0)
    first, second = np.divmod(np.flatnonzero(is_edge), m)
    n_components = connected_components(_create_edges(distances, first, second), False)[0]
    is_short = distances[first, second] <= _MAX_EDGE_RATIO * np.minimum(radii[first], radii[second])
    edges = _create_edges(distances, first[is_short], second[is_short])
    neighbors = _select_neighbors(distances, edges, n_neighbors)
    edges = _connect_components(distances, edges)
    return NeighborGraph(extent, distances, edges, radii, neighbors, int(n_components))


def _create_edges(distances: F64, first: I64, second: I64) -> csr_array:
    indices = first.astype(np.int32), second.astype(np.int32)
    return csr_array((distances[first, second], indices), shape=distances.shape)


def _select_neighbors(distances: F64, edges: csr_array, count: int) -> I64:
    """Return each landmark's `count` nearest within two edges."""
    first, second = (edges @ edges + edges).nonzero()
    first, second = first[first != second], second[first != second]
    second = second[order := np.lexsort((second, distances[first, second], first))]
    first = first[order]
    ranks = np.arange(len(first)) - np.searchsorted(first, first)
    neighbors = np.repeat(np.arange(len(distances))[:, None], count, axis=1)
    is_near = ranks < count
    neighbors[first[is_near], ranks[is_near]] = second[is_near]
    return neighbors


def _connect_components(distances: F64, edges: csr_array) -> csr_array:
    """Return `edges` plus those of a minimum spanning tree of its components."""
    count, labels = connected_components(edges, directed=False)
    if count == 1:
        return edges
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(count))
    gaps = np.minimum.reduceat(np.minimum.reduceat(distances[order], starts)[:, order], starts, 1)
    members, pairs = np.split(order, starts[1:]), []
    for first, second in zip(*minimum_spanning_tree(csr_array(gaps)).nonzero(), strict=True):
        block = distances[np.ix_(members[first], members[second])]
        row, column = np.unravel_index(block.argmin(), block.shape)
        pairs.append((members[first][row], members[second][column]))
    bridges = _create_edges(distances, *np.array(pairs).T)
    return edges + bridges + bridges.T
