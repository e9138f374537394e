"""SIMD arithmetic on contiguous doubles.

The auto-vectorizer's overlap and length checks cost more than processing 16 values, so these loops
use explicit lanes, followed by a scalar tail of at most LANES - 1 steps.
"""

from typing import Any

from stream_pca.jit.compiler import inlined_kernel
from stream_pca.model.kernels.lanes import broadcast, load, store, sum_lanes
from stream_pca.model.kernels.layout import LANES
from stream_pca.model.kernels.pointers import Pointer, get_pointer

_TAIL_MASK = LANES - 1


@inlined_kernel
def dot(a: Pointer, b: Pointer, length: int) -> float:
    even = odd = broadcast(0.0)  # two accumulators hide the addition latency
    i = 0
    while i + LANES <= length:
        even, odd = odd, even + load(a, i) * load(b, i)
        i += LANES
    total: float = sum_lanes(even + odd)
    for j in range(length & _TAIL_MASK):
        total += a[i + j] * b[i + j]
    return total


@inlined_kernel
def add_scaled(target: Pointer, source: Pointer, factor: float, length: int) -> None:
    i = 0
    while i + LANES <= length:
        store(target, i, load(target, i) + factor * load(source, i))
        i += LANES
    for j in range(length & _TAIL_MASK):
        target[i + j] += factor * source[i + j]


@inlined_kernel
def set_scaled(target: Pointer, source: Pointer, factor: float, length: int) -> None:
    i = 0
    while i + LANES <= length:
        store(target, i, factor * load(source, i))
        i += LANES
    for j in range(length & _TAIL_MASK):
        target[i + j] = factor * source[i + j]


@inlined_kernel
def fill_zeros(target: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = 0.0


@inlined_kernel
def dot_four_rows(
    rows: Pointer, stride: int, vector: Pointer, length: int, results: Pointer
) -> None:
    """Compute four dot products, sharing loads of `vector`, with independent accumulators."""
    a = b = c = d = broadcast(0.0)
    vectorized_length = length & ~_TAIL_MASK
    for i in range(0, vectorized_length, LANES):
        lanes = load(vector, i)
        a, b = a + lanes * load(rows, i), b + lanes * load(rows, stride + i)
        c, d = c + lanes * load(rows, 2 * stride + i), d + lanes * load(rows, 3 * stride + i)
    results[0], results[1] = sum_lanes(a), sum_lanes(b)
    results[2], results[3] = sum_lanes(c), sum_lanes(d)
    for j in range(length & _TAIL_MASK):
        for row in range(4):
            results[row] += (
                rows[row * stride + vectorized_length + j] * vector[vectorized_length + j]
            )


@inlined_kernel
def subtract_four_rows(
    target: Pointer, rows: Pointer, stride: int, factors: Pointer, length: int
) -> None:
    a, b, c, d = factors[0], factors[1], factors[2], factors[3]
    vectorized_length = length & ~_TAIL_MASK
    for i in range(0, vectorized_length, LANES):
        total = load(target, i) - a * load(rows, i) - b * load(rows, stride + i)
        store(target, i, total - c * load(rows, 2 * stride + i) - d * load(rows, 3 * stride + i))
    for j in range(length & _TAIL_MASK):
        for row in range(4):
            target[vectorized_length + j] -= (
                factors[row] * rows[row * stride + vectorized_length + j]
            )


@inlined_kernel
def _sum_four_outputs(
    column: Pointer, row_stride: int, n: int, weights: Pointer, weight_stride: int
) -> tuple[Any, Any, Any, Any]:
    """Return four weighted sums; eight accumulators would not fit AVX2's registers."""
    a = b = c = d = broadcast(0.0)
    for i in range(n):
        old, w = load(column, i * row_stride), get_pointer(weights, i * weight_stride)
        a, b, c, d = a + w[0] * old, b + w[1] * old, c + w[2] * old, d + w[3] * old
    return a, b, c, d


@inlined_kernel
def combine_eight_rows(
    rows: Pointer,
    row_stride: int,
    n: int,
    length: int,
    weights: Pointer,
    weight_stride: int,
    target: Pointer,
    target_stride: int,
    n_outputs: int,
) -> None:
    """Write up to eight weighted sums of n rows. `target` may alias `rows`.

    It reads and writes full groups of lanes, including those beyond `length`.
    """
    for start in range(0, length, LANES):
        column = get_pointer(rows, start)
        a, b, c, d = _sum_four_outputs(column, row_stride, n, weights, weight_stride)
        e, f, g, last = a, b, c, d
        if n_outputs > 4:
            e, f, g, last = _sum_four_outputs(
                column, row_stride, n, get_pointer(weights, 4), weight_stride
            )
        for i, new in enumerate((a, b, c, d, e, f, g, last)):
            if i < n_outputs:
                store(target, i * target_stride + start, new)
