"""Kafka's record batch format, read and written without a Python object for each record."""
