"""For every option, results are independent of batching, restores and reads."""

import dataclasses
import re

import numpy as np
import pytest

from stream_pca.errors import InvalidInputError
from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from stream_pca.model.kernels import layout
from stream_pca.model.options import ModelOptions
from stream_pca.model.score_batch import ScoreBatch
from tests.model.covariance.helpers import (
    ScoringResult,
    create_backend,
    fit_backend,
    make_gaussian_rows,
    make_harmonic_spectrum,
    round_trip_state,
)

CASES = [
    (9, {"n_components": 3}),
    (30, {"n_components": 0.8, "standardize": True}),
    (140, {"n_components": 5, "baseline": 700}),
    (90, {"n_components": 0.93, "baseline": 700}),  # k crosses 64
    (80, {"n_components": 66, "half_life": 500.0}),
    (30, {"n_components": 0.5, "sign_anchor": 1}),
    (9, {"n_components": 3, "center": False, "whiten": True, "limits": "textbook"}),
    (9, {"n_components": 3, "update_every": 7}),
    (9, {"n_components": 3, "update_every": 300}),
    (9, {"n_components": 3, "standardize": True, "learn": "normal", "alarm_run": 2}),
    (9, {"n_components": 3, "learn": "baseline"}),
    (9, {"n_components": 3, "baseline": 1700}),
    (30, {"n_components": 3, "half_life": 80.0}),
    (9, {"n_components": 3, "half_life": "100s"}),
    (30, {"n_components": 3, "window": 150}),
    (9, {"n_components": 3, "robust": True}),
    (9, {"n_components": 3, "stable_basis": True, "half_life": 80.0}),
]
N_ROWS = 2000
parametrize_cases = pytest.mark.parametrize(("n_features", "options"), CASES, ids=str)


def make_stream(n_features):
    rng = np.random.default_rng(n_features)
    rows = make_gaussian_rows(N_ROWS, make_harmonic_spectrum(n_features))
    rows[rng.random(rows.shape) < 0.2 / n_features] = np.nan
    rows[:300, 1] = rows[:850, 2] = rows[1100:1900, 3] = np.nan  # late starts, and a long gap
    rows[7] *= 300
    rows[1500:1520, 0] += 9
    times = np.cumsum(rng.integers(-500, 2500, N_ROWS))
    times[900:] += 10**6
    times[400] = 2**62
    return rows, times


def make_slices(seed):
    cuts = np.random.default_rng(seed).integers(0, N_ROWS, 25)
    ends = np.unique([0, 1, 2, 49, 401, 901, *cuts, N_ROWS])
    return map(slice, ends[:-1], ends[1:], strict=True)


def assert_same(a, b):
    for field in dataclasses.fields(a):
        np.testing.assert_equal(getattr(a, field.name), getattr(b, field.name), field.name)


@parametrize_cases
def test_results_are_independent_of_batching_restores_and_reads(n_features, options):
    rows, times = make_stream(n_features)
    unbatched, backend = (
        create_backend(n_features, **options),
        create_backend(n_features, **options),
    )
    expected = ScoringResult(unbatched, rows, times)
    alarms = []
    for i, row_slice in enumerate(make_slices(1)):
        result = ScoringResult(backend, rows[row_slice], times[row_slice])
        np.testing.assert_array_equal(result.matrix, expected.matrix[row_slice])
        alarms += [alarm._replace(row=alarm.row + row_slice.start) for alarm in result.alarms]
        if i % 2:
            backend.solve()
        backend = round_trip_state(backend)
        arrays = backend.get_state().arrays
        used = sum(array.nbytes for name, array in arrays.items() if not name.startswith("late_"))
        assert used <= CovariancePCA.estimate_bytes(backend._driver.options, n_features)
    assert alarms == expected.alarms
    assert_same(backend.solve(), unbatched.solve())


@parametrize_cases
def test_learn_and_score_and_learn_reach_the_same_state(n_features, options):
    rows, times = make_stream(n_features)
    scored, learned = fit_backend(rows, times, **options), create_backend(n_features, **options)
    for i, row_slice in enumerate(make_slices(2)):
        learned.learn(rows[row_slice], times[row_slice])
        if i % 12 == 3:
            learned.solve()
    assert_same(learned.solve(), scored.solve())
    later = rows[:50], times[-1] + np.arange(50)
    np.testing.assert_array_equal(
        ScoringResult(learned, *later).matrix, ScoringResult(scored, *later).matrix
    )


@pytest.mark.parametrize("options", [{"standardize": True}, {"half_life": 2e3}, {"window": 4500}])
def test_learn_matches_scoring_on_a_long_nonstationary_stream(options):
    rows = np.vstack([make_gaussian_rows(7000, make_harmonic_spectrum(9), seed) for seed in (0, 1)])
    learned = create_backend(9, n_components=3, **options)
    for batch in np.split(rows, 20):
        learned.learn(batch, np.empty(0, np.int64))
    scored = fit_backend(rows, n_components=3, **options)
    np.testing.assert_array_equal(
        ScoringResult(learned, rows[:50]).matrix, ScoringResult(scored, rows[:50]).matrix
    )


def test_learn_copies_deferred_rows():
    rows = make_gaussian_rows(N_ROWS, make_harmonic_spectrum(9))
    backend, reused = create_backend(9, n_components=3), rows.copy()
    backend.learn(reused, np.empty(0, np.int64))
    reused[:] = 0
    assert_same(backend.solve(), fit_backend(rows, n_components=3).solve())


@pytest.mark.parametrize("name", [*layout.SIZES, *layout.SETTINGS, *layout.COUNTERS, *layout.REALS])
def test_corrupt_header_field_is_rejected_or_harmless(name):
    rows = make_gaussian_rows(130, make_harmonic_spectrum(30))
    options = {"n_components": 3, "update_every": 2, "stable_basis": True, "baseline": 90}
    original = fit_backend(rows, **options)
    state = original.get_state()
    for value in -2, 0, 1, 31, 2**40:
        value_type = type(state.scalars[name])
        corrupt = state._replace(scalars=state.scalars | {name: value_type(value)})
        try:
            backend = CovariancePCA.from_state(ModelOptions(**options), 30, corrupt)
        except InvalidInputError as error:
            assert re.match(r"invalid model state: (field|array) \w+ ", str(error))
        else:
            assert backend._driver.state.array.size < 2 * original._driver.state.array.size
            assert ScoringResult(backend, rows[:80]).status.tolist() == [0] * 80


@pytest.mark.parametrize("name", ["scatter", "basis", "folds", "precision"])
def test_truncated_array_is_rejected(name):
    rows, _ = make_stream(9)
    state = fit_backend(rows[:450]).get_state()
    state.arrays[name] = state.arrays[name][..., :-1]
    with pytest.raises(InvalidInputError, match=f"array {name} must be of shape"):
        CovariancePCA.from_state(ModelOptions(), 9, state)


def make_edge_case_options(rng, n_features):
    k = int(rng.integers(1, min(n_features, 8) + 1))
    forgetting = [
        {},
        {"half_life": 0.01},
        {"half_life": 30.0},
        {"half_life": "3s"},
        {"window": k + 1},
    ]
    switches = {name: rng.random() < 0.5 for name in ("standardize", "center", "whiten", "robust")}
    is_ratio = rng.random() < 0.3
    return {
        "n_components": float(rng.choice([0.1, 0.9999999])) if is_ratio else k,
        "stable_basis": not is_ratio and rng.random() < 0.3,
        "learn": str(rng.choice(["all", "normal", "baseline"])),
        "baseline": int(rng.choice([k + 1, 20, 120])),
        "update_every": int(rng.choice([1, 1, 3, 300])),
        "alarm_run": 1,
        "confidence": float(rng.choice([0.5, 0.99, 0.999999])),
        **switches,
        **forgetting[rng.integers(len(forgetting))],
    }


def make_edge_case_rows(rng, n_features):
    scales = 10.0 ** rng.choice([0, 0, -150, 90, -30], rng.choice([1, n_features]))
    rows = rng.standard_normal((200, n_features)) * scales
    if rng.random() < 0.3:
        rows[slice(*np.sort(rng.integers(0, 200, 2)))] = rows[0]
    if rng.random() < 0.3:
        rows[rng.integers(200), 0] = 9e99
    if rng.random() < 0.4:
        rows[rng.random(rows.shape) < 0.2] = np.nan
    return rows


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(100))
def test_edge_case_rows_and_options_give_finite_results(seed):
    rng = np.random.default_rng(seed)
    n_features = int(rng.choice([1, 2, 3, 9, 26, 135], p=[0.2, 0.2, 0.2, 0.27, 0.1, 0.03]))
    backend, rows = (
        create_backend(n_features, **make_edge_case_options(rng, n_features)),
        make_edge_case_rows(rng, n_features),
    )
    steps = rng.choice([1000, 0, -3000, 10**5, -(10**6)], 200, p=[0.8, 0.1, 0.05, 0.04, 0.01])
    for batch, times in zip(np.split(rows, 4), np.split(steps.cumsum(), 4), strict=True):
        result = ScoringResult(backend, batch, times)
        scored = ScoreBatch(result.matrix[result.n_scores > 0])
        scored.anomaly_score[~scored.has_limits] = 0
        assert np.isfinite(scored.matrix).all()
        for alarm in result.alarms:
            assert all(np.isfinite(np.hstack(item)).all() for item in alarm.contributions)
        backend = round_trip_state(backend)
        solution = backend.solve()
        assert np.isfinite(solution.components).all()
        assert np.isfinite(solution.explained_variance_ratio).all()
    assert np.isfinite(
        ScoringResult(
            round_trip_state(CovariancePCA.from_solution(backend._driver.options, solution)), rows
        ).scores
    ).all()
