"""Columnar batch types and the output messages."""
