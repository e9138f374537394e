"""The estimators of the library, other than `StreamingPCA`, and their common base class."""
