"""Splits chunks of delimited text into records."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from stream_pca.decoding.vectors import is_array_text, is_encoded_vector
from stream_pca.files.cells import resembles_number
from stream_pca.files.line_reader import MAX_LINE_BYTES, Chunk

_MIN_BASE64_LENGTH = 40  # longer than any column name that is valid base64

csv.field_size_limit(MAX_LINE_BYTES)


class CsvRecord(NamedTuple):
    line_number: int  # of its first line
    cells: list[str]


class CsvSyntax(NamedTuple):
    delimiter: str
    skip_initial_space: bool
    quoting: bool = True


class UnclosedQuoteError(Exception):
    def __init__(self, line_number: int, reaches_end: bool) -> None:
        self.line_number, self.reaches_end = line_number, reaches_end


def iter_records(chunk: Chunk, syntax: CsvSyntax, strict: bool = True) -> Iterator[CsvRecord]:
    """Yield the records that are not blank."""
    reader = csv.reader(
        io.TextIOWrapper(io.BytesIO(chunk.data), "utf-8", newline="\n"),
        delimiter=syntax.delimiter,
        skipinitialspace=syntax.skip_initial_space,
        quoting=csv.QUOTE_MINIMAL if syntax.quoting else csv.QUOTE_NONE,
        strict=strict,
    )
    line_number = chunk.first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield CsvRecord(line_number, cells)
            line_number = chunk.first_line + reader.line_num
    except csv.Error as error:
        raise UnclosedQuoteError(line_number, "end of data" in str(error)) from error


def is_data_cell(cell: str) -> bool:
    """Whether `cell` holds a number or a vector."""
    if resembles_number(cell) or is_array_text(cell):
        return True
    return len(cell) >= _MIN_BASE64_LENGTH and is_encoded_vector(cell)
