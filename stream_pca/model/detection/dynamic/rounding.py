"""Adds a noise floor to the features whose values are rounded more than in the baseline."""

import numpy as np

from stream_pca.model.detection.dynamic.layout import RUN_LIMIT
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.pca_result import F64

_WINDOW_ROWS = 16
_MIN_STUCK_ROWS = 3 * _WINDOW_ROWS  # rounded values repeat more often than in the baseline
_MAX_RESOLUTION = 4.0  # in standard deviations
_N_DECADES = 3  # finer rounding is far below the ridge
_FLOAT32_RTOL, _MAX_TOLERANCE = 2e-7, 0.01


def find_resolutions(rows: F64, inverse_scale: F64) -> F64:
    """Return each feature's largest power of ten that divides all its values, or 0."""
    coarsest = np.floor(np.log10(_MAX_RESOLUTION / np.where(inverse_scale, inverse_scale, 1)))
    resolutions = np.zeros(rows.shape[1])
    for decade in reversed(range(_N_DECADES)):
        step = 10.0 ** (coarsest - decade)
        multiples = rows / step
        tolerances = np.minimum(_FLOAT32_RTOL * np.abs(multiples), _MAX_TOLERANCE)
        is_off_grid = np.abs(multiples - multiples.round()) > tolerances
        resolutions = np.where(is_off_grid.any(axis=0), resolutions, step)
    return resolutions


def detect_rounding_noise(state: ChartState) -> F64:
    """Update `resolutions` from the latest rows, and return each feature's added variance."""
    rows, known = state.get_history()[0][-_WINDOW_ROWS:], state["resolutions"]
    resolutions = find_resolutions(rows, state["baseline_marginal"][1])
    # A stuck or stopped sensor also has round values, but no two different nonzero ones.
    values = np.where(rows == 0, np.nan, rows)
    is_varying = np.fmax.reduce(values) > np.fmin.reduce(values)
    is_varying &= (state["constant_flags"][1] == 0) & (state["baseline_marginal"][1] > 0)
    is_coarser = is_varying & (resolutions > known)
    variances = np.where(is_coarser, (resolutions**2 - known**2) / 12, 0.0)
    known[is_coarser] = resolutions[is_coarser]
    return variances


def add_noise_floor(state: ChartState, variances: F64) -> None:
    """Whiten both predictors again, as if their rows had had noise with these `variances`."""
    lagged_variances = np.tile(variances, state.h.n_lags + 1)
    for weights in state["baseline_weights"], state["adaptive_weights"]:
        responses = weights[:, : len(lagged_variances)] * np.sqrt(lagged_variances)
        values, vectors = np.linalg.eigh(responses @ responses.T)
        weights[:] = vectors / np.sqrt(1 + np.maximum(values, 0)) @ vectors.T @ weights
    limits = state["stuck_runs"][RUN_LIMIT]
    limits[variances > 0] = np.maximum(limits[variances > 0], _MIN_STUCK_ROWS)
    moments = state.get_moments()
    state.set_moments(moments + moments[-1, -1] * np.diag(np.append(lagged_variances, 0)))
