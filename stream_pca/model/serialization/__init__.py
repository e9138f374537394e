"""Stored formats of models and projections."""
