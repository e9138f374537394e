"""Control limits, learning policies, alarms and drift."""

import csv
import dataclasses

import numpy as np
import pytest
from scipy import stats

from stream_pca.model.backends.covariance import limits
from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from tests.model.covariance.helpers import (
    NO_TIMES,
    PLANT_COLUMNS,
    ScoringResult,
    compute_angle_degrees,
    create_backend,
    fit_backend,
    make_gaussian_rows,
    make_harmonic_spectrum,
    make_spiked_spectrum,
    read_tennessee_eastman,
    round_trip_state,
)
from tests.shared_data import get_shared_file

ALERTS = {"standardize": True, "learn": "normal"}
TEXTBOOK = {"standardize": True, "learn": "baseline", "limits": "textbook"}
NOMINAL = 1 - 0.99**2


def test_tennessee_eastman_rates_match_the_published_values():
    with get_shared_file("tennessee-eastman/published.csv").open() as file:
        published = list(csv.DictReader(file))
    assert len(published) == 16
    train = read_tennessee_eastman("train", PLANT_COLUMNS)
    backends = {k: fit_backend(train, n_components=k, **TEXTBOOK) for k in (9, 17)}
    solution = backends[9].solve()
    assert (solution.t2_limit, solution.spe_limit) == pytest.approx((22.3948, 23.4063), abs=1e-4)
    for line in published:
        rows = read_tennessee_eastman(line["file"], PLANT_COLUMNS)
        for k, backend in backends.items():
            flagged = 100 * ScoringResult(backend, rows).outlier_flag[160:].mean()
            assert flagged == pytest.approx(float(line[f"flagged_percent_k{k}"]), abs=0.15)
            assert backend.frozen and backend.n_learned == 500


@pytest.mark.parametrize("kind", ["textbook", "calibrated"])
@pytest.mark.parametrize("fault", [1, 4, 6, 7])
def test_persistent_fault_stays_flagged(fault, kind):
    backend = fit_backend(
        read_tennessee_eastman("train", PLANT_COLUMNS), n_components=9, limits=kind, **ALERTS
    )
    result = ScoringResult(backend, read_tennessee_eastman(f"fault_{fault:02}", PLANT_COLUMNS))
    assert result.outlier_flag[160:].mean() >= 0.99
    assert backend.n_learned == 500 + (result.outlier_flag == 0).sum()


@pytest.mark.parametrize("k", [0.9, 9])
def test_tennessee_eastman_with_alert_defaults(k):
    backend = fit_backend(read_tennessee_eastman("train"), n_components=k, **ALERTS)
    normal = ScoringResult(round_trip_state(backend), read_tennessee_eastman("normal"))
    assert normal.outlier_flag.mean() < 0.05 and sum(alarm.raised for alarm in normal.alarms) <= 1
    first = ScoringResult(backend, read_tennessee_eastman("fault_04")).alarms[0]
    xmv_10 = 41 + 9
    assert first.raised and 160 < first.row < 180 and first.contributions[0].feature == xmv_10


@pytest.mark.parametrize(
    ("deviations", "options"),
    [
        (make_harmonic_spectrum(8), {}),
        (make_spiked_spectrum(16, 4), {"n_components": 4}),
        (make_spiked_spectrum(16, 1), {"n_components": 1, **ALERTS}),
        (np.ones(52), {}),
        (make_harmonic_spectrum(52), ALERTS),
        (make_harmonic_spectrum(120), {}),
        (np.ones(200), {"n_components": 4}),
        (make_spiked_spectrum(16, 4), {"n_components": 4, "half_life": 60}),
        (make_harmonic_spectrum(16), {"n_components": 8, "window": 200}),
    ],
)
def test_outlier_rate_is_nominal_after_the_baseline(deviations, options):
    baseline = max(500, 10 * len(deviations))
    rows = make_gaussian_rows(baseline + 8000, deviations)
    backend = create_backend(len(deviations), **options)
    backend.learn(rows[: baseline - 1], NO_TIMES)
    outlier = ScoringResult(backend, rows[baseline - 1 :]).outlier_flag
    assert outlier[0] == -1
    for part in outlier[1:4001], outlier[4001:]:
        assert 0.5 < part.mean() / NOMINAL < 2


@pytest.mark.parametrize(("options", "confidence"), [({}, 0.99), (ALERTS, 0.9)])
def test_outlier_rate_is_nominal_after_a_million_rows(options, confidence):
    rows = make_gaussian_rows(1_000_000, make_spiked_spectrum(8, 1))
    backend = create_backend(8, n_components=1, confidence=confidence, **options)
    backend.learn(rows[:-30_000], NO_TIMES)
    assert ScoringResult(backend, rows[-30_000:]).outlier_flag.mean() / (
        1 - confidence**2
    ) == pytest.approx(1, 0.25)


@pytest.mark.parametrize("values", [[1.0], [1.0] * 20, [10.0] + [1.0] * 100, [30.0] + [1.0] * 300])
def test_spe_limit_is_accurate_for_any_residual_spectrum(values):
    values = np.array(values)
    sums = tuple(float((values**power).sum()) for power in (1, 2, 3))
    rng = np.random.default_rng(0)
    spe = values[0] * rng.chisquare(1, 200_000) + rng.gamma((len(values) - 1) / 2, 2, 200_000)
    assert 0.007 < (spe > limits.compute_spe_limit(sums, 0.99)).mean() < 0.014


def test_with_every_component_only_t2_has_a_limit():
    solution = fit_backend(
        make_gaussian_rows(600, make_harmonic_spectrum(3)), n_components=3
    ).solve()
    assert solution.spe_limit is None
    assert solution.t2_limit == pytest.approx(
        3 * 601 * 599 / (600 * 597) * stats.f.ppf(0.99, 3, 597)
    )


def test_baseline_spike_does_not_inflate_the_spe_limit():
    rows = make_gaussian_rows(500, make_spiked_spectrum(16, 3))
    clean = fit_backend(rows, n_components=4).solve().spe_limit
    rows[250, 5] = 1e5
    assert fit_backend(rows, n_components=4).solve().spe_limit < 1.5 * clean


@pytest.mark.parametrize("fixed", [False, True])
def test_alarm_needs_a_full_run_and_ranks_the_faulty_feature_first(fixed):
    rows = make_gaussian_rows(1000, make_spiked_spectrum(12, 2, noise=0.2)) + 100
    backend = fit_backend(rows[:900], n_components=2, alarm_run=5, **ALERTS)
    if fixed:
        backend = CovariancePCA.from_solution(backend._driver.options, backend.solve())
    true = 100 + (rows[900:] - 100) / 2
    faulty = true.copy()
    for first, stop in (10, 14), (20, 40), (44, 46):
        faulty[first:stop, 7] += 20
    raised, cleared = ScoringResult(backend, faulty).alarms
    assert (raised.row, raised.raised, raised.n_outliers) == (24, True, 5)
    assert (cleared.row, cleared.raised, cleared.n_outliers) == (50, False, 22)
    first, *others = raised.contributions
    assert (first.feature, first.observed) == (7, faulty[24, 7]) and len(others) == 4
    assert first.expected == pytest.approx(true[24, 7], abs=0.5)
    assert 0.5 < first.share < 1 - sum(other.share for other in others)


@pytest.mark.parametrize("n_features", [6, 150])
def test_contributions_are_normalized_by_the_limits(n_features):
    rows = make_gaussian_rows(600, make_harmonic_spectrum(n_features))
    backend = fit_backend(rows[:500], n_components=2, baseline=500, learn="baseline", alarm_run=3)
    model = backend.solve()
    z = rows[500:503] * 20 - model.mean
    scores = z @ model.components.T
    t2 = (scores / np.sqrt(model.explained_variance) @ model.components) ** 2
    contributions = (
        t2 / model.t2_limit + (z - scores @ model.components) ** 2 / model.spe_limit
    ).sum(0)
    (alarm,) = ScoringResult(backend, rows[500:503] * 20).alarms
    assert [part.feature for part in alarm.contributions] == np.argsort(-contributions)[:5].tolist()
    ratios = [part.share for part in alarm.contributions]
    np.testing.assert_allclose(ratios, np.sort(contributions)[::-1][:5] / contributions.sum())


def test_drift_is_the_angle_to_the_baseline_subspace():
    backend = fit_backend(make_gaussian_rows(499, make_spiked_spectrum(8, 2)), n_components=2)
    assert backend.solve().drift_degrees is None
    ScoringResult(backend, np.zeros((1, 8)))
    before = backend.solve()
    assert before.drift_degrees < 1e-9
    ScoringResult(backend, make_gaussian_rows(300, make_spiked_spectrum(8, 2), seed=1))
    after = backend.solve()
    assert after.drift_degrees == pytest.approx(
        compute_angle_degrees(before.components, after.components)
    )
    assert after.drift_degrees > 10


@pytest.mark.parametrize("before", ["all", "normal", "baseline"])
@pytest.mark.parametrize(("after", "n_learned"), [("all", 2), ("normal", 1), ("baseline", 0)])
def test_restore_applies_a_new_learn_policy(before, after, n_learned):
    stored = fit_backend(
        make_gaussian_rows(600, make_harmonic_spectrum(6)), n_components=2, learn=before
    )
    backend = CovariancePCA.from_state(
        dataclasses.replace(stored._driver.options, learn=after), 6, stored.get_state()
    )
    backend.learn(np.array([[0.0] * 6, [50.0] * 6]), NO_TIMES)
    assert backend.n_learned == stored.n_learned + n_learned
