"""Maximum-likelihood factor analysis of a covariance matrix (Jöreskog 1967), with varimax."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from stream_pca.errors import InvalidOptionsError
from stream_pca.model.pca_result import F64
from stream_pca.model.signs import align_signs

ROTATIONS = ("varimax", None)
# Uniqueness is noise variance over total variance. At 0 the likelihood is unbounded.
_MIN_UNIQUENESS = 1e-9
_MAX_ITERATIONS = 1000


@dataclass(frozen=True, eq=False)
class Factors:
    """The model `covariance = loadings.T @ loadings + diag(noise_variance)`."""

    loadings: F64  # (n_factors, n_features), as scikit-learn's `components_`
    noise_variance: F64
    log_likelihood: float  # mean per row, as scikit-learn's `score`
    features: tuple[str, ...] | None = None

    @property
    def communalities(self) -> F64:
        """The fraction of each feature's variance that the factors explain."""
        common_variance = np.sum(self.loadings**2, axis=0)
        total = common_variance + self.noise_variance
        ratios: F64 = common_variance / np.where(total > 0, total, 1)
        return ratios


def factor_analysis(
    covariance: F64,
    n_factors: int,
    rotation: str | None = "varimax",
    features: tuple[str, ...] | None = None,
) -> Factors:
    """Return factors in order of decreasing variance, each with its largest loading positive.

    A constant feature has zero loadings and noise, and is excluded from the likelihood.
    """
    is_varying = np.diag(covariance) > 0
    n_varying = int(is_varying.sum())
    if not isinstance(n_factors, int | np.integer) or not 1 <= n_factors <= n_varying:
        raise InvalidOptionsError(
            f"n_factors must be from 1 to {n_varying}, the number of non-constant features, "
            f"got {n_factors!r}"
        )
    if rotation not in ROTATIONS:
        raise InvalidOptionsError(f"rotation must be 'varimax' or None, got {rotation!r}")
    std = np.sqrt(np.diag(covariance)[is_varying])
    correlation = covariance[np.ix_(is_varying, is_varying)] / std / std[:, None]
    # The likelihood can have several local maxima, so optimise from several starting points.
    starts = (
        np.ones(n_varying),
        np.full(n_varying, 0.1),
        _compute_unexplained_ratios(correlation),
        std**-2,
    )
    fits = (_maximize_likelihood(correlation, int(n_factors), start) for start in starts)
    min_objective, uniqueness = min(fits, key=lambda fit: fit[0])
    loadings = np.zeros((n_factors, len(is_varying)))
    unrotated = _solve_loadings(correlation, int(n_factors), uniqueness)[1] * std
    loadings[:, is_varying] = _sort_and_sign_loadings(varimax(unrotated) if rotation else unrotated)
    noise = np.zeros(len(is_varying))
    noise[is_varying] = uniqueness * std**2
    log_likelihood = -0.5 * (min_objective + n_varying * np.log(2 * np.pi)) - np.log(std).sum()
    return Factors(loadings, noise, float(log_likelihood), features)


def _compute_unexplained_ratios(correlation: F64) -> F64:
    """Return 1 - R² of each feature's regression on the others."""
    ridge = _MIN_UNIQUENESS * np.eye(len(correlation))
    ratios: F64 = 1 / np.diag(np.linalg.inv(correlation + ridge))
    return ratios


def _solve_loadings(correlation: F64, n_factors: int, uniqueness: F64) -> tuple[F64, F64]:
    """Return the eigenvalues and the maximum-likelihood loadings for a fixed `uniqueness`."""
    unique_std = np.sqrt(uniqueness)
    top_indices = len(unique_std) - n_factors, len(unique_std) - 1
    values, vectors = eigh(
        correlation / unique_std / unique_std[:, None], subset_by_index=top_indices
    )
    values = np.maximum(values, 1)
    return values, (vectors * np.sqrt(values - 1)).T * unique_std


def _maximize_likelihood(correlation: F64, n_factors: int, start: F64) -> tuple[float, F64]:
    """Minimise log|model| + trace(model⁻¹ correlation) over the log uniquenesses."""

    def objective(log_uniqueness: F64) -> tuple[float, F64]:
        uniqueness = np.exp(log_uniqueness)
        values, loadings = _solve_loadings(correlation, n_factors, uniqueness)
        value = np.sum(log_uniqueness + 1 / uniqueness) + np.sum(np.log(values) + 1 - values)
        return float(value), 1 - (1 - np.sum(loadings**2, axis=0)) / uniqueness

    result = minimize(
        objective,
        np.log(np.clip(start, _MIN_UNIQUENESS, 1)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(np.log(_MIN_UNIQUENESS), 0)] * len(start),
        options={"ftol": 1e-14, "gtol": 1e-8, "maxiter": _MAX_ITERATIONS},
    )
    return float(result.fun), np.exp(result.x)


def varimax(loadings: F64) -> F64:
    """Rotate factors so that each loads on few features (Kaiser 1958, rows not normalised).

    Uses pairwise Jacobi rotations, because the SVD iteration can cycle on exact simple structure.
    """
    scale = np.abs(loadings).max() or 1
    rotated: F64 = loadings / scale
    for _ in range(_MAX_ITERATIONS):
        largest_angle = 0.0
        for i, j in combinations(range(len(rotated)), 2):
            pair = rotated[i] + 1j * rotated[j]
            squares = pair**2
            criterion = np.sum((squares - squares.mean()) ** 2)
            # Below this threshold the criterion does not depend on the angle, up to rounding.
            angle = np.angle(criterion) / 4 if abs(criterion) > 1e-12 else 0.0
            pair *= np.exp(-1j * angle)
            rotated[i], rotated[j] = pair.real, pair.imag
            largest_angle = max(largest_angle, abs(angle))
        if largest_angle < 1e-9:
            break
    rotated *= scale
    return rotated


def _sort_and_sign_loadings(loadings: F64) -> F64:
    ordered = loadings[np.argsort(-np.sum(loadings**2, axis=1), kind="stable")]
    return align_signs(ordered, reference=ordered[:0])
