"""Schema Registry formats."""
