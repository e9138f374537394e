"""Conversion and validation of input: arrays, tables, feature names and event times."""
