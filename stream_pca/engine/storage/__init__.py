"""The stored formats: journal records, checkpoints and settings."""
