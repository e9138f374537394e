"""Converts a sheet of an Excel or OpenDocument workbook to CSV, with one line for each row."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from datetime import date
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.cells import quote_truncated
from stream_pca.files.columns import SAMPLE_ROWS, format_names, resolve_names
from stream_pca.files.input_file import InputFile
from stream_pca.files.readers.csv_records import is_data_cell

# calamine loads a sheet's entire used range into memory, at 32 bytes for each cell.
MAX_UNCOMPRESSED_BYTES = 2**31
MAX_SHEET_CELLS = 50_000_000
_USED_RANGE = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,8})"')


def convert_sheet_to_csv(source: InputFile, sheet_name: str | None) -> None:
    """Replace the content of `source` with the sheet `sheet_name`, or its only sheet of numbers."""
    source.make_seekable()
    try:
        _check_size(source)
        with CalamineWorkbook.from_filelike(source.stream) as workbook:
            sheet = _select_sheet(source, workbook, sheet_name)
            source.replace_content(_iter_csv_lines(sheet), unit="row")
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInputError(
            f"{source.name} is not an .xlsx, .xlsb, .xls or .ods workbook, or is corrupt "
            f"({quote_truncated(str(error))}): save it as CSV, JSON Lines, Parquet or .npy"
        ) from error


def _check_size(source: InputFile) -> None:
    if zipfile.is_zipfile(source.stream):
        with zipfile.ZipFile(source.stream) as archive, source.translate_read_errors():
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                limit = f"{MAX_UNCOMPRESSED_BYTES >> 30} GiB"
                raise InvalidInputError(f"{source.name} expands to over {limit}: save it as CSV")
            for name in archive.namelist():
                if name.startswith("xl/worksheets/sheet"):
                    with archive.open(name) as sheet:
                        _check_used_range(source, sheet.read(4096))
    source.rewind()


def _check_used_range(source: InputFile, xml: bytes) -> None:
    if match := _USED_RANGE.search(xml):
        n_columns = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(match[1])))
        if n_columns * int(match[2]) > MAX_SHEET_CELLS:
            raise InvalidInputError(
                f"a sheet of {source.name} extends to cell {(match[1] + match[2]).decode()}, over "
                f"the limit of {MAX_SHEET_CELLS:,} cells: delete stray cells, or save it as CSV"
            )


def _select_sheet(source: InputFile, workbook: Any, sheet_name: str | None) -> Any:
    if sheet_name is not None:
        name = resolve_names(workbook.sheet_names, [sheet_name], "--sheet", "sheet")[0]
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    sheets = (
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    )
    data_sheets = filter(_has_data, sheets)
    if (first := next(data_sheets, None)) is None:
        raise InvalidInputError(f"{source.name} has no rows of numbers")
    if next(data_sheets, None) is not None:
        raise InvalidOptionsError(
            f"{source.name} has several sheets with numbers: give --sheet with one of "
            f"{format_names(workbook.sheet_names)}"
        )
    return first


def _has_data(sheet: Any) -> bool:
    rows = islice(sheet.iter_rows(), SAMPLE_ROWS) if sheet.height else ()
    return any(is_data_cell(_format_cell(value)) for row in rows for value in row)


def _iter_csv_lines(sheet: Any) -> Iterator[bytes]:
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="\n")
    for row in sheet.iter_rows() if sheet.height else ():
        writer.writerow(map(_format_cell, row))
        yield line.getvalue().encode()
        line.seek(0)
        line.truncate()


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)
    return value.isoformat() if isinstance(value, date) else " ".join(str(value).splitlines())
