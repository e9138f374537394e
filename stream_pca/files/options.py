"""Options for reading a file. Does not import NumPy or pyarrow, because `--help` imports it."""

import io
from dataclasses import dataclass

from stream_pca.option_spec import option


def _parse_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError as error:
        raise ValueError(f"{name!r} is not a text encoding: try cp1252 or utf-16") from error
    return name


def _parse_delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise ValueError(f"{text!r} is not one ASCII character, tab or space")
    return character


def _parse_header_line(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a line number, or 0 for no header")
    return int(text)


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a positive integer")
    return int(text)


@dataclass(frozen=True)
class FileOptions:
    labels: tuple[str, ...] = option(
        (), "Columns that are not features, even if they hold numbers.", metavar="NAMES"
    )
    file_format: str | None = option(
        None,
        "The file's format; by default detected from its first bytes or its suffix.",
        choices=("csv", "jsonl", "parquet", "npy", "npz", "mtx", "workbook"),
    )
    sheet: str | None = option(None, "The sheet to read from a workbook.", metavar="NAME")
    encoding: str = option(
        "utf-8", "A text file's encoding.", parse=_parse_encoding, metavar="NAME"
    )
    delimiter: str | None = option(
        None, "The cell separator; detected by default.", parse=_parse_delimiter, metavar="C"
    )
    decimal: str | None = option(
        None, "The decimal mark; detected by default.", choices=("point", "comma")
    )
    quoting: bool = option(True, 'Treat " as the quote character, and not as text.')
    header_line: int | None = option(
        None,
        "The line with the column names, or 0 for none; detected by default.",
        parse=_parse_header_line,
        metavar="N",
    )
    header_rows: int = option(
        1,
        "The number of header lines, whose cells are joined with dots.",
        parse=_parse_positive_integer,
        metavar="N",
    )
    first_data_line: int | None = option(
        None, "The first line of data.", parse=_parse_positive_integer, metavar="N"
    )
    last_data_line: int | None = option(
        None, "The last line of data.", parse=_parse_positive_integer, metavar="N"
    )
