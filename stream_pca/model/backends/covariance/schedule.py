"""Schedules each resynchronization as late as the accuracy of the per-row basis allows."""

import numpy as np

from stream_pca.model.backends.covariance.statistics.coverage import MIN_REESTIMATION_ROWS
from stream_pca.model.backends.covariance.statistics.late_starts import count_recent_rows
from stream_pca.model.backends.covariance.statistics.moments import has_forgetting
from stream_pca.model.backends.covariance.statistics.window import get_segment_rows
from stream_pca.model.backends.spectrum import Spectrum
from stream_pca.model.kernels.layout import EIGENVALUE_RTOL, Header, StateBuffer
from stream_pca.model.options import ModelOptions

# A resynchronization costs about as much as this many rank-one updates, at any n_features.
RESYNC_COST_ROWS = 256
_SHORT_INTERVAL = 400
_MAX_INTERVAL = 8192  # bounds the rows that `learn` keeps
# From this effective size, the basis may miss 1e-3 of the variance. The target is well below.
_ACCURACY_MIN_SIZE = 1000
_TARGET_LOSS = 3e-4
_SUBSPACE_TARGET_LOSS = 6e-4  # a sum over many components varies little
_NEGLIGIBLE_LOSS = 1e-5
_SCALE_RTOL = 0.02
# Below this size, per-row updates are cheap and the components still change order.
_DEFER_MIN_SIZE = 512
_DEFER_MAX_FEATURES = 1024


def get_min_scoring_rows(options: ModelOptions) -> int:
    """Return the number of rows that a model must learn before it scores."""
    return options.n_components + 1 if isinstance(options.n_components, int) else 2


def _estimate_truncation_loss(spectrum: Spectrum, size: float, n_features: int) -> float:
    """Return the fraction of captured variance that the basis loses per stationary row.

    The update assigns all untracked directions their mean variance. By first-order perturbation
    theory, the error grows with their dispersion, and is largest for a component close to them.
    """
    n_untracked = n_features - len(spectrum.values)
    if n_untracked < 2 or not spectrum.residual[0]:
        return 0.0
    ratios = (spectrum.values / spectrum.total).tolist()
    retained, oversampled = ratios[: spectrum.k], ratios[spectrum.k :]
    mean = (spectrum.residual[0] - sum(oversampled)) / n_untracked
    dispersion = (
        spectrum.residual[1] - sum(ratio**2 for ratio in oversampled) - n_untracked * mean**2
    )
    midpoint = (oversampled[-1] + mean) / 2
    sensitivity = sum(
        ratio / max((ratio - mean) ** 2 * (ratio - midpoint), 1e-60) for ratio in retained
    )
    return float(max(dispersion * mean, 0.0) * sensitivity / sum(retained) / size**2)


def _estimate_subspace_loss(spectrum: Spectrum, size: float) -> float:
    """As `_estimate_truncation_loss`, for the update that tracks only the subspace.

    A constant basis loses a b / (a - b) for each pair of a retained and a discarded eigenvalue. The
    update recovers what would be lost if all discarded eigenvalues equalled their weighted mean.
    """
    first, second, third = spectrum.residual
    if not first:
        return 0.0
    ratios = spectrum.values / spectrum.total
    retained, known = ratios[: spectrum.k], ratios[spectrum.k :]
    # Closer eigenvalues mix completely between two resynchronizations, which bounds their loss.
    shifted = retained * (1 + 0.5 / size**0.5)
    losses = (known / (shifted[:, None] - known)).sum(axis=1) - first / (shifted - second / first)
    if (remainder := first - known.sum()) > EIGENVALUE_RTOL:
        mean = min((second - known @ known) / remainder, known[-1])
        variance = max((third - (known**3).sum()) / remainder - mean**2, 0.0)
        gaps = shifted - mean
        losses += remainder / gaps * (1 + np.minimum(variance / gaps**2, 1))
    return max(float(retained @ losses / retained.sum() / size**2), 0.0)


def _estimate_rescaling_loss(spectrum: Spectrum, size: float, n_features: int) -> float:
    """Return the loss per row from standardizing with the last resynchronization's scale."""
    k, ratios = spectrum.k, spectrum.values / (spectrum.total or 1.0)
    if k == n_features or not ratios[k]:
        return 0.0
    retained = ratios[:k, None]
    n_untracked = n_features - len(ratios)
    mean = (spectrum.residual[0] - ratios[k:].sum()) / max(n_untracked, 1)
    others = np.append(ratios[k:], mean)
    sensitivity = (retained + others) ** 2 / (retained - others + retained / size)
    total = sensitivity[:, :-1].sum() + n_untracked * sensitivity[:, -1].sum()
    return float(total / (2 * n_features * retained.sum() * size**2))


def _get_default_interval(h: Header, size: float, options: ModelOptions) -> float:
    if h.tracks_subspace and not (h.window or has_forgetting(h)):
        return max(size / 2, min(3 * size, _ACCURACY_MIN_SIZE))
    if size < 64 and isinstance(options.n_components, int) and not h.standardize:
        initial_interval = 3 * size  # truncation is the only error, and is still small
    else:
        initial_interval = size / 2 if h.window and h.n_learned >= h.window else size
    return max(size / 8, min(initial_interval, _SHORT_INTERVAL))


def _get_accurate_interval(
    h: Header, default_interval: float, loss_per_row: float, size: float
) -> float:
    if loss_per_row * size / 4 < _NEGLIGIBLE_LOSS:
        return max(default_interval, size / 4)
    min_interval = max(
        12, h.n_features / (8 if h.tracks_subspace else 3), _ACCURACY_MIN_SIZE - size
    )
    target = _SUBSPACE_TARGET_LOSS if h.tracks_subspace else _TARGET_LOSS
    return min(default_interval, max(target / loss_per_row, min_interval))


def _can_defer(h: Header, size: float) -> bool:
    """Return whether `learn` may skip basis updates until the next resynchronization."""
    filters_rows = h.warmup_rows or (h.only_normal and h.has_limits)
    if h.tracks_subspace and not (has_forgetting(h) or h.stable_rows):
        return not filters_rows
    # With fast forgetting or a changing scale, signs cannot be recovered from the last basis.
    rotates_quickly = h.half_life_ms or size < _DEFER_MIN_SIZE * (
        8 if has_forgetting(h) or h.standardize else 1
    )
    return not (
        filters_rows or rotates_quickly or h.stable_rows or h.n_features > _DEFER_MAX_FEATURES
    )


def schedule_resynchronization(
    state: StateBuffer, spectrum: Spectrum, size: float, options: ModelOptions
) -> None:
    """Set `next_resync`, and the variance changes that request an earlier resynchronization."""
    h = state.h
    h.last_resync, h.resync_requested, h.can_defer = h.n_learned, 0, _can_defer(h, size)
    interval, rescaling_loss = _get_default_interval(h, size, options), 0.0
    is_mature = size + interval > _ACCURACY_MIN_SIZE
    if is_mature and not has_forgetting(h):
        if h.standardize:
            rescaling_loss = _estimate_rescaling_loss(spectrum, size, h.n_features)
        if h.tracks_subspace:
            loss = _estimate_subspace_loss(spectrum, size) + rescaling_loss
        else:
            loss = _estimate_truncation_loss(spectrum, size, h.n_features) + rescaling_loss
        interval = _get_accurate_interval(h, interval, loss, size)
    max_interval = (
        max(_MAX_INTERVAL, h.window // 8)
        if h.updates_per_row
        else min(_MAX_INTERVAL, options.update_every)
    )
    if state.late_starts:
        interval = min(interval, max(MIN_REESTIMATION_ROWS, count_recent_rows(state) / 2))
    interval = max(int(min(interval, max_interval)), 1)
    if 0 < (segment_rows := get_segment_rows(h)) <= interval:
        interval -= (h.n_learned + interval) % segment_rows  # align with a segment end
    h.next_resync = h.n_learned + interval if h.n_scores else get_min_scoring_rows(options)
    # At a small size, standard deviations change by 2% through sampling error alone.
    scale_rtol = _SCALE_RTOL * max(1, _ACCURACY_MIN_SIZE / size)
    if rescaling_loss:
        # With few, weakly correlated features, a small change in one scale rotates the basis.
        safe_rtol = (_TARGET_LOSS * h.n_features / rescaling_loss) ** 0.5 / (2 * size)
        scale_rtol = min(scale_rtol, max(safe_rtol, _SCALE_RTOL / 8))
    h.scale_tolerance = (1 + scale_rtol) ** 2
    h.stationary_shift = (
        2 / h.weight**2 if is_mature and spectrum.total and not h.standardize else 0.0
    )
