"""Finds the header and the first row of data among a CSV file's first records."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from stream_pca.errors import InvalidOptionsError
from stream_pca.files.cells import is_missing, parse_number, quote_truncated
from stream_pca.files.columns import MIN_NUMERIC_FRACTION
from stream_pca.files.input_file import InputFile
from stream_pca.files.options import FileOptions
from stream_pca.files.readers.csv_records import CsvRecord, is_data_cell
from stream_pca.files.time_order import is_date_text
from stream_pca.model.inputs.field_names import is_metadata_name

logger = logging.getLogger(__name__)

MAX_VOTING_CELLS = 5000
_MAX_UNIT_LINES = 3
_N_REFERENCE_ROWS = 20
_HEADER_HINT = "give --header-line N with the line of the names, or 0 if there are none"
_DATA_HINT = "--first-data-line N"


def get_usual_width(records: Sequence[CsvRecord]) -> int:
    """Return the most common cell count of the records that hold data."""
    data_records = (record for record in records if any(map(is_data_cell, record.cells)))
    widths = Counter(len(record.cells) for record in data_records)
    return widths.most_common(1)[0][0] if widths else len(records[0].cells)


class HeaderFinder:
    def __init__(self, source: InputFile, records: list[CsvRecord], options: FileOptions) -> None:
        self._source, self._records, self._options = source, records, options
        data = [r for r in records if r.line_number >= (options.first_data_line or 0)] or records
        self._width = get_usual_width(data)
        rows = [record.cells for record in data if len(record.cells) == self._width]
        # Use the last rows, because the first may be headers.
        rows = (rows[1:] or rows)[-max(MAX_VOTING_CELLS // self._width, 5) :]
        self._numeric_columns = [
            index for index, column in enumerate(zip(*rows, strict=True)) if _is_numeric(column)
        ]

    def split_records(self) -> tuple[CsvRecord | None, list[CsvRecord]]:
        """Return the header, if there is one, and the records of data."""
        header_line, first_data_line = self._options.header_line, self._options.first_data_line
        if header_line is None and self._options.header_rows > 1:
            header_line = self._records[0].line_number
        if header_line is None:
            header, rows = self._detect_header()
        elif header_line == 0:
            header, rows = None, self._records
        else:
            header, rows = self._read_declared_header(header_line)
        if first_data_line:
            if header and header.line_number + self._options.header_rows > first_data_line:
                raise InvalidOptionsError(
                    f"--first-data-line {first_data_line} must follow the header on line "
                    f"{header.line_number}"
                )
            return header, [row for row in rows if row.line_number >= first_data_line]
        if header_line:
            rows = self._skip_unit_lines(rows)
        if header and rows and self._is_extra_header(rows[0], rows[1:]):
            raise self._source.build_error(
                rows[0].line_number,
                f"this line, which starts with {quote_truncated(rows[0].cells[0])}, looks like a "
                f"further header line: give {_DATA_HINT} with the first line of data",
            )
        return header, rows

    def _read_declared_header(self, header_line: int) -> tuple[CsvRecord, list[CsvRecord]]:
        if self._records[0].line_number != header_line:
            raise self._source.build_error(header_line, f"this line is blank: {_HEADER_HINT}")
        n_lines = self._options.header_rows
        columns = zip_longest(*(record.cells for record in self._records[:n_lines]), fillvalue="")
        names = [".".join(filter(None, map(str.strip, parts))) for parts in columns]
        return CsvRecord(header_line, names), self._records[n_lines:]

    def _skip_unit_lines(self, rows: list[CsvRecord]) -> list[CsvRecord]:
        for _ in range(_MAX_UNIT_LINES):
            if len(rows) < 2 or self._get_numbers(rows[0]) or not self._get_words(rows[0]):
                break
            logger.info("%s: line %d is skipped as units", self._source.name, rows[0].line_number)
            rows = rows[1:]
        return rows

    def _detect_header(self) -> tuple[CsvRecord | None, list[CsvRecord]]:
        records, first_data_line = self._records, self._options.first_data_line
        is_data = (
            record.line_number >= first_data_line if first_data_line else self._is_data(record)
            for record in records
        )
        first = next((index for index, flag in enumerate(is_data) if flag), len(records))
        if header := self._find_text_header(records[:first]):
            return header, [row for row in records if row.line_number > header.line_number]
        if first == len(records):
            return None, []
        if first_data_line:
            for record in records[:first]:
                if len(record.cells) == self._width and self._is_axis(record, records[first:]):
                    return record, records[first:]
        else:
            self._require_titles(records[:first])
            if self._is_numeric_header(records[first], records[first + 1 :]):
                return records[first], records[first + 1 :]
        logger.info("%s has no header: its columns are called x0, x1, ...", self._source.name)
        return None, records[first:]

    def _get_numeric_cells(self, record: CsvRecord) -> list[str]:
        return [record.cells[index] for index in self._numeric_columns if index < len(record.cells)]

    def _get_numbers(self, record: CsvRecord) -> list[str]:
        return list(filter(is_data_cell, self._get_numeric_cells(record)))

    def _get_words(self, record: CsvRecord) -> list[str]:
        cells = self._get_numeric_cells(record)
        return [cell for cell in cells if not is_missing(cell) and not is_data_cell(cell)]

    def _is_data(self, record: CsvRecord) -> bool:
        n_numbers, n_words = len(self._get_numbers(record)), len(self._get_words(record))
        return len(record.cells) == self._width and n_numbers >= max(n_words, 1)

    def _find_text_header(self, records: list[CsvRecord]) -> CsvRecord | None:
        candidates = [
            record
            for record in records
            if len(self._get_words(record)) > len(self._get_numbers(record))
            and 2 * _count_nonempty(record) > len(self._numeric_columns)
        ]
        # A title or "Exported:,today" can be as wide as a narrow table, but has fewer cells set.
        min_cells = min(max(map(_count_nonempty, candidates), default=0), 3)
        candidates = [record for record in candidates if _count_nonempty(record) >= min_cells]
        if len(candidates) > 1:
            names = candidates[0].cells
            hint = ", and --header-rows N to join several lines" * (len(set(names)) < len(names))
            raise self._source.build_error(
                candidates[0].line_number,
                f"this line and line {candidates[1].line_number} both look like column names: "
                f"{_HEADER_HINT}{hint}; {_DATA_HINT} skips the lines above the data",
            )
        if candidates and (len(candidates[0].cells) > 1 or self._width == 1):
            return candidates[0]
        return None

    def _require_titles(self, records: list[CsvRecord]) -> None:
        """Without a header, a line above the data is a title or else an invalid row."""
        for record in records:
            if _count_nonempty(record) > 1 or any(map(is_data_cell, record.cells)):
                raise self._source.build_error(
                    record.line_number,
                    f"{len(record.cells)} cells that are neither names nor data like the "
                    f"{self._width} in the rows below: skip the line with {_DATA_HINT}, or "
                    f"{_HEADER_HINT}",
                )

    def _is_axis(self, record: CsvRecord, below: list[CsvRecord]) -> bool:
        """Whether `record` is a name followed by ordered numbers unlike those of the data."""
        numbers = self._get_numbers(record)
        has_name = 0 not in self._numeric_columns and not is_date_text(record.cells[0])
        if len(numbers) < 3 or len(below) < 3 or not has_name or not _is_ordered(numbers):
            return False
        references = [self._get_numbers(row) for row in below[1:][-_N_REFERENCE_ROWS:]]
        if _are_integers(numbers) and not any(map(_are_integers, references)):
            return True
        return len(numbers) >= 10 and not any(map(_is_ordered, references))

    def _is_extra_header(self, record: CsvRecord, below: list[CsvRecord]) -> bool:
        """Whether the first record below the header has a name where the data have a date."""
        if len(below) < 3:
            return False
        first_cell = record.cells[0]
        is_name = not (
            is_missing(first_cell) or is_data_cell(first_cell) or is_date_text(first_cell)
        )
        if is_name and all(is_date_text(row.cells[0]) for row in below[1 : _N_REFERENCE_ROWS + 1]):
            return True
        return self._is_axis(record, below)

    def _is_numeric_header(self, record: CsvRecord, below: list[CsvRecord]) -> bool:
        """Whether a first record with numbers is the header, as with wavelengths or years."""
        if not below:
            return False
        numbers = self._get_numbers(record)
        is_range = len(numbers) > 1 and numbers == [*map(str, range(len(numbers)))]
        is_ordered = _is_ordered(numbers)
        is_only_integer_row = _are_integers(numbers) and not any(
            _are_integers(self._get_numbers(row)) for row in below[:_N_REFERENCE_ROWS]
        )
        has_metadata_name = any(
            is_metadata_name(cell) and not is_metadata_name(cell_below)
            for cell, cell_below in zip(record.cells, below[0].cells, strict=False)
        )
        if has_metadata_name and len(numbers) > 1 and (is_ordered or is_only_integer_row):
            return True
        if words := self._get_words(record):
            raise self._source.build_error(
                record.line_number,
                f"{quote_truncated(words[0])} is above numbers, but the line also has numbers: "
                f"give --missing {quote_truncated(words[0])} if it marks a missing value, or "
                f"{_HEADER_HINT}",
            )
        has_corner_cell = not record.cells[0]
        if is_range and ((is_only_integer_row and len(numbers) > 2) or has_corner_cell):
            return True  # the default column names of pandas
        if not has_corner_cell and self._is_axis(record, below):
            return True
        # A few numbers are often ordered by chance, so they need further evidence.
        is_distinct = is_range or (is_only_integer_row and len(below) >= 5) or has_corner_cell
        is_long = len(numbers) >= 10 and not _is_ordered(self._get_numbers(below[0]))
        is_short = is_distinct and len(numbers) >= 3 and _are_integers(numbers)
        if is_ordered and (is_long or is_short or (is_range and is_only_integer_row)):
            raise self._source.build_error(
                record.line_number,
                f"these numbers are in order, so they may be column names: {_HEADER_HINT}",
            )
        return False


def _is_numeric(column: Sequence[str]) -> bool:
    cells = [cell for cell in column if not is_missing(cell)]
    return bool(cells) and sum(map(is_data_cell, cells)) >= MIN_NUMERIC_FRACTION * len(cells)


def _count_nonempty(record: CsvRecord) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


def _are_integers(numbers: list[str]) -> bool:
    return all(cell.strip().isdecimal() for cell in numbers)


def _is_ordered(numbers: list[str]) -> bool:
    values = [parse_number(cell) or parse_number(cell, ",") or 0 for cell in numbers]
    steps = [later - earlier for earlier, later in pairwise(values)]
    return bool(steps) and (min(steps) > 0 or max(steps) < 0)
