"""Detects tables that have one reading, and not one observation, in each row."""

import numpy as np

from stream_pca.errors import InvalidInputError
from stream_pca.files.columns import ColumnKind, ColumnSample
from stream_pca.files.table import Table
from stream_pca.files.time_order import is_date_text
from stream_pca.model.inputs.field_names import (
    describe_tag_input,
    get_measurement_names,
    is_instrument_name,
    is_tag_name,
    is_value_name,
)

_MIN_ROWS = 6


def reject_long_format(table: Table, is_sequence: bool) -> None:
    """Raise InvalidInputError if the rows need assembly before a model can use them.

    `is_sequence` says that the model relates each row to the previous one.
    """
    if not table.samples.keys() >= set(table.columns.features):  # the items of a vector
        return
    _reject_alternating_columns(table)
    reject_tag_column(table, is_sequence)


def reject_tag_column(table: Table, combines_rows: bool) -> None:
    """Raise InvalidInputError if a column says which sensor or instrument each row is of.

    `combines_rows` says that consecutive rows are differenced, lagged or aggregated.
    """
    keys = [
        name
        for name, reason in table.columns.labels.items()
        if reason != ColumnKind.DECLARED
        and name in table.samples
        and _has_repeated_keys(table.samples[name])
    ]
    keys.sort(key=lambda name: not is_tag_name(name))
    if not keys or not (measurements := get_measurement_names(table.columns.features)):
        return
    if combines_rows and (symbol := next(filter(is_instrument_name, keys), None)):
        symbol, value = repr(symbol[:60]), repr(measurements[0][:60])
        raise InvalidInputError(
            f"{table.source.name}: consecutive rows have different values of {symbol}: build rows "
            f"with --interval DURATION --tag-field {symbol} --value-field {value}, or give "
            f"--labels {symbol} to treat them as one series"
        )
    is_reading = len(measurements) == 1 and (is_tag_name(keys[0]) or is_value_name(measurements[0]))
    if is_reading and table.columns.is_automatic:
        message = describe_tag_input(keys[0], measurements[0])
        raise InvalidInputError(f"{table.source.name}: {message}")


def _has_repeated_keys(sample: ColumnSample) -> bool:
    if sample.numbers is not None:
        keys = sample.numbers.tolist() if is_tag_name(sample.name) else []
    else:
        keys = [str(cell) for cell in sample.cells if cell not in (None, "")]
    if len(keys) < _MIN_ROWS or is_date_text(keys[0]):
        return False
    return 2 <= len(set(keys)) <= len(keys) // 2


def _reject_alternating_columns(table: Table) -> None:
    """Raise if most rows have a value in few columns, and in other columns than the last row."""
    columns = [table.samples[name].numbers for name in table.columns.features]
    n_rows = max((len(column) for column in columns if column is not None), default=0)
    observed = [~np.isnan(c) for c in columns if c is not None and len(c) == n_rows]
    if len(observed) < 2 or n_rows < _MIN_ROWS:
        return
    is_observed = np.column_stack(observed)
    counts = is_observed.sum(axis=1)
    is_sparse = (counts > 0) & ((2 * counts < len(observed)) | (counts == 1))
    is_disjoint = ~(is_observed[1:] & is_observed[:-1]).any(axis=1)
    if is_sparse.mean() > 0.5 and (is_sparse[1:] & is_disjoint).mean() > 0.25:
        raise InvalidInputError(
            f"{table.source.name}: most rows have a value for only one or a few features: build "
            "complete rows with --interval DURATION and --time-field"
        )
