"""Options, input validation, event times and lifecycle methods of the estimator."""

import doctest
import inspect
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from stream_pca import Projection, StreamingPCA
from stream_pca.errors import InvalidInputError, InvalidOptionsError, StreamPCAError
from stream_pca.model import estimator
from stream_pca.model.options import DEFAULTS, MANIFOLD_OPTIONS, ModelOptions
from stream_pca.model.pca_model import PCAModel
from tests.model.samples import assert_close, assert_is_batch_pca, correlated

ROWS = correlated(200)


@pytest.mark.parametrize("public_class", [StreamingPCA, Projection])
def test_public_method_signatures_are_introspectable(public_class):
    methods = dict(inspect.getmembers(public_class, inspect.isfunction))
    assert all(inspect.signature(method).parameters for method in methods.values())
    assert "transform" in methods


def test_constructor_and_docstring_cover_every_option():
    parameters = inspect.signature(StreamingPCA).parameters
    expected = {name: value for name, value in DEFAULTS.items() if name not in MANIFOLD_OPTIONS}
    assert {name: parameter.default for name, parameter in parameters.items()} == expected
    section = inspect.getdoc(StreamingPCA).partition("Parameters\n---")[2].partition("\n\n")[0]
    assert re.findall(r"^(\w+) : .+\n    \S", section, re.MULTILINE) == list(parameters)


def test_every_public_method_and_attribute_is_documented():
    section = inspect.getdoc(StreamingPCA).partition("Attributes\n---")[2].partition("\n\n")[0]
    names = [name for name in dir(StreamingPCA) if name[0] != "_" and name not in DEFAULTS]
    assert [name for name in names if not getattr(StreamingPCA, name).__doc__] == []
    attributes = {name for name in names if name.endswith("_")}
    assert attributes - set(re.findall(r"\w+", section)) == set()


def test_docstring_example():
    assert doctest.testmod(estimator) == (0, 3)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_components", [0, -1, 1.0, 2.5, True, "2", float("nan"), 7]),
        ("standardize", ["no", 1, None]),
        ("update_every", [0, 1.5, 10**30]),
        ("half_life", [0, -5, "soon", "0s", float("inf"), 10**400]),
        ("window", [1, 2.0, 10**14]),
        ("baseline", [0, "500"]),
        ("learn", ["none", ["all"]]),
        ("confidence", [0, 1, 99, 0.01]),
        ("alarm_run", [0]),
        ("missing", ["NA", [float("inf")]]),
        ("lags", [-1, 1000]),
        ("kernel", ["linear"]),
    ],
)
def test_invalid_option_value_error_names_the_option(name, values):
    for value in values:
        with pytest.raises(StreamPCAError, match=name):
            StreamingPCA(**{name: value}).fit(ROWS)


@pytest.mark.parametrize(
    "options",
    [
        {"half_life": 10, "window": 10},
        {"difference": True, "log_returns": True},
        {"kernel": "rbf", "standardize": True},
        {"kernel": "rbf", "sign_anchor": 0},
        {"kernel": "rbf", "missing": -1},
        {"kernel": "rbf", "degree": 2},
        {"gamma": 2},
        {"stable_basis": True, "n_components": 0.5},
        {"stable_basis": True, "sign_anchor": 0},
        {"baseline": 3, "n_components": 3},
        {"window": 3, "n_components": 3},
    ],
    ids=str,
)
def test_conflicting_options_error_names_each_option(options):
    with pytest.raises(InvalidOptionsError) as error:
        StreamingPCA(**options).fit(ROWS)
    assert all(name in str(error.value) for name in options)


def test_unknown_option_raises_type_error():
    with pytest.raises(TypeError, match="standardise"):
        StreamingPCA(standardise=True)


def test_option_changed_after_learning_requires_fit():
    model = StreamingPCA(2).fit(ROWS).set_params(n_components=2)
    model.update(ROWS[0])
    model.n_components = 3
    with pytest.raises(StreamPCAError, match="n_components changed"):
        model.update(ROWS[0])
    assert len(model.fit(ROWS).update(ROWS[0]).scores) == 3


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("update", np.ones(5), "5 features"),
        ("update", ROWS[:2], "update_many"),
        ("update", ["a"] * 6, "must be numbers"),
        ("update", [10**400] * 6, "must be numbers"),
        ("update", np.ones(6, complex), "Complex"),
        ("update", np.ones(6, "datetime64[s]"), "real numbers"),
        ("update_many", ROWS[0], "2D"),
        ("update_many", [[1] * 6, [1] * 5], "different lengths"),
        ("partial_fit", ROWS[:, :1], "1 features"),
        ("fit", np.ones((3, 2**20 + 1)), "1048576"),
        ("fit", np.ones((0, 6)), "too few rows"),
        ("inverse_transform", ROWS, "2 scores"),
    ],
)
def test_invalid_input_raises_and_preserves_state(method, argument, message):
    model = StreamingPCA(2).fit(ROWS)
    state = model.to_bytes()
    with pytest.raises(InvalidInputError, match=message):
        getattr(model, method)(argument)
    assert model.to_bytes() == state


@pytest.mark.parametrize("method", ["update", "update_many", "partial_fit"])
def test_rejected_first_row_does_not_set_the_feature_count(method):
    model = StreamingPCA(2)
    with pytest.raises(StreamPCAError):
        getattr(model, method)([[np.inf, 1, 1]])
    assert_is_batch_pca(model.partial_fit(ROWS), ROWS)


def test_masked_values_and_none_are_imputed():
    model = StreamingPCA(2).fit(ROWS).freeze()
    expected = model.update([20, np.nan, 21, 20, 19, 20])
    for row in [20, None, 21, 20, 19, 20], np.ma.masked_equal([20, 7, 21, 20, 19, 20], 7):
        result = model.update(row)
        assert result.filled == 1
        assert_close(result.scores, expected.scores)


def test_fit_logs_and_skips_mostly_missing_rows_and_transform_returns_nan(caplog):
    rows = np.insert(ROWS, 50, [1, 2, *[np.nan] * 4], axis=0)
    model = StreamingPCA(2)
    scores = model.fit_transform(rows)
    assert caplog.messages == ["Skipped 1 rows that are over half missing"]
    assert_is_batch_pca(model, ROWS)
    assert_close(scores, np.insert(model.transform(ROWS), 50, np.nan, axis=0))


def test_fitted_attributes_are_read_only():
    model = StreamingPCA(2).fit(ROWS)
    with pytest.raises(ValueError, match="read-only"):
        model.components_[0] *= -1
    with pytest.raises(AttributeError):
        model.snapshot().version = 3


def test_snapshot_is_cached_until_the_model_changes():
    model = StreamingPCA(2).fit(ROWS)
    first = model.snapshot()
    assert model.snapshot() is first
    model.update(ROWS[0])
    assert model.snapshot().version == first.version + 1


HOURS = pd.date_range("2024-03-01", periods=200, freq="h")


@pytest.mark.parametrize(
    "times",
    [
        HOURS,
        HOURS.to_numpy(),
        pd.Series(HOURS.tz_localize("UTC").tz_convert("America/New_York")),
        [
            time.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=time.hour % 5)))
            for time in HOURS.to_pydatetime()
        ],
        [time.isoformat() + "Z" for time in HOURS],
        1.7e9 + 3600 * np.arange(200),
    ],
    ids=["index", "datetime64", "zoned series", "zoned datetimes", "text", "seconds"],
)
def test_event_times_accept_each_supported_type(times):
    model = StreamingPCA(2, half_life=timedelta(days=1)).fit(ROWS[:199], times=times[:199])
    model.update(ROWS[199], times[199])
    assert_close(model.get_covariance(), np.cov(ROWS.T, aweights=2 ** (np.arange(200) / 24)))


def test_datetime_index_is_the_default_event_time():
    model = StreamingPCA(2, half_life="1d").fit(pd.DataFrame(ROWS, HOURS))
    assert_close(model.mean_, np.average(ROWS, axis=0, weights=2 ** (np.arange(200) / 24)))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (None, "give each row's time"),
        ([1.7e9], "1 times for 2 rows"),
        ([1.7e12, 1.7e12], "seconds since 1970"),
        ([datetime(2024, 3, 9), None], "missing"),
        (["noon", "later_rows"], "datetimes"),
    ],
)
def test_invalid_times_raise_and_preserve_state(times, message):
    model = StreamingPCA(2, half_life="1d").fit(ROWS, times=HOURS)
    state = model.to_bytes()
    for method in model.update_many, model.partial_fit:
        with pytest.raises(InvalidInputError, match=message):
            method(ROWS[:2], times=times)
    assert model.to_bytes() == state


@pytest.mark.parametrize("n_features", [6, 130])
def test_residuals_of_a_frozen_model_are_the_scaled_reconstruction_error(n_features):
    rows = correlated(200, n_features)
    model = StreamingPCA(2, standardize=True, whiten=True).fit(rows).freeze()
    expected = (rows - model.inverse_transform(model.transform(rows))) / model.scale_
    assert_close(model.update_many(rows, residuals=True).residuals, expected)


@pytest.mark.parametrize("n_features", [6, 130])
def test_residuals_are_in_the_basis_of_the_scores(n_features):
    rows = correlated(200, n_features)
    results = StreamingPCA(2).update_many(rows, residuals=True)
    centered = (rows[1:] - rows.cumsum(axis=0)[:-1] / np.arange(1, 200)[:, None])[9:]
    residuals, scores = results.residuals[10:], results.scores[10:]
    assert_close(np.sum((centered - residuals) * residuals, axis=1), 0)
    assert_close(np.linalg.norm(centered - residuals, axis=1), np.linalg.norm(scores, axis=1))


def test_freeze_and_resume():
    model = StreamingPCA(2).fit(ROWS[:100]).freeze()
    model.partial_fit(ROWS * 3)
    assert model.frozen_
    assert_is_batch_pca(model.resume().partial_fit(ROWS[100:]), ROWS)


def test_merge_with_an_empty_model_in_both_directions():
    model = StreamingPCA(2).merge(StreamingPCA(3).fit(ROWS)).merge(StreamingPCA(2))
    assert model.n_components_ == 2
    assert_is_batch_pca(model, ROWS)
    assert np.isfinite(model.update(ROWS[0]).scores).all()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: StreamingPCA(2).fit(ROWS[:, :5]), "features"),
        (lambda: StreamingPCA(2).fit(pd.DataFrame(ROWS, columns=list("abcdfe"))), "name or order"),
        (lambda: StreamingPCA(2, center=False).fit(ROWS), "center"),
        (lambda: StreamingPCA(2, kernel="rbf", kernel_features=12).fit(ROWS), "kernels"),
    ],
)
def test_merge_rejects_incompatible_models(other, message):
    model = StreamingPCA(2).fit(pd.DataFrame(ROWS, columns=list("abcdef")))
    with pytest.raises(StreamPCAError, match=message):
        model.merge(other())


def to_pca_model(estimator):
    return PCAModel.from_bytes(estimator.to_bytes())


def test_apply_runtime_options_changes_only_runtime_options():
    model = to_pca_model(StreamingPCA(2, baseline=100, difference=True).fit(ROWS))
    model.apply_runtime_options(ModelOptions(5, learn="normal", alarm_run=1, missing=(-1,)))
    adopted = StreamingPCA.from_bytes(model.to_bytes())
    assert (adopted.n_components, adopted.difference) == (2, True)
    assert adopted.update([500, 20, 20, 20, 20, -1]).alarms[0].raised
    assert adopted.n_samples_seen_ == 199


def test_runtime_learn_option_freezes_and_resumes():
    model = to_pca_model(StreamingPCA(2, baseline=100).fit(ROWS))
    model.apply_runtime_options(ModelOptions(learn="baseline"))
    assert model.frozen
    model.apply_runtime_options(ModelOptions(learn="normal"))
    assert not model.frozen


@pytest.mark.parametrize("standardize", [False, True])
def test_variance_loss_of_an_outdated_projection(standardize):
    later_rows = correlated(400, seed=1)[:, ::-1] * [1, 5, 1, 1, 3, 1]
    model = StreamingPCA(2, standardize=standardize).fit(ROWS)
    outdated = model.snapshot()
    assert outdated.compute_variance_loss(outdated, model.get_covariance()) == pytest.approx(
        0, abs=1e-12
    )
    model.partial_fit(later_rows)
    rows = (np.vstack([ROWS, later_rows]) - model.mean_) / model.scale_
    basis = np.linalg.qr((outdated.affine()[0] * model.scale_).T).Q
    expected = model.explained_variance_ratio_.sum() - np.sum((rows @ basis) ** 2) / np.sum(rows**2)
    assert expected > 0.01
    loss = outdated.compute_variance_loss(model.snapshot(), model.get_covariance())
    assert loss == pytest.approx(expected)


def test_model_from_projection_rejects_operations_that_need_moments():
    fixed = PCAModel.from_projection(StreamingPCA(2).fit(ROWS).snapshot(), ModelOptions())
    for method in fixed.resume, fixed.get_covariance, lambda: fixed.merge(fixed):
        with pytest.raises(StreamPCAError, match="made from a projection"):
            method()
