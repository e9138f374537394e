"""Argument parsing for the `stream-pca` command."""
