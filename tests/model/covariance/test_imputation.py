"""Missing values."""

import numpy as np
import pytest

from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from tests.model.covariance.helpers import (
    ScoringResult,
    compute_angle_degrees,
    create_backend,
    fit_backend,
    make_gaussian_rows,
    make_spiked_spectrum,
)


def drop_values(rows, fraction=0.1):
    return np.where(np.random.default_rng(9).random(rows.shape) < fraction, np.nan, rows)


def get_residual_variance(solution):
    return solution.total_variance - solution.explained_variance.sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"half_life": 3000}, {"window": 5000}], ids=str
)
def test_ten_percent_missing_barely_changes_the_model(options, seed):
    rows = make_gaussian_rows(10_000, make_spiked_spectrum(16, 4), seed) + 1e4
    incomplete = drop_values(rows)
    backend = create_backend(16, n_components=4, **options)
    result = ScoringResult(backend, incomplete)
    solution, complete = backend.solve(), fit_backend(rows, n_components=4, **options).solve()
    assert compute_angle_degrees(solution.components, complete.components) < 1
    np.testing.assert_allclose(solution.explained_variance, complete.explained_variance, rtol=0.05)
    assert get_residual_variance(solution) == pytest.approx(
        get_residual_variance(complete), rel=0.05
    )
    n_imputed = np.isnan(incomplete).sum(axis=1)
    assert (result.n_imputed == n_imputed).all()
    for kind in n_imputed == 0, n_imputed > 0:
        assert 0.5 < result.outlier_flag[kind & (result.outlier_flag >= 0)].mean() / 0.0199 < 2


@pytest.mark.parametrize("n_features", [6, 40])
def test_imputed_value_is_the_conditional_mean(n_features):
    rows = make_gaussian_rows(20_001, make_spiked_spectrum(n_features, 2)) * np.arange(
        1, n_features + 1
    )
    backend = fit_backend(rows[:-1], n_components=2)
    backend.freeze()
    mean, covariance, row = rows[:-1].mean(axis=0), np.cov(rows[:-1].T), rows[-1].copy()
    row[:2] = mean[:2] + covariance[:2, 2:] @ np.linalg.solve(covariance[2:, 2:], (row - mean)[2:])
    scores = ScoringResult(backend, [row, [np.nan, np.nan, *row[2:]]]).scores
    np.testing.assert_allclose(scores[1], scores[0], atol=1e-3)


def test_fixed_model_imputes_missing_values():
    rows = make_gaussian_rows(6000, make_spiked_spectrum(16, 4)) + 50
    backend = fit_backend(rows[:3000], n_components=4, standardize=True)
    fixed = CovariancePCA.from_solution(backend._driver.options, backend.solve())
    complete, incomplete = (
        ScoringResult(fixed, rows[3000:]),
        ScoringResult(fixed, drop_values(rows[3000:])),
    )
    assert np.std(incomplete.scores - complete.scores) < 0.1 * complete.scores.std()
    assert 0.5 < incomplete.outlier_flag.mean() / 0.0199 < 2


@pytest.mark.parametrize("options", [{}, {"center": False}, {"window": 1000}], ids=str)
def test_initial_missing_values_are_not_treated_as_zero(options):
    rows = make_gaussian_rows(1000, make_spiked_spectrum(6, 2)) + 1e6
    incomplete = rows.copy()
    incomplete[:5, 0] = incomplete[0, 1:3] = np.nan
    backend = fit_backend(incomplete, n_components=2, **options)
    expected = fit_backend(rows, n_components=2, **options).get_covariance()
    np.testing.assert_allclose(backend.get_covariance(), expected, atol=0.3, rtol=1e-6)


def test_sentinel_is_equivalent_to_nan():
    incomplete = drop_values(make_gaussian_rows(300, make_spiked_spectrum(6, 2)))
    marked = ScoringResult(
        create_backend(6, missing=(-9999.0, 1e300)), np.nan_to_num(incomplete, nan=1e300)
    )
    np.testing.assert_array_equal(
        marked.matrix, ScoringResult(create_backend(6), incomplete).matrix
    )


def test_spike_after_a_missing_value_is_an_outlier():
    rows = make_gaussian_rows(700, make_spiked_spectrum(4, 2))
    rows[550, 1], rows[650, 1] = np.nan, 1e6
    backend = create_backend(4, n_components=2)
    assert ScoringResult(backend, rows).outlier_flag[650] == 1
    assert np.isfinite(backend.get_covariance()).all()


def test_constant_unobserved_and_collinear_features():
    rows = make_gaussian_rows(3000, make_spiked_spectrum(10, 2))
    rows[:, 0], rows[:, 1], rows[:, 2] = 7, np.nan, rows[:, 3] + rows[:, 4]
    solution = fit_backend(drop_values(rows, 0.05), n_components=2, standardize=True).solve()
    assert solution.constant_features == (0, 1)
    np.testing.assert_allclose(solution.scale[2:], rows[:, 2:].std(axis=0), rtol=0.02)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "learn": "normal"}], ids=str)
def test_late_starting_feature_is_learned(options):
    rows = make_gaussian_rows(8000, make_spiked_spectrum(8, 2)) + 100
    incomplete = rows.copy()
    incomplete[:2000, 3] = np.nan
    backend = create_backend(8, n_components=2, **options)
    assert ScoringResult(backend, incomplete).outlier_flag[3000:].mean() < 0.04
    np.testing.assert_allclose(
        backend.get_covariance(), np.cov(rows.T), atol=0.1 * rows.var(axis=0).max()
    )
    assert backend.solve().mean[3] == pytest.approx(100, abs=0.15)
