"""A block of weighted, centred rows Z, as the products that a sketch update needs."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.low_rank import products
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.pca_result import F64

FEATURES_PER_CHUNK = 2048  # float32 data is converted by chunks of this many features

Floats = NDArray[np.floating[Any]]


def iter_feature_chunks(n_features: int) -> list[slice]:
    starts = range(0, n_features, FEATURES_PER_CHUNK)
    return [slice(start, start + FEATURES_PER_CHUNK) for start in starts]


class Block(Protocol):
    n_rows: int
    sum_of_squares: float

    def multiply(self, columns: NDArray[Any]) -> F64:
        """Return Z @ columns, for float32 or int8 `columns`."""

    def add_transposed_product(self, columns: F64, out: Floats) -> None:
        """Add Z.T @ columns to `out`."""

    def multiply_gram(self, columns: Floats) -> Floats:
        """Return Z @ Z.T @ columns / sum_of_squares, with the dtype of `columns`."""

    def get_gram(self) -> F64:
        """Return Z @ Z.T."""


class DenseBlock:
    def __init__(self, matrix: F64) -> None:
        self._matrix, self.n_rows = matrix, len(matrix)
        self.sum_of_squares = float(np.vdot(matrix, matrix))

    def multiply(self, columns: NDArray[Any]) -> F64:
        product = np.zeros((self.n_rows, columns.shape[1]))
        for features in iter_feature_chunks(len(columns)):
            product += self._matrix[:, features] @ columns[features].astype(np.float64)
        return product

    def add_transposed_product(self, columns: F64, out: Floats) -> None:
        for features in iter_feature_chunks(len(out)):
            out[features] += self._matrix[:, features].T @ columns

    def multiply_gram(self, columns: Floats) -> Floats:
        product: F64 = self._matrix @ (self._matrix.T @ columns) / (self.sum_of_squares or 1.0)
        return product.astype(columns.dtype, copy=False)

    def get_gram(self) -> F64:
        return self._matrix @ self._matrix.T


class SparseBlock:
    """Z = diag(row_scales) @ (rows - center), kept as a sparse matrix minus a rank-one term."""

    def __init__(self, rows: SparseRows, row_scales: F64, center: F64) -> None:
        # A feature that every row stores is centred directly: its mean can dwarf its variance.
        is_full = np.bincount(rows.indices, minlength=rows.n_features) == len(rows)
        data = rows.data - np.where(is_full, center, 0.0)[rows.indices]
        data *= row_scales[rows.get_entry_rows()]
        self._matrix = SparseRows(data, rows.indices, rows.indptr, rows.n_features).to_scipy()
        csc = self._matrix.tocsc()
        self._transposed = csc.data, csc.indices.astype(np.int32), csc.indptr.astype(np.int64)
        self.n_rows, self._scales = len(rows), row_scales
        self._center = np.where(is_full, 0.0, center)
        # Centring subtracts outer(scales, shift) and its transpose from the Gram matrix.
        self._shift = self._matrix @ self._center - self._center @ self._center / 2 * row_scales
        self.sum_of_squares = max(0.0, float(data @ data - 2 * row_scales @ self._shift))

    def multiply(self, columns: NDArray[Any]) -> F64:
        product, offset = np.zeros((self.n_rows, columns.shape[1])), np.zeros(columns.shape[1])
        products.add_product(self._transposed, self._center, columns, product, offset)
        product -= np.outer(self._scales, offset)
        return product

    def add_transposed_product(self, columns: F64, out: Floats) -> None:
        offset, work = self._scales @ columns, np.empty(columns.shape[1])
        products.add_transposed_product(self._transposed, self._center, columns, offset, out, work)

    def multiply_gram(self, columns: Floats) -> Floats:
        dtype, total = columns.dtype, self.sum_of_squares or 1.0
        max_scale = self._scales.max()
        factors = np.array([self._scales / max_scale, self._shift * (max_scale / total)], dtype)
        product: Floats = factors.T @ -(factors @ columns)[::-1]
        data, rows, indptr = self._transposed
        data, work = (data / math.sqrt(total)).astype(dtype), np.empty(columns.shape[1], dtype)
        products.add_gram_product(data, rows, indptr, columns, product, work)
        return product

    def get_gram(self) -> F64:
        correction = np.outer(self._scales, self._shift)
        gram: F64 = (self._matrix @ self._matrix.T).toarray() - correction - correction.T
        return gram
