"""Operator commands and readers of the output topics."""
