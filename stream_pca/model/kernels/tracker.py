"""The per-row basis: the rank-one update of Hall, Marshall and Martin (BMVC 1998).

With `n_extra == 0` the update rotates `basis`. Otherwise it appends each residual to `basis`,
rotates the small matrix `pending_rotation`, and multiplies the two every `n_extra` rows; the
components are then `pending_rotation @ basis`.
"""

import math
from typing import Any

from stream_pca.jit.compiler import inlined_kernel, kernel
from stream_pca.model.kernels.layout import LANES, RESYNC_DUE, pad_to_lanes
from stream_pca.model.kernels.pointers import PLAIN, TRANSPOSED, Pointer, dgemm, get_pointer
from stream_pca.model.kernels.secular import solve_rank_one
from stream_pca.model.kernels.subspace import update_subspace
from stream_pca.model.kernels.vectors import (
    add_scaled,
    combine_eight_rows,
    dot,
    dot_four_rows,
    fill_zeros,
    set_scaled,
    subtract_four_rows,
)

# Fractions of a vector's squared norm.
_REORTHOGONALIZE_RTOL = 1e-3
_RESIDUAL_RTOL = 1e-26
# Outside this range, the secular equation could overflow or underflow.
_MIN_ENERGY, _MAX_ENERGY = 1e-280, 1e280

_pad_to_lanes = inlined_kernel(pad_to_lanes)


@kernel
def _orthogonalize(
    h: Any, rows: Pointer, n: int, stride: int, length: int, vector: Pointer, coordinates: Pointer
) -> float:
    """Project on n orthonormal rows. Write the residual to row n and return its squared norm."""
    residual = get_pointer(rows, n * stride)
    set_scaled(residual, vector, 1.0, length)
    for i in range(0, n & ~3, 4):
        dot_four_rows(
            get_pointer(rows, i * stride), stride, vector, length, get_pointer(coordinates, i)
        )
        subtract_four_rows(
            residual, get_pointer(rows, i * stride), stride, get_pointer(coordinates, i), length
        )
    for i in range(n & ~3, n):
        coordinates[i] = dot(get_pointer(rows, i * stride), vector, length)
        add_scaled(residual, get_pointer(rows, i * stride), -coordinates[i], length)
    explained = 0.0
    for i in range(n):
        explained += coordinates[i] * coordinates[i]
    residual_energy = dot(residual, residual, length) if n < h.n_features else 0.0
    # Reorthogonalize a small residual, or errors in the newest rows would compound.
    newest = min(h.n_tracked - 1, n)
    recent_energy = dot(
        get_pointer(coordinates, newest), get_pointer(coordinates, newest), n - newest
    )
    if 0.0 < residual_energy < max(_REORTHOGONALIZE_RTOL * explained, recent_energy):
        for i in range(n):
            row = get_pointer(rows, i * stride)
            add_scaled(residual, row, -dot(row, residual, length), length)
        previous_energy, residual_energy = residual_energy, dot(residual, residual, length)
        if residual_energy < 0.5 * previous_energy:  # Kahan's test: only rounding error remains
            residual_energy = 0.0
    if residual_energy <= _RESIDUAL_RTOL * explained:
        residual_energy = 0.0
    coordinates[n] = math.sqrt(residual_energy)
    return residual_energy


@kernel
def project_row(h: Any, z: Pointer) -> None:
    """Set `coordinates`: one per tracked component, then the residual norm."""
    d, m = h.n_features, h.n_tracked
    if h.n_extra:
        extended = get_pointer(h, h.extended)
        _orthogonalize(h, get_pointer(h, h.basis), h.n_extended, d, d, z, extended)
        span = m + h.n_extra + 1
        _orthogonalize(
            h,
            get_pointer(h, h.pending_rotation),
            m,
            span,
            h.n_extended + 1,
            extended,
            get_pointer(h, h.coordinates),
        )
    else:
        _orthogonalize(h, get_pointer(h, h.basis), m, d, d, z, get_pointer(h, h.coordinates))


@kernel
def reuse_projection(h: Any, z: Pointer, scores: Pointer) -> bool:
    """Set `coordinates` from precomputed `scores`; False if the residual would lose precision."""
    k, coordinates = h.n_scores, get_pointer(h, h.coordinates)
    total = dot(z, z, h.n_features)
    residual_energy = total - dot(scores, scores, k)
    if not residual_energy > _REORTHOGONALIZE_RTOL * total:
        return False
    fill_zeros(coordinates, h.n_tracked)
    set_scaled(coordinates, scores, 1.0, k)
    coordinates[h.n_tracked] = math.sqrt(residual_energy)
    return True


@kernel
def combine_components(h: Any, weights: Pointer, n: int, target: Pointer) -> None:
    """Write the weighted sum of the first n components to `target`."""
    if h.n_extra:
        rotated_weights, span = get_pointer(h, h.poles), h.n_tracked + h.n_extra + 1
        fill_zeros(rotated_weights, span)
        for i in range(n):
            add_scaled(
                rotated_weights, get_pointer(h, h.pending_rotation + i * span), weights[i], span
            )
        weights, n = rotated_weights, h.n_extended
    fill_zeros(target, h.n_features)
    for i in range(n):
        add_scaled(target, get_pointer(h, h.basis + i * h.n_features), weights[i], h.n_features)


@kernel
def _apply_pending_rotation(h: Any) -> None:
    d, m, n = h.n_features, h.n_tracked, h.n_extended
    basis, pending, product, span = (
        get_pointer(h, h.basis),
        get_pointer(h, h.pending_rotation),
        get_pointer(h, h.product),
        n + 1,
    )
    dgemm((PLAIN, PLAIN, d, m, n, 1.0, basis, d, pending, span, 0.0, product, d))
    set_scaled(basis, product, 1.0, m * d)
    fill_zeros(pending, (m + 1) * span)
    for i in range(m):
        pending[i * span + i] = 1.0
    h.n_extended = m


@kernel
def _update_stable_rotation(h: Any, rotation: Pointer, stride: int) -> None:
    """Replace `stable_rotation` by the orthogonal matrix nearest its product with `rotation`."""
    k = h.stable_rows
    stable, rotated, gram = (
        get_pointer(h, h.stable_rotation),
        get_pointer(h, h.product),
        get_pointer(h, h.product + k * k),
    )
    dgemm((PLAIN, PLAIN, k, k, k, 1.0, rotation, stride, stable, k, 0.0, rotated, k))
    for _ in range(60):  # Newton-Schulz steps
        dgemm((TRANSPOSED, PLAIN, k, k, k, -0.5, rotated, k, rotated, k, 0.0, gram, k))
        error = 0.0
        for i in range(k):
            gram[i * k + i] += 1.5
            error += abs(gram[i * k + i] - 1.0)
        dgemm((PLAIN, PLAIN, k, k, k, 1.0, rotated, k, gram, k, 0.0, stable, k))
        if error < 1e-6:
            return
        set_scaled(rotated, stable, 1.0, k * k)
    h.pending |= RESYNC_DUE


@inlined_kernel
def _rotate_basis(h: Any, rows: Pointer, row_stride: int, length: int, n: int) -> None:
    """Replace the tracked rows by `rotation`'s combinations of the first n."""
    m, rotation, new = h.n_tracked, get_pointer(h, h.rotation), get_pointer(h, h.product)
    stride, new_stride = _pad_to_lanes(m + 1), _pad_to_lanes(length)
    if n <= LANES and length == new_stride:
        combine_eight_rows(rows, row_stride, n, length, rotation, stride, rows, row_stride, m)
        return
    for i in range(0, m, LANES):
        weights, target = get_pointer(rotation, i), get_pointer(new, i * new_stride)
        combine_eight_rows(rows, row_stride, n, length, weights, stride, target, new_stride, m - i)
    for i in range(m):
        set_scaled(get_pointer(rows, i * row_stride), get_pointer(new, i * new_stride), 1.0, length)


@kernel
def update_basis(h: Any, factor: float) -> None:
    """Add the outer product of `factor` times the last projected row; keep `n_tracked` pairs."""
    d, m = h.n_features, h.n_tracked
    values, coordinates = get_pointer(h, h.values), get_pointer(h, h.coordinates)
    poles, z, rotation = (
        get_pointer(h, h.poles),
        get_pointer(h, h.weights),
        get_pointer(h, h.rotation),
    )
    stride = _pad_to_lanes(m + 1)
    set_scaled(z, coordinates, factor, m + 1)
    energy = dot(z, z, m + 1)
    if not _MIN_ENERGY < energy < _MAX_ENERGY:
        if not energy <= _MIN_ENERGY:
            h.pending |= RESYNC_DUE
        return
    untracked = h.trace
    for i in range(m):
        poles[i] = values[i]
        untracked -= values[i]
    h.trace += energy
    if h.tracks_subspace:
        update_subspace(h, z, max(untracked, 0.0) * h.residual_concentration)
        return
    if h.n_extra:
        rows, row_stride, length = (
            get_pointer(h, h.pending_rotation),
            m + h.n_extra + 1,
            h.n_extended + 1,
        )
        residual_norm = get_pointer(h, h.extended)[h.n_extended]
        if residual_norm > 0.0:
            newest = get_pointer(h, h.basis + h.n_extended * d)
            set_scaled(newest, newest, 1.0 / residual_norm, d)
            h.n_extended += 1
    else:
        rows, row_stride, length = get_pointer(h, h.basis), d, d
    n = m
    if coordinates[m] > 0.0:
        # The residual direction starts with the mean variance of the untracked directions.
        poles[m] = min(max(untracked / (d - m), 0.0), poles[m - 1])
        residual = get_pointer(rows, m * row_stride)
        set_scaled(residual, residual, 1.0 / coordinates[m], length)
        n += 1
    solve_rank_one(poles, z, n, rotation, stride, get_pointer(h, h.secular))
    set_scaled(values, poles, 1.0, m)
    _rotate_basis(h, rows, row_stride, length, n)
    if h.has_stable_rotation:
        _update_stable_rotation(h, rotation, stride)
    if h.n_extra and h.n_extended == m + h.n_extra:
        _apply_pending_rotation(h)
