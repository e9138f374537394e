"""Process-level utilities: signal handling, allocator tuning, progress bars and HTTP serving."""
