"""Reader for CSV and other delimited text.

Arrow parses each chunk that has one plain row on each line. Any other chunk is parsed cell by cell,
which accepts more number formats and reports the line of each error.
"""

import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from stream_pca.decoding.values import CSV_MISSING_MARKERS
from stream_pca.errors import InvalidInputError
from stream_pca.files.arrow import create_buffer_reader, to_list, to_matrix
from stream_pca.files.cells import describe_invalid_number, parse_number
from stream_pca.files.columns import ColumnSelection, is_blank_column
from stream_pca.files.input_file import InputFile
from stream_pca.files.line_reader import MAX_LINE_BYTES, Chunk, LineReader
from stream_pca.files.options import FileOptions
from stream_pca.files.readers.csv_dialect import sniff_dialect
from stream_pca.files.readers.csv_records import (
    CsvRecord,
    UnclosedQuoteError,
    is_data_cell,
    iter_records,
)
from stream_pca.files.table import Block, Table

_SUMMARY_LABEL = re.compile(r"((grand )?totals?|average|mean):?", re.IGNORECASE)
_MIN_ROWS_FOR_SUM_CHECK = 10
_PREFETCH_CHUNKS = 2
_RANGE_HINT = "if the line is not part of the table, give --first-data-line or --last-data-line"


class DelimitedTable(Table):
    def __init__(
        self, source: InputFile, options: FileOptions, selection: ColumnSelection, live: bool
    ) -> None:
        super().__init__(source, selection)
        self._lines = lines = LineReader(source, options.encoding, live)
        while (
            dialect := sniff_dialect(source, lines.head, options, self._missing_markers)
        ) is None:
            if not lines.extend_head():
                raise InvalidInputError(f"{source.name} has no rows of numbers")
        self._dialect, self._syntax = dialect, dialect.syntax
        self._decimal_mark, self._last_line = dialect.decimal_mark, options.last_data_line
        samples = list(map(self._sample_cells, dialect.names, dialect.sample_columns, strict=True))
        self._select_columns(samples, dialect.has_header)
        self._index_by_name = {name: index for index, name in enumerate(dialect.names)}
        # A trailing delimiter on each line creates a blank last column, which a row may omit.
        self._min_cells = len(samples) - is_blank_column(samples[-1].name, samples[-1].kind)
        self._null_values = [
            *CSV_MISSING_MARKERS,
            *selection.input.missing_text,
            *self._missing_markers,
        ]

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        incomplete: Chunk | None = None  # a row whose quoted cell continues in the next chunk
        last: tuple[Chunk, Block] | None = None
        sums = np.zeros(len(self.columns.features))
        for chunk, future in self._prefetch_chunks(labels):
            block = future.result()
            if incomplete:
                chunk, incomplete = incomplete.concatenate(chunk), None
                block = self._parse_with_arrow(chunk, labels)
            if block is None:
                records, incomplete = self._split_records(chunk)
                block = self._parse_records(records, labels)
            if block.line_numbers:
                last = chunk, block
                with np.errstate(all="ignore"):
                    added = np.ones(len(block.values)) @ block.values
                    sums += np.nansum(block.values, axis=0) if np.isnan(added).any() else added
            yield block
        if incomplete:
            raise self._build_quote_error(incomplete.first_line)
        if last and not self._last_line:
            self._reject_summary_row(*last, sums)

    def _prefetch_chunks(
        self, labels: Sequence[str]
    ) -> Iterator[tuple[Chunk, Future[Block | None]]]:
        """Yield each chunk with Arrow's result, while threads parse the next chunks of a file."""
        depth = _PREFETCH_CHUNKS if self.source.is_rewindable else 0
        pending: deque[tuple[Chunk, Future[Block | None]]] = deque()
        with ThreadPoolExecutor(_PREFETCH_CHUNKS, "parse") as threads:
            try:
                for lines in self._lines:
                    chunk = lines.slice_lines(self._dialect.first_data_line, self._last_line)
                    if chunk.n_lines:
                        pending.append(
                            (chunk, threads.submit(self._parse_with_arrow, chunk, labels))
                        )
                    if len(pending) > depth:
                        yield pending.popleft()
                    if self._last_line and lines.first_line + lines.n_lines > self._last_line:
                        break
            except InvalidInputError:
                yield from pending  # an error on an earlier line is reported first
                raise
            yield from pending

    def _parse_with_arrow(self, chunk: Chunk, labels: Sequence[str]) -> Block | None:
        """Return None if the chunk must be parsed cell by cell."""
        syntax, features = self._syntax, self.columns.features
        has_quotes = syntax.quoting and b'"' in chunk.data
        if self.columns.vector is not None or (
            has_quotes and (syntax.skip_initial_space or self._ends_inside_quotes(chunk))
        ):
            return None
        try:
            table = arrow_csv.read_csv(
                create_buffer_reader(chunk.data),
                arrow_csv.ReadOptions(
                    column_names=self._dialect.names,
                    block_size=len(chunk.data) + 1,
                    use_threads=False,
                ),
                arrow_csv.ParseOptions(delimiter=syntax.delimiter, quote_char=has_quotes and '"'),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(labels, pa.string())
                    | dict.fromkeys(features, pa.float64()),
                    include_columns=[*features, *labels],
                    null_values=self._null_values,
                    decimal_point=self._decimal_mark,
                ),
            )
        except pa.ArrowInvalid:
            return None
        line_numbers: Sequence[int] = range(chunk.first_line, chunk.first_line + chunk.n_lines)
        if table.num_rows < chunk.n_lines:
            line_numbers, _ = chunk.get_nonblank_lines()
        if not line_numbers or table.num_rows != len(line_numbers):
            return None
        (batch,) = table.select(range(len(features))).combine_chunks().to_batches()
        values = to_matrix(batch)
        if np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():
            return None  # may be a line of only delimiters, which is not a row
        columns = {name: table.column(name).combine_chunks() for name in labels}
        if syntax.skip_initial_space:
            columns = {name: [c.lstrip(" ") for c in to_list(columns[name])] for name in labels}
        return Block(values, line_numbers, columns)

    def _ends_inside_quotes(self, chunk: Chunk) -> bool:
        last_line = chunk.data.rstrip().rpartition(b"\n")[2]
        try:
            list(iter_records(Chunk(1, last_line, 1), self._syntax))
        except UnclosedQuoteError:
            return True
        return False

    def _split_records(self, chunk: Chunk) -> tuple[list[CsvRecord], Chunk | None]:
        """Return the complete records, and the lines of an incomplete last one."""
        records: list[CsvRecord] = []
        try:
            records.extend(iter_records(chunk, self._syntax))
        except UnclosedQuoteError as error:
            remainder = chunk.slice_lines(error.line_number)
            if not error.reaches_end or len(remainder.data) > MAX_LINE_BYTES:
                raise self._build_quote_error(error.line_number) from error
            return records, remainder
        return records, None

    def _build_quote_error(self, line_number: int) -> InvalidInputError:
        return self.source.build_error(
            line_number,
            'a cell that opens with " does not end with one: fix the quotes, or give --no-quoting '
            'if " is ordinary text',
        )

    def _parse_records(self, records: list[CsvRecord], labels: Sequence[str]) -> Block:
        index_by_name, features = self._index_by_name, self.columns.features
        is_vector = self.columns.vector is not None
        indices = [] if is_vector else [index_by_name[name] for name in features]
        values = np.empty((len(records), len(indices)))
        mark, markers = self._decimal_mark, self._missing_markers
        for row_index, (line_number, cells) in enumerate(records):
            # In a word list, two words that start with a quote would enclose the rows between.
            if self._syntax.delimiter == " " and "\n" in cells[0]:
                raise self._build_quote_error(line_number)
            if len(cells) != len(index_by_name):
                self._pad_cells(line_number, cells)
            numbers = [parse_number(cells[index], mark, markers) for index in indices]
            if None in numbers:
                name = features[numbers.index(None)]
                message = describe_invalid_number(cells[index_by_name[name]], name, mark)
                if not any(is_data_cell(cells[index]) for index in indices):
                    message += f"; {_RANGE_HINT}"
                raise self.source.build_error(line_number, message)
            values[row_index] = numbers
        line_numbers = [record.line_number for record in records]
        columns = {
            name: [record.cells[index_by_name[name]] for record in records]
            for name in (*labels, *filter(None, [self.columns.vector]))
        }
        if self.columns.vector is not None:
            vectors = self._decode_vectors(columns.pop(self.columns.vector), line_numbers)
            return Block(vectors, line_numbers, columns)
        return Block(values, line_numbers, columns)

    def _pad_cells(self, line_number: int, cells: list[str]) -> None:
        width = len(self._index_by_name)
        if len(cells) < self._min_cells or any(map(str.strip, cells[width:])):
            raise self.source.build_error(
                line_number,
                f"{len(cells)} cells where the table has {self._min_cells} columns: the line is "
                f"truncated or has an unquoted {self._syntax.delimiter!r}; {_RANGE_HINT}",
            )
        cells += [""] * (width - len(cells))

    def _reject_summary_row(self, chunk: Chunk, block: Block, sums: NDArray[np.float64]) -> None:
        """A spreadsheet's last row of totals would be learned as one extreme observation."""
        line_number, values = block.line_numbers[-1], block.values[-1]
        record = next(iter_records(chunk.slice_lines(line_number), self._syntax, strict=False))
        first_cell = next(cell.strip() for cell in record.cells if cell.strip())
        is_set = np.isfinite(values) & (values != 0)
        is_sum = (
            line_number - self._dialect.first_data_line >= _MIN_ROWS_FOR_SUM_CHECK
            and is_set.sum() > 1
            and np.allclose(values[is_set], sums[is_set] / 2, rtol=1e-4, atol=0)
            and not (block.values[:-1, is_set] == values[is_set]).all(axis=1).any()
        )
        if is_sum or _SUMMARY_LABEL.fullmatch(first_cell):
            raise self.source.build_error(
                line_number,
                f"the last row sums up the others: give --last-data-line {line_number - 1} to "
                f"skip it, or {line_number} if it is an observation",
            )
