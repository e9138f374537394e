"""Compatibility with scikit-learn and pandas."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from stream_pca import StreamingPCA
from tests.model.samples import assert_close, correlated

TABLE = pd.DataFrame(correlated(200, 3), columns=["a", "b", "c"], index=range(1000, 1200))


@pytest.mark.filterwarnings("ignore:.*does not inherit from", "ignore:Skipping check")
@pytest.mark.parametrize(
    "model",
    [
        StreamingPCA(),
        StreamingPCA(2, standardize=True, whiten=True, half_life=100),
        StreamingPCA(2, kernel="rbf", kernel_features=16),
    ],
    ids=repr,
)
def test_estimator_checks(model):
    estimator_checks.check_estimator(model)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_feature_name_and_output_container_checks(check):
    check("StreamingPCA", StreamingPCA(2))


@pytest.mark.parametrize("whiten", [False, True])
def test_results_match_scikit_learn_pca(whiten):
    actual, expected = StreamingPCA(2, whiten=whiten).fit(TABLE), PCA(2, whiten=whiten).fit(TABLE)
    scores = actual.transform(TABLE)
    assert_close(np.abs(scores), np.abs(expected.transform(TABLE)))
    assert_close(actual.explained_variance_ratio_, expected.explained_variance_ratio_)
    assert_close(
        actual.inverse_transform(scores), expected.inverse_transform(expected.transform(TABLE))
    )


@pytest.mark.parametrize("n_components", [1, 3, 0.9, None])
@pytest.mark.parametrize("shape", [(200, 6), (8, 12)])
def test_likelihood_and_spectrum_match_scikit_learn_pca(n_components, shape):
    rows, held_out = correlated(*shape), correlated(20, shape[1], seed=1)
    actual, expected = StreamingPCA(n_components).fit(rows), PCA(n_components).fit(rows)
    assert actual.n_components_ == expected.n_components_
    assert actual.n_components is n_components
    assert_allclose(actual.singular_values_, expected.singular_values_, atol=1e-6)
    assert_close(actual.noise_variance_, expected.noise_variance_)
    if actual.n_components_ < len(rows):  # otherwise the covariance is singular
        assert_close(actual.score_samples(held_out), expected.score_samples(held_out))
        assert_close(actual.score(held_out), expected.score(held_out))


@pytest.mark.parametrize(
    "options", [{"whiten": True}, {"stable_basis": True}, {"standardize": True}, {"lags": 1}]
)
def test_log_likelihood_is_that_of_the_analysed_rows(options):
    analysed = TABLE.shift([0, 1]).dropna() if "lags" in options else TABLE
    analysed = analysed / analysed.std() if "standardize" in options else analysed
    model, expected = StreamingPCA(2, **options).fit(TABLE), PCA(2).fit(analysed)
    assert_close(model.score_samples(TABLE)[-len(analysed) :], expected.score_samples(analysed))
    assert_close(model.score(TABLE), expected.score(analysed))


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 3), ({"lags": 1}, 6), ({"lags": 1, "window": 5}, 4)]
)
def test_n_components_none_is_independent_of_the_first_batch(options, expected):
    model = StreamingPCA(None, **options).partial_fit(TABLE[:1])
    assert model.update_many(TABLE[1:]).scores.shape == (199, expected)


def test_grid_search_over_a_pipeline_with_dataframe_output():
    labels = PCA(3).fit_transform(TABLE)[:, 2] > 0
    pipeline = make_pipeline(StandardScaler(), StreamingPCA(whiten=True), LogisticRegression())
    pipeline.set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"streamingpca__n_components": np.arange(1, 4)}, cv=2)
    best = search.fit(TABLE, labels).best_estimator_
    assert best[1].n_components_ == 3
    assert best[1].feature_names_in_.tolist() == ["a", "b", "c"]
    scores = best[:-1].transform(TABLE)
    assert scores.columns.tolist() == ["streamingpca0", "streamingpca1", "streamingpca2"]
    assert scores.index.equals(TABLE.index)


def test_clone_copies_options_but_not_state():
    copy = clone(StreamingPCA(2, missing=[-1], lags=1).fit(TABLE))
    assert repr(copy) == "StreamingPCA(n_components=2, missing=[-1], lags=1)"
    with pytest.raises(NotFittedError):
        copy.transform(TABLE)


def test_columns_are_matched_by_name():
    model, unnamed = StreamingPCA(2).fit(TABLE), StreamingPCA(2).fit(TABLE.to_numpy())
    shuffled = TABLE[["c", "a", "b"]]
    assert_close(model.transform(shuffled), unnamed.transform(TABLE))
    assert_close(model.update_many(shuffled).scores, unnamed.update_many(TABLE).scores)
    assert_close(model.update(shuffled.iloc[0]).scores, unnamed.update(TABLE.iloc[0].values).scores)
    assert_close(model.update({"c": 3, "a": 1}).scores, unnamed.update([1, None, 3]).scores)
    assert StreamingPCA.from_bytes(model.to_bytes()).feature_names_in_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"unknown \['z'\], absent \['b'\]"):
        model.partial_fit(TABLE.rename(columns={"b": "z"}))
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        model.partial_fit(TABLE[["a", "a", "b"]])


def test_nullable_columns_are_imputed():
    table = TABLE.round().convert_dtypes()
    table.iloc[100, 1] = pd.NA
    assert np.flatnonzero(StreamingPCA(2).update_many(table).filled).tolist() == [100]


@pytest.mark.parametrize("label", ["pump 1", pd.Timestamp("2024-01-01")])
def test_non_numeric_column_error_names_the_column(label):
    with pytest.raises(ValueError, match="column 'label' is not numeric"):
        StreamingPCA(2).fit(TABLE.assign(label=label))


def test_library_imports_neither_scikit_learn_nor_pandas_nor_faust():
    program = """
import sys
from stream_pca import Projection
message = dict(mean=[0, 0], scale=[1, 1], components=[[0.6, 0.8]], n_observations=9)
message |= dict(explained_variance=[2], explained_variance_ratio=[0.9])
Projection.from_dict(message).transform([[1, None]])
assert not {"numba", "scipy"} & sys.modules.keys()
from stream_pca import StreamingPCA
model = StreamingPCA(1)
assert not hasattr(model, "components_")
model.fit([[1, 2], [2, 1], [3, 3]]).transform([[1, 1]])
assert not {"sklearn", "pandas", "faust"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
