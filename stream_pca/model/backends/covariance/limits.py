"""Control limits for T² and SPE. A limit is infinite if its statistic cannot be tested."""

import math

from stream_pca.model.backends.spectrum import Spectrum
from stream_pca.model.kernels.layout import EIGENVALUE_RTOL, Header

# Below this, Jackson and Mudholkar's power transform is no longer near normal.
_MIN_POWER = 0.01
_UNDERCOVERAGE_COMPENSATION = 0.8


def compute_t2_limit(k: int, size: float, confidence: float) -> float:
    """Return the limit for a new row, given a model with effective sample size `size`."""
    from scipy import special  # slow to import, and not needed during the baseline

    if k == 0 or size < k + 1:
        return math.inf
    quantile = float(special.fdtri(k, size - k, confidence))
    return k * (size**2 - 1) / (size * (size - k)) * quantile


def compute_spe_limit(sums: tuple[float, float, float], confidence: float) -> float:
    """Return Jackson and Mudholkar's (1979) limit from the residual eigenvalues' power sums.

    If one residual eigenvalue dominates many others, their formula is invalid, and Pearson's three-
    moment chi-square approximation is used.
    """
    from scipy import special

    first, second, third = sums
    if not first:
        return 0.0
    power = 1 - 2 * first * third / (3 * second**2)
    normal_term = float(special.ndtri(confidence)) * power * math.sqrt(2 * second) / first
    base = 1 + normal_term + second * power * (power - 1) / first**2
    if power > _MIN_POWER and base > 0:
        return float(first * base ** (1 / power))
    degrees_of_freedom = second**3 / third**2
    return (
        first
        + (float(special.chdtri(degrees_of_freedom, 1 - confidence)) - degrees_of_freedom)
        * third
        / second
    )


def get_truncated_variance_ratio(degrees_of_freedom: float, confidence: float) -> float:
    """Return the mean of a chi-square truncated at its `confidence` quantile, over its mean."""
    from scipy import special

    return (
        float(
            special.chdtr(
                degrees_of_freedom + 2, special.chdtri(degrees_of_freedom, 1 - confidence)
            )
        )
        / confidence
    )


def get_filtered_fraction(h: Header) -> float:
    """Return the fraction of the weight that was learned under the learn="normal" filter."""
    return max(0.0, 1 - h.unfiltered_weight / h.weight) if h.only_normal and h.has_limits else 0.0


def get_spe_inflation(h: Header, size: float) -> float:
    """Return the relative excess of a new row's SPE over that of the training rows."""
    return float(h.holdout_spe_inflation * (h.baseline_size / size) ** h.inflation_exponent)


def _get_spe_confidence(h: Header, k: int, size: float, confidence: float) -> float:
    """Return the SPE confidence level that compensates for a conservative T² limit.

    The F distribution assumes a fixed subspace. Components selected from a flat spectrum
    overestimate their variances, so T² flags too few rows.
    """
    from scipy import special

    undercoverage = h.t2_undercoverage * min(h.baseline_size / size, 1.0) ** h.inflation_exponent
    if not undercoverage or not 0 < k <= size - 1:
        return confidence
    flagged = special.fdtrc(
        k, size - k, special.fdtri(k, size - k, confidence) / (1 - undercoverage)
    )
    return float(confidence * (confidence / (1 - flagged)) ** _UNDERCOVERAGE_COMPENSATION)


def compute_control_limits(
    h: Header, spectrum: Spectrum, size: float, confidence: float
) -> tuple[float, float]:
    rank, (first, second, _) = spectrum.rank, spectrum.residual
    t2 = compute_t2_limit(rank, size, confidence)
    spe = compute_spe_limit(spectrum.residual, _get_spe_confidence(h, rank, size, confidence))
    if h.t2_excess:  # the limit may be infinite
        t2 += h.t2_excess * max(t2 - rank, 0)
    spe = (spe + h.spe_excess * max(spe - first, 0)) * (1 + get_spe_inflation(h, size))
    # Rows within the limits vary less than all rows, so uncorrected limits would shrink.
    if (fraction := get_filtered_fraction(h)) and rank:
        t2 /= 1 - fraction * (1 - get_truncated_variance_ratio(rank, confidence))
        if first:
            spe /= 1 - fraction * (1 - get_truncated_variance_ratio(first**2 / second, confidence))
    if rank == h.n_features or size < spectrum.k + 1:
        return t2, math.inf
    return t2, max(spe, 100 * EIGENVALUE_RTOL) * spectrum.total


def compute_influence_bounds(
    spectrum: Spectrum, size: float, n_features: int
) -> tuple[float, float]:
    """Return T² and SPE bounds that inliers rarely exceed, even at a small `size`."""
    confidence = 1 - 1e-4
    if not spectrum.total or size < spectrum.k + 2:
        return math.inf, math.inf
    spe = compute_spe_limit(spectrum.residual, confidence) * (1 + 3 * n_features / size)
    t2 = compute_t2_limit(spectrum.rank, size, confidence)
    return t2, (spe + 3 * spectrum.k / size) * spectrum.total
