"""Factor analysis against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.decomposition import FactorAnalysis

from stream_pca import StreamingPCA
from stream_pca.model.factors import varimax
from tests.model.samples import assert_close
from tests.shared_data import get_shared_file


def make_factor_rows(seed, n_features=10, n_factors=3):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(1000, n_factors)) @ rng.normal(size=(n_factors, n_features))
    return 5 + signal + rng.normal(size=(1000, n_features)) * rng.uniform(0.5, 1.5, n_features)


def compute_implied_covariance(factors):
    return factors.loadings.T @ factors.loadings + np.diag(factors.noise_variance)


@pytest.mark.parametrize("seed", range(4))
def test_likelihood_and_loadings_match_scikit_learn(seed):
    rows = make_factor_rows(seed)
    expected = FactorAnalysis(3, tol=1e-9, max_iter=5000, svd_method="lapack", rotation="varimax")
    expected.fit(rows)
    actual = StreamingPCA(2).fit(rows).factor_analysis(3)
    assert actual.log_likelihood == pytest.approx(expected.score(rows), abs=1e-7)
    assert_allclose(actual.noise_variance, expected.noise_variance_, rtol=1e-3)
    for loadings in expected.components_:
        differences = np.abs(np.vstack([actual.loadings, -actual.loadings]) - loadings).max(axis=1)
        assert differences.min() < 0.02


@pytest.mark.parametrize("n_factors", [1, 2, 5])
def test_likelihood_is_correct_and_at_least_scikit_learns_for_any_factor_count(n_factors):
    rows = make_factor_rows(7) * np.geomspace(0.1, 10, 10)
    actual = StreamingPCA(2).fit(rows).factor_analysis(n_factors, rotation=None)
    density = multivariate_normal(rows.mean(axis=0), compute_implied_covariance(actual))
    assert actual.log_likelihood == pytest.approx(density.logpdf(rows).mean(), abs=1e-6)
    assert actual.log_likelihood >= FactorAnalysis(n_factors).fit(rows).score(rows) - 1e-7


@pytest.mark.parametrize("n_factors", [2, 3, 5])
@pytest.mark.parametrize("seed", range(5))
def test_varimax_recovers_simple_structure_from_any_rotation(n_factors, seed):
    simple = np.eye(n_factors).repeat(3, axis=1)
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(n_factors, n_factors))).Q
    recovered = np.abs(varimax(rotation @ simple))
    assert_allclose(recovered[recovered.argmax(axis=1).argsort()], simple, atol=1e-7)


def test_nearly_collinear_sensors():
    table = pd.read_csv(get_shared_file("tennessee-eastman/train.csv"))
    rows = ((table - table.mean()) / table.std()).to_numpy()
    actual = StreamingPCA(2).fit(rows).factor_analysis(5)
    density = multivariate_normal(rows.mean(axis=0), compute_implied_covariance(actual))
    assert actual.log_likelihood == pytest.approx(density.logpdf(rows).mean(), abs=1e-4)
    assert actual.log_likelihood >= FactorAnalysis(5).fit(rows).score(rows)


def test_fit_is_invariant_to_units_and_rotation():
    rows = make_factor_rows(0)
    reference = StreamingPCA(2).fit(rows).factor_analysis(3, rotation=None)
    tiny = StreamingPCA(2).fit(rows * 1e-10).factor_analysis(3)
    zscores = StreamingPCA(2, standardize=True).fit(rows).factor_analysis(3)
    assert_allclose(
        compute_implied_covariance(tiny) * 1e20, compute_implied_covariance(reference), atol=1e-5
    )
    assert_allclose(zscores.communalities, reference.communalities, atol=1e-5)
    assert_allclose(np.diag(compute_implied_covariance(zscores)), 0.999, atol=1e-5)


def test_constant_and_repeated_columns_stay_finite():
    rows = make_factor_rows(0)
    factors = StreamingPCA(2).fit(np.c_[rows, rows[:, 0], np.ones(1000)]).factor_analysis(3)
    assert np.isfinite(factors.log_likelihood)
    assert_close(factors.loadings[:, -1], 0)
    assert_allclose(factors.communalities[[0, -2, -1]], [1, 1, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [((0,), "n_factors"), ((11,), "n_factors"), ((2, "promax"), "rotation")],
)
def test_invalid_argument_error_names_the_parameter(arguments, parameter):
    with pytest.raises(ValueError, match=parameter):
        StreamingPCA(2).fit(make_factor_rows(0)).factor_analysis(*arguments)
