"""A model's scores in bounded memory, downsampled without dropping outliers."""

from array import array
from collections.abc import Iterable, Sequence
from math import inf, nan
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.monitor.state.records import DECODE_ERRORS
from stream_pca.monitor.state.scores import PartialScore

FULL_CAPACITY = 720
# Minimum time for which a row is retained, at any input rate.
MIN_RETENTION_SECONDS = 300.0
_MAX_FIELDS_BYTES = 2048
_MAX_LABEL_FIELDS = 8
_MAX_LABEL_LENGTH = 60

# A bucket aggregates consecutive rows. Columns are grouped by how two buckets merge.
_COLUMNS = (
    *("rows", "classified", "outliers", "t2_sum", "spe_sum", "anomaly_sum"),  # sum
    *("t2_max", "spe_max", "close_time"),  # maximum
    *("position", "x", "y"),  # from the first row, an unbiased sample
    # From the peak: the row with the largest anomaly score, else the outlier with the largest T².
    *("peak_rank", "anomaly_max", "peak_position", "partition", "offset", "row"),
    *("outlier_x", "outlier_y"),
)
_SUM_COLUMNS, _MAX_COLUMNS, _PEAK_COLUMNS = slice(0, 6), slice(6, 9), slice(12, 20)
_CLOSE_TIME_INDEX = _COLUMNS.index("close_time")
_get_bucket_values = attrgetter(*_COLUMNS)

type Columns = dict[str, Any]


class Bucket:
    """`add_score` runs for every score, so the aggregates are plain attributes."""

    __slots__ = ("fields", *_COLUMNS)
    outlier_x: float
    outlier_y: float

    def __init__(self, first: PartialScore, close_time: float = 0.0) -> None:
        self.close_time = close_time  # upper bound on its rows' arrival times
        self.position, leading = first.time, first.scores
        self.x, self.y = (leading.x or 0.0, leading.y or 0.0) if leading else (0.0, 0.0)
        self.fields = bytes(first.fields) if len(first.fields) <= _MAX_FIELDS_BYTES else b""
        self.rows = self.classified = self.outliers = 0
        self.t2_sum = self.spe_sum = self.anomaly_sum = self.t2_max = self.spe_max = 0.0
        self.peak_rank = -inf
        self._set_peak(first, nan)

    def add_score(self, score: PartialScore) -> None:
        t2, spe, anomaly_score = score.t2, score.spe, score.anomaly_score
        rank = -1.0
        if score.outlier is not None:
            self.classified += 1
            if score.outlier:
                self.outliers += 1
                anomaly_score = score.get_anomaly_score()
                # An overflowed statistic is encoded as JSON null.
                t2, spe = inf if t2 is None else t2, inf if spe is None else spe
                rank = t2
            if anomaly_score is None:  # release 0.1 has none
                self.anomaly_sum = nan
            else:
                self.anomaly_sum += anomaly_score
                rank = anomaly_score
        t2, spe = t2 or 0.0, spe or 0.0
        self.rows += 1
        self.t2_sum += t2
        self.spe_sum += spe
        if t2 > self.t2_max:
            self.t2_max = t2
        if spe > self.spe_max:
            self.spe_max = spe
        if rank > self.peak_rank:
            self.peak_rank = rank
            self._set_peak(score, nan if anomaly_score is None else anomaly_score)

    def _set_peak(self, score: PartialScore, anomaly_score: float) -> None:
        self.anomaly_max, self.peak_position, leading = anomaly_score, score.time, score.scores
        self.partition, self.offset, self.row = score.partition, score.offset, score.row
        self.outlier_x, self.outlier_y = (
            (leading.x or 0.0, leading.y or 0.0) if leading else (0.0, 0.0)
        )


def is_plottable(score: PartialScore) -> bool:
    return score.t2 is not None or bool(score.outlier)


def _merge_pairs(buckets: NDArray[np.float64]) -> NDArray[np.float64]:
    merged, second = buckets[0::2].copy(), buckets[1::2]
    first = merged[: len(second)]
    first[:, _SUM_COLUMNS] += second[:, _SUM_COLUMNS]
    first[:, _MAX_COLUMNS] = np.maximum(first[:, _MAX_COLUMNS], second[:, _MAX_COLUMNS])
    has_higher_peak = second[:, _PEAK_COLUMNS.start] > first[:, _PEAK_COLUMNS.start]
    first[has_higher_peak, _PEAK_COLUMNS] = second[has_higher_peak, _PEAK_COLUMNS]
    return merged


def _decode_labels(samples: Sequence[bytes]) -> dict[str, list[Any]]:
    """Return the scalar values of each passed field, with None where a sample has none."""
    labels: dict[str, list[Any]] = {}
    for index, sample in enumerate(samples):
        try:
            fields = msgspec.json.decode(sample, type=dict[str, Any]) if sample else {}
        except DECODE_ERRORS:
            continue
        for name, value in fields.items():
            if isinstance(value, str | int | float) and (
                name in labels or len(labels) < _MAX_LABEL_FIELDS
            ):
                if name not in labels:
                    labels[name] = [None] * len(samples)
                labels[name][index] = value[:_MAX_LABEL_LENGTH] if type(value) is str else value
    return labels


def _build_columns(values: array[float], fields: Sequence[bytes]) -> Columns:
    # JSON has no infinity, and an overflowed statistic must remain the maximum.
    buckets = np.clip(np.array(values).reshape(-1, len(_COLUMNS)), -1e300, 1e300)
    columns = dict(zip(_COLUMNS, buckets.T, strict=True))
    columns["t2_mean"] = columns.pop("t2_sum") / columns["rows"]
    columns["spe_mean"] = columns.pop("spe_sum") / columns["rows"]
    classified = np.where(columns["classified"], columns["classified"], nan)
    columns["anomaly_mean"] = columns.pop("anomaly_sum") / classified
    del columns["peak_rank"]
    labels = [{"name": name, "values": values} for name, values in _decode_labels(fields).items()]
    return {name: column.tolist() for name, column in columns.items()} | {"labels": labels}


class DownsampledSeries:
    """At most `capacity` buckets of consecutive rows.

    A slow stream gets one bucket per row and evicts the oldest; a fast one merges buckets.
    """

    __slots__ = ("_fields", "_open", "_rows_per_bucket", "_values", "capacity")

    def __init__(self, capacity: int = FULL_CAPACITY) -> None:
        self.capacity = capacity
        self._values = array("d")  # the closed buckets
        self._fields: list[bytes] = []
        self._open: Bucket | None = None
        self._rows_per_bucket = 1

    def add_score(self, score: PartialScore, now: float) -> None:
        """`now` is the monotonic arrival time in seconds."""
        bucket = self._open
        if bucket is None or bucket.rows >= self._rows_per_bucket or now > bucket.close_time:
            self._close_bucket()
            self._enforce_capacity(now)
            bucket = self._open = Bucket(score, now + 2 * MIN_RETENTION_SECONDS / self.capacity)
        bucket.add_score(score)

    def prepend_scores(self, scores: Iterable[PartialScore], now: float) -> None:
        """Add rows that precede all present ones."""
        older = DownsampledSeries(self.capacity)
        for score in scores:
            older.add_score(score, now)
        older._close_bucket()
        self._values, self._fields = older._values + self._values, older._fields + self._fields
        self._enforce_capacity(now)

    def get_columns(self) -> Columns:
        """Return the buckets as columns, oldest first."""
        if self._open is None:
            return _build_columns(self._values, self._fields)
        values = self._values + array("d", _get_bucket_values(self._open))
        return _build_columns(values, [*self._fields, self._open.fields])

    def _close_bucket(self) -> None:
        if self._open is not None:
            self._values.extend(_get_bucket_values(self._open))
            self._fields.append(self._open.fields)
            self._open = None

    def _enforce_capacity(self, now: float) -> None:
        while len(self._fields) >= self.capacity:
            if now - self._values[_CLOSE_TIME_INDEX] > MIN_RETENTION_SECONDS:
                del self._values[: len(_COLUMNS)], self._fields[0]
                continue
            merged = _merge_pairs(np.array(self._values).reshape(-1, len(_COLUMNS)))
            self._rows_per_bucket = int(merged[:, 0].mean())
            self._values, self._fields = array("d", merged.tobytes()), self._fields[::2]


class RangeSeries:
    """The rows of a time range, added in any order: each row if few, else equal time buckets."""

    MAX_INDIVIDUAL_ROWS = 2000

    def __init__(self, start: int, end: int) -> None:
        self._start, self._end = start, end
        self._scores: list[PartialScore] | None = []
        self._buckets: dict[int, Bucket] = {}

    def add_score(self, score: PartialScore) -> None:
        """Ignore a score outside the range, which includes both of its ends."""
        if not (self._start <= score.time <= self._end and is_plottable(score)):
            return
        index = (score.time - self._start) * FULL_CAPACITY // (self._end - self._start + 1)
        if index not in self._buckets:
            self._buckets[index] = Bucket(score)
        self._buckets[index].add_score(score)
        if self._scores is not None:
            # A Raw value references the whole record.
            score.fields = msgspec.Raw(Bucket(score).fields)
            self._scores.append(score)
            if len(self._scores) > self.MAX_INDIVIDUAL_ROWS:
                self._scores = None

    def get_columns(self) -> Columns:
        buckets = [self._buckets[index] for index in sorted(self._buckets)]
        if self._scores is not None:
            self._scores.sort(key=attrgetter("time", "partition", "offset", "row"))
            buckets = list(map(Bucket, self._scores))
            for bucket, score in zip(buckets, self._scores, strict=True):
                bucket.add_score(score)
        values = array("d", [value for bucket in buckets for value in _get_bucket_values(bucket)])
        return _build_columns(values, [bucket.fields for bucket in buckets])
