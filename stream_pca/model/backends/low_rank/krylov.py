"""Compresses a block of many rows to the few combinations of them that hold its leading part."""

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.low_rank.blocks import Block, Floats
from stream_pca.model.pca_result import F64

_N_STEPS = 2
# For each orthonormalization pass, the least squared length of a direction that is kept. float64 is
# for ill-conditioned blocks: it keeps weak directions, whose rounding error a second pass removes.
_THRESHOLDS = {"float32": (1e-4,), "float64": (1e-14, 0.25)}


def generate_signs(n_rows: int, n_columns: int) -> NDArray[np.int8]:
    """RandomState's stream is frozen, so every release and every shard gets the same signs."""
    values = np.frombuffer(np.random.RandomState(0).bytes(n_rows * n_columns), np.int8)
    return np.where(values < 0, np.int8(-1), np.int8(1)).reshape(n_rows, n_columns)


def compress_rows(block: Block, coordinates: F64, max_rank: int, dtype: type) -> tuple[Floats, F64]:
    """Return Q, with orthonormal columns and the type `dtype`, and the Gram matrix of Q.T @ Z.

    Q spans a block Krylov space of Z @ Z.T. It starts from the rows' `coordinates` in the present
    basis, and from random vectors, which find directions orthogonal to that basis.
    """
    width = max_rank + max_rank // 4
    signs = generate_signs(block.n_rows, width - coordinates.shape[1])
    scaled = coordinates / np.sqrt(block.sum_of_squares or 1.0)
    candidates: Floats = np.hstack([scaled, block.multiply_gram(signs.astype(dtype))], dtype=dtype)
    subspace: Floats = np.empty((block.n_rows, _N_STEPS * width), dtype)
    gram, size = np.zeros((_N_STEPS * width,) * 2), 0
    overlaps: Floats = np.empty((0, width), dtype)
    for _ in range(_N_STEPS):
        directions = _orthonormalize(candidates, subspace[:, :size], overlaps)
        start, size = size, size + directions.shape[1]
        subspace[:, start:size], candidates = directions, block.multiply_gram(directions)
        overlaps = subspace[:, :size].T @ candidates
        gram[:size, start:size], gram[start:size, :size] = overlaps, overlaps.T
    return subspace[:, :size], gram[:size, :size] * block.sum_of_squares


def _orthonormalize(columns: Floats, previous: Floats, overlaps: Floats) -> Floats:
    """Return an orthonormal basis of the part of `columns` that is orthogonal to `previous`.

    `overlaps` is `previous.T @ columns`.
    """
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns), dtype=np.float64)
    scales = 1 / np.where(lengths > 1e-15, lengths, np.inf)
    for index, threshold in enumerate(_THRESHOLDS[columns.dtype.name]):
        if previous.size:
            columns = columns - previous @ (previous.T @ columns if index else overlaps)
        values, vectors = np.linalg.eigh(columns.T @ columns * np.outer(scales, scales))
        is_kept = values > threshold
        transform = scales[:, None] * vectors[:, is_kept] / np.sqrt(values[is_kept])
        columns, scales = columns @ transform.astype(columns.dtype), np.ones(transform.shape[1])
    return columns
