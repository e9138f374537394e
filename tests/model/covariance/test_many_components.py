"""Models with over 64 components, whose rows update only the subspace."""

import pickle

import numpy as np
import pytest
from sklearn.decomposition import PCA

from stream_pca import StreamingPCA
from tests.model.covariance.helpers import (
    ScoringResult,
    assert_is_batch_pca,
    compute_variance_loss,
    fit_backend,
    make_gaussian_rows,
    make_harmonic_spectrum,
)
from tests.shared_data import get_shared_file

ROWS = make_gaussian_rows(2500, make_harmonic_spectrum(200)) + 5


@pytest.mark.parametrize(
    ("load_rows", "options"),
    [
        (lambda: ROWS, {"n_components": 70}),
        (lambda: ROWS, {"n_components": 0.9, "standardize": True}),
        (lambda: np.load(get_shared_file("embeddings/glosses.npy"))[:1700], {"n_components": 128}),
    ],
    ids=["harmonic", "standardized ratio", "embeddings"],
)
def test_row_basis_stays_near_exact_pca(load_rows, options):
    rows = load_rows().astype(np.float64)
    backend = fit_backend(rows[:1000], **options)
    for batch in np.array_split(rows[1000:], 11):
        ScoringResult(backend, batch)
        assert backend._driver.state.h.tracks_subspace
        assert compute_variance_loss(backend) < 1e-3
    assert_is_batch_pca(backend.solve(), rows, standardize="standardize" in options)


def test_row_basis_recovers_from_a_change_of_subspace():
    backend, losses = fit_backend(ROWS[:1200], n_components=70), []
    for batch in np.split(ROWS[1200:1800, ::-1], 20):
        ScoringResult(backend, batch)
        losses.append(compute_variance_loss(backend))
    assert max(losses) < 5e-3 and max(losses[4:]) < 1e-3


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(
            np.exp(-((np.arange(150) - np.arange(900)[:, None] / 6) ** 2) / 30), id="smooth"
        ),
        pytest.param(np.full((300, 90), 0.1), id="identical"),
        pytest.param(np.tile(np.vstack([np.eye(90), -np.eye(90)]), (3, 1)), id="tied"),
        pytest.param(np.outer(np.arange(400.0), np.arange(1, 91)), id="rank one"),
        pytest.param(np.vstack([ROWS[:300], 1e90 * ROWS[:1], ROWS[300:400]]), id="spike"),
        pytest.param(1e-100 * ROWS[:400, :70], id="tiny and square"),
    ],
)
def test_degenerate_rows_keep_the_basis_orthonormal(rows):
    backend = fit_backend(rows[:75], n_components=70)
    for batch in np.array_split(rows[75:], 9):
        result = ScoringResult(backend, batch)
        assert np.isfinite([result.t2, result.spe]).all()
        basis = backend._driver.state.get_components()
        assert np.abs(basis @ basis.T - np.eye(70)).max() < 1e-10


def test_outlier_rate_is_nominal():
    rows = make_gaussian_rows(8000, make_harmonic_spectrum(120))
    assert 0.012 < StreamingPCA(70).update_many(rows).outlier[1200:].mean() < 0.03


@pytest.mark.parametrize("n_components", [70, 0.9])
def test_fit_defers_the_streaming_state(n_components):
    rows = ROWS.copy()
    model, expected = StreamingPCA(n_components).fit(rows), PCA(n_components).fit(ROWS)
    rows[:] = 0
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-8)
    np.testing.assert_allclose(model.transform(ROWS[:5]), expected.transform(ROWS[:5]), atol=1e-8)
    assert (model.n_samples_seen_, model.n_features_in_) == ROWS.shape and model._deferred_fit

    streamed = StreamingPCA(n_components).partial_fit(ROWS)
    signs = np.sign(np.sum(streamed.components_ * expected.components_, axis=1))
    for completed in pickle.loads(pickle.dumps(model)), model:
        assert completed.limits_ == streamed.limits_ and not completed._deferred_fit
        np.testing.assert_allclose(completed.components_, expected.components_, atol=1e-8)
    actual, reference = model.update(ROWS[0]), streamed.update(ROWS[0])
    assert (actual.t2, actual.spe) == (reference.t2, reference.spe)
    n_scores = min(len(signs), len(actual.scores))
    np.testing.assert_array_equal(
        actual.scores[:n_scores], reference.scores[:n_scores] * signs[:n_scores]
    )


def test_fit_replaces_a_deferred_fit():
    model = StreamingPCA(70).fit(ROWS[:300]).fit(ROWS[:200, :100])
    assert model.snapshot().components.shape == (70, 100)
    assert model.fit(ROWS[:300]).set_params(n_components=2).fit(ROWS[:9]).n_samples_seen_ == 9
