"""A bounded run over a range of the input topic."""
