"""Conditional expectations of features, for imputation and for the expected values in alarms."""

import numpy as np

from stream_pca.model.backends.covariance.statistics.late_starts import RIDGE, get_shrinkage
from stream_pca.model.backends.covariance.statistics.moments import Moments, get_effective_size
from stream_pca.model.conditional_mean import invert_covariance
from stream_pca.model.detection.alarm_rule import Predictor
from stream_pca.model.kernels.layout import StateBuffer
from stream_pca.model.pca_result import F64, Gaussian


def get_precision_length(n_features: int) -> int:
    """The scratch space is sized for the worst case, and is mostly never touched."""
    return n_features * (2 * n_features + 1)


def _get_factor_model(state: StateBuffer) -> tuple[F64, float]:
    """Probabilistic PCA of the basis, whose precision is (I - factorsᵀ factors) / noise."""
    h = state.h
    values = state.get_vector(h.values, h.n_tracked)
    noise = (
        max((h.trace - values.sum()) / max(h.n_features - len(values), 1), RIDGE * h.trace) or 1.0
    )
    signal = 1 - noise / np.maximum(values, noise)
    return np.sqrt(signal)[:, None] * state.get_components(), noise / h.divisor


def estimate_gaussian(state: StateBuffer, moments: Moments) -> Gaussian:
    """Return the distribution that a model with these `moments` imputes from."""
    shrinkage = get_shrinkage(state.h.n_features, get_effective_size(state))
    covariance = moments.centred * np.outer(moments.varies, (1 - shrinkage) * moments.varies)
    np.fill_diagonal(covariance, moments.variance * moments.varies)
    return Gaussian(moments.mean, covariance)


def compute_precision(state: StateBuffer, fixed_covariance: F64 | None) -> F64:
    """Return the `precision` array that kernels/imputation.py describes."""
    h, d = state.h, state.h.n_features
    packed = np.zeros(get_precision_length(d))
    inverse, deviation = packed[: d * d].reshape(d, d), packed[d * d : d * d + d]
    if fixed_covariance is not None:
        inverse[:], deviation[:] = invert_covariance(fixed_covariance)
    elif not h.scatter_rows:
        factors, noise = _get_factor_model(state)
        inverse[:] = np.eye(d) - factors.T @ factors
        deviation[:] = noise**0.5 / state.get_vector(h.inverse_scale)
    elif h.n_learned:
        covariance = estimate_gaussian(state, Moments(state)).covariance
        inverse[:], deviation[:] = invert_covariance(covariance)
    else:
        np.fill_diagonal(inverse, 1)
    return packed


def create_predictor(state: StateBuffer) -> Predictor:
    """Return a predictor from the probabilistic PCA model of the current per-row basis."""
    h = state.h
    scale = 1 / state.get_vector(h.inverse_scale)
    centre = (state.get_vector(h.origin) + state.get_vector(h.mean) * (not h.frozen)) * h.center
    factors, _ = _get_factor_model(state)

    def predict_feature(row: F64, masked_features: list[int]) -> float:
        z = (row - centre) / scale
        z[masked_features] = 0
        loadings, feature = factors[:, masked_features], masked_features[0]
        precision = np.eye(len(masked_features)) - loadings.T @ loadings
        predicted = np.linalg.solve(precision, loadings.T @ (factors @ z))[0]
        return float(centre[feature] + predicted * scale[feature])

    return predict_feature
