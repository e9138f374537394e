"""Signs are continuous, and `sign_anchor` chooses them without breaking that."""

import numpy as np
import pandas as pd
import pytest

from stream_pca import StreamingPCA
from tests.model.covariance.helpers import (
    NO_TIMES,
    ScoringResult,
    create_backend,
    fit_backend,
    get_row_basis,
    make_gaussian_rows,
    make_harmonic_spectrum,
    make_spiked_spectrum,
)
from tests.shared_data import get_shared_file


@pytest.mark.parametrize("n_features", [6, 150])
@pytest.mark.parametrize("seed", range(3))
def test_anchor_loadings_are_positive_at_the_end_of_the_baseline(n_features, seed):
    rows = make_gaussian_rows(500, make_spiked_spectrum(n_features, 3), seed)
    backend = fit_backend(rows, n_components=3, baseline=500, sign_anchor=4)
    assert (backend.solve().components[:, 4] > 0).all() and (get_row_basis(backend)[:, 4] > 0).all()


def test_anchor_causes_no_flip_after_the_baseline():
    prices = pd.read_csv(get_shared_file("stock-prices/prices.csv"), index_col=0, parse_dates=True)
    options = {"log_returns": True, "half_life": "90d"}
    anchored = StreamingPCA(3, sign_anchor="JPM", **options)
    scores = anchored.update_many(prices).scores[10:]
    signs = np.sign(scores * StreamingPCA(3, **options).update_many(prices).scores[10:])
    assert not np.diff(signs[500:], axis=0).any()
    assert np.count_nonzero(np.diff(signs, axis=0), axis=0).max() <= 2
    assert anchored.components_[0, prices.columns.get_loc("JPM")] > 0


@pytest.mark.parametrize("seed", range(3))
def test_fit_anchors_its_final_components(seed):
    rows = make_gaussian_rows(2000, make_harmonic_spectrum(8), seed)
    model = StreamingPCA(6, half_life=30, sign_anchor=2).fit(rows)
    assert (model.components_[:, 2] > 0).all()
    np.testing.assert_array_equal(
        np.sign(model.transform(rows[:1])[0, :2]), np.sign(model.update(rows[0]).scores[:2])
    )


@pytest.mark.parametrize("seed", range(4))
def test_tied_components_do_not_flip_at_a_resynchronization(seed):
    rows = make_gaussian_rows(30_000, np.ones(8), seed)
    backend = fit_backend(rows[:4000], n_components=4)
    state = backend._driver.state
    while (stop := state.h.next_resync) <= len(rows):
        ScoringResult(backend, rows[backend.n_learned : stop - 1])
        before = state.get_components()[:4].copy()
        ScoringResult(backend, rows[stop - 1 : stop])
        assert (np.sum(before * state.get_components()[:4], axis=1) > 0).all()
    learned = create_backend(8, n_components=4)
    learned.learn(rows[: backend.n_learned], NO_TIMES)
    np.testing.assert_array_equal(learned.solve().components, backend.solve().components)
