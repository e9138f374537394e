"""Sparse rows among the concatenated values of a batch.

A sparse row is stored as its ascending indices, then its values. Its schema is a negative integer
that packs its feature count and its number of entries, so that it is sliced, concatenated and
journalled like any other row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.model.inputs.sparse_rows import RowMatrix, SparseRows, concatenate_ranges

_FEATURE_COUNT_BITS = 32


def pack_sparse_schema(n_features: int, n_entries: int) -> int:
    return -(n_entries << _FEATURE_COUNT_BITS | n_features)


def unpack_sparse_schema(schema: int) -> tuple[int, int]:
    """Return the feature count and the number of entries."""
    n_entries, n_features = divmod(-schema, 1 << _FEATURE_COUNT_BITS)
    return n_features, n_entries


def is_sparse_schema(schema: object) -> bool:
    return isinstance(schema, int) and schema < 0


def gather_rows(
    values: NDArray[Any],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    is_sparse: NDArray[np.bool_],
    n_features: int,
) -> RowMatrix:
    """Return the rows that occupy the given ranges of `values`; sparse if any of them is."""
    if not is_sparse.any():
        return np.asarray(values[starts[:, None] + np.arange(n_features)], np.float64)
    counts = np.where(is_sparse, lengths // 2, lengths)
    positions = concatenate_ranges(starts, counts)
    indices = np.where(
        is_sparse.repeat(counts), values[positions], positions - starts.repeat(counts)
    )
    if not ((indices >= 0) & (indices < n_features)).all():
        raise InvalidInputError(f"a stored sparse row has an index outside 0 to {n_features - 1}")
    data = values[positions + (lengths - counts).repeat(counts)]
    return SparseRows.from_lengths(data, indices, counts, n_features)


def build_sparse_message(schema: int, values: Sequence[Any]) -> dict[str, Any]:
    n_features, n_entries = unpack_sparse_schema(schema)
    indices = list(map(int, values[:n_entries]))
    return {"size": n_features, "indices": indices, "values": values[n_entries:]}
