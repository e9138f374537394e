"""Features that start late or end, against expectation-maximization."""

import logging

import numpy as np
import pandas as pd
import pytest

from stream_pca import Projection, StreamingPCA
from stream_pca.model.pca_model import PCAModel
from tests.model.covariance.em_oracle import compare_covariances, estimate_by_em
from tests.model.covariance.helpers import NO_TIMES, make_gaussian_rows, make_spiked_spectrum
from tests.shared_data import get_shared_file


def make_rows(n_rows, n_features=8, seed=0):
    return make_gaussian_rows(n_rows, make_spiked_spectrum(n_features, 2), seed) + 100


def assert_matches_em(model, rows, tolerance):
    errors = compare_covariances(model.get_covariance(), estimate_by_em(rows)[1])
    assert max(errors) < tolerance


def test_stock_returns_match_em():
    prices = pd.read_csv(get_shared_file("stock-prices/prices.csv"), index_col=0)
    model = StreamingPCA(3, log_returns=True).fit(prices)
    assert_matches_em(model, np.log(prices).diff().to_numpy()[1:], 0.02)


def test_treasury_differences_match_em():
    yields = pd.read_csv(get_shared_file("treasury-yields/yields.csv"), index_col=0)
    model = StreamingPCA(3, difference=True, missing=0).fit(yields)
    assert_matches_em(
        model, yields.replace(0, np.nan).dropna(how="all").diff().to_numpy()[1:], 0.02
    )
    np.testing.assert_allclose(model.explained_variance_ratio_, [0.70, 0.17, 0.06], atol=0.005)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"half_life": 3000}, {"window": 3000}], ids=str
)
def test_correlation_of_a_feature_that_starts_halfway(options):
    rows = np.random.default_rng(0).multivariate_normal([5, 1e6], [[1, 1.6], [1.6, 4]], 4000)
    rows[:2000, 1] = np.nan
    model = StreamingPCA(1, **options).fit(rows)
    assert max(compare_covariances(model.get_covariance(), np.array([[1, 1.6], [1.6, 4]]))) < 0.04
    assert model.mean_[1] == pytest.approx(1e6, abs=0.15)


@pytest.mark.parametrize("n_features", [14, 30])
def test_more_start_rows_than_cohorts_match_em(n_features):
    rows = make_rows(3000, n_features)
    rows[:1000] += np.linspace(-1, 1, n_features) * 0.3
    for feature in range(2, n_features):
        rows[: 2000 * feature // n_features, feature] = np.nan
    model = StreamingPCA(2)
    results = model.update_many(rows)
    assert not results.skipped.any() and results.outlier.mean() < 0.04
    assert_matches_em(model, rows, 0.04)


def test_merge_estimates_the_features_that_one_model_lacks():
    rows = make_rows(4000)
    rows[:2000, 0] = rows[2000:, 1] = np.nan
    model = StreamingPCA(2).fit(rows[:2000]).merge(StreamingPCA(2).fit(rows[2000:]))
    actual, expected = model.get_covariance(), np.cov(make_rows(4000).T)
    for shared in np.ix_(*2 * [range(1, 8)]), np.ix_(*2 * [[0, *range(2, 8)]]):
        assert max(compare_covariances(actual[shared], expected[shared])) < 0.04


@pytest.mark.parametrize("options", [{}, {"difference": True}, {"lags": 2}], ids=str)
def test_features_that_have_not_started_or_have_ended_are_not_counted_as_missing(options):
    rows = make_rows(900)
    rows[:200, 2:] = rows[600:, :6] = rows[400, 1:] = np.nan
    unbatched, batched = StreamingPCA(2, **options), StreamingPCA(2, **options)
    skipped = np.flatnonzero(unbatched.update_many(rows).skipped)
    assert skipped[:31].tolist() == [400, *range(600, 630)]
    assert skipped[-1] < 630 + 31 * options.get("lags", 0)  # lagged features end later
    for batch in np.array_split(rows, 130):
        batched.partial_fit(batch)
    assert batched.n_samples_skipped_ == unbatched.n_samples_skipped_ == len(skipped)
    np.testing.assert_array_equal(batched.get_covariance(), unbatched.get_covariance())
    assert np.isfinite(batched.transform(rows[-9:])[3:]).all()


@pytest.mark.parametrize("options", [{"half_life": 100}, {"window": 300}], ids=str)
def test_ended_feature_leaves_a_forgetting_model_and_can_return(options, caplog):
    rows = make_rows(3000) * np.r_[10, np.ones(7)]
    incomplete = rows.copy()
    incomplete[1000:1900, 0] = np.nan
    model = StreamingPCA(2, **options).fit(incomplete[:1000])
    assert abs(model.components_[0, 0]) > 0.9
    with caplog.at_level(logging.WARNING):
        model.update_many(incomplete[1000:1900])
        assert np.abs(model.components_[:, 0]).max() < 1e-12
    assert "Removed from the model" in caplog.text and "'x0'" in caplog.text
    remaining = StreamingPCA(2, **options).fit(rows[:1900, 1:])
    np.testing.assert_allclose(model.explained_variance_, remaining.explained_variance_, rtol=1e-6)
    assert model.update_many(incomplete[1900:]).outlier.mean() < 0.05
    expected = StreamingPCA(2, **options).fit(rows).explained_variance_
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=0.01)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_learning_frozen_pinned_and_exported_models_impute_alike(options):
    rows = make_rows(5040) * np.arange(1, 9)
    rows[:5000, 7] = np.nan  # unobserved, so its later values are ignored
    model, probes = StreamingPCA(2, **options).fit(rows[:5000]), rows[5000:]
    probes[::2, 0] = probes[::3, 4] = np.nan
    exported = Projection.from_json(model.snapshot().to_json())
    pinned = PCAModel.from_bytes(PCAModel.from_projection(exported, exported.options).to_bytes())
    learning = StreamingPCA.from_bytes(model.to_bytes()).update(probes[0])
    frozen, pinned_scores = (
        model.freeze().update_many(probes),
        pinned.score_rows(probes, NO_TIMES)[0],
    )
    np.testing.assert_allclose(exported.transform(probes), frozen.scores, atol=1e-8)
    np.testing.assert_allclose(pinned_scores.scores, frozen.scores, atol=1e-8)
    np.testing.assert_allclose(pinned_scores.spe, frozen.spe, atol=1e-8)
    np.testing.assert_allclose(learning.scores, frozen.scores[0], atol=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_random_starts_and_ends_give_one_valid_model_for_any_batching(seed):
    rng = np.random.default_rng(seed)
    n_features = int(rng.choice([3, 12, 20]))
    rows = make_rows(400, n_features, seed) * 10.0 ** rng.choice([0, 0, -20, 20], n_features)
    for column in rows.T:
        column[: rng.choice([0, rng.integers(400)])] = np.nan
        column[slice(*np.sort(rng.integers(0, 600, 2)))] = rng.choice([np.nan, np.nan, column[-1]])
    rows[rng.random(rows.shape) < 0.05] = np.nan
    switches = ("standardize", "center", "robust", "difference")
    options = {name: bool(rng.random() < 0.4) for name in switches} | {"baseline": 150}
    options |= [{}, {"half_life": 20}, {"window": 60}, {"learn": "normal"}][seed % 4]
    scored, learned = StreamingPCA(2, **options), StreamingPCA(2, **options)
    results = scored.update_many(rows)
    assert np.isfinite(results.spe[~np.isnan(results.scores[:, 0])]).all()
    for batch in np.array_split(rows, 9):
        learned = StreamingPCA.from_bytes(learned.partial_fit(batch).to_bytes())
    np.testing.assert_array_equal(learned.components_, scored.components_)
    covariance = scored.get_covariance()
    std = np.sqrt(covariance.diagonal()) + (covariance.diagonal() == 0)
    assert np.linalg.eigvalsh(covariance / std / std[:, None])[0] > -1e-6
    exported = Projection.from_json(scored.snapshot().to_json())
    assert not np.isinf(exported.transform(rows)).any()
