"""Conversion of the library's `time` and `times` arguments to epoch milliseconds."""

import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.model.inputs.arrays import to_float_array

EventTime = date | np.datetime64 | str | float | np.number[Any]
EventTimes = ArrayLike | Sequence[EventTime]

NO_TIMES = np.empty(0, np.int64)
# The year 5138 in seconds but 1973 in milliseconds, so a larger number has the wrong unit.
_MAX_SECONDS = 1e11
_SECOND = np.timedelta64(1, "s")


def get_datetime_index(table: object) -> EventTimes | None:
    """Return the index of a pandas object if it is a `DatetimeIndex`."""
    pandas, index = sys.modules.get("pandas"), getattr(table, "index", None)
    return index if pandas and isinstance(index, pandas.DatetimeIndex) else None


def to_epoch_ms(times: EventTimes | EventTime | None, row_count: int) -> NDArray[np.int64]:
    """Convert datetimes (UTC if naive), ISO 8601 strings or Unix seconds, one for each row."""
    if times is None:
        raise InvalidInputError(
            "half_life is a duration, so give each row's time: "
            "update(x, time=...), times=[...], or a DataFrame with a DatetimeIndex"
        )
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(getattr(times, "dtype", None), pandas.DatetimeTZDtype):
        times = pandas.DatetimeIndex(times).tz_convert(None)
    original = values = np.asarray(times).reshape(-1)
    if len(values) != row_count:
        raise InvalidInputError(
            f"times must have one value per row, got {len(values)} times for {row_count} rows"
        )
    try:
        if values.dtype.kind in "OU":
            values = np.array([_to_naive_utc(value) for value in values], "datetime64[ms]")
        if values.dtype.kind == "M":
            values = (values.astype("datetime64[ms]") - np.datetime64(0, "ms")) / _SECOND
        seconds = to_float_array(values)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"times must be datetimes or seconds since 1970: {error}"
        ) from error
    if not (is_valid := np.abs(seconds) < _MAX_SECONDS).all():
        index = int(is_valid.argmin())
        value = "a missing value" if np.isnan(seconds[index]) else original[index]
        raise InvalidInputError(
            f"times[{index}] must be a datetime or seconds since 1970 with absolute value < "
            f"{_MAX_SECONDS:g}, got {value}"
        )
    return np.rint(seconds * 1000).astype(np.int64)


def _to_naive_utc(time: Any) -> Any:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    if isinstance(time, datetime) and time.tzinfo:
        return time.astimezone(UTC).replace(tzinfo=None)
    if isinstance(time, int | float):
        raise TypeError(f"the number {time} is mixed with values of other types")
    return time
