"""Parsers for each message format."""
