"""Places a row in an embedding, by barycentric weights on the nearest landmark's neighbourhood.

The neighbourhood comes from the graph, not from the row. The row's own nearest landmarks could lie
on two sheets of the manifold, and would then reconstruct a point between the sheets exactly.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.jit.compiler import entry_point, kernel, summing_kernel, types
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding

# Relative to the trace of the neighbourhood's Gram matrix. It suppresses the directions that only
# curvature and noise span, so that the residual keeps the distance normal to the manifold.
_RIDGE = 0.04
# A row within its landmark's cell needs less. The bound gives the manifold a boundary.
_MAX_WEIGHT_NORM = 0.6
_MAX_OFFSET = 1e140  # keeps sums of squares finite, whatever the scale

VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]
READONLY_MATRIX = types.Array(types.float64, 2, "C", readonly=True)


class Placer(NamedTuple):
    """An embedding in the layout of the kernels, and the outputs for the latest row."""

    columns: Any  # (d, m): transposed landmarks, so that the search vectorizes for any d
    landmarks: Any
    coordinates: Any
    neighbors: Any
    inverse_scale: Any
    distances: Any
    offsets: Any  # (n + 1, d): from the nearest landmark to its neighbours, and to the row
    gram: Any
    weights: Any
    position: Any  # output: the row's coordinates
    reconstruction: Any  # output: the corresponding point on the manifold


PLACER = types.NamedTuple(
    [
        MATRIX, READONLY_MATRIX, READONLY_MATRIX, types.Array(types.int64, 2, "C", readonly=True),
        VECTOR, VECTOR, MATRIX, MATRIX, VECTOR, VECTOR, VECTOR,
    ],
    Placer,
)  # fmt: skip


def create_placer(embedding: LandmarkEmbedding, scale: NDArray[np.float64]) -> Placer:
    (m, d), n = embedding.landmarks.shape, embedding.neighbors.shape[1]
    return Placer(
        columns=embedding.landmarks.T.copy(),
        landmarks=embedding.landmarks,
        coordinates=embedding.coordinates,
        neighbors=embedding.neighbors,
        inverse_scale=1 / scale,
        distances=np.empty(m),
        offsets=np.empty((n + 1, d)),
        gram=np.empty((n + 1, n + 1)),
        weights=np.empty(n),
        position=np.empty(embedding.coordinates.shape[1]),
        reconstruction=np.empty(d),
    )


@kernel
def compute_distances(columns: Any, count: int, row: Any, inverse_scale: Any, out: Any) -> None:
    """Write the squared distances to the first `count` columns, over the observed features."""
    for i in range(count):
        out[i] = 0.0
    for j in range(len(row)):
        value, factor, column = row[j], inverse_scale[j], columns[j]
        if not math.isnan(value):
            for i in range(count):
                offset = (column[i] - value) * factor
                out[i] += offset * offset


@kernel
def find_minimum_index(values: Any, count: int) -> int:
    """Non-negative floats are ordered as their bits are, and an integer minimum vectorizes."""
    bits, minimum = values.view(np.int64), 2**63 - 1
    for i in range(count):
        minimum = min(minimum, bits[i])
    for i in range(count):
        if bits[i] == minimum:
            return i
    return 0


@summing_kernel
def _compute_gram(offsets: Any, gram: Any) -> None:
    for a in range(len(offsets)):
        for b in range(a + 1):
            total = 0.0
            for j in range(offsets.shape[1]):
                total += offsets[a, j] * offsets[b, j]
            gram[a, b] = gram[b, a] = total


@kernel
def _solve_ridge(gram: Any, ridge: float, weights: Any) -> None:
    """Solve (G + ridge I) w = g by Cholesky, where `gram` is G bordered by g. It is overwritten."""
    n = len(weights)
    for b in range(n):
        gram[b, b] += ridge
        for a in range(b, n + 1):
            total = gram[a, b]
            for c in range(b):
                total -= gram[a, c] * gram[b, c]
            gram[a, b] = math.sqrt(total) if a == b else total / gram[b, b]
    for b in range(n - 1, -1, -1):
        total = gram[n, b]
        for a in range(b + 1, n):
            total -= gram[a, b] * weights[a]
        weights[b] = total / gram[b, b]


@kernel
def _compute_weights(placer: Placer, nearest: int, row: Any) -> None:
    offsets, gram, weights = placer.offsets, placer.gram, placer.weights
    n, origin = len(weights), placer.landmarks[nearest]
    for a in range(n + 1):
        for j in range(len(row)):
            value = row[j] if a == n else placer.landmarks[placer.neighbors[nearest, a], j]
            offset = min(
                max((value - origin[j]) * placer.inverse_scale[j], -_MAX_OFFSET), _MAX_OFFSET
            )
            offsets[a, j] = 0.0 if math.isnan(row[j]) else offset
    _compute_gram(offsets, gram)
    trace = 0.0
    for a in range(n):
        trace += gram[a, a]
        weights[a] = 0.0
    if trace < 1e-290:
        return
    _solve_ridge(gram, _RIDGE * trace, weights)
    norm = 0.0
    for a in range(n):
        norm = math.hypot(norm, weights[a])
    if norm > _MAX_WEIGHT_NORM:
        for a in range(n):
            weights[a] *= _MAX_WEIGHT_NORM / norm


@kernel
def _interpolate(placer: Placer, nearest: int, points: Any, out: Any) -> None:
    for j in range(len(out)):
        out[j] = points[nearest, j]
    for a in range(len(placer.weights)):
        neighbor, weight = placer.neighbors[nearest, a], placer.weights[a]
        for j in range(len(out)):
            out[j] += weight * (points[neighbor, j] - points[nearest, j])


@kernel
def compute_residual(placer: Placer, row: Any, j: int) -> float:
    """Return feature j's scaled residual after `place_row`; 0 if it is missing."""
    residual: float = (row[j] - placer.reconstruction[j]) * placer.inverse_scale[j]
    return 0.0 if math.isnan(residual) else min(max(residual, -_MAX_OFFSET), _MAX_OFFSET)


@kernel
def place_row(placer: Placer, row: Any) -> float:
    """Set `position` and `reconstruction`, and return the squared distance from the manifold."""
    count = len(placer.distances)
    compute_distances(placer.columns, count, row, placer.inverse_scale, placer.distances)
    nearest = find_minimum_index(placer.distances, count)
    _compute_weights(placer, nearest, row)
    _interpolate(placer, nearest, placer.coordinates, placer.position)
    _interpolate(placer, nearest, placer.landmarks, placer.reconstruction)
    squared_distance = 0.0
    for j in range(len(row)):
        squared_distance += compute_residual(placer, row, j) ** 2
    return squared_distance


@entry_point(types.none(PLACER, READONLY_MATRIX, MATRIX, VECTOR))
def _place_rows(placer: Placer, rows: Any, positions: Any, squared_distances: Any) -> None:
    for i in range(len(rows)):
        squared_distances[i] = place_row(placer, rows[i])
        for c in range(positions.shape[1]):
            positions[i, c] = placer.position[c]


def place_rows(
    embedding: LandmarkEmbedding, scale: NDArray[np.float64], rows: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the coordinates of `rows`, and their squared distances from the manifold."""
    positions = np.empty((len(rows), embedding.coordinates.shape[1]))
    distances = np.empty(len(rows))
    _place_rows(create_placer(embedding, scale), np.ascontiguousarray(rows), positions, distances)
    return positions, distances


def reconstruct_row(placer: Placer, row: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the point on the manifold that matches the observed features of `row`."""
    _place_rows(placer, row[None], np.empty((1, len(placer.position))), np.empty(1))
    return np.array(placer.reconstruction)
