"""Products of a sparse block X with dense columns. X is given as the CSR arrays of X.T.

Each reads the sparse values once, and allocates nothing of the size of the features.
"""

from typing import Any

import numpy as np

from stream_pca.jit.compiler import entry_point, inlined_kernel, types

_f4, _f8 = types.float32, types.float64
_CSR = types.Tuple([_f8[::1], types.int32[::1], types.int64[::1]])


@inlined_kernel
def add_scaled_row(target: Any, factor: Any, source: Any) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@entry_point(
    [types.void(_CSR, _f8[::1], t[:, ::1], _f8[:, ::1], _f8[::1]) for t in (_f4, types.int8)]
)
def add_product(transposed: Any, center: Any, columns: Any, out: Any, offset: Any) -> None:
    """Add X @ columns to `out`, and center @ columns to `offset`."""
    data, rows, indptr = transposed
    for j in range(len(center)):
        if center[j] != 0:
            add_scaled_row(offset, center[j], columns[j])
        for entry in range(indptr[j], indptr[j + 1]):
            add_scaled_row(out[rows[entry]], data[entry], columns[j])


@entry_point(
    [types.void(_CSR, _f8[::1], _f8[:, ::1], _f8[::1], t[:, ::1], _f8[::1]) for t in (_f4, _f8)]
)
def add_transposed_product(
    transposed: Any, center: Any, columns: Any, offset: Any, out: Any, work: Any
) -> None:
    """Add X.T @ columns - outer(center, offset) to `out`."""
    data, rows, indptr = transposed
    for j in range(len(center)):
        if center[j] != 0 or indptr[j] < indptr[j + 1]:
            for i in range(len(work)):
                work[i] = -center[j] * offset[i]
            for entry in range(indptr[j], indptr[j + 1]):
                add_scaled_row(work, data[entry], columns[rows[entry]])
            target = out[j]
            for i in range(len(work)):
                target[i] += work[i]


@entry_point(
    [
        types.void(t[::1], types.int32[::1], types.int64[::1], t[:, ::1], t[:, ::1], t[::1])
        for t in (_f4, _f8)
    ]
)
def add_gram_product(data: Any, rows: Any, indptr: Any, columns: Any, out: Any, work: Any) -> None:
    """Add X @ X.T @ columns to `out`."""
    for j in range(len(indptr) - 1):
        if indptr[j] < indptr[j + 1]:
            for i in range(len(work)):
                work[i] = np.float32(0)
            for entry in range(indptr[j], indptr[j + 1]):
                add_scaled_row(work, data[entry], columns[rows[entry]])
            for entry in range(indptr[j], indptr[j + 1]):
                add_scaled_row(out[rows[entry]], data[entry], work)
