"""File readers and score writers."""
