"""The approximate backend for wide or sparse rows: a truncated SVD, updated by blocks."""
