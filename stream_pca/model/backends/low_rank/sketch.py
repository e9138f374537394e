"""A low-rank approximation of the weighted scatter matrix. docs/mathematics.md derives it."""

import dataclasses
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.low_rank.blocks import (
    Block,
    DenseBlock,
    SparseBlock,
    iter_feature_chunks,
)
from stream_pca.model.backends.low_rank.krylov import compress_rows, generate_signs
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.pca_result import F64

N_PROBES = 8
_EIGENVALUE_RTOL = 1e-11
_MEAN_ROUNDING_RTOL = 1e-28  # scatter below this fraction of weight * |mean|² is rounding error
_MIN_DENSE_FRACTION = 0.15  # from this fraction of stored values, BLAS is faster
_MAX_FLOAT32_CONDITION = 3e4
_MAX_UNCOMPRESSED_ROWS = 400


@lru_cache(maxsize=4)
def _get_probes(n_features: int) -> NDArray[np.int8]:
    return generate_signs(n_features, N_PROBES)


@dataclass(frozen=True, eq=False)
class Sketch:
    """The scatter matrix is `basis @ diag(values) @ basis.T` plus a positive semidefinite rest."""

    basis: NDArray[np.floating]  # (n_features, rank), orthonormal; float32 if it was learned
    values: F64  # descending and positive
    mean: F64  # zeros without centring
    is_observed: NDArray[np.bool_]  # whether each feature has ever had a value
    probe_products: F64  # the exact scatter matrix times the random probes
    trace: float = 0.0  # of the exact scatter matrix
    weight: float = 0.0
    squared_weight: float = 0.0

    @classmethod
    def create(cls, n_features: int) -> Sketch:
        return cls(
            np.zeros((n_features, 0), np.float32),
            np.zeros(0),
            np.zeros(n_features),
            np.zeros(n_features, bool),
            np.zeros((n_features, N_PROBES)),
        )

    @property
    def effective_size(self) -> float:
        return self.weight**2 / self.squared_weight if self.squared_weight else 0.0

    @property
    def divisor(self) -> float:
        """Turns scatter into an unbiased covariance."""
        size = self.effective_size
        return self.weight * (1 - 1 / size) if size > 1 + 1e-9 else 1.0

    def decay(self, factor: float) -> Sketch:
        if factor == 1:
            return self
        return dataclasses.replace(
            self,
            values=self.values * factor,
            probe_products=self.probe_products * factor,
            trace=self.trace * factor,
            weight=self.weight * factor,
            squared_weight=self.squared_weight * factor**2,
        )

    def add_rows(
        self, rows: SparseRows, weights: F64, squared_weight: float, center: bool, max_rank: int
    ) -> Sketch:
        """Return the sketch with `rows` added. NaN is a missing value."""
        rows, old_mean, is_observed = self._impute_missing_values(rows, center)
        block_weight = float(weights.sum())
        weight = self.weight + block_weight
        mean = origin = old_mean
        is_dense = len(rows.data) >= _MIN_DENSE_FRACTION * len(rows) * rows.n_features
        matrix = rows.to_dense() if is_dense else rows.to_scipy()
        if center:
            block_mean = weights / block_weight @ matrix
            mean = block_mean + self.weight / weight * (old_mean - block_mean)
            # The block's scatter about this point includes the term for the shift of the mean.
            origin = block_mean + math.sqrt(self.weight / weight) * (old_mean - block_mean)
        block: Block
        if is_dense:
            matrix -= origin
            matrix *= np.sqrt(weights)[:, None]
            block = DenseBlock(matrix)
        else:
            block = SparseBlock(rows, np.sqrt(weights), origin)
        probe_products = self.probe_products.copy()
        block.add_transposed_product(block.multiply(_get_probes(len(mean))), probe_products)
        noise_floor = _MEAN_ROUNDING_RTOL * weight * float(mean @ mean)
        return Sketch(
            *self._extend_basis(block, max_rank, noise_floor),
            mean,
            is_observed,
            probe_products,
            self.trace + block.sum_of_squares,
            weight,
            self.squared_weight + squared_weight,
        )

    def _impute_missing_values(
        self, rows: SparseRows, center: bool
    ) -> tuple[SparseRows, F64, NDArray[np.bool_]]:
        """Return `rows` with means in place of NaN, the mean of earlier rows, and `is_observed`.

        Earlier rows are constant in a feature that had no value, so its mean can still be chosen.
        """
        is_missing, d = np.isnan(rows.data), rows.n_features
        if self.is_observed.all() and not is_missing.any():
            return rows, self.mean, self.is_observed
        counts = len(rows) - np.bincount(rows.indices[is_missing], minlength=d)
        mean = self.mean
        if center:
            sums = np.bincount(rows.indices, np.where(is_missing, 0.0, rows.data), d)
            mean = np.where(self.is_observed, mean, sums / np.maximum(counts, 1))
        data = np.where(is_missing, mean[rows.indices], rows.data)
        return dataclasses.replace(rows, data=data), mean, self.is_observed | (counts > 0)

    def merge(self, other: Sketch, max_rank: int) -> Sketch:
        weight = self.weight + other.weight
        own_mean = np.where(self.is_observed, self.mean, other.mean)
        shift = np.where(other.is_observed, other.mean - own_mean, 0.0)
        mean = own_mean + other.weight / weight * shift
        shift *= math.sqrt(self.weight * other.weight / weight)
        block = DenseBlock(np.vstack([other.basis.T * np.sqrt(other.values)[:, None], shift]))
        shift_products = np.outer(shift, shift @ _get_probes(len(mean)))
        return Sketch(
            *self._extend_basis(block, max_rank, _MEAN_ROUNDING_RTOL * weight * float(mean @ mean)),
            mean,
            self.is_observed | other.is_observed,
            self.probe_products + other.probe_products + shift_products,
            self.trace + other.trace + float(shift @ shift),
            weight,
            self.squared_weight + other.squared_weight,
        )

    def _extend_basis(
        self, block: Block, max_rank: int, noise_floor: float
    ) -> tuple[NDArray[np.float32], F64]:
        """Return the leading eigenpairs of this sketch plus the block's scatter."""
        rank, singular_values = len(self.values), np.sqrt(self.values)
        # float32 suffices if its rounding error is far below the smallest eigenvalue that is kept.
        is_well_conditioned = rank == max_rank and (
            self.values[0] + block.sum_of_squares < _MAX_FLOAT32_CONDITION * self.values[-1]
        )
        coordinates, subspace = block.multiply(self.basis), None
        cross = coordinates * singular_values
        if block.n_rows > max(_MAX_UNCOMPRESSED_ROWS, 5 * max_rank):
            dtype = np.float32 if is_well_conditioned else np.float64
            subspace, block_gram = compress_rows(block, coordinates, max_rank, dtype)
            scale = math.sqrt(block.sum_of_squares) or 1.0
            cross = subspace.T @ (coordinates / scale).astype(dtype) * (scale * singular_values)
        else:
            block_gram = block.get_gram()
        # Otherwise, taking the rounded basis as orthonormal would create spurious directions.
        overlaps = np.eye(rank) if is_well_conditioned else self._compute_overlaps()
        overlaps *= np.outer(singular_values, singular_values)
        gram = np.block([[overlaps, cross.T], [cross, block_gram]])
        values, vectors = np.linalg.eigh(gram)
        threshold = max(_EIGENVALUE_RTOL * values.max(initial=0), noise_floor)
        new_rank = min(max_rank, int(np.count_nonzero(values > threshold)))
        values = values[::-1][:new_rank].copy()
        vectors = np.ascontiguousarray(vectors[:, ::-1][:, :new_rank])
        # Each direction keeps the sign of the earlier one with the same index.
        vectors[:, : min(rank, new_rank)] *= np.copysign(1.0, vectors[:rank].diagonal())
        row_weights = vectors[rank:]
        if subspace is not None:
            row_weights = subspace @ row_weights.astype(subspace.dtype)
        rotation = singular_values[:, None] * vectors[:rank] / np.sqrt(values)
        basis = self.basis.astype(np.float32, copy=False) @ rotation.astype(np.float32)
        block.add_transposed_product(row_weights / np.sqrt(values), basis)
        return basis, values

    def _compute_overlaps(self) -> F64:
        overlaps = np.zeros((len(self.values),) * 2)
        for features in iter_feature_chunks(len(self.mean)):
            chunk = self.basis[features].astype(np.float64)
            overlaps += chunk.T @ chunk
        return overlaps

    def estimate_loss(self, k: int) -> float:
        """Estimate the fraction of exact PCA's top-`k` variance that the first `k` directions miss.

        The probes measure how strongly the discarded scatter couples to each direction, and
        second-order perturbation theory turns that into the variance that a rotation would gain.
        """
        discarded = self.trace - float(self.values.sum())
        if not len(self.values) or discarded <= _EIGENVALUE_RTOL * self.trace:
            return 0.0
        values, probes = self.values[:k] / self.trace, _get_probes(len(self.mean))
        couplings = np.zeros((len(values), N_PROBES))
        for features in iter_feature_chunks(len(probes)):
            basis = self.basis[features, :k].astype(np.float64)
            couplings += basis.T @ self.probe_products[features] / self.trace
            couplings -= values[:, None] * (basis.T @ probes[features])
        gaps = values - self.values[-1] / self.trace
        gains = (np.sqrt(gaps**2 + 4 * np.mean(couplings**2, axis=1)) - gaps) / 2
        loss = min(float(gains.sum()), discarded / self.trace)
        return loss / (loss + float(values.sum()))
