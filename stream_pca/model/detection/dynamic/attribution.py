"""Ranks the features that cause an alarm, from a chart's recent rows."""

import numpy as np

from stream_pca.model.detection.dynamic.regression import (
    build_lagged_rows,
    compute_conditional_means,
    impute_rows,
)
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.detection.events import MAX_LISTED_FEATURES, FeatureContribution
from stream_pca.model.pca_result import F64

_MAX_Z = 1e50  # keeps sums of squares finite
_MIN_PIVOT = 1e-9
_MAX_ONSET_DELAY = 12  # rows by which smoothing can delay the first outlier


class RowWindow:
    """Consecutive `rows` as the predictor named "adaptive" or "baseline" sees them."""

    def __init__(self, state: ChartState, predictor: str, rows: F64) -> None:
        d, n_blocks = state.h.n_features, state.h.n_lags + 1
        marginal, weights = state[f"{predictor}_marginal"], state[f"{predictor}_weights"]
        self.rows, self._precision = rows, marginal[2:]
        self._mean = state["origin"] + marginal[0]
        self._scale = 1 / np.where(marginal[1], marginal[1], np.inf)  # 0 for an excluded feature
        z = ((rows - self._mean) * marginal[1]).clip(-_MAX_Z, _MAX_Z)
        self._z = impute_rows(z, self._precision)
        lagged_rows = build_lagged_rows(self._z * self._scale + marginal[0], n_blocks - 1)
        self._residuals = lagged_rows @ weights[:, : d * n_blocks + 1].T
        # [i, k, j]: residual i, k rows after feature j shifts by one standard deviation.
        self._step_responses = weights[:, : d * n_blocks].reshape(d, n_blocks, d).cumsum(axis=1)
        self._step_responses *= self._scale

    def find_onset(self, first_outlier: int, normal_statistic: float) -> int:
        """Return the most likely index of the shift that made `first_outlier` the first outlier."""
        excess = (self._residuals**2).sum(axis=1)[: first_outlier + 1] - normal_statistic
        tail_sums = excess[::-1][: _MAX_ONSET_DELAY + 1].cumsum()
        return first_outlier - int(np.argmax(tail_sums / np.sqrt(np.arange(len(tail_sums)) + 1)))

    def find_step_onset(self, first_outlier: int) -> int:
        """Return the index from which a step in one feature explains the residuals best."""
        responses, n_rows = self._step_responses, len(self.rows)
        onsets = np.arange(max(0, first_outlier - _MAX_ONSET_DELAY), first_outlier + 1)
        ages = np.minimum(np.arange(n_rows) - onsets[:, None], responses.shape[1] - 1)
        selector = 1.0 * (ages[:, :, None] == np.arange(responses.shape[1]))
        products = self._residuals @ responses.reshape(len(responses), -1)
        gradients = selector.reshape(len(onsets), -1) @ products.reshape(-1, len(responses))
        curvatures = selector.sum(axis=1) @ (responses**2).sum(axis=0)
        gains = gradients**2 / np.maximum(curvatures, _MIN_PIVOT)
        return int(onsets[np.argmax(gains.max(axis=1))])

    def rank_features(self, onset: int, is_onset_known: bool) -> tuple[list[int], F64]:
        """Return the top features, and each feature's contribution per row from index `onset`.

        A contribution is the statistic that reconstructing the feature removes. It sums three
        tests: a step in the residuals, a broken correlation, and the z-score. Each top feature is
        reconstructed before the next is chosen, so a cause does not spread to its neighbours.
        """
        z, responses = self._z[onset:], self._step_responses
        n_rows, last_lag = len(z), responses.shape[1] - 1
        ages = np.minimum(np.arange(n_rows), last_lag) if is_onset_known else [last_lag] * n_rows
        selector = np.eye(last_lag + 1)[ages]
        stacked = responses.reshape(-1, z.shape[1])
        tests = [
            (
                (self._residuals[onset:].T @ selector).reshape(1, -1) @ stacked,
                stacked.T * np.tile(selector.sum(axis=0), len(responses)) @ stacked,
            ),
            (z @ self._precision, self._precision.copy()),
        ]
        squared_z, contributions = (z**2).sum(axis=0), np.zeros(z.shape[1])
        is_open = np.ones(z.shape[1], bool)
        top_features: list[int] = []
        while is_open.any() and len(top_features) < MAX_LISTED_FEATURES:
            gains = squared_z + sum(
                (gradients**2).sum(axis=0) / np.maximum(curvature.diagonal(), _MIN_PIVOT)
                for gradients, curvature in tests
            )
            contributions[is_open] = gains[is_open] / n_rows
            feature = int(np.argmax(np.where(is_open, gains, -1)))
            top_features.append(feature)
            is_open[feature] = False
            for gradients, curvature in tests:
                pivot_row = curvature[feature] / max(curvature[feature, feature], _MIN_PIVOT)
                gradients -= gradients[:, feature, None] * pivot_row
                curvature -= curvature[:, feature, None] * pivot_row
        return top_features, contributions

    def compute_expected_values(self, feature: int, causes: list[int]) -> F64:
        """Return the feature's expected value in each row, given the features not in `causes`."""
        masked = [feature, *(cause for cause in causes if cause != feature)]
        z = compute_conditional_means(self._z, self._precision, masked)[:, 0]
        expected: F64 = self._mean[feature] + z * self._scale[feature]
        return expected


def describe_features(
    features: list[int], causes: list[int], shares: F64, latest: RowWindow, onset: RowWindow
) -> tuple[FeatureContribution, ...]:
    """Give each feature its values in the last row of `latest` and in all rows of `onset`."""
    return tuple(
        FeatureContribution(
            feature,
            float(latest.rows[-1, feature]),
            float(latest.compute_expected_values(feature, causes)[-1]),
            float(shares[feature]),
            tuple(onset.rows[:, feature].tolist()),
            tuple(onset.compute_expected_values(feature, causes).tolist()),
        )
        for feature in sorted(features, key=lambda feature: -shares[feature])
    )
