"""Differences, log returns, lags and kernel feature maps."""
