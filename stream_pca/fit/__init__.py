"""The `fit` job: PCA of a file."""
