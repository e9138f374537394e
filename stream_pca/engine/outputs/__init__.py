"""Encoders of scores, components, alerts and dead letters."""
