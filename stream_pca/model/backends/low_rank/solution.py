"""Turns a sketch into a PCAResult, and recent statistics into control limits."""

import math

import numpy as np

from stream_pca.model.backends.low_rank.sketch import Sketch
from stream_pca.model.pca_result import F64, PCAResult

_MIN_TAIL_ROWS = 20
_SPE_RTOL = 1e-6  # a float32 basis cannot resolve a smaller fraction of the total variance
_MEAN_RTOL = 1e-24  # nor can centring resolve a smaller fraction of the mean's squared length
_MIN_LIMIT = 1e-300


def compute_control_limits(
    sketch: Sketch, statistics: F64, k: int, confidence: float
) -> tuple[float, float]:
    """Return quantiles of held-out T² and SPE values. Sparse rows are far from Gaussian.

    A quantile with under `_MIN_TAIL_ROWS` rows beyond it is extrapolated by an exponential tail.
    """
    tail_fraction = max(1 - confidence, min(0.5, _MIN_TAIL_ROWS / len(statistics)))
    thresholds = np.quantile(statistics, 1 - tail_fraction, axis=0)
    mean_excess = np.maximum(statistics - thresholds, 0).mean(axis=0) / tail_fraction
    t2, spe = thresholds + mean_excess * math.log(tail_fraction / (1 - confidence))
    if k == len(sketch.mean):
        spe = math.inf
    min_spe = max(_SPE_RTOL * sketch.trace / sketch.divisor, _MIN_LIMIT)
    min_spe += _MEAN_RTOL * float(sketch.mean @ sketch.mean)
    return float(t2) or math.inf, max(float(spe), min_spe)


def _compute_components(sketch: Sketch, k: int) -> F64:
    """Return `k` rows that are orthonormal in float64, also if the sketch's rank is lower."""
    columns = sketch.basis[:, :k].astype(np.float64)
    if columns.shape[1] < k:
        # Householder reflections complete zero columns to an orthonormal set.
        q, r = np.linalg.qr(np.pad(columns, ((0, 0), (0, k - columns.shape[1]))))
        return np.ascontiguousarray((q * np.where(r.diagonal() < 0, -1.0, 1.0)).T)
    return np.linalg.inv(np.linalg.cholesky(columns.T @ columns)) @ columns.T


def compute_solution(
    sketch: Sketch, k: int, n_learned: int, sign_anchor: int, limits: tuple[float, float] | None
) -> PCAResult:
    components, variances = _compute_components(sketch, k), np.zeros(k)
    if sign_anchor >= 0:
        components[components[:, sign_anchor] < 0] *= -1
    variances[: len(sketch.values)] = sketch.values[:k] / sketch.divisor
    total = max(sketch.trace / sketch.divisor, float(variances.sum())) if variances[0] else 0.0
    t2_limit, spe_limit = (x if math.isfinite(x) else None for x in limits or (math.inf,) * 2)
    return PCAResult(
        n_observations=n_learned,
        effective_size=sketch.effective_size,
        mean=sketch.mean.copy(),
        scale=np.ones(len(sketch.mean)),
        components=components,
        explained_variance=variances,
        explained_variance_ratio=variances / (total or 1.0),
        total_variance=total,
        t2_limit=t2_limit,
        spe_limit=spe_limit,
        has_limits=limits is not None,
        drift_degrees=None,
        constant_features=(),
        estimated_loss=sketch.estimate_loss(k),
    )
