"""One pipeline's resources: topics, settings, progress, transactions and checkpoints."""
