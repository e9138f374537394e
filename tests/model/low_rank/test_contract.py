"""Invariants that hold for every option of the low-rank solver, on dense and sparse rows."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from stream_pca import Projection, StreamingPCA
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.options import DEFAULTS, MANIFOLD_OPTIONS, build_options
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.serialization import state_format
from tests.sparse_samples import make_documents, shuffle_rows

VARIANTS = {
    "plain": {},
    "uncentred": {"center": False},
    "whiten": {"whiten": True, "sign_anchor": "2"},
    "half_life in rows": {"half_life": 80},
    "half_life in time": {"half_life": "80s", "baseline": "150s"},
    "learn normal": {"learn": "normal", "confidence": 0.95, "clear_run": 2},
    "learn baseline": {"learn": "baseline", "detector": "dynamic"},
    "missing": {"missing": (-9999.0,)},
}
REJECTED = {
    "standardize": True, "update_every": 5, "window": 50, "limits": "textbook", "robust": True,
    "stable_basis": True, "difference": True, "log_returns": True, "lags": 1, "kernel": "rbf",
    "n_components": 0.9, "missing": 0, "gamma": 1.0, "degree": 2, "coef0": 2.0,
    "kernel_features": 20, "add_features": True,
}  # fmt: skip
ROW_COUNT, WIDTH = 400, 120
TIMES = 1.7e9 + np.cumsum(np.random.default_rng(1).uniform(-0.5, 2.5, ROW_COUNT))


@pytest.fixture(params=VARIANTS)
def options(request):
    defaults = {"n_components": 3, "solver": "low_rank", "baseline": 150, "alarm_run": 3}
    return defaults | VARIANTS[request.param]


@pytest.fixture(params=["mostly zeros", "no zeros"])
def rows(request, options):
    """Rows with a transient fault in feature 4, and a few missing values."""
    rows = shuffle_rows(make_documents(ROW_COUNT, WIDTH)).toarray()
    if request.param == "no zeros":
        rows += 1000 + np.random.default_rng(2).normal(size=rows.shape) / 10
    rows[300:305, 4] += 30
    rows[[0, 41, 200, 360], [1, 2, 0, 5]] = options.get("missing", np.nan)
    rows.flags.writeable = False
    return rows


def process_batches(options, rows, boundaries=(), after_batch=lambda model: model):
    model, outputs, alarms = StreamingPCA(**options), [], []
    for start, stop in itertools.pairwise([0, *boundaries, ROW_COUNT]):
        results = model.update_many(rows[start:stop], TIMES[start:stop])
        scores = np.full((len(results), 3), np.nan)
        scores[:, : results.scores.shape[1]] = results.scores
        outputs.append(np.column_stack([scores, results.t2, results.spe, results.anomaly_score]))
        alarms += [alarm._replace(row=start + alarm.row) for alarm in results.alarms]
        model = after_batch(model)
    return np.vstack(outputs), alarms, model


def test_every_option_is_supported_or_rejected():
    covered = set().union(*VARIANTS.values(), REJECTED, ["solver", "alarm_run"], MANIFOLD_OPTIONS)
    assert covered == DEFAULTS.keys()


@pytest.mark.parametrize("name", REJECTED)
@pytest.mark.parametrize(("solver", "width"), [("low_rank", 5), ("auto", 4097)])
def test_unsupported_option_is_rejected_by_name(name, solver, width):
    model = StreamingPCA(**{"n_components": 2, "solver": solver, name: REJECTED[name]})
    with pytest.raises(InvalidOptionsError, match=name):
        model.fit(np.ones((3, width)))


def test_results_are_independent_of_batching_storage_restores_and_reads(options, rows):
    def read_and_restore(model):
        model.snapshot().to_json()
        model.transform(rows[35:45])
        return StreamingPCA.from_bytes(model.to_bytes())

    expected, alarms, original = process_batches(options, rows)
    assert np.isfinite(expected[4:, :5]).all()
    assert np.isfinite(expected[200:]).all()
    fault = next(alarm for alarm in alarms if 300 <= alarm.row < 305)
    assert fault.features[0].feature == "x4"
    for variant in (
        (rows, range(1, ROW_COUNT)),
        (sparse.csr_array(rows), range(37, ROW_COUNT, 37)),
        (rows, [1, 2, 3, 41, 149, 150, 151, 302, 320], read_and_restore),
    ):
        actual, actual_alarms, model = process_batches(options, *variant)
        assert_array_equal(actual, expected)
        assert actual_alarms == alarms
        assert model.to_bytes() == original.to_bytes()


def test_partial_fit_and_update_agree_with_update_many(options, rows):
    many, single, unscored = (StreamingPCA(**options) for _ in range(3))
    expected = many.update_many(rows, TIMES, residuals=True)
    assert_allclose(
        np.sum(expected.residuals**2, axis=1),
        expected.spe,
        rtol=1e-4,
        atol=20 * (not options.get("center", True)),
    )
    sparse_rows = sparse.csr_array(rows)
    results = [single.update(sparse_rows[[index]], TIMES[index]) for index in range(ROW_COUNT)]
    assert_array_equal([result.t2 for result in results[4:]], expected.t2[4:])
    unscored.partial_fit(rows[:7], times=TIMES[:7]).partial_fit(sparse_rows[7:], times=TIMES[7:])
    assert unscored.snapshot().to_json() == many.snapshot().to_json() == single.snapshot().to_json()


def test_frozen_pinned_and_exported_models_agree(options, rows):
    model = StreamingPCA(**options).partial_fit(rows[:280], times=TIMES[:280]).freeze()
    projection, later = model.snapshot(), rows[280:]
    expected = projection.transform(later)
    tolerance = {"atol": 1e-6 * np.abs(expected).max() * (100 if not model.center else 1)}
    assert_allclose(model.update_many(later, TIMES[280:]).scores, expected, **tolerance)
    assert_allclose(projection.components @ projection.components.T, np.eye(3), atol=1e-12)
    assert projection.to_dict()["exact"] is False
    for copy in (
        Projection.from_json(projection.to_json()),
        Projection.from_npz(projection.to_npz()),
    ):
        assert copy.to_json() == projection.to_json()
        assert_allclose(copy.transform(sparse.csc_matrix(later)), expected, **tolerance)
        assert_allclose(
            copy.score_samples(sparse.coo_array(later)), projection.score_samples(later), rtol=1e-6
        )
        pinned = PCAModel.from_bytes(PCAModel.from_projection(copy, copy.options).to_bytes())
        batch, _ = pinned.score_rows(later, np.zeros(0, np.int64))
        assert_allclose(batch.scores, expected, atol=1e-9)


def test_rejected_and_skipped_rows_preserve_state(options, rows):
    model = StreamingPCA(**options).partial_fit(rows[:250], times=TIMES[:250])
    state, batch = model.to_bytes(), rows[250:260].copy()
    batch[7, 1] = 1e200
    for table in batch, sparse.csr_array(batch):
        with pytest.raises(InvalidInputError, match="row 7 is rejected"):
            model.partial_fit(table, times=TIMES[250:260])
    with pytest.raises(InvalidInputError, match="rejected"):
        model.update(batch[7], TIMES[257])
    batch[:, 50:] = batch[7, 1] = np.nan
    assert model.update_many(sparse.csr_array(batch), TIMES[250:260]).skipped.all()
    assert np.isnan(model.transform(sparse.csr_array(batch))).all()
    assert model.to_bytes() == state


def test_memory_is_bounded():
    options = {"n_components": 3, "solver": "low_rank"}
    model, rows = StreamingPCA(**options), np.random.default_rng(0).normal(size=(700, WIDTH))
    sizes = [len(model.partial_fit(rows).to_bytes()) for _ in range(20)]
    assert max(sizes) <= PCAModel.estimate_bytes(build_options(options), WIDTH) < 1.1e6


@pytest.mark.parametrize(
    ("name", "value"),
    [("pending_indices", WIDTH), ("pending_indptr", 10**9), ("basis", np.nan), ("values", -1)],
)
def test_corrupt_state_is_rejected(name, value):
    model = StreamingPCA(3, solver="low_rank").fit(make_documents(50, WIDTH))
    settings, sections = state_format.unpack(bytearray(model.to_bytes()))
    sections["low_rank"].arrays[name][-1] = value
    with pytest.raises(InvalidInputError, match=name):
        StreamingPCA.from_bytes(state_format.pack(settings, sections))
