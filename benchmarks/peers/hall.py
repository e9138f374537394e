"""Hall, Marshall and Martin's update in NumPy, in its cheaper form that keeps no covariance."""

import numpy as np


class Hall:
    def __init__(self, k):
        self.k, self.n = k, 0

    def update(self, x):
        """Score a row, then learn it."""
        if self.n == 0:
            self.mean, self.basis = x.copy(), np.eye(self.k, len(x))
            self.variances = np.full(self.k, 1e-12)
        centred = x - self.mean
        scores = self.basis @ centred
        residual = centred - scores @ self.basis
        spe, t2 = float(residual @ residual), float(scores**2 @ (1 / self.variances))
        self.n += 1
        if spe > 0:
            retained_fraction, length = (self.n - 1) / self.n, np.sqrt(spe)
            extended = np.append(scores, length)
            small = np.diag(np.append(self.variances, 0)) + np.outer(extended, extended) / self.n
            values, vectors = np.linalg.eigh(retained_fraction * small)
            self.variances = np.maximum(values[:0:-1], 1e-12)
            self.basis = vectors[:, :0:-1].T @ np.vstack([self.basis, residual / length])
        self.mean += centred / self.n
        return scores, t2, spe
