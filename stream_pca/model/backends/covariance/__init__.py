"""Exact PCA from the covariance matrix."""
