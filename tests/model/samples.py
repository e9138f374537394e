"""Generated rows, and batch PCA to compare the library with."""

import numpy as np
from numpy.testing import assert_allclose

from tests import batch_pca


def correlated(count, width=6, seed=0):
    """Positive rows with a decaying spectrum. The principal axes depend only on `width`."""
    rotation = np.linalg.qr(np.random.default_rng(width).normal(size=(width, width))).Q
    sources = np.random.default_rng(seed).normal(size=(count, width))
    return 20 + sources * np.geomspace(2, 0.2, width) @ rotation


def assert_is_batch_pca(model, rows):
    batch_pca.assert_is_batch_pca(model.snapshot().to_dict(), rows)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
