import numpy as np
import pytest

from stream_pca.monitor.state.scores import LeadingScores, PartialScore
from stream_pca.monitor.state.series import (
    FULL_CAPACITY,
    MIN_RETENTION_SECONDS,
    DownsampledSeries,
    RangeSeries,
)


def get_column_arrays(series):
    return {name: np.array(values) for name, values in series.get_columns().items()}


@pytest.mark.parametrize("seed", range(8))
def test_each_bucket_aggregates_its_rows_exactly(seed):
    rng = np.random.default_rng(seed)
    n_rows, capacity = rng.integers(1, 20_000), int(rng.integers(4, 200))
    t2, spe = rng.exponential(size=(2, n_rows))
    x, y = rng.standard_normal((2, n_rows))
    outlier = rng.random(n_rows) < 0.01
    arrival_times = np.cumsum(rng.exponential([0.0, 0.001, 0.1, 10][seed % 4], n_rows))
    series = DownsampledSeries(capacity)
    for row in range(n_rows):
        leading = LeadingScores(x[row], y[row])
        score = PartialScore("", t2[row], spe[row], bool(outlier[row]), leading, time=row)
        series.add_score(score, arrival_times[row])

    buckets = get_column_arrays(series)
    starts = buckets["position"].astype(int)
    assert len(starts) <= capacity
    assert np.array_equal(np.diff([*starts, n_rows]), buckets["rows"])
    assert (
        starts[0] == 0 or arrival_times[starts[0] - 1] < arrival_times[-1] - MIN_RETENTION_SECONDS
    )
    assert np.array_equal(buckets["outliers"], np.add.reduceat(outlier.astype(int), starts))
    assert np.array_equal(buckets["t2_max"], np.maximum.reduceat(t2, starts))
    assert np.array_equal(buckets["spe_max"], np.maximum.reduceat(spe, starts))
    assert np.allclose(buckets["spe_mean"], np.add.reduceat(spe, starts) / buckets["rows"])
    assert np.array_equal(buckets["x"], x[starts])
    for bucket in np.flatnonzero(buckets["outliers"]):
        rows = np.arange(starts[bucket], starts[bucket] + int(buckets["rows"][bucket]))
        largest_outlier = max(rows[outlier[rows]], key=t2.__getitem__)
        assert (buckets["outlier_x"][bucket], buckets["outlier_y"][bucket]) == (
            x[largest_outlier],
            y[largest_outlier],
        )


def test_slow_stream_after_burst_returns_to_one_row_per_bucket():
    series = DownsampledSeries()
    for row in range(100_000):
        series.add_score(PartialScore("", 1.0, 1.0, False, None, time=row), 0.0)
    for second in range(1, 2000):
        series.add_score(PartialScore("", 1.0, 1.0, False, None, time=second), float(second))
    assert series.get_columns()["rows"] == [1] * series.capacity


@pytest.mark.parametrize("row_count", [500, 10_000])
def test_range_series_names_the_peak_row_for_any_input_order(row_count):
    rng = np.random.default_rng(row_count)
    anomaly_scores = rng.exponential(size=row_count + 200)
    series = RangeSeries(100, row_count + 99)
    for row in rng.permutation(len(anomaly_scores)).tolist():
        value = anomaly_scores[row]
        series.add_score(PartialScore("", 1.0, 1.0, value > 1, None, value, row, 0, 2 * row))
    buckets = get_column_arrays(series)
    rows, in_range = buckets["peak_position"].astype(int), anomaly_scores[100:-100]
    assert len(rows) == min(row_count, FULL_CAPACITY)
    assert (buckets["rows"].sum(), buckets["outliers"].sum()) == (row_count, (in_range > 1).sum())
    assert np.array_equal(buckets["anomaly_max"], anomaly_scores[rows])
    assert np.array_equal(buckets["offset"], 2 * rows)
    assert buckets["anomaly_max"].max() == in_range.max()
