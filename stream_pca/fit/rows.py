"""The validated rows of the file that `stream-pca fit` reads, in one pass or two."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.files.cells import quote_truncated
from stream_pca.files.read_ahead import ReadAhead
from stream_pca.files.table import Block, Table
from stream_pca.files.time_order import TimeColumn
from stream_pca.model import constants
from stream_pca.model.inputs.event_times import NO_TIMES
from stream_pca.model.inputs.missing_values import find_missing_values, mask_missing_values
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.row_status import REJECTIONS
from stream_pca.runtime.progress_bar import show_progress

if TYPE_CHECKING:
    from stream_pca.model.pca_model import PCAModel

logger = logging.getLogger(__name__)

_MAX_SCORE_VALUES = 1 << 19  # in one ScoreBatch, which for a kernel model is wider than its rows


class ValidatedBlock(NamedTuple):
    block: Block
    times_ms: NDArray[np.int64]
    statuses: NDArray[np.int8]  # ACCEPTED, or MOSTLY_MISSING if the model may skip the row


class RowSource(ExitStack):
    """A pass raises at any row that its model rejects, unless the row is mostly missing."""

    def __init__(self, table: Table, time_column: str | None) -> None:
        super().__init__()
        self.table, self.time_column = table, time_column
        self._time = TimeColumn(table, time_column) if time_column else None
        self.always_reads_times = False  # otherwise only for a model that uses event time
        self._prefetched: Iterable[Block] | None = None
        self.n_rows = self._n_skipped = self._n_imputed = self._first_skipped_line = 0

    @property
    def has_times(self) -> bool:
        return self._time is not None

    def start_prefetch(self, with_times: bool) -> None:
        """Start reading the next pass, which needs no labels, before its model exists."""
        self._prefetched = self._open_blocks([self._time.name] if with_times and self._time else [])

    def _open_blocks(self, labels: Sequence[str]) -> Iterable[Block]:
        blocks = self.table.iter_blocks(labels)
        if not self.table.source.is_rewindable:
            return blocks  # a thread that blocks on a pipe could not be stopped
        return self.enter_context(closing(ReadAhead(blocks)))

    def iter_blocks(
        self, model: PCAModel, description: str, labels: Sequence[str] = ()
    ) -> Iterator[ValidatedBlock]:
        time = self._time if model.uses_event_time or self.always_reads_times else None
        blocks = self._prefetched or self._open_blocks(
            list(dict.fromkeys([*labels, time.name] if time else labels))
        )
        self._prefetched = None
        self.n_rows = self._n_skipped = self._n_imputed = 0
        with show_progress(description) as report_progress:
            for file_block in blocks:
                times_ms = time.get_times_ms(file_block) if time else NO_TIMES
                step = _MAX_SCORE_VALUES // model.max_scores + 1
                for index, block in enumerate(file_block.split(step)):
                    block_times = times_ms[index * step :][:step]
                    yield ValidatedBlock(block, block_times, self._validate_block(model, block))
                self.n_rows += len(file_block.values)
                report_progress(self.n_rows, self.table.source.get_fraction_read())

    def log_missing_values(self) -> None:
        """Log the counts of the last pass."""
        if self._n_skipped:
            logger.warning("%s, and were skipped", self._describe_skipped_rows())
        if self._n_imputed:
            logger.info("%s missing values were imputed", f"{self._n_imputed:,}")

    def _describe_skipped_rows(self) -> str:
        source = self.table.source
        return (
            f"{source.name}: {self._n_skipped:,} of {self.n_rows:,} rows are empty or mostly "
            f"missing (the first is {source.unit} {self._first_skipped_line})"
        )

    def _validate_block(self, model: PCAModel, block: Block) -> NDArray[np.int8]:
        statuses = model.get_row_statuses(block.values)
        is_invalid = (statuses != constants.ACCEPTED) & (statuses != constants.MOSTLY_MISSING)
        for row in np.flatnonzero(is_invalid)[:1]:
            values = block.values[row : row + 1]
            values = values.to_dense() if isinstance(values, SparseRows) else values
            values = mask_missing_values(values[0], model.options.missing)
            raise self._build_row_error(block.line_numbers[row], values, int(statuses[row]))
        return statuses

    def count_missing_values(
        self, model: PCAModel, block: Block, is_skipped: NDArray[np.bool_]
    ) -> None:
        """Count the rows of `block` that `model` skipped, and the values that it imputed."""
        rows, missing = block.values, model.options.missing
        if isinstance(rows, SparseRows):
            counts = rows.count_by_row(find_missing_values(rows.data, missing))[~is_skipped]
            self._n_imputed += int(counts.sum())
        else:
            is_missing = find_missing_values(rows, missing)
            self._n_imputed += int(np.count_nonzero(is_missing) - is_missing[is_skipped].sum())
        if is_skipped.any():
            if not self._n_skipped:
                self._first_skipped_line = block.line_numbers[int(is_skipped.argmax())]
            self._n_skipped += int(is_skipped.sum())

    def require_mostly_usable(self) -> None:
        """Raise if the last pass skipped over half of the rows."""
        if 2 * self._n_skipped > self.n_rows:
            raise InvalidInputError(
                f"{self._describe_skipped_rows()}: select the columns that have values with "
                "--fields, or build complete rows with --interval DURATION and --time-field"
            )

    def _build_row_error(
        self, line_number: int, values: NDArray[np.float64], status: int
    ) -> InvalidInputError:
        message = REJECTIONS[status].message
        is_invalid = {
            constants.TOO_LARGE: np.abs(values) > constants.MAX_MAGNITUDE,
            constants.NOT_POSITIVE: values <= 0,
        }.get(status, np.zeros(0))
        for column in np.flatnonzero(is_invalid)[:1]:
            name = quote_truncated(self.table.columns.features[column])
            message += f"; column {name} is {values[column]:g}"
        return self.table.source.build_error(line_number, f"{message}: fix or delete the row")
