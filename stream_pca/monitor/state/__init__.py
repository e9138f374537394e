"""Bounded-memory aggregates of the output topics."""
