"""Selects features by the values of a sample of rows. Names only break ties."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.inputs.field_names import is_metadata_name, suggests_flag, suggests_metadata

# Stands for text or a boolean in a float64 row. It exceeds MAX_MAGNITUDE, so no model learns it.
NON_NUMERIC = -1.2345678901234567e308

PIPELINE_SAMPLE_ROWS = 64  # the rows from which a model of a pipeline selects its features

# Why a column is not a feature.
TEXT = "not numeric"
COUNTER = "a counter or clock"
CUMULATIVE = "a cumulative counter"
TIMESTAMP = "timestamps"
IDENTIFIER = "unique ids"
FLAG = "a 0/1 label"
METADATA_NAME = "an id, time or label by name"

NO_FEATURES_MESSAGE = "the row has no number except ids, times and labels: give --fields"

_MIN_TREND_VALUES = 3
_MIN_PATTERN_VALUES = 10  # fewer values match a pattern by chance too often
_MIN_IRREGULAR_VALUES = 20
_MIN_STEP_FRACTION = 0.8  # of the steps that must follow a pattern, to allow for gaps and resets
_STEP_RTOL = 1e-3
# Unix time from 2001 to 2100 in seconds; ms, us and ns are multiples of it.
_MIN_EPOCH, _MAX_EPOCH = 1e9, 4.1e9

_Column = NDArray[np.float64]


def find_non_features(
    names: Sequence[str], sample: NDArray[np.float64], keep_cumulative: bool = False
) -> dict[str, str]:
    """Return the reason for each column of `sample` that is not a measurement.

    `sample` has shape (n_rows, len(names)) and holds consecutive rows, with NaN for missing values
    and NON_NUMERIC for text. Set `keep_cumulative` if the model takes differences or log returns,
    which turn a cumulative counter into a rate.
    """
    is_text = sample == NON_NUMERIC
    is_observed = np.isfinite(sample) & ~is_text
    values = np.where(is_observed, sample, np.nan)
    is_text_column = is_text.sum(axis=0) > is_observed.sum(axis=0)
    # Most columns are fractional and have no trend; they need no individual test.
    is_integer = ~(values != np.rint(values)).any(axis=0, where=is_observed)
    may_be_id = is_integer | ~(values < _MIN_EPOCH).any(axis=0)
    may_have_pattern = np.zeros(len(names), bool)
    if len(sample) >= _MIN_PATTERN_VALUES:
        n_rises = (values[1:] > values[:-1]).sum(axis=0)
        n_falls = (values[1:] < values[:-1]).sum(axis=0)
        may_have_pattern = is_integer | (np.maximum(n_rises, n_falls) >= 0.7 * (n_rises + n_falls))
    reasons = {}
    for index, name in enumerate(names):
        if is_text_column[index]:
            reasons[name] = TEXT
        elif may_be_id[index] and suggests_metadata(name) and not _is_ordinal_name(name):
            reasons[name] = METADATA_NAME
        elif may_have_pattern[index] or _may_be_metadata(name):
            column = values[is_observed[:, index], index]
            with np.errstate(all="ignore"):
                reason = _find_pattern(column, keep_cumulative) or _break_tie(name, column)
            if reason:
                reasons[name] = reason
    return reasons


def describe_text_value(name: str) -> str:
    """The error message for NON_NUMERIC in the feature `name`."""
    return (
        f"field {name[:100]!r} holds text or a boolean, not a number: give --missing TEXT if that "
        "marks a missing value"
    )


def _may_be_metadata(name: str) -> bool:
    return is_metadata_name(name) or suggests_metadata(name) or suggests_flag(name)


def _find_pattern(column: _Column, keep_cumulative: bool) -> str | None:
    """The reason for values that are not measurements under any name."""
    steps = np.diff(column)
    changes = steps[steps != 0]
    if len(column) < _MIN_PATTERN_VALUES or not len(changes):
        return None
    is_integer = _is_integer(column)
    trend = max((changes > 0).mean(), (changes < 0).mean())
    if len(changes) >= 5 and trend >= _MIN_STEP_FRACTION and _is_timestamp(column):
        return TIMESTAMP
    if _has_constant_step(column, steps) or (is_integer and _is_resetting_counter(column, steps)):
        return COUNTER
    if is_integer and len(column) >= _MIN_IRREGULAR_VALUES:
        if trend == 1 and len(changes) >= _MIN_STEP_FRACTION * len(steps):
            return None if keep_cumulative else CUMULATIVE
        # Measurements in so narrow a range would repeat; this is a shuffled row number.
        if np.ptp(column) < 1.25 * len(column) and len(np.unique(column)) == len(column):
            return IDENTIFIER
    return None


def _has_constant_step(column: _Column, steps: _Column) -> bool:
    change_indices = np.flatnonzero(steps)
    run_lengths = np.diff(change_indices)
    if len(run_lengths) >= 3 and not np.ptp(run_lengths):  # each value is repeated equally often
        steps = steps[change_indices]
    step = np.median(steps)
    if step == 0:
        return False
    if (np.abs(steps - step) <= _STEP_RTOL * abs(step)).mean() >= _MIN_STEP_FRACTION:
        return True
    # A clock printed with few decimals has unequal steps, but stays close to a line.
    line = np.linspace(column[0], column[-1], len(column))
    return bool(np.abs(column - line).max() <= 0.1 * abs(line[1] - line[0]))


def _is_resetting_counter(column: _Column, steps: _Column) -> bool:
    """Whether the values count up from 0 or 1, as unit, batch and cycle numbers do."""
    start = column.min()
    if start not in (0, 1) or column.max() < 2:
        return False
    is_reset = (steps < 0) & (column[1:] == start)
    if (column[:-1][is_reset] == start + 1).any():  # a state, or a count of rare events
        return False
    return bool(((steps == 0) | (steps == 1) | is_reset).all())


def _break_tie(name: str, column: _Column) -> str | None:
    """The reason for values that could be measurements or metadata, decided by `name`."""
    if suggests_flag(name) and len(column) and ((column == 0) | (column == 1)).all():
        return FLAG
    if not suggests_metadata(name):
        return TIMESTAMP if is_metadata_name(name) and _is_timestamp(column) else None
    if _is_timestamp(column):
        return TIMESTAMP
    if len(column) < _MIN_TREND_VALUES:
        return METADATA_NAME if _is_integer(column) else None
    steps = np.diff(column)
    is_monotonic = (steps >= 0).all() or (steps <= 0).all()
    return METADATA_NAME if is_monotonic or len(np.unique(column)) <= 2 else None


def _is_ordinal_name(name: str) -> bool:
    """Unordered integers under these names are more likely a temperature or a gas than an id."""
    return name.rpartition(".")[2].lower() in ("t", "at", "no")


def _is_integer(column: _Column) -> bool:
    return bool((column == np.rint(column)).all())


def _is_timestamp(column: _Column) -> bool:
    """Whether all values are Unix times in one unit, or dates written as YYYYMMDD."""
    if not len(column):
        return False
    minimum, maximum = column.min(), column.max()
    if minimum >= 19_000_101 and maximum <= 21_001_231:
        return _is_integer(column) and bool(((column % 100 <= 31) & (column % 1e4 <= 1231)).all())
    return any(minimum >= _MIN_EPOCH * u and maximum <= _MAX_EPOCH * u for u in (1, 1e3, 1e6, 1e9))
