"""The exact moments, including those of features that start late or end."""
