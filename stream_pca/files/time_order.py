"""Event times of a table's rows, and reading a table in time order."""

import logging
import tempfile
from collections.abc import Generator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_pca.decoding.times import AmbiguousDateError, to_epoch_ms
from stream_pca.errors import InvalidInputError
from stream_pca.files.arrow import to_arrow, to_list
from stream_pca.files.cells import quote_truncated, resembles_number
from stream_pca.files.columns import ColumnSample
from stream_pca.files.input_file import InputFile
from stream_pca.files.table import BLOCK_VALUES, Block, Table
from stream_pca.model.inputs.feature_selection import COUNTER, CUMULATIVE, METADATA_NAME, TIMESTAMP
from stream_pca.model.inputs.field_names import is_time_name
from stream_pca.model.inputs.sparse_rows import SparseRows, concatenate_rows
from stream_pca.records.record_batch import take_items

logger = logging.getLogger(__name__)

_MIN_DESCENDING_FRACTION = 0.9
_INFERRED_ORDERS = ("dmy", "mdy")


class TimeColumn:
    """Converts one label column to event times, with one date order for the entire file."""

    def __init__(self, table: Table, name: str) -> None:
        self.name = name
        self._source: InputFile = table.source
        self._date_order = table.selection.input.date_order

    def get_times_ms(self, block: Block) -> NDArray[np.int64]:
        cells = to_list(block.labels[self.name])
        times, error = _parse_times(cells, self._date_order)
        if isinstance(error, AmbiguousDateError):
            attempts = {order: _parse_times(cells, order) for order in _INFERRED_ORDERS}
            if len({len(parsed) for parsed, _ in attempts.values()}) > 1:
                self._date_order = max(attempts, key=lambda order: len(attempts[order][0]))
                times, error = attempts[self._date_order]
        if error:
            cell, column = quote_truncated(str(cells[len(times)])), quote_truncated(self.name)
            message = f"{cell} in column {column} is {error}"
            raise self._source.build_error(block.line_numbers[len(times)], message)
        return np.array(times, dtype=np.int64)


def _parse_times(
    cells: Sequence[Any], date_order: str | None
) -> tuple[list[int], ValueError | None]:
    """Return the times up to the first invalid cell, and the error for that cell."""
    times: list[int] = []
    try:
        times.extend(to_epoch_ms(cell, date_order) for cell in cells)
    except ValueError as error:
        return times, error
    return times, None


def is_date_text(cell: object) -> bool:
    """Whether `cell` is a date as text, in any date order."""
    if type(cell) is not str or resembles_number(cell):
        return False
    _, error = _parse_times([cell], None)
    return error is None or isinstance(error, AmbiguousDateError)


def find_descending_time_column(table: Table) -> str | None:
    """Return a label column whose first rows are times in descending order, if there is one."""
    for name, reason in table.columns.labels.items():
        is_time = reason == TIMESTAMP or (
            reason in (COUNTER, CUMULATIVE, METADATA_NAME) and is_time_name(name)
        )
        is_time |= name == table.selection.input.time_field
        if (sample := table.samples.get(name)) and _is_descending(sample, is_time):
            return name
    return None


def _is_descending(sample: ColumnSample, is_numeric_time: bool) -> bool:
    candidates: list[Any] = []
    if sample.numbers is not None and is_numeric_time:
        candidates = [sample.numbers]
    elif sample.cells and is_date_text(sample.cells[0]):
        attempts = (_parse_times(sample.cells, order) for order in _INFERRED_ORDERS)
        candidates = [times for times, error in attempts if not error]
    for times in candidates:
        steps = np.diff(times)
        if (steps < 0).sum() >= max(_MIN_DESCENDING_FRACTION * np.count_nonzero(steps), 2):
            return True
    return False


def sort_by_time(table: Table, name: str) -> Table:
    """Return `table` if it is in the order of its column `name`, or else a sorted view of it."""
    if not table.source.is_rewindable:
        raise InvalidInputError(
            f"{table.source.name} has its newest rows first, by column {quote_truncated(name)}: "
            "sort it, or read it from a file"
        )
    column = TimeColumn(table, name)
    times = np.concatenate([column.get_times_ms(block) for block in table.iter_blocks([name])])
    steps = np.diff(times)
    if not (steps < 0).any():
        return table
    logger.info("%s: rows are read in the order of %s", table.source.name, quote_truncated(name))
    if (steps <= 0).all():  # rows with equal times are also newest first
        return _ReorderedTable(table, np.arange(len(times))[::-1])
    return _ReorderedTable(table, np.argsort(times, kind="stable"))


class _ReorderedTable(Table):
    """Each pass spools dense values to a temporary file, and keeps all else in memory."""

    def __init__(self, table: Table, order: NDArray[np.intp]) -> None:
        super().__init__(table.source, table.selection)
        self.columns, self.samples = table.columns, table.samples
        self._table, self._order = table, order

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        n_features = len(self.columns.features)
        with tempfile.TemporaryFile() as spool:
            line_parts, label_parts, sparse_parts = [], [], list[Any]()
            for block in self._table.iter_blocks(labels):
                if sparse_parts or isinstance(block.values, SparseRows):
                    sparse_parts.append(block.values)
                else:
                    with self.source.translate_read_errors():
                        spool.write(block.values.data)
                        spool.flush()
                line_parts.append(np.array(block.line_numbers))
                label_parts.append(block.labels)
            line_numbers = np.concatenate(line_parts)
            columns = {name: _concatenate([part[name] for part in label_parts]) for name in labels}
            step = BLOCK_VALUES // n_features + 1
            values: Any = np.empty((0, n_features))
            if n_spooled := spool.tell() // (8 * n_features):
                values = np.memmap(spool, np.float64, "r", shape=(n_spooled, n_features))
            if sparse_parts:
                values = concatenate_rows([np.asarray(values), *sparse_parts])
                step = BLOCK_VALUES * len(values) // (len(values.data) + len(values)) + 1
            for start in range(0, len(self._order), step):
                indices = self._order[start : start + step]
                yield Block(
                    values[indices] if sparse_parts else np.asarray(values[indices]),
                    line_numbers[indices].tolist(),
                    {name: _take(column, indices) for name, column in columns.items()},
                )


def _concatenate(parts: list[Any]) -> Any:
    if all(isinstance(part, pa.Array) for part in parts):
        return pa.concat_arrays(parts)
    return list(chain.from_iterable(map(to_list, parts)))


def _take(column: Any, indices: NDArray[np.intp]) -> Any:
    return (
        take_items(column, indices) if isinstance(column, list) else column.take(to_arrow(indices))
    )
