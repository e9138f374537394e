"""A published manifold embedding: its data, its stored form, and the placement of rows in it."""
