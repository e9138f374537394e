"""Eigenvalues and eigenvectors of diag(poles) + z zᵀ, eight roots at a time.

The eigenvalues are the roots of the secular equation 1 + Σ zᵢ² / (poleᵢ - λ) = 0. With the poles in
descending order, root j lies between pole j and pole j - 1. It is stored as its distances `low` and
`high` from those two, so that its distance from any pole is a sum without cancellation.
"""

from typing import Any

from stream_pca.jit.compiler import inlined_kernel, kernel
from stream_pca.model.kernels.lanes import (
    any_lane,
    broadcast,
    get_lane_indices,
    load,
    square_root,
    store,
    where,
)
from stream_pca.model.kernels.layout import LANES
from stream_pca.model.kernels.pointers import Pointer, get_pointer

# Convergence is quadratic, so a step this small leaves an error of its square.
_STEP_TOLERANCE = 1e-6
_MAX_STEPS = 80
# The problem is scaled to a norm of 1. These changes to it are below its rounding error.
_MIN_SQUARE = 1e-40
_MIN_GAP = 1e-30
_MIN_RATIO = 1.0 + 2e-15


@kernel
def _perturb_degenerate_poles(poles: Pointer, squares: Pointer, n: int, stride: int) -> None:
    """Separate equal poles and raise zero weights, so that each root has its own interval.

    Deflation would give each lane a different problem. An eigenpair that the update does not affect
    is still unchanged up to rounding.
    """
    total = 0.0
    for i in range(n):
        squares[i] = max(squares[i], _MIN_SQUARE)
        total += squares[i]
    for i in range(n - 2, -1, -1):
        poles[i] = max(poles[i], poles[i + 1] * _MIN_RATIO + _MIN_GAP)
    poles[-1] = total
    for i in range(n, stride):
        poles[i] = -float(i)
        squares[i] = 1.0


@inlined_kernel
def _solve_rational_model(constant: Any, below: Any, above: Any, gap: Any) -> tuple[Any, Any]:
    """The root of constant - below / low + above / high, where low + high = gap."""
    linear = constant * gap
    skew = linear - below + above
    radical = square_root(skew * skew + 4.0 * below * above)
    nearer_low = linear + 2.0 * (above - below) > 0.0
    linear = where(nearer_low, linear, 0.0 - linear)
    middle = linear + below + above
    positive = middle > 0.0
    numerator = where(positive, 2.0 * where(nearer_low, below, above), middle - radical)
    near = gap * (numerator / where(positive, middle + radical, 2.0 * linear))
    return where(nearer_low, near, gap - near), where(nearer_low, gap - near, near)


@inlined_kernel
def _is_bracketed(value: Any, minimum: Any, maximum: Any) -> Any:
    """Test the bounds with a margin for the rounding error of the final step."""
    return (value > minimum * (1.0 - _STEP_TOLERANCE)) & (maximum * (1.0 + _STEP_TOLERANCE) > value)


@inlined_kernel
def _find_roots(poles: Pointer, squares: Pointer, n: int, first: int) -> tuple[Any, Any]:
    """Li's "middle way": fit one pole to the terms on each side, and bisect if that overshoots."""
    index = get_lane_indices() + float(first)
    lower, upper = load(poles, first), load(poles, first - 1)
    # The largest root has no pole above it, and exceeds the largest pole by at most |z|².
    gap = where(index == 0.0, 2.0 * upper, upper - lower)
    low = where(index == 0.0, upper, load(squares, first))
    low = where(low > 0.5 * gap, 0.5 * gap, low)
    high = gap - low
    min_low = min_high = broadcast(0.0)
    max_low = max_high = gap
    for _ in range(_MAX_STEPS):
        value = broadcast(1.0)
        slope_below = slope_above = broadcast(0.0)
        for i in range(n):
            is_above = index > float(i)
            inverse = 1.0 / where(is_above, (poles[i] - upper) + high, (poles[i] - lower) - low)
            term = squares[i] * inverse
            value = value + term
            slope_above = where(is_above, slope_above + term * inverse, slope_above)
            slope_below = where(is_above, slope_below, slope_below + term * inverse)
        is_past_root = value > 0.0
        min_low, max_high = where(is_past_root, min_low, low), where(is_past_root, max_high, high)
        max_low, min_high = where(is_past_root, low, max_low), where(is_past_root, high, min_high)
        below, above = low * slope_below, high * slope_above
        new_low, new_high = _solve_rational_model(
            value + below - above, low * below, high * above, gap
        )
        bracketed = _is_bracketed(new_low, min_low, max_low) & _is_bracketed(
            new_high, min_high, max_high
        )
        new_low = where(bracketed, new_low, 0.5 * (min_low + max_low))
        new_high = where(bracketed, new_high, 0.5 * (min_high + max_high))
        step = where(high > low, new_low - low, new_high - high)
        tolerance = _STEP_TOLERANCE * where(high > low, low, high)
        low, high = new_low, new_high
        if not any_lane((float(n) > index) & (step * step > tolerance * tolerance)):
            break
    return low, high


@inlined_kernel
def _compute_consistent_weights(
    poles: Pointer, lows: Pointer, highs: Pointer, n: int, first: int
) -> Any:
    """The |z| for which the computed roots are exact (Gu and Eisenstat).

    Eigenvectors built from it are orthogonal to rounding, however close the roots are.
    """
    index = get_lane_indices() + float(first)
    lane_poles = load(poles, first)
    product = broadcast(1.0)
    for j in range(n):
        distance = poles[j] - lane_poles
        to_root = where(
            float(j) > index, (poles[j - 1] - lane_poles) - highs[j], distance + lows[j]
        )
        product = product * (to_root / where(index == float(j), 1.0, distance))
    return square_root(where(float(n) > index, product, 1.0))


@kernel
def solve_rank_one(
    poles: Pointer, z: Pointer, n: int, vectors: Pointer, stride: int, scratch: Pointer
) -> None:
    """Replace `poles` by the eigenvalues, and put eigenvector j in column j of `vectors`.

    Its entry j is positive, which keeps each component's sign. `z` is padded to `stride`.
    """
    scaled, squares = get_pointer(scratch, 1), get_pointer(scratch, stride + 1)
    lows, highs = get_pointer(squares, stride), get_pointer(squares, 2 * stride)
    norm = poles[0]
    for i in range(n):
        norm += z[i] * z[i]
    inverse = 1.0 / norm
    for i in range(n):
        scaled[i] = poles[i] * inverse
        squares[i] = z[i] * z[i] * inverse
    _perturb_degenerate_poles(scaled, squares, n, stride)
    for first in range(0, n, LANES):
        low, high = _find_roots(scaled, squares, n, first)
        store(lows, first, low)
        store(highs, first, high)
    weights = squares
    for first in range(0, n, LANES):
        magnitude = _compute_consistent_weights(scaled, lows, highs, n, first)
        store(weights, first, where(load(z, first) > 0.0, magnitude, 0.0 - magnitude))
    for first in range(0, n, LANES):
        index = get_lane_indices() + float(first)
        lower, upper = load(scaled, first), load(scaled, first - 1)
        low, high = load(lows, first), load(highs, first)
        length = broadcast(0.0)
        for i in range(n):
            distance = where(
                index > float(i), (scaled[i] - upper) + high, (scaled[i] - lower) - low
            )
            entry = weights[i] / distance
            length = length + entry * entry
            store(vectors, i * stride + first, entry)
        factor = where(load(weights, first) > 0.0, -1.0, 1.0) / square_root(length)
        for i in range(n):
            store(vectors, i * stride + first, load(vectors, i * stride + first) * factor)
        store(poles, first, (lower + low) * norm)
