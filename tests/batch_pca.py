"""The oracle for a published model: NumPy's batch PCA."""

import numpy as np


def assert_is_batch_pca(message, rows, standardize=False):
    """Variances to 1e-11 of the largest; components to 1e-9, near ties as one subspace."""
    rows = np.asarray(rows, float)
    assert message["n_observations"] == len(rows)
    scale = rows.std(axis=0, ddof=1) if standardize else np.ones(rows.shape[1])
    np.testing.assert_allclose(message["mean"], rows.mean(axis=0), rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(message["scale"], scale, rtol=1e-11)
    triangle = np.linalg.qr((rows - rows.mean(axis=0)) / scale, mode="r")  # spares the tall factor
    _, singular, exact = np.linalg.svd(triangle, full_matrices=False)
    variances = singular**2 / (len(rows) - 1)
    components = np.array(message["components"])
    k = len(components)
    np.testing.assert_allclose(
        message["explained_variance"], variances[:k], rtol=0, atol=1e-11 * variances[0]
    )
    for component, variance in zip(components, variances, strict=False):
        tied = exact[np.abs(variances - variance) < 1e-5 * variances[0]]
        np.testing.assert_allclose(component @ tied.T @ tied, component, rtol=0, atol=1e-9)
    np.testing.assert_allclose(components @ components.T, np.eye(k), atol=1e-9)


def make_correlated_rows(n, d, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(d, d))).Q
    return rng.normal(size=(n, d)) * (5 / np.arange(1, d + 1)) @ rotation + rng.normal(size=d)


def project_rows(message, rows):
    """Scores as the docs say to compute them from a components message."""
    scores = (
        (np.asarray(rows) - message["mean"]) / message["scale"] @ np.array(message["components"]).T
    )
    return scores / np.sqrt(message["explained_variance"]) if message.get("whiten") else scores
