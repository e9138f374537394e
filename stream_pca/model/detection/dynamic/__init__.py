"""The dynamic detector: an EWMA chart of whitened one-step prediction residuals."""
