"""The signs of the components: continuous over time, and chosen by `sign_anchor`."""

import math

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.covariance.statistics.moments import has_forgetting
from stream_pca.model.backends.spectrum import Spectrum
from stream_pca.model.kernels.layout import Header, StateBuffer
from stream_pca.model.pca_result import F64
from stream_pca.model.signs import compute_cosines

# Above this cosine, a component is identified with its row of `resync_basis`.
_MIN_MATCH_COSINE = 0.7
# Eigenvalues are nearly tied within this many standard deviations of their recent change.
_MIN_GAP_PERTURBATIONS = 2.0
# A loading's standard error is at most about 1 / sqrt(size), unless eigenvalues are nearly tied.
_ANCHOR_STANDARD_ERRORS = 2.0


def signs_need_basis(h: Header, resync_basis: F64, spectrum: Spectrum, size: float) -> bool:
    """Return whether signs must come from the per-row basis instead of `resync_basis`.

    `learn` skips the per-row basis, but must choose the same signs as `score_and_learn`. Both
    therefore use `resync_basis`, unless a component's sign depends on the path: it has rotated far,
    or is so nearly tied that it may have made a half turn. A basis that only tracks the subspace
    does not follow such rotations.
    """
    if not h.can_defer:
        return True
    if h.tracks_subspace:
        return False
    values = spectrum.values[: spectrum.k + 1]
    relative_perturbation = math.sqrt(h.n_learned - h.last_resync) / size
    if (-np.diff(values) < _MIN_GAP_PERTURBATIONS * relative_perturbation * values[1:]).any():
        return True
    cosines = compute_cosines(spectrum.vectors[: spectrum.k], resync_basis)
    return bool(np.abs(cosines).min() < _MIN_MATCH_COSINE)


def apply_sign_anchor(h: Header, vectors: F64, size: float, ends_baseline: bool) -> None:
    """Flip `vectors` whose anchor loading is negative, if their signs are not yet final.

    After the baseline, a flip would be a discontinuity, so only new components are anchored.
    During it, a flip needs a loading that is negative beyond sampling error. Without forgetting,
    a smaller loading keeps its sign too, so it is anchored at the end of the baseline.
    """
    thresholds = np.zeros(len(vectors))
    if not ends_baseline or has_forgetting(h):
        margin = (
            math.inf
            if h.has_limits and not ends_baseline
            else _ANCHOR_STANDARD_ERRORS / math.sqrt(size)
        )
        thresholds[: h.n_scores] = -margin
    vectors[vectors[:, h.sign_anchor] < thresholds] *= -1


def flip_components(state: StateBuffer, is_flipped: NDArray[np.bool_]) -> None:
    """Negate these leading components of the per-row basis and of `resync_basis`."""
    h = state.h
    indices = np.flatnonzero(is_flipped[: h.n_tracked])
    state.get_matrix(h.resync_basis, h.n_tracked)[indices] *= -1
    if h.n_extra:
        state.get_matrix(h.pending_rotation, h.n_tracked, h.n_tracked + h.n_extra + 1)[
            indices
        ] *= -1
    else:
        state.get_matrix(h.basis, h.n_tracked)[indices] *= -1
