"""The Gaussian that a set of components implies (Tipping and Bishop 1999)."""

import math
from dataclasses import dataclass

import numpy as np

from stream_pca.model.conditional_mean import iter_missing_groups
from stream_pca.model.pca_result import F64, PCAResult

# Lower bound on the noise, relative to the total variance. It keeps the precision finite.
_MIN_NOISE_RATIO = 1e-9


@dataclass(frozen=True, eq=False)
class ProbabilisticPCA:
    """A model of centred, scaled rows: `variances` along `axes`, isotropic noise elsewhere."""

    axes: F64  # (k, d), orthonormal
    variances: F64
    total_variance: float

    @classmethod
    def from_result(cls, result: PCAResult) -> ProbabilisticPCA:
        if result.score_covariance is None:
            return cls(result.components, result.explained_variance, result.total_variance)
        variances, rotation = np.linalg.eigh(result.score_covariance)
        return cls(rotation.T @ result.components, np.maximum(variances, 0), result.total_variance)

    def estimate_noise_variance(self, rank: float) -> float:
        """Return the mean of the discarded eigenvalues of a covariance that has `rank` of them."""
        n_discarded = rank - len(self.variances)
        residual_variance = max(0.0, self.total_variance - float(self.variances.sum()))
        return residual_variance / n_discarded if n_discarded > 0 else 0.0

    def impute_missing_values(self, z: F64) -> None:
        """Replace each NaN in `z` by its conditional mean given the rest of its row."""
        k, d = self.axes.shape
        noise = max(self.estimate_noise_variance(d), _MIN_NOISE_RATIO * self.total_variance) or 1.0
        # The precision matrix is (I - loadings @ loadings.T) / noise.
        loadings = self.axes.T * np.sqrt(1 - noise / np.maximum(self.variances, noise))
        is_missing = np.isnan(z)
        z[is_missing] = 0
        for rows, columns in iter_missing_groups(is_missing, k):
            missing_loadings = loadings[columns]
            z[rows[:, None], columns] = np.linalg.solve(
                np.eye(columns.shape[1]) - missing_loadings @ missing_loadings.mT,
                missing_loadings @ (z[rows] @ loadings)[..., None],
            )[..., 0]

    def compute_log_likelihood(self, z: F64, noise_variance: float) -> F64:
        """Return the log density of each row of `z`."""
        scores = z @ self.axes.T
        spe = np.sum((z - scores @ self.axes) ** 2, axis=1)
        return self.compute_log_density(scores, spe, noise_variance)

    def compute_log_density(self, scores: F64, spe: F64, noise_variance: float) -> F64:
        k, d = self.axes.shape
        # A singular covariance has no density, so variances are floored at rounding level.
        noise = max(noise_variance, np.finfo(float).eps * self.total_variance) or 1.0
        variances = np.maximum(self.variances, noise)
        distances = np.sum(scores**2 / variances, axis=1)
        if k < d:
            distances += spe / noise
        log_determinant = np.log(variances).sum() + (d - k) * math.log(noise)
        log_density: F64 = -0.5 * (distances + log_determinant + d * math.log(2 * math.pi))
        return log_density
