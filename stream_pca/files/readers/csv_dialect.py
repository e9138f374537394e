"""Detects a CSV file's dialect from its first rows, and raises where it is ambiguous."""

import logging
from dataclasses import dataclass
from itertools import islice

from stream_pca.errors import InvalidInputError
from stream_pca.files.cells import (
    DEFAULT_MISSING_MARKERS,
    detect_decimal_mark,
    is_missing,
    quote_truncated,
)
from stream_pca.files.columns import (
    MAX_COLUMNS,
    SAMPLE_ROWS,
    UNNAMED_PREFIX,
    ColumnKind,
    classify_cells,
    get_positional_names,
)
from stream_pca.files.input_file import InputFile
from stream_pca.files.line_reader import Chunk
from stream_pca.files.options import FileOptions
from stream_pca.files.readers.csv_header import MAX_VOTING_CELLS, HeaderFinder, get_usual_width
from stream_pca.files.readers.csv_records import CsvRecord, CsvSyntax, is_data_cell, iter_records
from stream_pca.model.inputs.field_names import suggests_metadata

logger = logging.getLogger(__name__)

_DELIMITERS = "\t;|, "
_MAX_SAMPLE_CELLS = 200_000
_MIN_SAMPLE_ROWS = 24
_PREFIX_BYTES = 1 << 16

_Column = tuple[str, ...]


@dataclass(frozen=True)
class CsvDialect:
    syntax: CsvSyntax
    decimal_mark: str
    names: list[str]
    sample_columns: list[_Column]
    has_header: bool
    first_data_line: int


def sniff_dialect(
    source: InputFile, head: Chunk, options: FileOptions, missing_markers: frozenset[str]
) -> CsvDialect | None:
    """Return None if `head` has no row of data yet."""
    head = head.slice_lines(1, options.last_data_line)
    syntax = _detect_syntax(
        head.slice_lines(options.first_data_line or options.header_line), options
    )
    records = _read_sample(head.slice_lines(options.header_line), syntax, _MAX_SAMPLE_CELLS)
    if records and records[-1].line_number < (options.first_data_line or 0):
        records += _read_sample(
            head.slice_lines(options.first_data_line), syntax, _MAX_SAMPLE_CELLS
        )
    for line_number, cells in records:
        if len(cells) > MAX_COLUMNS:
            message = f"over {MAX_COLUMNS:,} columns: each row needs its own line"
            raise source.build_error(line_number, message)
    if not any(is_data_cell(cell) for record in records for cell in record.cells):
        return None
    if custom_markers := missing_markers - DEFAULT_MISSING_MARKERS:
        records = [_mask_missing_cells(record, custom_markers) for record in records]
    header, rows = HeaderFinder(source, records, options).split_records()
    if not rows:
        return None
    first_line = (header or rows[0]).line_number
    if skipped := head.data.split(b"\n", first_line - 1)[: first_line - 1]:
        title = quote_truncated(b" ".join(skipped).decode().strip())
        logger.info("%s: the table starts on line %d, below %s", source.name, first_line, title)

    width = get_usual_width(rows)
    complete_rows = [row.cells for row in rows if len(row.cells) == width] or [[""] * width]
    columns = list(zip(*complete_rows, strict=True))
    names = _get_names(header.cells, columns, syntax) if header else get_positional_names(width)
    columns = (columns + [()] * len(names))[: len(names)]
    mark = _get_decimal_mark(source, dict(zip(names, columns, strict=True)), syntax, options)
    return CsvDialect(syntax, mark, names, columns, header is not None, rows[0].line_number)


def _mask_missing_cells(record: CsvRecord, markers: frozenset[str]) -> CsvRecord:
    """Blank the markers of --missing, so that they are not taken for column names."""
    cells = ["" if is_missing(cell, markers) else cell for cell in record.cells]
    return CsvRecord(record.line_number, cells)


def _read_sample(chunk: Chunk, syntax: CsvSyntax, max_cells: int) -> list[CsvRecord]:
    min_rows = _MIN_SAMPLE_ROWS if max_cells == _MAX_SAMPLE_CELLS else 5
    records: list[CsvRecord] = []
    n_cells = 0
    for record in islice(iter_records(chunk, syntax, strict=False), SAMPLE_ROWS):
        records.append(record)
        n_cells += len(record.cells)
        if n_cells > max_cells and len(records) >= min_rows:
            break
    return records


def _detect_syntax(chunk: Chunk, options: FileOptions) -> CsvSyntax:
    prefix = chunk._replace(data=chunk.data[:_PREFIX_BYTES].decode(errors="ignore").encode())
    delimiter = options.delimiter or max(
        _DELIMITERS, key=lambda d: _score_delimiter(CsvSyntax(d, True, options.quoting), prefix)
    )
    n_padded = prefix.data.count(f"{delimiter} ".encode())
    is_padded = delimiter == " " or 2 * n_padded > prefix.data.count(delimiter.encode())
    return CsvSyntax(delimiter, is_padded, options.quoting)


def _score_delimiter(syntax: CsvSyntax, chunk: Chunk) -> tuple[float, int]:
    """Return the fraction of the text that becomes data cells, and the number of rows split."""
    records = _read_sample(chunk, syntax, MAX_VOTING_CELLS)
    n_split = sum(len(record.cells) > 1 for record in records)
    if syntax.delimiter != "," and 2 * n_split < len(records):
        return -1, 0
    cells = [cell for record in records for cell in record.cells]
    data_length = sum(map(len, filter(is_data_cell, cells)))
    return data_length / max(sum(map(len, cells)), 1), 0 if syntax.delimiter == " " else n_split


def _get_names(header: list[str], columns: list[_Column], syntax: CsvSyntax) -> list[str]:
    names = [name.strip() for name in header]
    if len(names) > len(columns) and names[0] == "#" and syntax.delimiter == " ":
        del names[0]  # NumPy writes its header as a comment
    names[0] = "" if names[0] == "#" else names[0].removeprefix("# ")
    if len(names) == len(columns) - 1:
        if classify_cells(columns[-1]) is ColumnKind.EMPTY:
            names.append("")  # the rows end with a delimiter
        elif _holds_row_names(columns[0]):
            names.insert(0, "")  # R writes no header cell for its row names
    return [name or f"{UNNAMED_PREFIX}{index}" for index, name in enumerate(names)]


def _holds_row_names(column: _Column) -> bool:
    row_numbers = [str(number) for number in range(len(column) + 1)]
    is_row_number = len(column) >= 3 and list(column) in (row_numbers[:-1], row_numbers[1:])
    return is_row_number or classify_cells(column) is ColumnKind.TEXT


def _get_decimal_mark(
    source: InputFile, columns: dict[str, _Column], syntax: CsvSyntax, options: FileOptions
) -> str:
    if options.decimal:
        return "," if options.decimal == "comma" else "."
    numeric_columns = [
        column
        for name, column in columns.items()
        if classify_cells(column) is ColumnKind.NUMBERS and not suggests_metadata(name)
    ]
    n_rows = max(MAX_VOTING_CELLS // max(len(numeric_columns), 1), 5)
    cells = [cell for column in numeric_columns for cell in column[:n_rows]]
    mark = detect_decimal_mark(cells, default=None if syntax.delimiter == ";" else ".")
    if mark is None:
        example = next(cell for cell in cells if "," in cell or "." in cell)
        raise InvalidInputError(
            f"{source.name}: the mark in {quote_truncated(example)} may separate decimals or "
            "thousands: give --decimal point or --decimal comma"
        )
    return mark
