"""The vectorized decoder for JSON and CSV messages."""
