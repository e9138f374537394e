"""Differences, log returns, lags and the sign anchor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stream_pca import Projection, StreamingPCA
from tests.model.samples import assert_close, assert_is_batch_pca, correlated
from tests.shared_data import get_shared_file

TABLE = pd.DataFrame(correlated(300, 3), columns=["a", "b", "c"])


@pytest.mark.parametrize(
    ("options", "derived"),
    [
        ({"difference": True}, TABLE.diff()),
        ({"log_returns": True}, np.log(TABLE / TABLE.shift())),
        ({"lags": 2}, TABLE.shift([0, 1, 2])),
        ({"difference": True, "lags": 1}, TABLE.diff().shift([0, 1])),
    ],
)
def test_preprocessing_matches_pandas(options, derived):
    model, reference = StreamingPCA(2, **options), StreamingPCA(2)
    rows = derived.dropna().to_numpy()
    skipped = len(TABLE) - len(rows)
    scores = model.update_many(TABLE).scores
    assert np.isnan(scores[:skipped]).all()
    assert_close(scores[skipped:], reference.update_many(rows).scores)
    assert_is_batch_pca(model, rows)
    assert np.isnan(model.transform(TABLE)[:skipped]).all()
    assert_close(model.transform(TABLE)[skipped:], reference.transform(rows))


def test_differences_span_chunk_boundaries():
    rows = correlated(30_000, 10)
    model = StreamingPCA(2, difference=True)
    assert np.isfinite(model.update_many(rows).scores[4:]).all()
    assert_is_batch_pca(model, np.diff(rows, axis=0))
    expected = (np.diff(rows, axis=0) - model.mean_) @ model.components_.T
    assert_close(model.transform(rows)[1:], expected)


def test_lagged_features_are_named_in_messages_and_alarms():
    model = StreamingPCA(2, lags=1, baseline=200, alarm_run=1, learn="baseline").fit(TABLE)
    message = model.snapshot().to_dict()
    assert message["features"] == ["a", "b", "c", "a (lag 1)", "b (lag 1)", "c (lag 1)"]
    assert Projection.from_dict(message).features == ("a", "b", "c")
    (alarm,) = model.update_many([[20, 20, 20], [20, 20, 20], [20, 90, 20]]).alarms[-1:]
    assert (alarm.row, alarm.raised, alarm.features[0].feature) == (2, True, "b")


@pytest.mark.parametrize("price", [0, -1])
def test_log_returns_reject_non_positive_prices(price):
    model = StreamingPCA(2, log_returns=True).fit(TABLE)
    state = model.to_bytes()
    with pytest.raises(ValueError, match="above zero"):
        model.update([20, price, 20])
    with pytest.raises(ValueError, match="above zero"):
        model.transform([[20, price, 20]])
    assert model.to_bytes() == state


def test_missing_value_propagates_to_two_differences():
    model = StreamingPCA(2, difference=True, missing=0).fit(TABLE)
    results = model.update_many([[20, 0, 20], [20, 21, 20], [20, 21, 20]])
    assert results.filled.tolist() == [1, 1, 0]  # a difference of 0 is not a marker


def test_mostly_missing_difference_skips_only_that_row():
    model = StreamingPCA(2, difference=True).fit(TABLE)
    results = model.update_many([[None, 20, 20], [20, None, 20], [20, 20, 20]])
    assert np.isnan(results.t2).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "previous",
    [TABLE.iloc[-2], TABLE.iloc[-2, ::-1].to_dict(), TABLE.to_numpy()[-2], TABLE[:-1]],
    ids=["series", "dict", "vector", "table"],
)
def test_single_row_is_scored_against_the_previous_row(previous):
    model = StreamingPCA(2, log_returns=True).fit(TABLE[:-1])
    expected = (np.log(TABLE / TABLE.shift())[-1:] - model.mean_) @ model.components_.T
    assert_close(model.transform(TABLE[-1:], previous=previous), expected)
    assert_close(model.snapshot().transform(TABLE[-1:], previous=previous), expected)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "update_many"])
def test_empty_row_is_bridged_by_one_return(method):
    prices = TABLE.copy()
    prices.iloc[100] = np.nan
    model = StreamingPCA(2, log_returns=True)
    getattr(model, method)(prices)
    assert model.n_samples_skipped_ == 1
    returns = np.diff(np.log(prices.dropna()), axis=0)
    assert_is_batch_pca(model, returns)
    expected = (returns - model.mean_) @ model.components_.T
    assert_close(model.transform(prices), np.insert(expected, [0, 99], np.nan, axis=0))


@pytest.mark.parametrize("anchor", ["b", 1, "1"])
@pytest.mark.parametrize("sign", [1, -1])
def test_sign_anchor_has_positive_loadings(anchor, sign):
    model = StreamingPCA(3, sign_anchor=anchor).fit(TABLE * [1, sign, 1])
    assert (model.components_[:, 1] > 0).all()


@pytest.mark.parametrize("anchor", ["d", 3, -1])
def test_unknown_sign_anchor_error_names_the_value(anchor):
    with pytest.raises(ValueError, match=f"sign_anchor '{anchor}' is not a feature"):
        StreamingPCA(2, sign_anchor=anchor).fit(TABLE)


@pytest.fixture(scope="module")
def yields():
    table = pd.read_csv(get_shared_file("treasury-yields/yields.csv"))
    return table.loc[:, "BC_6MONTH":"BC_10YEAR"]


def test_treasury_variance_ratios(yields):
    model = StreamingPCA(3, difference=True).fit(yields)
    assert_allclose(100 * model.explained_variance_ratio_, [85.1, 9.4, 3.0], atol=0.05)


def test_treasury_signs_are_stable_across_a_restore(yields):
    rows = yields.to_numpy()
    model = StreamingPCA(3, difference=True, half_life=60).fit(rows[:250])
    signs = np.sign(model.components_[:, -1])
    for day, row in enumerate(rows[250:]):
        if day == 4000:
            model = StreamingPCA.from_bytes(model.to_bytes())
        model.update(row)
        assert (np.sign(model.components_[:, -1]) == signs).all(), day
