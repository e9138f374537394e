"""The parts of a PCAModel, and the operations that span them: storage and merging."""
