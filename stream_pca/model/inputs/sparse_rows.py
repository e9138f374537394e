"""Rows in compressed sparse row (CSR) form, with the part of an array's interface that rows use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.model.inputs.arrays import to_float_array
from stream_pca.model.pca_result import F64, I64

_VALUES_PER_CHUNK = 1 << 20


def concatenate_ranges(starts: I64, lengths: I64) -> I64:
    """Return the concatenation of `arange(start, start + length)` for each pair."""
    shifts: I64 = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Each row's `indices` are ascending, distinct and in range; kernels do not check them."""

    data: F64
    indices: NDArray[np.int32]
    indptr: I64
    n_features: int

    @classmethod
    def from_lengths(cls, data: Any, indices: Any, lengths: Any, n_features: int) -> SparseRows:
        indptr = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=indptr[1:])
        values = np.ascontiguousarray(data, np.float64)
        return cls(values, np.ascontiguousarray(indices, np.int32), indptr, n_features)

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseRows:
        """Convert any SciPy sparse format. Duplicates are summed, and `matrix` is not modified."""
        try:
            if hasattr(matrix, "check_format"):
                matrix = matrix.copy()
                matrix.check_format(full_check=True)  # SciPy's conversions do not check bounds
            matrix = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
        except ValueError as error:
            raise InvalidInputError(f"the sparse matrix is malformed: {error}") from error
        matrix.sum_duplicates()
        data = to_float_array(matrix.data)
        return cls.from_lengths(data, matrix.indices, np.diff(matrix.indptr), matrix.shape[1])

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: Any) -> SparseRows:
        """Copy the rows that a slice, a mask or an index array selects."""
        starts = self.indptr[:-1][rows]
        lengths = self.indptr[1:][rows] - starts
        entries = concatenate_ranges(starts, lengths)
        return self.from_lengths(
            self.data[entries], self.indices[entries], lengths, self.n_features
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_features

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def get_entry_rows(self) -> I64:
        """Return the row index of each stored value."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def count_by_row(self, mask: NDArray[np.bool_]) -> I64:
        """Return, for each row, the number of its stored values that `mask` selects."""
        return np.diff(np.flatnonzero(mask).searchsorted(self.indptr))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array  # slow to import

        return csr_array((self.data, self.indices, self.indptr), shape=self.shape)

    def to_dense(self) -> F64:
        if len(self.data) == len(self) * self.n_features:
            return self.data.reshape(self.shape).copy()
        dense: F64 = self.to_scipy().toarray()
        return dense

    def iter_dense_chunks(self) -> Iterator[tuple[slice, F64]]:
        """Yield row ranges with their dense values, in bounded memory."""
        step = _VALUES_PER_CHUNK // self.n_features + 1
        for start in range(0, len(self), step):
            rows = slice(start, min(start + step, len(self)))
            yield rows, self[rows].to_dense()


RowMatrix = F64 | SparseRows


def concatenate_rows(parts: Sequence[RowMatrix]) -> SparseRows:
    if len(parts) == 1 and isinstance(parts[0], SparseRows):
        return parts[0]
    from scipy.sparse import csr_array, vstack

    matrices = [p.to_scipy() if isinstance(p, SparseRows) else csr_array(p) for p in parts]
    return SparseRows.from_scipy(vstack(matrices))
