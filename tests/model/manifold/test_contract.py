"""A manifold model is independent of batching, exact across a restore, and bounded in memory."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from benchmarks.manifold_data import make_shape
from stream_pca import (
    InvalidInputError,
    InvalidOptionsError,
    Projection,
    StreamingManifold,
    StreamingPCA,
)
from stream_pca.model.options import build_options
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.serialization import state_format

VARIANTS = {
    "laplacian": {},
    "isomap": {"method": "isomap", "standardize": True, "n_neighbors": 8},
    "lle": {"method": "lle", "refit_every": 70},
    "half_life": {"half_life": 120, "standardize": True},
    "learn normal": {"learn": "normal", "confidence": 0.95},
    "learn baseline": {"learn": "baseline"},
    "timed baseline": {"baseline": "200s", "learn": "normal"},
    "lags": {"lags": 1, "difference": True},
}
ROW_COUNT = 600
ROWS, _ = make_shape("S-curve", ROW_COUNT, 0, n_features=6)
ROWS[400:430, 4] += 30 * (np.arange(30) % 2 + 1)
ROWS[[0, 41, 200, 460], [1, 2, 0, 5]] = -9999
ROWS[250, :5] = np.nan
ROWS.flags.writeable = False
TIMES = 1.7e9 + np.arange(ROW_COUNT)


def create_model(**options):
    defaults = {"n_landmarks": 40, "baseline": 150, "alarm_run": 3, "missing": -9999}
    return StreamingManifold(**defaults | options)


def process_batches(model, size, after_batch=lambda model: model):
    outputs, alarms = [], []
    for start in range(0, ROW_COUNT, size):
        results = model.update_many(ROWS[start : start + size], TIMES[start : start + size])
        columns = results.scores, results.t2, results.spe, results.anomaly_score, results.filled
        outputs.append(np.column_stack([*columns, results.version]))
        alarms += [alarm._replace(row=start + alarm.row) for alarm in results.alarms]
        model = after_batch(model)
    return np.vstack(outputs), alarms, model.to_bytes()


def solve_and_restore(model):
    model.snapshot()
    return StreamingManifold.from_bytes(model.to_bytes())


@pytest.fixture(params=VARIANTS)
def options(request):
    return VARIANTS[request.param]


@pytest.mark.parametrize(("size", "after_batch"), [(1, lambda m: m), (47, solve_and_restore)])
def test_results_are_independent_of_batching_and_restores(options, size, after_batch):
    expected, *expected_rest = process_batches(create_model(**options), ROW_COUNT)
    actual, *actual_rest = process_batches(create_model(**options), size, after_batch)
    assert np.isfinite(expected[260:]).all()
    assert expected_rest[0]
    assert_array_equal(actual, expected)
    assert actual_rest == expected_rest


def test_partial_fit_and_residuals_agree_with_update_many(options):
    scored, unscored = create_model(**options), create_model(**options)
    results = scored.update_many(ROWS, TIMES, residuals=True)
    assert np.sum(results.residuals**2, axis=1) == pytest.approx(results.spe, nan_ok=True)
    unscored.partial_fit(ROWS, times=TIMES)
    assert unscored.snapshot().to_json() == scored.snapshot().to_json()


def test_exported_pinned_and_frozen_models_score_alike(options):
    model = create_model(**options).partial_fit(ROWS, times=TIMES)
    projection, expected = model.snapshot(), model.transform(ROWS)
    for copy in (
        Projection.from_json(projection.to_json()),
        Projection.from_npz(projection.to_npz()),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_array_equal(copy.transform(ROWS), expected)
    pinned = PCAModel.from_projection(projection, projection.options)
    batch, _ = PCAModel.from_bytes(pinned.to_bytes()).score_rows(ROWS, np.empty(0, np.int64))
    assert_array_equal(batch.get_padded_scores(2), expected)
    frozen = model.freeze().update_many(ROWS, TIMES)
    assert_array_equal(frozen.scores[2:], expected[2:])
    assert frozen.spe[2:] == pytest.approx(model.compute_distances(ROWS)[2:] ** 2, nan_ok=True)
    assert set(frozen.version) == {projection.version}


def test_score_after_a_refit_is_that_of_its_version():
    model = create_model().partial_fit(ROWS[:150])
    projection, result = model.snapshot(), model.update(ROWS[150])
    assert result.version == projection.version == 150
    assert_array_equal(result.scores, projection.transform(ROWS[150:151])[0])


def test_memory_is_bounded():
    model = create_model()
    bound = PCAModel.estimate_bytes(build_options({"manifold": "lle", "n_landmarks": 40}), 6)
    for seed in range(3):
        model.partial_fit(make_shape("S-curve", 20_000, seed, n_features=6)[0])
        assert len(model.landmarks_) <= 40
        assert len(model.to_bytes()) < bound


def test_set_thresholds_changes_the_limit():
    model = create_model().partial_fit(ROWS[:150])
    limit = model.limits_.spe
    assert model.set_thresholds(confidence=0.9999).limits_.spe > limit
    assert model.limits_.t2 is None


def test_scikit_learn_interface():
    table = pd.DataFrame(ROWS, columns=list("abcdef"))
    model = clone(create_model(method="lle")).set_output(transform="pandas").fit(table)
    embedded = model.transform(table[list("fedcba")])
    assert list(embedded) == ["streamingmanifold0", "streamingmanifold1"]
    assert_array_equal(embedded, model.transform(table))
    with pytest.raises(InvalidOptionsError, match="method changed after learning began"):
        model.set_params(method="isomap").partial_fit(table)


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "center": False, "whiten": True, "update_every": 2, "window": 100, "limits": "textbook",
        "detector": "dynamic", "robust": True, "sign_anchor": "0", "stable_basis": True,
        "kernel": "rbf", "n_components": 0.9, "half_life": "1h", "n_landmarks": 5000,
    }.items(),
)  # fmt: skip
def test_unsupported_option_is_rejected_by_name(name, value):
    with pytest.raises(InvalidOptionsError, match=name):
        build_options({"manifold": "isomap", name: value})


def test_unsupported_operations_are_rejected():
    model = create_model().fit(ROWS)
    with pytest.raises(InvalidOptionsError, match="n_landmarks has no effect unless manifold"):
        build_options({"n_landmarks": 100})
    with pytest.raises(InvalidOptionsError, match="method must be one of"):
        create_model(method="umap").fit(ROWS)
    with pytest.raises(InvalidOptionsError, match="sample_weight"):
        create_model().fit(ROWS, sample_weight=2)
    with pytest.raises(InvalidOptionsError, match="manifold set has no affine map"):
        model.snapshot().affine()
    with pytest.raises(InvalidInputError, match=r"use StreamingManifold\.from_bytes"):
        StreamingPCA.from_bytes(model.to_bytes())


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("landmark_neighbors", [[40] * 6] * 40),
        ("landmark_neighbors", [[0.5]]),
        ("landmark_neighbors", []),
        ("landmarks", [[0.0] * 6]),
        ("landmark_coordinates", None),
        ("explained_variance", [1.0]),
        ("manifold", {"method": "umap", "n_graph_components": 1}),
        ("manifold", None),
    ],
)
def test_malformed_message_is_rejected(key, value):
    message = json.loads(create_model().fit(ROWS).snapshot().to_json())
    with pytest.raises(InvalidInputError, match="malformed"):
        Projection.from_dict(message | {key: value})


@pytest.mark.parametrize("name", ["n_landmarks", "n_held_out", "neighbors", "columns", "scale"])
def test_corrupt_state_is_rejected(name):
    settings, sections = state_format.unpack(create_model().fit(ROWS).to_bytes())
    state = sections["manifold"]
    if name in state.scalars:
        state = state._replace(scalars={**state.scalars, name: 41})
    else:
        state.arrays[name] = state.arrays[name] + 40 if name == "neighbors" else np.zeros(2)
    with pytest.raises(InvalidInputError):
        StreamingManifold.from_bytes(state_format.pack(settings, sections | {"manifold": state}))
