"""The manifold backend: online landmarks, and periodic embeddings of their neighbour graph."""
