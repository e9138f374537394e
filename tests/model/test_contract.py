"""Invariants that hold for every option of the estimator."""

import copy
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_pca import Projection, StreamingPCA
from stream_pca.model import constants
from stream_pca.model.model_file import read_model
from stream_pca.model.options import (
    DEFAULTS,
    MANIFOLD_OPTIONS,
    build_options,
    get_order_dependent_options,
)
from stream_pca.model.pca_model import PCAModel
from tests.model.samples import assert_close, correlated

KERNEL_RBF = {"kernel": "rbf", "gamma": 0.02, "kernel_features": 24}
VARIANTS = {
    "plain": {},
    "solver": {"solver": "covariance"},  # tests/model/low_rank has the other solver's contract
    "share": {"n_components": 0.9},
    "all components": {"n_components": 6},
    "standardize": {"standardize": True},
    "uncentred": {"center": False},
    "whiten": {"whiten": True},
    "update_every": {"update_every": 7},
    "half_life in rows": {"half_life": 80},
    "half_life in time": {"half_life": "80s"},
    "window": {"window": 90},
    "learn normal": {"learn": "normal", "confidence": 0.95, "alarm_run": 3},
    "dynamic": {"detector": "dynamic", "learn": "normal", "clear_run": 5},
    "learn baseline": {"learn": "baseline", "limits": "textbook"},
    "missing": {"missing": (-9999.0,)},
    "add_features": {"add_features": True},
    "robust": {"robust": True},
    "sign_anchor": {"sign_anchor": "2"},
    "stable_basis": {"stable_basis": True},
    "difference": {"difference": True},
    "log_returns": {"log_returns": True, "missing": (0.0,)},
    "lags": {"lags": 2, "alarm_run": 3},
    "rbf": KERNEL_RBF,
    "poly": {"kernel": "poly", "degree": 2, "coef0": 2.0, "gamma": 0.001},
    "lagged kernel": {**KERNEL_RBF, "difference": True, "lags": 1},
    "analyst": {"log_returns": True, "half_life": "60s", "standardize": True, "whiten": True},
    "engineer": {"window": 200, "standardize": True, "robust": True, "learn": "normal"},
}
ROW_COUNT = 400
TIMES = 1.7e9 + np.cumsum(np.random.default_rng(1).uniform(-0.5, 2.5, ROW_COUNT))


@pytest.fixture(params=VARIANTS)
def options(request):
    return {"n_components": 2, "baseline": 150} | VARIANTS[request.param]


@pytest.fixture
def rows(options):
    """Rows with a transient fault and, unless the model has a kernel, a few missing values."""
    rows = correlated(ROW_COUNT)
    rows[300:330, 4] += 30 * (np.arange(30) % 2 + 1)
    if "kernel" not in options:
        rows[[40, 41, 200, 360], [1, 2, 0, 5]] = options.get("missing", np.nan)
    rows.flags.writeable = False
    return rows


def process_batches(model, rows, boundaries, after_batch=lambda model: model):
    """Process batches that end at `boundaries`. Return the outputs, the alarms and the model."""
    outputs, alarms = [], []
    for start, stop in itertools.pairwise([0, *boundaries, len(rows)]):
        results = model.update_many(rows[start:stop], TIMES[start:stop])
        scores = np.full((len(results), 6), np.nan)
        scores[:, : results.scores.shape[1]] = results.scores
        outputs.append(
            np.column_stack([scores, results.t2, results.spe, results.outlier, results.filled])
        )
        alarms += [alarm._replace(row=start + alarm.row) for alarm in results.alarms]
        model = after_batch(model)
    return np.vstack(outputs), alarms, model


def assert_same_model(first, second):
    for name in "mean_", "scale_", "components_", "explained_variance_":
        assert_close(getattr(first, name), getattr(second, name))
    assert first.n_samples_seen_ == second.n_samples_seen_
    assert_close(np.array(first.limits_, float), np.array(second.limits_, float))


def test_every_option_is_covered():
    assert set().union(*VARIANTS.values(), ["baseline"], MANIFOLD_OPTIONS) == DEFAULTS.keys()


@pytest.mark.parametrize("size", [1, 50, 173])
def test_results_are_independent_of_batch_size(options, rows, size):
    expected, alarms, unsplit = process_batches(StreamingPCA(**options), rows, [])
    actual, split_alarms, split = process_batches(
        StreamingPCA(**options), rows, range(size, ROW_COUNT, size)
    )
    assert np.isfinite(expected[20:, [0, 6, 7]]).all()
    assert_close(actual, expected)
    assert [alarm[:3] for alarm in split_alarms] == [alarm[:3] for alarm in alarms]
    assert_same_model(split, unsplit)


def test_update_and_partial_fit_agree_with_update_many(options, rows):
    many, single, unscored = (StreamingPCA(**options) for _ in range(3))
    expected = many.update_many(rows, TIMES)
    for index, row in enumerate(rows):
        result = single.update(row, TIMES[index])
        assert result.outlier == (expected.outlier[index] if expected.judged[index] else None)
        if result.scores is None:
            assert np.isnan(expected.scores[index]).all()
            assert result.t2 is result.spe is None
        else:
            assert_close(result.scores, expected.scores[index, : len(result.scores)])
            assert_close([result.t2, result.spe], [expected.t2[index], expected.spe[index]])
            assert result.filled == expected.filled[index]
    for part in slice(0, 7), slice(7, 250), slice(250, ROW_COUNT):
        unscored.partial_fit(rows[part], times=TIMES[part])
    assert_same_model(single, many)
    assert_same_model(unscored, many)
    later = correlated(30, seed=5), TIMES[-1] + np.arange(30)
    assert_close(unscored.update_many(*later).scores, many.update_many(*later).scores)


def test_residuals_sum_to_spe_and_do_not_change_the_results(options, rows):
    model, reference = StreamingPCA(**options), StreamingPCA(**options)
    results = model.update_many(rows, TIMES, residuals=True)
    expected = reference.update_many(rows, TIMES)
    assert expected.residuals is None
    assert results.residuals.shape == (ROW_COUNT, len(model.mean_))
    assert_close(np.sum(results.residuals**2, axis=1), expected.spe)
    assert_array_equal(results.scores, expected.scores)
    assert model.to_bytes() == reference.to_bytes()


def test_restored_model_continues_exactly(options, rows):
    def round_trip_state(model):
        return StreamingPCA.from_bytes(model.to_bytes())

    boundaries = [1, 2, 3, 41, 149, 150, 151, 305, 320]
    expected, alarms, original = process_batches(StreamingPCA(**options), rows, boundaries)
    actual, later_alarms, model = process_batches(
        StreamingPCA(**options), rows, boundaries, round_trip_state
    )
    assert_array_equal(actual, expected)
    assert later_alarms == alarms
    assert model.get_params() == original.get_params()
    assert model.to_bytes() == original.to_bytes()


def test_read_only_methods_do_not_change_state(options, rows):
    def call_read_only_methods(model):
        model.snapshot().to_json()
        model.transform(rows[35:45])
        model.get_covariance()[:] = 0
        model.to_bytes()
        return model

    boundaries = range(5, ROW_COUNT, 37)
    expected, _, unread = process_batches(StreamingPCA(**options), rows, boundaries)
    actual, _, model = process_batches(
        StreamingPCA(**options), rows, boundaries, call_read_only_methods
    )
    assert_array_equal(actual, expected)
    assert model.to_bytes() == unread.to_bytes()
    assert_same_model(model, unread)


def test_memory_is_bounded(options, rows):
    model = StreamingPCA(**options).partial_fit(rows, times=TIMES)
    early = len(model.to_bytes())
    model.update_many(correlated(5000, seed=2), TIMES[-1] + np.arange(5000))
    assert len(model.to_bytes()) <= early
    header_bytes = 2000
    assert early <= PCAModel.estimate_bytes(build_options(options), 6) + header_bytes


def test_inputs_are_not_modified_or_retained(options, rows):
    writable_rows, times = rows.copy(), TIMES.copy()
    model = StreamingPCA(**options).partial_fit(writable_rows, times=times)
    model.update_many(writable_rows, times)
    model.update(writable_rows[200], times[-1])
    model.transform(writable_rows)
    assert_array_equal(writable_rows, rows)
    assert_array_equal(times, TIMES)
    state = model.to_bytes()
    writable_rows[:] = 1
    assert model.to_bytes() == state


@pytest.mark.parametrize("value", [np.inf, 1e200])
def test_rejected_row_preserves_state(options, rows, value):
    model = StreamingPCA(**options).partial_fit(rows[:250], times=TIMES[:250])
    state, batch = model.to_bytes(), rows[250:260].copy()
    batch[7, 1:] = value
    with pytest.raises(ValueError, match="row 7 is rejected"):
        model.update_many(batch, TIMES[250:260])
    with pytest.raises(ValueError, match="row 7 is rejected"):
        model.partial_fit(batch, times=TIMES[250:260])
    with pytest.raises(ValueError, match="row 7 is rejected"):
        model.transform(batch)
    with pytest.raises(ValueError, match="rejected"):
        model.update(batch[7], TIMES[257])
    assert model.to_bytes() == state


def test_mostly_missing_row_is_skipped_and_preserves_state(options, rows):
    model = StreamingPCA(**options).partial_fit(rows[:250], times=TIMES[:250])
    state, batch = model.to_bytes(), rows[250:251].copy()
    batch[0, 1:] = np.nan
    assert model.update_many(batch, TIMES[250:251]).skipped.all()
    assert model.update(batch[0], TIMES[250]).skipped
    assert model.partial_fit(batch, times=TIMES[250:251]).n_samples_skipped_ == 3
    # The rows were counted as gaps, which the next complete row ends.
    for each in model, (expected := StreamingPCA.from_bytes(state)):
        each.partial_fit(rows[250:252], times=TIMES[250:252])
    state = expected.to_bytes()
    assert model.to_bytes() == state
    assert model.update(batch[0] * np.nan, TIMES[252]).skipped
    # The dynamic detector counts the row towards its `missing` alarm.
    assert (model.to_bytes() == state) == (model.detector == "pca")


def score_rows(model, rows, times):
    return model.score_rows(rows, np.rint(times * 1000).astype(np.int64))[0].matrix


def test_rejected_rows_do_not_affect_other_rows(options, rows):
    clean, with_rejections = (PCAModel(build_options(options), 6) for _ in range(2))
    indices = [0, 1, 100, 100, 310]
    expected = score_rows(clean, rows.copy(), TIMES)
    actual = score_rows(
        with_rejections,
        np.insert(rows, indices, 1e200, axis=0),
        np.insert(TIMES, indices, TIMES[0]),
    )
    accepted = actual[:, constants.STATUS] == constants.ACCEPTED
    assert actual[~accepted, constants.STATUS].tolist() == [constants.TOO_LARGE] * 5
    assert_close(actual[accepted, : constants.SCORES], expected[:, : constants.SCORES])
    assert_close(with_rejections.snapshot().components, clean.snapshot().components)


def test_serialized_projections_match_the_frozen_model(options, rows):
    model = StreamingPCA(**options).partial_fit(rows[:280], times=TIMES[:280]).freeze()
    projection, n_samples_seen = model.snapshot(), model.n_samples_seen_
    frozen = model.update_many(rows[280:], TIMES[280:])
    complete = frozen.filled == 0
    assert model.n_samples_seen_ == n_samples_seen
    for candidate in (
        projection,
        Projection.from_json(projection.to_json()),
        read_model(projection.to_npz()),
        copy.deepcopy(projection),
    ):
        assert candidate.to_json() == projection.to_json()
        # The rows before 350 have no missing values, so they skip imputation.
        assert_close(candidate.transform(rows[270:350])[10:], frozen.scores[:70])
        assert_close(candidate.transform(rows[270:])[10:][complete], frozen.scores[complete])


def test_pinned_copy_scores_the_next_row_and_survives_a_restore(options, rows):
    rows = rows.copy()
    model = PCAModel(build_options(options), 6)
    score_rows(model, rows[:280], TIMES[:280])
    projection, pinned = model.snapshot(), model.create_pinned_copy()
    score_rows(model, rows[280:], TIMES[280:])
    first = score_rows(pinned, rows[280:310], TIMES[280:310])
    restored = PCAModel.from_bytes(pinned.to_bytes())
    assert restored.is_alarm_raised == pinned.is_alarm_raised
    matrix = np.vstack([first, score_rows(restored, rows[310:], TIMES[310:])])
    k = len(projection.components)
    assert (matrix[:, constants.N_SCORES] == k).all()
    assert_close(matrix[:, constants.SCORES :][:, :k], projection.transform(rows[270:])[10:])
    assert restored.snapshot().to_json() == projection.to_json()


def test_merge_is_exact_or_names_the_order_dependent_option(options):
    rows = correlated(ROW_COUNT)
    first, second, unsplit = (
        StreamingPCA(**options).partial_fit(rows[part], times=TIMES[part])
        for part in (slice(0, 170), slice(170, ROW_COUNT), slice(0, ROW_COUNT))
    )
    if order_dependent := get_order_dependent_options(build_options(options)):
        with pytest.raises(ValueError, match=order_dependent[0]):
            first.merge(second)
        return
    state = second.to_bytes()
    first.merge(second)
    assert second.to_bytes() == state
    assert first.n_samples_seen_ == ROW_COUNT
    assert_close(first.get_covariance(), unsplit.get_covariance())
    assert_close(np.abs(first.transform(rows)), np.abs(unsplit.transform(rows)))
