"""The block Krylov solver for large matrices, against matrices with known spectra."""

import numpy as np
import pytest

from stream_pca.model.backends import spectrum

WIDTH, K = 300, 3
RANKS = np.arange(1.0, WIDTH + 1)
SPECTRA = {
    "harmonic": 1 / RANKS,
    "steep": RANKS**-5,
    "fewer rows than features": (RANKS < 40) / RANKS,
    "fewer rows than components": (RANKS < 3) / RANKS,
    "ties": np.where(RANKS < 4, 1, 0.1 / RANKS),
    "flat": 2 - RANKS / WIDTH,
}


@pytest.mark.parametrize("name", SPECTRA)
def test_krylov_matches_lapack_and_falls_back_on_a_flat_spectrum(name, monkeypatch):
    values, lapack, calls = SPECTRA[name], spectrum._eigh_top_k, []
    monkeypatch.setattr(spectrum, "_KRYLOV_MIN_FEATURES", WIDTH)
    monkeypatch.setattr(spectrum, "_eigh_top_k", lambda *args: calls.append(1) or lapack(*args))
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(WIDTH, WIDTH))).Q
    actual = spectrum.decompose(basis.T * values @ basis, K)
    assert len(calls) == (name == "flat")
    np.testing.assert_allclose(actual.values[:K], values[:K], rtol=0, atol=1e-13)
    for vector, value in zip(actual.vectors[:K], values, strict=False):
        tied = basis[values == value]
        np.testing.assert_allclose(vector @ tied.T @ tied, vector, rtol=0, atol=1e-10)
    np.testing.assert_allclose(actual.vectors[:K] @ actual.vectors[:K].T, np.eye(K), atol=1e-13)
