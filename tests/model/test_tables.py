"""Tables, mappings and missing values as library input."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_pca import InvalidInputError, StreamingPCA
from tests.model.samples import assert_close, assert_is_batch_pca, correlated

ROWS = correlated(120, 3)
TABLE = pd.DataFrame(ROWS, columns=["a", "b", "c"])
CONTAINERS = {
    "pandas": lambda table: table,
    "pandas nullable": lambda table: table.convert_dtypes(),
    "pandas object": lambda table: table.astype(object).fillna(pd.NA),
    "polars": lambda table: pl.from_arrow(pa.table(table)),
    "arrow": pa.table,
    "arrow batch": lambda table: pa.RecordBatch.from_pandas(table, preserve_index=False),
    "list of dicts": lambda table: [row.dropna().to_dict() for _, row in table.iterrows()],
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_columns_are_matched_by_name_and_nulls_are_imputed(convert):
    table = TABLE.copy()
    table.iloc[100, 1] = np.nan
    reordered = table[["c", "a", "b"]]
    model, reference = StreamingPCA(2).fit(convert(table[:60])), StreamingPCA(2).fit(ROWS[:60])
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_close(model.transform(convert(reordered)), reference.transform(table.to_numpy()))
    results = model.update_many(convert(reordered[60:]))
    assert_close(results.scores, reference.update_many(table[60:].to_numpy()).scores)
    assert np.flatnonzero(results.filled).tolist() == [40]
    with pytest.raises(InvalidInputError, match=r"unknown \['z'\]"):
        model.transform(convert(table.assign(z=1.0)))


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
def test_update_matches_a_one_row_table_by_name(container):
    model = StreamingPCA(2).fit(TABLE).freeze()
    row = CONTAINERS[container](TABLE[["c", "a", "b"]][:1])
    assert_close(model.update(row).scores, model.transform(ROWS)[0])


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024-01-01", periods=120),
        pd.date_range("2024-01-01", periods=120, tz="UTC"),
        pd.date_range("2024-01-01", periods=120).date,
        pd.to_timedelta(np.arange(120), "s"),
        "pump 1",
        list(ROWS),
    ],
    ids=["datetime", "zoned", "date", "duration", "text", "vector"],
)
def test_non_numeric_column_error_names_the_column(container, values):
    with pytest.raises(InvalidInputError, match="column 'extra' is not numeric"):
        StreamingPCA(2).fit(CONTAINERS[container](TABLE.assign(extra=values)))


@pytest.mark.parametrize(
    "labels",
    [
        [400, 410, 420],
        [0.5, 1.0, 2.0],
        [0, 1, 2],
        [2, 0, 1],
        pd.MultiIndex.from_tuples([("close", "A"), ("close", "B"), ("open", "A")]),
    ],
    ids=str,
)
def test_non_string_labels_are_matched_by_name(labels):
    table = pd.DataFrame(ROWS, columns=labels)
    model = StreamingPCA(2).fit(table).freeze()
    expected = StreamingPCA(2).fit(ROWS).transform(ROWS)
    for order in [2, 0, 1], [1, 2, 0]:
        reordered = table.iloc[:, order]
        assert_close(model.transform(reordered), expected)
        assert_close(model.update(reordered.iloc[0]).scores, expected[0])
        assert_close(model.update(reordered.iloc[0].to_dict()).scores, expected[0])


@pytest.mark.parametrize("value", ["pump 1", np.datetime64("2024-01-01"), [1.0, 2.0]], ids=str)
def test_non_numeric_mapping_value_error_names_the_key(value):
    for row in {"a": 1.0, "extra": value}, {"extra": value}:
        with pytest.raises(InvalidInputError, match="key 'extra' is not a number"):
            StreamingPCA(1).update(row)


@pytest.mark.parametrize("table", [TABLE.to_dict("list"), pl.from_arrow(pa.table(TABLE)).lazy()])
def test_unsupported_container_error_names_the_remedy(table):
    with pytest.raises(InvalidInputError, match="convert it to a DataFrame"):
        StreamingPCA(1).fit(table)


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize(
    ("name", "values"),
    [("x", np.arange(120)), ("Time [min]", np.arange(120) / 4), ("anomaly", np.arange(120) // 100)],
)
def test_column_that_is_not_a_measurement_must_be_dropped_or_declared(container, name, values):
    table = CONTAINERS[container](TABLE.assign(**{name: values}))
    with pytest.raises(InvalidInputError, match=f"not measurements: {re.escape(repr(name))}"):
        StreamingPCA(2).fit(table)
    model = StreamingPCA(2).partial_fit(table[:0]).partial_fit(table)
    assert model.feature_names_in_.tolist() == ["a", "b", "c", name]


def test_measurements_are_features_whatever_their_names():
    table = pd.DataFrame(ROWS, columns=["T", "NO", "KEY"])
    assert_is_batch_pca(StreamingPCA(2).fit(table), ROWS)
    assert StreamingPCA(2).update(table.iloc[0].to_dict()).filled == 0


def test_mapping_is_rejected_by_a_model_without_names():
    model = StreamingPCA(1).fit(ROWS[:, :2])
    with pytest.raises(InvalidInputError, match="no feature names"):
        model.update({"b": 100, "a": 0})
    with pytest.raises(InvalidInputError, match="no feature names"):
        model.transform([{"b": 100, "a": 0}])


@pytest.mark.parametrize(
    "row",
    [{"a": 20, "b": pd.NA, "c": 21}, np.array([20, pd.NA, 21], object), [20, pd.NA, 21]],
    ids=["dict", "object array", "list"],
)
def test_pandas_na_is_a_missing_value(row):
    model = StreamingPCA(2).fit(TABLE).freeze()
    result = model.update(row)
    assert result.filled == 1
    assert_close(result.scores, model.update([20, np.nan, 21]).scores)


@pytest.mark.parametrize(
    "vectors",
    [
        pd.Series(list(ROWS)),
        pd.Series(ROWS.tolist()),
        pl.Series(ROWS),
        pl.Series(ROWS.tolist()),
        pa.chunked_array([ROWS.tolist()]),
    ],
    ids=["pandas arrays", "pandas lists", "polars array", "polars list", "arrow"],
)
def test_series_of_vectors_is_a_table(vectors):
    assert_is_batch_pca(StreamingPCA(2).fit(vectors), ROWS)


@pytest.mark.parametrize("marker", [np.nan, -200])
def test_empty_and_mostly_missing_rows_are_skipped_and_counted(marker, caplog):
    rows = np.insert(ROWS, [0, 50, 50], marker, axis=0)
    rows[51, 0] = 20
    single, many, unscored = (StreamingPCA(2, missing=-200) for _ in range(3))
    results = many.update_many(rows)
    unscored.partial_fit(rows)
    assert caplog.messages == ["Skipped 3 rows that are over half missing"] * 2
    assert np.flatnonzero(results.skipped).tolist() == [0, 51, 52]
    assert np.isnan(results.scores[results.skipped]).all()
    assert not results.filled.any()
    assert [single.update(row).skipped for row in rows] == results.skipped.tolist()
    for model in single, many, unscored:
        assert (model.n_samples_seen_, model.n_samples_skipped_) == (120, 3)
        assert_is_batch_pca(model, ROWS)
    assert many.fit(ROWS).n_samples_skipped_ == 0


@pytest.mark.parametrize("options", [{}, {"difference": True}])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_missing_marker_matches_its_float32_rounding(convert, options):
    with_nan = ROWS.astype(np.float32)
    with_nan[50::7, 1] = np.nan
    with_marker = convert(np.nan_to_num(with_nan, nan=-999.9))
    model = StreamingPCA(2, missing=-999.9, **options).fit(with_marker)
    reference = StreamingPCA(2, **options).fit(with_nan)
    assert_close(model.get_covariance(), reference.get_covariance())
    assert_close(model.transform(with_marker), reference.transform(with_nan))
