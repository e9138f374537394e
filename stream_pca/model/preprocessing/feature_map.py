"""Kernel PCA in bounded memory: linear PCA of features whose dot products give the kernel.

The maps are data-independent, so row order does not matter and models can merge. A model stores
its map's weights, so it does not depend on regenerating them.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import combinations_with_replacement
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.constants import MAX_MAGNITUDE
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64

# In further dimensions, a few hundred Halton points are no more uniform than a Latin hypercube.
_HALTON_BASES = (2, 3, 5, 7, 11, 13, 17, 19)


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """An explicit map of x, by `weights` of shape (factors, n_features + 1, columns).

    With p[i] = [x, 1] @ weights[i], a "poly" map is the product of the p[i], and an "rbf" map
    is [cos p[0], sin p[0]] / sqrt(columns).
    """

    kernel: str
    weights: F64

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False

    @property
    def n_output_features(self) -> int:
        return int(self.weights.shape[2]) * (2 if self.kernel == "rbf" else 1)

    @cached_property
    def max_magnitude(self) -> float:
        """The largest input magnitude whose features cannot exceed `MAX_MAGNITUDE`."""
        if self.kernel == "rbf":
            return MAX_MAGNITUDE
        gain = max(1.0, float(np.abs(self.weights).sum(axis=1).max()))
        return float(MAX_MAGNITUDE ** (1 / len(self.weights)) / gain)

    def transform(self, rows: F64) -> F64:
        # One product per row: the rounding of a single matrix product depends on the batch size.
        factors = (
            np.matmul(rows[:, None], matrix[:-1])[:, 0] + matrix[-1] for matrix in self.weights
        )
        product: F64 = reduce(np.multiply, factors)
        if self.kernel == "poly":
            return product
        features: F64 = np.hstack([np.cos(product), np.sin(product)]) / math.sqrt(
            self.n_output_features / 2
        )
        return features

    def matches(self, other: FeatureMap) -> bool:
        """Whether both maps are equal up to rounding differences between machines."""
        if (self.kernel, self.weights.shape) != (other.kernel, other.weights.shape):
            return False
        return bool(np.abs(self.weights - other.weights).max() <= 1e-12 * self.weights.max())


def count_map_features(options: ModelOptions, n_features: int) -> int:
    """Return the output dimension of `make_feature_map` without building the map."""
    if options.kernel == "rbf":
        return options.kernel_features // 2 * 2
    return sum(_allocate_columns(options, n_features).values())


@lru_cache(maxsize=4)
def make_feature_map(options: ModelOptions, n_features: int) -> FeatureMap:
    gamma = options.gamma or 1 / n_features
    if options.kernel == "poly":
        return FeatureMap("poly", _build_polynomial_weights(options, n_features, gamma))
    weights = np.zeros((1, n_features + 1, options.kernel_features // 2))
    weights[0, :-1] = math.sqrt(2 * gamma) * _sample_normal_points(n_features, weights.shape[2])
    return FeatureMap("rbf", weights)


def _sample_normal_points(n_features: int, count: int) -> F64:
    """Return quasi-Monte Carlo frequencies for random Fourier features (Rahimi and Recht)."""
    rng = np.random.RandomState(0)  # NumPy guarantees that this generator's output is stable
    midpoints = (np.arange(count) + 0.5) / count
    quantile = np.vectorize(NormalDist().inv_cdf)
    quantiles = quantile(midpoints)
    # w and -w give the same features, so the first axis samples a half-space.
    axes = [quantile(0.5 + midpoints / 2)]
    axes += [
        quantiles[_compute_halton_ranks(base, count, rng)]
        for base in _HALTON_BASES[: n_features - 1]
    ]
    axes += [rng.permutation(quantiles) for _ in range(n_features - len(axes))]
    # Whitening the points makes the approximation exact to second order in the distance.
    left, _, right = np.linalg.svd(np.array(axes), full_matrices=False)
    points: F64 = left @ right * math.sqrt(max(n_features, count))
    return points


def _compute_halton_ranks(base: int, count: int, rng: np.random.RandomState) -> NDArray[np.intp]:
    remaining_digits = np.arange(count)
    reversed_digits = np.zeros(count)
    while remaining_digits.any():
        reversed_digits = reversed_digits * base + rng.permutation(base)[remaining_digits % base]
        remaining_digits //= base
    return reversed_digits.argsort().argsort()


def _count_monomials(n_features: int, order: int) -> int:
    return math.comb(n_features + order - 1, order)


def _allocate_columns(options: ModelOptions, n_features: int) -> dict[int, int]:
    """Allocate `kernel_features`: all monomials of each order that fits, the rest evenly."""
    orders = range(options.degree + 1) if options.coef0 else [options.degree]
    remaining_columns = options.kernel_features
    columns = {}
    for order in orders:
        n_higher_orders = options.degree - order
        n_monomials = _count_monomials(n_features, order)
        columns[order] = (
            n_monomials
            if n_monomials <= remaining_columns - n_higher_orders
            else remaining_columns // (n_higher_orders + 1)
        )
        remaining_columns -= columns[order]
    return columns


def _build_polynomial_weights(options: ModelOptions, n_features: int, gamma: float) -> F64:
    """Expand (gamma x.y + coef0) ** degree into powers of x.y by the binomial theorem."""
    rng = np.random.RandomState(0)
    degree = options.degree
    blocks = []
    for order, count in _allocate_columns(options, n_features).items():
        block = np.zeros((degree, n_features + 1, count))
        block[:order, :-1] = math.sqrt(gamma) * _build_power_weights(n_features, order, count, rng)
        block[order:, -1] = math.sqrt(options.coef0)
        block[0] *= math.sqrt(math.comb(degree, order))
        blocks.append(block)
    return np.concatenate(blocks, axis=2)


def _build_power_weights(
    n_features: int, order: int, count: int, rng: np.random.RandomState
) -> F64:
    """Return weights for (x.y) ** order: its monomials, or random products (Kar and Karnick)."""
    if count < _count_monomials(n_features, order):
        weights: F64 = rng.choice([-1.0, 1.0], size=(order, n_features, count))
        weights[0] /= math.sqrt(count)
        return weights
    weights = np.zeros((order, n_features, count))
    for column, monomial in enumerate(combinations_with_replacement(range(n_features), order)):
        repeats = math.prod(map(math.factorial, Counter(monomial).values()))
        weights[range(order), list(monomial), column] = 1
        weights[:1, :, column] *= math.sqrt(math.factorial(order) / repeats)
    return weights
