"""The covariance backend against batch PCA, including ill-conditioned input."""

import itertools

import numpy as np
import pytest
from sklearn.decomposition import PCA

from stream_pca.model import constants
from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from stream_pca.model.preprocessing.preprocessor import Preprocessor
from stream_pca.model.score_batch import ScoreBatch
from tests.model.covariance.helpers import (
    NO_TIMES,
    ScoringResult,
    assert_is_batch_pca,
    compute_batch_pca,
    compute_variance_loss,
    create_backend,
    fit_backend,
    get_row_basis,
    make_gaussian_rows,
    make_harmonic_spectrum,
    make_spiked_spectrum,
    read_table,
    read_tennessee_eastman,
)


@pytest.mark.parametrize(("n_features", "k"), [(1, 1), (2, 1), (5, 5), (16, 4), (40, 9), (150, 4)])
@pytest.mark.parametrize("pca_options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_equals_batch_pca(n_features, k, pca_options):
    rows = (
        make_gaussian_rows(1100, make_harmonic_spectrum(n_features)) * np.linspace(1, 3, n_features)
        + 2
    )
    backend = fit_backend(rows, n_components=k, **pca_options)
    assert_is_batch_pca(backend.solve(), rows, **pca_options)
    basis = get_row_basis(backend)
    stale_scale = 0.04 if "standardize" in pca_options else 0
    assert np.abs(basis @ basis.T - np.eye(k)).max() < 1e-12 + stale_scale
    assert compute_variance_loss(backend) < 1e-3
    assert (np.sum(basis * backend.solve().components, axis=1) > 0).all()


@pytest.mark.parametrize("n_features", [12, 200])
def test_variance_ratio_selects_the_same_k_as_scikit_learn(n_features):
    rows = make_gaussian_rows(1500, make_harmonic_spectrum(n_features) ** 2)
    backend = fit_backend(rows, n_components=0.95)
    expected = PCA(0.95).fit(rows).explained_variance_ratio_
    np.testing.assert_allclose(backend.solve().explained_variance_ratio, expected, atol=1e-11)
    assert abs(len(get_row_basis(backend)) - len(expected)) <= 1
    assert compute_variance_loss(backend) < 1e-3


def test_sp500_eigenvalues_match_the_published_values():
    rows = read_table("sp500-ratios/ratios.csv", ["PE", "PS", "PB", "ROE", "OM"])
    values = fit_backend(rows, n_components=5, standardize=True).solve().explained_variance
    np.testing.assert_allclose(values * 32 / 31, [2.5321, 1.035, 0.7438, 0.5218, 0.3284], atol=1e-4)
    components_by_width = [
        fit_backend(rows[:, :n_features], standardize=True).solve().components
        for n_features in (5, 4, 3)
    ]
    assert [len(components) for components in components_by_width] == [4, 3, 3]


@pytest.mark.parametrize("center", [True, False])
def test_each_row_is_scored_by_pca_of_the_preceding_rows(center):
    """With one direction left untracked, the rank-one update loses nothing."""
    rows, k = make_gaussian_rows(300, make_harmonic_spectrum(7)) + 1, 3
    result = ScoringResult(create_backend(7, n_components=k, center=center), rows)
    assert np.isnan(result.t2[: k + 1]).all() and not result.n_scores[: k + 1].any()
    assert result.n_learned.tolist() == list(range(300))
    for i in range(k + 1, 300):
        values, vectors, _ = compute_batch_pca(rows[:i], center=center)
        z = rows[i] - center * rows[:i].mean(axis=0)
        scores = vectors[:k] @ z
        np.testing.assert_allclose(np.abs(result.scores[i]), np.abs(scores), atol=1e-9)
        assert result.t2[i] == pytest.approx(np.sum(scores**2 / values[:k]), rel=1e-8)
        assert result.spe[i] == pytest.approx(z @ z - scores @ scores, rel=1e-8)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_features", [6, 200])
def test_frozen_and_fixed_scores_match_the_solution(n_features, whiten):
    options = {"n_components": 3, "standardize": True, "whiten": whiten, "baseline": 500}
    rows = make_gaussian_rows(800, make_harmonic_spectrum(n_features)) + 1e9
    backend = fit_backend(rows[:700], **options)
    backend.freeze()
    solution = backend.solve()
    expected = (rows[700:] - solution.mean) / solution.scale @ solution.components.T
    expected /= np.sqrt(solution.explained_variance) if whiten else 1
    frozen, fixed = (
        ScoringResult(c, rows[700:])
        for c in (backend, CovariancePCA.from_solution(backend._driver.options, solution))
    )
    np.testing.assert_allclose(frozen.scores, expected, atol=1e-9)
    np.testing.assert_allclose(fixed.matrix, frozen.matrix, atol=1e-9)
    assert backend.n_learned == 700
    backend.resume()
    ScoringResult(backend, rows[700:])
    assert backend.n_learned == 800


@pytest.mark.parametrize("every", [7, 300])
def test_update_every_keeps_the_basis_constant_between_updates(every):
    rows = make_gaussian_rows(1300, make_harmonic_spectrum(8))
    backend = fit_backend(rows[:1240], n_components=2, update_every=every)
    bases = []
    for row in rows[1240:]:
        bases.append(get_row_basis(backend))
        ScoringResult(backend, [row])
    n_changes = sum(np.abs(a - b).max() > 1e-12 for a, b in itertools.pairwise(bases))
    assert abs(n_changes - 59 / every) < 1.5
    assert_is_batch_pca(backend.solve(), rows)


def test_merged_partitions_equal_batch_pca():
    rows = make_gaussian_rows(900, make_harmonic_spectrum(30)) + 1e3
    rows[600:] += 50
    backend = create_backend(30, n_components=4)
    for part in np.split(rows, [0, 1, 3, 250, 600]):
        backend.merge(fit_backend(part, n_components=4))
    solution = backend.solve()
    assert_is_batch_pca(solution, rows)
    assert solution.n_observations == 900 and solution.spe_limit > 0
    more = make_gaussian_rows(100, make_harmonic_spectrum(30), seed=1) + 1e3
    ScoringResult(backend, more)
    assert_is_batch_pca(backend.solve(), np.vstack([rows, more]))


def test_row_count_can_exceed_32_bits():
    rows = make_gaussian_rows(1000, make_harmonic_spectrum(3))
    backend = fit_backend(rows, n_components=2)
    for _ in range(23):
        backend.merge(CovariancePCA.from_state(backend._driver.options, 3, backend.get_state()))
    assert ScoringResult(backend, rows[:2]).n_learned[1] == 1000 * 2**23 + 1
    np.testing.assert_allclose(backend.get_covariance(), np.cov(rows.T, ddof=0), atol=1e-8)


def _make_switching_rows(deviations):
    return np.vstack(
        [make_gaussian_rows(2000, deviations), make_gaussian_rows(2000, deviations, seed=1)]
    )


@pytest.mark.parametrize(
    ("rows", "k", "standardize"),
    [
        pytest.param(
            lambda: make_gaussian_rows(2500, make_harmonic_spectrum(64)), 10, False, id="harmonic"
        ),
        pytest.param(lambda: make_gaussian_rows(2500, np.ones(16)), 4, False, id="pure noise"),
        pytest.param(lambda: make_gaussian_rows(2500, np.ones(3)), 1, True, id="noise in z-scores"),
        pytest.param(
            lambda: _make_switching_rows(make_harmonic_spectrum(64)), 10, False, id="new subspace"
        ),
        *(
            pytest.param(
                lambda f=f: np.vstack([read_tennessee_eastman("train"), read_tennessee_eastman(f)]),
                9,
                True,
                id=f,
            )
            for f in ("fault_01", "fault_04", "fault_06")
        ),
    ],
)
def test_row_basis_stays_near_exact_pca(rows, k, standardize):
    rows = rows()
    backend = fit_backend(rows[:1000], n_components=k, standardize=standardize)
    for batch in np.array_split(rows[1000:], 60):
        assert compute_variance_loss(backend) < 1e-3
        ScoringResult(backend, batch)


@pytest.mark.parametrize(("n_features", "n"), [(16, 300_000), (160, 10_000)])
def test_basis_stays_orthonormal_without_resynchronization(n_features, n):
    rows = make_gaussian_rows(n, make_spiked_spectrum(n_features, 4, noise=0.01))
    backend = fit_backend(rows[:2000], n_components=4)
    backend._driver.state.h.next_resync = 2 * n
    ScoringResult(backend, rows[2000:])
    basis = get_row_basis(backend)
    assert np.abs(basis @ basis.T - np.eye(4)).max() < 1e-10


def test_smooth_wide_rows_keep_the_basis_orthonormal():
    """Each lies almost within the span of the last few, so its residual is mostly rounding."""
    rows = np.exp(-((np.arange(150) - np.arange(900)[:, None] / 6) ** 2) / 30)
    backend = create_backend(150, n_components=30)
    for batch in np.split(rows, 18):
        ScoringResult(backend, batch)
        basis = backend._driver.state.get_components()
        assert np.abs(basis @ basis.T - np.eye(len(basis))).max() < 1e-11


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_feature_has_scale_one(standardize):
    solution = fit_backend(
        [[1, 5], [2, 5], [3, 5]], n_components=1, standardize=standardize
    ).solve()
    np.testing.assert_allclose(solution.components, [[1, 0]], atol=1e-15)
    assert solution.scale[1] == 1 and solution.constant_features == (1,)


@pytest.mark.parametrize(("offset", "factor"), [(1e9, 1), (0, 1e-10), (0, 1e-90), (0, 1e95)])
def test_results_are_invariant_to_offset_and_scale(offset, factor):
    rows = make_gaussian_rows(2000, make_harmonic_spectrum(6))
    plain, transformed = create_backend(6, n_components=2), create_backend(6, n_components=2)
    a, b = ScoringResult(plain, rows), ScoringResult(transformed, rows * factor + offset)
    np.testing.assert_allclose(
        transformed.solve().explained_variance / factor**2,
        plain.solve().explained_variance,
        rtol=1e-6,
    )
    np.testing.assert_allclose(b.scores / factor, a.scores, atol=1e-4)
    assert (a.outlier_flag == b.outlier_flag).all()


def test_mean_direction_is_not_a_component():
    component = fit_backend([[10001, 10000], [10000, 10001]], n_components=1).solve().components[0]
    np.testing.assert_allclose(component * np.sign(component[0]), [0.5**0.5, -(0.5**0.5)])


def test_zero_variance_component_scores_zero_and_counts_towards_spe():
    rows = make_gaussian_rows(20_000, [1, 2, 3])
    rows[:, 2] = rows[:, 0] + rows[:, 1]
    backend = create_backend(3, n_components=3, whiten=True)
    result = ScoringResult(backend, rows)
    assert not result.scores[:, 2].any() and backend.solve().explained_variance[2] == 0
    assert result.scores[500:, :2].std() == pytest.approx(1, abs=0.03)
    assert result.outlier_flag[500:].mean() < 0.02
    assert ScoringResult(backend, [[0, 0, 0.1]]).outlier_flag == 1


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(np.full((600, 4), 0.1), id="identical"),
        pytest.param(np.tile(np.vstack([np.eye(9), -np.eye(9)]), (40, 1)), id="tied"),
        pytest.param(np.tile(np.vstack([np.eye(130), -np.eye(130)]), (3, 1)), id="tied and wide"),
        pytest.param(make_gaussian_rows(7, np.ones(40)), id="few rows"),
        pytest.param(make_gaussian_rows(30, np.ones(400)), id="few wide rows"),
        pytest.param(np.outer(np.arange(700.0), np.arange(1, 141)), id="rank one"),
        pytest.param(make_gaussian_rows(600, 10.0 ** -np.arange(12)), id="graded"),
    ],
)
def test_degenerate_rows(rows, standardize):
    backend = create_backend(rows.shape[1], n_components=4, standardize=standardize)
    batch = ScoreBatch(ScoringResult(backend, rows).matrix[5:])
    batch.anomaly_score[~batch.has_limits] = 0
    assert np.isfinite(batch.matrix).all()
    for basis in backend.solve().components, backend._driver.state.get_components():
        assert np.abs(basis @ basis.T - np.eye(len(basis))).max() < 1e-10
    if np.ptp(rows):
        assert_is_batch_pca(backend.solve(), rows, standardize=standardize)


@pytest.mark.parametrize("seed", range(10))
def test_variance_ratios_sum_to_at_most_one(seed):
    rows = make_gaussian_rows(40, np.ones(6), seed)
    rows[20:] += 1e4
    assert 1 - 1e-12 < fit_backend(rows, n_components=6).solve().explained_variance_ratio.sum() <= 1


@pytest.mark.parametrize("forgetting", [{}, {"half_life": 100}, {"window": 200}], ids=str)
def test_signs_are_stable_when_the_largest_loading_changes(forgetting):
    rng = np.random.default_rng(0)
    turn = np.radians(np.linspace(-40, -55, 4000))
    strength = rng.standard_normal(4000)
    rows = np.column_stack([np.cos(turn), np.sin(turn)]) * strength[:, None]
    scores = ScoringResult(create_backend(2, n_components=1, **forgetting), rows).scores[:, 0]
    clear = (np.abs(strength) > 1) & (np.arange(4000) > 20)
    assert len(set(np.sign(scores * strength)[clear])) == 1


@pytest.mark.parametrize("standardize", [False, True])
def test_signs_are_stable_when_components_change_order(standardize):
    rows = np.vstack([read_tennessee_eastman("train"), read_tennessee_eastman("fault_06")])
    backend = fit_backend(rows[:100], n_components=9, standardize=standardize)
    for row in rows[100:]:
        before = backend._driver.state.get_components()[:9].copy()
        ScoringResult(backend, [row])
        assert (np.sum(before * backend._driver.state.get_components()[:9], axis=1) > 0).all()
    learned = create_backend(52, n_components=9, standardize=standardize)
    learned.learn(np.ascontiguousarray(rows), NO_TIMES)
    np.testing.assert_array_equal(learned.solve().components, backend.solve().components)


def test_rejected_rows_do_not_change_the_model():
    rows = make_gaussian_rows(50, np.ones(3))
    bad = np.array([[1e200, 0, 0], [0, -np.inf, np.nan], [np.nan, -9999, 1]])
    expected = [constants.TOO_LARGE, constants.TOO_LARGE, constants.MOSTLY_MISSING]
    backend = fit_backend(rows, n_components=2, missing=(-9999.0,))
    assert ScoringResult(backend, bad).status.tolist() == expected
    assert Preprocessor(3).classify_rows(bad, (-9999.0,)).tolist() == expected
    assert not Preprocessor(3).classify_rows(rows, ()).any()
    assert backend.n_learned == 50
    assert_is_batch_pca(backend.solve(), rows)


def test_read_only_rows_are_accepted():
    rows = make_gaussian_rows(50, np.ones(3))
    rows.flags.writeable = False
    backend = create_backend(3, n_components=2)
    backend.learn(rows, NO_TIMES)
    assert_is_batch_pca(backend.solve(), rows)
