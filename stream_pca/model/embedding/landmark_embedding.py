"""The landmarks of a manifold model and their coordinates. It needs only NumPy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.embedding.limits import MAX_LANDMARKS, MAX_NEIGHBORS


@dataclass(frozen=True, eq=False)
class LandmarkEmbedding:
    """m landmarks of d features in k dimensions. The arrays are C-contiguous and read-only."""

    method: str
    landmarks: NDArray[np.float64]  # (m, d), in the units of the analysed rows
    coordinates: NDArray[np.float64]  # (m, k)
    neighbors: NDArray[np.int64]  # (m, n): nearby landmarks, padded with the landmark's own index
    n_graph_components: int  # of the neighbour graph, before they were connected

    def __post_init__(self) -> None:
        for array in self.landmarks, self.coordinates, self.neighbors:
            array.flags.writeable = False

    def validate(self, n_features: int, n_dimensions: int) -> None:
        """Raise ValueError unless the placement kernel, which checks no bounds, can read this."""
        m, n = self.neighbors.shape
        if not (1 <= m <= MAX_LANDMARKS and 1 <= n <= MAX_NEIGHBORS and n_dimensions >= 1):
            raise ValueError(f"landmark_neighbors has the invalid shape {self.neighbors.shape}")
        if not 0 <= self.neighbors.min() <= self.neighbors.max() < m:
            raise ValueError(f"landmark_neighbors must be indices below {m}")
        for name, array, shape in (
            ("landmarks", self.landmarks, (m, n_features)),
            ("landmark_coordinates", self.coordinates, (m, n_dimensions)),
        ):
            if array.shape != shape or not (np.abs(array) < 1e150).all():
                raise ValueError(f"{name} must be finite numbers of shape {shape}")
