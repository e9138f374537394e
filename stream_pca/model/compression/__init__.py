"""Scores as compressed vectors for a search index: encoding, recall, and version maps."""
