"""With `add_features`, a new name joins a running model."""

import numpy as np
import pandas as pd
import pytest

from stream_pca import StreamingPCA
from tests.model.covariance.helpers import make_gaussian_rows, make_spiked_spectrum


def make_table(n_features):
    rows = make_gaussian_rows(1500, make_spiked_spectrum(n_features, 2)) + 100
    rows[:100, 1] = np.nan
    return pd.DataFrame(rows).add_prefix("sensor_")


@pytest.mark.parametrize("first_row", [30, 320, 700])
@pytest.mark.parametrize(
    ("n_features", "options"),
    [
        (6, {}),
        (6, {"n_components": 0.9, "log_returns": True, "lags": 1}),
        (6, {"window": 900, "standardize": True, "update_every": 3}),
        (6, {"half_life": 600, "robust": True, "stable_basis": True}),
        (140, {"baseline": 500}),
    ],
    ids=str,
)
def test_new_name_equals_a_feature_that_starts_late(n_features, options, first_row):
    table, options = make_table(n_features), {"n_components": 2} | options
    table.iloc[:first_row, -2:] = np.nan
    model = StreamingPCA(add_features=True, **options).fit(table.iloc[:first_row, :-2])
    model.update(table.iloc[first_row].to_dict())
    model = StreamingPCA.from_bytes(model.to_bytes())
    assert model.update_many(table.iloc[first_row + 1 :, ::-1]).outlier.mean() < 0.05
    assert model.feature_names_in_.tolist() == table.columns.tolist()
    expected = StreamingPCA(**options).fit(table).get_covariance()
    np.testing.assert_allclose(model.get_covariance(), expected, atol=0.01 * expected.max())


def test_raised_alarm_continues():
    table = make_table(6)
    table.iloc[700:, 0] += 50
    model = StreamingPCA(2, add_features=True, learn="normal")
    model.update_many(table.iloc[:720, :-1])
    assert model.alarm_ and not model.update_many(table.iloc[720:740]).alarms and model.alarm_


def test_new_name_is_an_error_without_the_option():
    with pytest.raises(ValueError, match=r"unknown \['c'"):
        StreamingPCA(1).fit([{"a": 1, "b": 2}, {"a": 2, "b": 5}]).update({"a": 1, "b": 2, "c": 3})
