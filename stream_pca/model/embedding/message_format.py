"""The keys that a manifold model adds to a components message."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.embedding.limits import MANIFOLD_METHODS


def encode_embedding(embedding: LandmarkEmbedding) -> dict[str, Any]:
    return {
        "manifold": {
            "method": embedding.method,
            "n_graph_components": embedding.n_graph_components,
        },
        "landmarks": embedding.landmarks,
        "landmark_coordinates": embedding.coordinates,
        "landmark_neighbors": embedding.neighbors,
    }


def decode_embedding(message: Mapping[str, Any], n_features: int, k: int) -> LandmarkEmbedding:
    """Raise ValueError, TypeError or KeyError if `message` is malformed."""
    method, count = message["manifold"]["method"], message["manifold"]["n_graph_components"]
    if method not in MANIFOLD_METHODS:
        raise ValueError(f"manifold.method must be one of {MANIFOLD_METHODS}, got {method!r}")
    if type(count) is not int or not 1 <= count <= len(message["landmarks"]):
        raise ValueError(f"manifold.n_graph_components must be a positive count, got {count!r}")
    embedding = LandmarkEmbedding(
        method,
        np.array(message["landmarks"], np.float64, order="C"),
        np.array(message["landmark_coordinates"], np.float64, order="C"),
        np.array(message["landmark_neighbors"]).astype(np.int64, order="C", casting="safe"),
        count,
    )
    embedding.validate(n_features, k)
    return embedding
