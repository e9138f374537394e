"""Fits the one-step predictor from moments, and imputes from its marginal distribution."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.pca_result import F64

RIDGE = 1e-3  # added to each z-scored variance, as a noise floor
MARGINAL_RIDGE = 1e-2
_SPREADS_AT_99_PERCENT = 4.0
_CONSTANT_RTOL, _MIN_VARIANCE = 1e-10, 1e-200


def fit_predictor(state: ChartState, is_included: NDArray[np.bool_]) -> None:
    """Fit the adaptive predictor to `moments`, for the features where `is_included` is set."""
    d, n_blocks = state.h.n_features, state.h.n_lags + 1
    width = d * n_blocks
    products = state.get_moments()
    products /= products[-1, -1]
    mean = products[-1, :-1]
    covariance = products[:-1, :-1] - mean * mean[:, None]
    variances = covariance.diagonal().reshape(n_blocks, d).max(axis=0)
    mean_squares = products.diagonal()[:-1].reshape(n_blocks, d).max(axis=0)
    is_varying = variances > np.maximum(_CONSTANT_RTOL * mean_squares, _MIN_VARIANCE)
    inverse_scale = is_included / np.sqrt(np.where(is_varying, variances, 1.0))
    factors = np.tile(inverse_scale * is_varying, n_blocks)
    correlation = covariance * factors * factors[:, None]
    lag_correlation = correlation[d:, d:] + RIDGE * np.eye(width - d)
    coefficients = np.linalg.solve(lag_correlation, correlation[d:, :d])
    residual_map = np.hstack([np.eye(d), -coefficients.T])
    values, vectors = np.linalg.eigh(residual_map @ correlation @ residual_map.T)
    # The symmetric root keeps each coordinate of the residual aligned with one feature.
    whitening = vectors / np.sqrt(np.maximum(values, 0) + RIDGE) @ vectors.T
    weights, marginal = state["adaptive_weights"], state["adaptive_marginal"]
    weights[:, :width] = whitening @ residual_map * np.tile(inverse_scale, n_blocks)
    weights[:, width] = -weights[:, :width] @ mean
    marginal[0], marginal[1] = mean[:d], inverse_scale
    state["constant_flags"][0] = is_included & ~is_varying
    state.h.has_constants = state["constant_flags"].any().item()
    marginal[2:] = np.linalg.inv(correlation[:d, :d] + MARGINAL_RIDGE * np.eye(d))


def build_lagged_rows(rows: F64, n_lags: int) -> F64:
    """Return [x(t), x(t-1), ..., 1] for each row. The first row stands in for earlier ones."""
    indices = np.maximum(np.arange(len(rows))[:, None] - np.arange(n_lags + 1), 0)
    return np.hstack([rows[indices].reshape(len(rows), -1), np.ones((len(rows), 1))])


def compute_conditional_means(z: F64, precision: F64, masked: list[int]) -> F64:
    """Return the expected z-scores of the `masked` features in each row, given the others."""
    known = z.copy()
    known[:, masked] = 0
    block = precision[np.ix_(masked, masked)]
    expected: F64 = -np.linalg.solve(block, precision[masked] @ known.T).T
    return expected


def impute_rows(z: F64, precision: F64) -> F64:
    """Return `z` with each NaN replaced by its conditional mean."""
    imputed = z.copy()
    for index in np.flatnonzero(np.isnan(z).any(axis=1)):
        masked = np.flatnonzero(np.isnan(z[index])).tolist()
        imputed[index, masked] = compute_conditional_means(z[index, None], precision, masked)[0]
    return imputed


def get_min_spread(n_features: int) -> float:
    """Return a lower bound on the level's standard deviation for independent Gaussian residuals."""
    return math.sqrt(2 / (n_features + 1) * layout.EWMA_WEIGHT / (2 - layout.EWMA_WEIGHT))


def count_spreads(confidence: float) -> float:
    """Return the distance of the limit above the median. Real tails are heavier than Gaussian."""
    quantile = NormalDist().inv_cdf
    return _SPREADS_AT_99_PERCENT * quantile(confidence) / quantile(0.99)
