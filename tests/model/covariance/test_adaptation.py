"""Forgetting, the sign anchor, the stable basis and robustness."""

import numpy as np
import pytest

from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from tests.model.covariance.helpers import (
    ScoringResult,
    assert_is_batch_pca,
    compute_angle_degrees,
    compute_variance_loss,
    create_backend,
    fit_backend,
    get_row_basis,
    make_gaussian_rows,
    make_harmonic_spectrum,
    make_spiked_spectrum,
    read_table,
    round_trip_state,
)

MINUTE = 60_000
START = 1_700_000_000_000
TENORS = [
    f"BC_{tenor}" for tenor in ["6MONTH", "1YEAR", "2YEAR", "3YEAR", "5YEAR", "7YEAR", "10YEAR"]
]


def assert_weighted(backend, rows, ages):
    weights = 2.0 ** -np.minimum(ages, 1000)
    np.testing.assert_allclose(
        backend.get_covariance(), np.cov(rows.T, aweights=weights), atol=1e-9
    )
    solution = backend.solve()
    np.testing.assert_allclose(solution.mean, np.average(rows, 0, weights), atol=1e-9)
    assert solution.effective_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))


@pytest.mark.parametrize("n_features", [5, 40])
@pytest.mark.parametrize("half_life", [0.5, 60, 5000])
def test_half_life_in_rows_matches_weighted_covariance(n_features, half_life):
    rows = (
        make_gaussian_rows(1500, make_harmonic_spectrum(n_features))
        + np.linspace(0, 3, 1500)[:, None]
    )
    backend = fit_backend(rows, n_components=2, half_life=half_life)
    assert_weighted(backend, rows, np.arange(1500)[::-1] / half_life)
    assert compute_variance_loss(backend) < 1e-3


@pytest.mark.parametrize("n_features", [5, 40])
@pytest.mark.parametrize("pause", [0, 400, 10**7])
@pytest.mark.parametrize("n_after", [2, 700])
def test_event_time_with_late_rows_and_a_pause(n_features, pause, n_after):
    rows = make_gaussian_rows(800 + n_after, make_harmonic_spectrum(n_features))
    minutes = np.arange(len(rows)) - np.random.default_rng(0).integers(0, 90, len(rows))
    minutes[800:] += pause
    minutes[300] = -(10**6)
    backend = create_backend(n_features, n_components=2, half_life="1h")
    result = ScoringResult(backend, rows, START + minutes * MINUTE)
    assert_weighted(backend, rows, (minutes.max() - minutes) / 60)
    result.anomaly_score[~result.has_limits] = 0
    assert np.isfinite(result.matrix[3:]).all()
    assert n_after == 2 or result.outlier_flag[900:].mean() < 0.05


@pytest.mark.parametrize("position", [0, 1, 500, 999])
@pytest.mark.parametrize("invalid_time", [0, -(2**62), START * 1000, 2**63 - 1])
def test_single_out_of_range_timestamp_is_harmless(position, invalid_time):
    rows, times = (
        make_gaussian_rows(1000, make_harmonic_spectrum(4)),
        START + np.arange(1000) * MINUTE,
    )
    clean = fit_backend(rows, times, n_components=2, half_life="4h")
    times[position] = invalid_time
    backend = fit_backend(rows, times, n_components=2, half_life="4h")
    assert backend.solve().effective_size == pytest.approx(clean.solve().effective_size, rel=0.01)
    np.testing.assert_allclose(backend.get_covariance(), clean.get_covariance(), atol=0.02)


def test_backfilled_rows_have_negligible_weight():
    rows, minutes = make_gaussian_rows(900, make_harmonic_spectrum(4)), np.arange(900)
    minutes[400:800] -= 10**6
    backend = fit_backend(rows, START + minutes * MINUTE, n_components=2, half_life="4h")
    assert_weighted(backend, rows, (899 - minutes) / 240)


@pytest.mark.parametrize("n_features", [5, 40])
@pytest.mark.parametrize("standardize", [False, True])
def test_window_evicts_an_extreme_value_exactly(n_features, standardize):
    rows = make_gaussian_rows(1000, make_spiked_spectrum(n_features, 2)) + 10
    rows[600, 1] = 1e15
    backend = fit_backend(rows[:70], n_components=2, window=200, standardize=standardize)
    assert_is_batch_pca(backend.solve(), rows[:70], standardize=standardize)
    for start, stop in (70, 599), (599, 801), (801, 1000):
        ScoringResult(backend, rows[start:stop])
        assert_is_batch_pca(backend.solve(), rows[stop - 200 : stop], standardize=standardize)
        assert compute_variance_loss(backend) < 0.01
    assert (backend.solve().n_observations, backend.n_learned) == (200, 1000)


@pytest.mark.parametrize("window", [2400, 2405])
def test_long_window_is_independent_of_the_segment_cache(window):
    rows = make_gaussian_rows(9000, make_spiked_spectrum(6, 2)) + 1e4
    rows[[3000, 3450], 1] = 1e15  # at a span's first row, and in the middle of one
    backend, start = fit_backend(rows[:1], n_components=2, window=window), 1
    for stop in 300, 1000, 2400, 2411, 2999, 3451 + window, 6000, 6001, 9000:
        ScoringResult(backend, rows[start:stop])
        assert_is_batch_pca(backend.solve(), rows[max(stop - window, 0) : stop])
        np.testing.assert_array_equal(
            round_trip_state(backend).get_covariance(), backend.get_covariance()
        )
        start = stop


def test_late_feature_invalidates_cached_segments():
    rows = make_gaussian_rows(2000, make_spiked_spectrum(6, 2)) + 50
    rows[:1000, 3] = np.nan
    backend = fit_backend(rows[:1000], n_components=2, window=2400)
    ScoringResult(backend, rows[1000:])
    assert backend.solve().mean[3] == pytest.approx(50, abs=1)
    np.testing.assert_array_equal(
        round_trip_state(backend).get_covariance(), backend.get_covariance()
    )


def test_limits_use_the_effective_size():
    rows = make_gaussian_rows(3000, make_harmonic_spectrum(6))
    decayed = fit_backend(rows, n_components=2, half_life=20).solve()
    size = round(decayed.effective_size)
    same_size = fit_backend(rows[:size], n_components=2, baseline=size).solve()
    assert size == 58 and decayed.t2_limit == pytest.approx(same_size.t2_limit, rel=2e-3)


def read_treasury_changes():
    return np.diff(read_table("treasury-yields/yields.csv", TENORS), axis=0)


def test_treasury_factors():
    ratios = fit_backend(read_treasury_changes(), n_components=3).solve().explained_variance_ratio
    assert np.round(100 * ratios, 1).tolist() == [85.1, 9.4, 3.0]


def test_treasury_factors_keep_their_signs():
    rows = read_treasury_changes()
    backend = fit_backend(rows[:250], n_components=3, half_life=60)
    signs = np.sign(backend.solve().components[:, -1])
    for i in range(250, len(rows), 2):
        ScoringResult(backend, rows[i : i + 2])
        assert (np.sign(backend.solve().components[:, -1]) == signs).all(), i
        if i % 1000 == 0:
            backend = round_trip_state(backend)


def make_crossing_rows():
    rising = np.linspace(1, 4, 3000)
    deviations = np.column_stack([rising[::-1], rising, np.full((3000, 3), 0.2)])
    return np.random.default_rng(0).standard_normal((3000, 5)) * deviations


@pytest.mark.parametrize(("stable", "tracked_feature"), [(False, 1), (True, 0)])
def test_stable_basis_is_unaffected_by_an_eigenvalue_crossing(stable, tracked_feature):
    rows = make_crossing_rows()
    backend = create_backend(5, n_components=2, half_life=150, stable_basis=stable)
    scores = ScoringResult(backend, rows).scores
    assert abs(np.corrcoef(scores[-500:, 0], rows[-500:, tracked_feature])[0, 1]) > 0.99
    solution = backend.solve()
    assert np.abs(solution.components - get_row_basis(backend)).max() < 1e-3
    along = solution.components @ backend.get_covariance() @ solution.components.T
    np.testing.assert_allclose(solution.explained_variance, along.diagonal())


def test_stable_basis_preserves_t2_and_supports_fixed_models():
    rows, options = make_crossing_rows(), {"n_components": 2, "half_life": 150, "whiten": True}
    backend = create_backend(5, stable_basis=True, **options)
    np.testing.assert_allclose(
        ScoringResult(backend, rows).t2, ScoringResult(create_backend(5, **options), rows).t2
    )
    backend.freeze()
    model = backend.solve()
    frozen, fixed = (
        ScoringResult(c, rows[:99])
        for c in (backend, CovariancePCA.from_solution(backend._driver.options, model))
    )
    expected = (rows[:99] - model.mean) @ model.components.T / np.sqrt(model.explained_variance)
    np.testing.assert_allclose(frozen.scores, expected, atol=1e-9)
    np.testing.assert_allclose(fixed.matrix, frozen.matrix, atol=1e-9)


@pytest.mark.parametrize("early", [(0, 1), (3, 49), (50, 99)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"window": 10_000}], ids=str)
@pytest.mark.parametrize(
    "deviations",
    [make_spiked_spectrum(16, 4), make_harmonic_spectrum(16)],
    ids=["spiked", "harmonic"],
)
def test_robustness_to_far_outliers(deviations, options, early):
    rng = np.random.default_rng(sum(early))
    clean, direction = make_gaussian_rows(10_000, deviations), rng.standard_normal(16)
    rows, bad = clean.copy(), [*early, *rng.choice(np.arange(100, 10_000), 98, replace=False)]
    rows[bad] += 200 * deviations[0] * direction / np.linalg.norm(direction)
    expected = fit_backend(np.delete(clean, bad, 0), n_components=4, **options).solve().components
    robust = fit_backend(rows, n_components=4, robust=True, **options)
    assert (
        compute_angle_degrees(robust.solve().components, expected) < 2
        and robust.n_learned == 10_000
    )
    assert (
        compute_angle_degrees(
            fit_backend(rows, n_components=4, **options).solve().components, expected
        )
        > 20
    )


def test_robust_preserves_inliers_and_adapts_to_a_mean_shift():
    rows, options = (
        make_gaussian_rows(3000, make_spiked_spectrum(8, 2)),
        {"n_components": 2, "half_life": 100},
    )
    backend = fit_backend(rows[:1000], robust=True, **options)
    assert (
        compute_angle_degrees(
            backend.solve().components, fit_backend(rows[:1000], **options).solve().components
        )
        < 0.1
    )
    ScoringResult(backend, rows[1000:] + 1000)
    np.testing.assert_allclose(backend.solve().mean, 1000, atol=1)
