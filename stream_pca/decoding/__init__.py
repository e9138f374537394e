"""Decoding of messages into rows."""
