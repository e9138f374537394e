"""Widens the control limits of wide rows whose T² or SPE varies more than a Gaussian's would.

With many features the Gaussian limits lie close to the mean, so a modest departure, as in text
embeddings, multiplies the outlier rate. The first rows of the baseline measure that departure.
"""

from statistics import NormalDist
from typing import Self

import numpy as np

from stream_pca.model.backends.covariance.initial_state import get_baseline_rows
from stream_pca.model.backends.covariance.limits import get_spe_inflation
from stream_pca.model.kernels.layout import Header
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64
from stream_pca.model.score_batch import ScoreBatch

_MIN_FEATURES = 64  # narrower models come in thousands, and the sample would dominate their size
_MIN_ROWS, _MAX_ROWS = 100, 1024
_BULK_TAIL, _MIN_TAIL = 0.1, 0.01
_SIGNIFICANT_EXCESS = 5.0  # over sqrt(rows): about three standard errors of the bulk factor
_MAX_TAIL_TO_BULK = 3.0  # so that a few outliers in the baseline cannot set the limit


class TailSample:
    """The first `capacity` rows that the backend is given. None of them follows the baseline."""

    def __init__(self, capacity: int, n_features: int) -> None:
        self._n_free, self._blocks = capacity, [np.empty((0, n_features))]

    @staticmethod
    def get_capacity(options: ModelOptions, n_features: int) -> int:
        if n_features < _MIN_FEATURES or options.limits != "calibrated":
            return 0
        return min(get_baseline_rows(options, n_features), _MAX_ROWS)

    @classmethod
    def create(cls, options: ModelOptions, n_features: int) -> Self | None:
        capacity = cls.get_capacity(options, n_features)
        return cls(capacity, n_features) if capacity >= _MIN_ROWS else None

    def add_rows(self, rows: F64, weights: F64 | None = None) -> None:
        """A weight counts as that many copies of its row, rounded up."""
        if weights is not None:
            ends = np.ceil(weights).cumsum()
            positions = np.arange(min(self._n_free, ends.max(initial=0)))
            rows = rows[ends.searchsorted(positions, "right")]
        if self._n_free and len(rows):
            self._blocks.append(rows[: self._n_free].copy())
            self._n_free -= len(self._blocks[-1])

    def get_rows(self) -> F64:
        return np.vstack(self._blocks)


def _estimate_excess(values: F64, gaussian_margin: float, confidence: float, tail: float) -> float:
    """Return by what fraction to extend `gaussian_margin`, the limit's distance from the mean."""
    if not 0 < gaussian_margin < np.inf or confidence <= 1 - _BULK_TAIL:
        return 0.0
    quantile, centre = NormalDist().inv_cdf, values.clip(max=np.quantile(values, 0.99)).mean()
    unit = gaussian_margin / quantile(confidence)
    bulk = (np.quantile(values, 1 - _BULK_TAIL) - centre) / (unit * quantile(1 - _BULK_TAIL))
    if bulk < 1 + _SIGNIFICANT_EXCESS / np.sqrt(len(values)):
        return 0.0
    measured_tail = max(tail, _MIN_TAIL)
    margin = np.quantile(values, 1 - measured_tail) - centre
    margin *= quantile(1 - tail) / quantile(1 - measured_tail)
    return float(np.clip(margin / gaussian_margin, 1, _MAX_TAIL_TO_BULK * bulk) - 1)


def calibrate_tails(h: Header, sample: ScoreBatch, confidence: float) -> bool:
    """Set `t2_excess` and `spe_excess` from the scored `sample`. Return whether either is set."""
    sample = sample[sample.has_limits]
    if len(sample) < _MIN_ROWS:
        return False
    tail, t2_margin = 1 - confidence, h.t2_limit - h.n_scores
    h.t2_excess = _estimate_excess(sample.t2, t2_margin, confidence, tail)
    # SPE takes the part of the nominal rate that T² leaves.
    t2_tail = tail if h.t2_excess else min(float((sample.t2 > h.t2_limit).mean()), tail)
    inflation = get_spe_inflation(h, h.weight**2 / h.weight_squares)
    spe_margin = h.spe_limit - h.resync_residual * (1 + inflation)
    h.spe_excess = _estimate_excess(sample.spe, spe_margin, confidence, 2 * tail - t2_tail)
    return bool(h.t2_excess or h.spe_excess)
