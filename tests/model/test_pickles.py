"""Pickles of the estimator. Release 0.1.0 wrote `fixtures/pickle-1`, with its own results."""

import copy
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca import InvalidOptionsError, StreamingPCA
from tests.project import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "pickle-1"
# From a formula, because NumPy's generators may change. The stored models learned the first 100.
ROWS = 5 + np.sin(np.arange(120.0)[:, None] ** 2 * [0.3, 0.7, 1.1]).cumsum(axis=1)


def load_fixture(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def list_project_modules(data):
    strings = (value for _, value, _ in pickletools.genops(data) if isinstance(value, str))
    return [value for value in strings if value.startswith("stream_pca")]


@pytest.mark.parametrize("convert", [lambda model: model, round_trip, copy.copy])
@pytest.mark.parametrize("name", ["named", "unfitted", "frozen", "set_output"])
def test_released_pickle_continues_like_the_release(name, convert):
    model = convert(load_fixture(name))
    assert repr(model) == (
        "StreamingPCA(n_components=2, standardize=True, baseline=60, alarm_run=10, missing=[-1])"
    )
    results = model.update_many(ROWS[100:])
    actual = np.column_stack([results.scores, results.t2, results.spe, results.outlier])
    with np.load(FIXTURES / "results.npz") as expected:
        assert_allclose(actual, expected[name], rtol=1e-8)  # allows for another CPU and BLAS
    assert len(model.update(ROWS[0]).scores) == 2
    assert model.frozen_ == (name == "frozen")
    assert isinstance(model.transform(ROWS), pd.DataFrame) == (name == "set_output")
    has_names = name in ("named", "set_output")
    assert list(getattr(model, "feature_names_in_", [])) == ["temp", "flow", "level"] * has_names


def test_changed_option_is_still_pending_after_unpickling():
    for model in load_fixture("changed_option"), round_trip(load_fixture("changed_option")):
        with pytest.raises(InvalidOptionsError, match="n_components changed"):
            model.update(ROWS[0])
        assert model.fit(ROWS).n_components_ == 1


def test_pickle_holds_the_public_class_and_the_state_bytes():
    model = StreamingPCA(None, kernel="rbf", kernel_features=12).fit(ROWS)
    data = pickle.dumps(model)
    assert list_project_modules(data) == ["stream_pca.model.estimator"]
    assert model.to_bytes() in data
    assert pickle.loads(data).n_components is None


def test_projection_pickle_holds_only_the_public_class():
    projection = StreamingPCA(2, lags=1).fit(ROWS).snapshot()
    assert list_project_modules(pickle.dumps(projection)) == ["stream_pca.model.projection"]
    assert_array_equal(round_trip(projection).transform(ROWS), projection.transform(ROWS))
