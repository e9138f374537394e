"""The secular equation's solver against LAPACK, on problems built to be hard."""

import numba
import numpy as np
import pytest

from stream_pca.model.kernels.layout import pad_to_lanes
from stream_pca.model.kernels.pointers import get_pointer
from stream_pca.model.kernels.secular import solve_rank_one


@numba.njit
def _solve(poles, z, n, vectors, scratch):
    solve_rank_one(
        get_pointer(poles, 0),
        get_pointer(z, 0),
        n,
        get_pointer(vectors, 0),
        len(poles),
        get_pointer(scratch, 0),
    )


def _make_entries(rng, n):
    kinds = [
        rng.random(n),
        10.0 ** rng.uniform(-25, 0, n),
        rng.integers(0, 3, n).astype(float),
        1 + 1e-15 * rng.integers(0, 9, n),
        1 + 10.0 ** rng.uniform(-16, 0, n),
        rng.random(n) * (rng.random(n) < 0.3),
    ]
    return kinds[rng.integers(len(kinds))]


@pytest.mark.parametrize("n", [1, 2, 3, 7, 8, 9, 16, 37])
def test_equals_lapack(n):
    rng = np.random.default_rng(n)
    for _ in range(600):
        poles, z = np.zeros((2, pad_to_lanes(n)))
        poles[:n] = np.sort(_make_entries(rng, n))[::-1]
        z[:n] = _make_entries(rng, n) * rng.choice([-1, 1], n) * 10.0 ** rng.uniform(-9, 5)
        if not z.any():
            continue
        matrix = np.diag(poles[:n]) + np.outer(z[:n], z[:n])
        vectors = np.zeros((n, pad_to_lanes(n)))
        _solve(poles, z, n, vectors, np.zeros(4 * (pad_to_lanes(n) + 1)))
        values, vectors = poles[:n], vectors[:, :n]
        expected = np.linalg.eigvalsh(matrix)[::-1]
        assert np.abs(values - expected).max() < 1e-11 * expected[0]
        assert np.abs(vectors.T @ vectors - np.eye(n)).max() < 1e-14
        assert np.abs(matrix @ vectors - vectors * values).max() < 1e-11 * expected[0]
        assert (vectors.diagonal() > 0).all()
