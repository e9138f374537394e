"""Opens a file with the reader for its format."""

import codecs
import logging
import re
from dataclasses import replace
from pathlib import PurePath

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.columns import ColumnSelection
from stream_pca.files.input_file import InputFile
from stream_pca.files.options import FileOptions
from stream_pca.files.table import Table
from stream_pca.option_spec import flag

logger = logging.getLogger(__name__)

_FORMAT_BY_MAGIC = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"%%MatrixMarket": "mtx",
    codecs.BOM_UTF8 + b"%%MatrixMarket": "mtx",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
_FORMAT_BY_SUFFIX = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet", ".npy": "npy",
    ".mtx": "mtx",
}  # fmt: skip
_UNSUPPORTED_BY_MAGIC = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x89HDF": "an HDF5 file",
}
# A ZIP file whose first member's name, at byte 30, ends with .npy.
_NPZ_PREFIX = re.compile(rb"PK\x03\x04.{26}[^\x00-\x1f]{0,255}\.npy", re.DOTALL)
# A bracket alone is not enough: "[mm],[kg]" is a CSV header.
_JSON_PREFIX = re.compile(rb'\s*(\{\s*["}]|\[\s*([-\d"\[{]|null|NaN))')


def detect_file_format(source: InputFile, options: FileOptions) -> str:
    """Return --file-format, or else the format that the first bytes or the suffix indicate."""
    with source.translate_read_errors():
        prefix = source.stream.peek(64)
    if not prefix:
        raise InvalidInputError(f"{source.name} is empty")
    file_format = options.file_format or _detect_format(source.name, prefix)
    for name in ("first_data_line", "last_data_line"):
        if getattr(options, name) and file_format not in ("csv", "workbook"):
            raise InvalidOptionsError(
                f"{flag(name)} is for CSV files and workbooks, but {source.name} is {file_format}"
            )
    return file_format


def _detect_format(name: str, prefix: bytes) -> str:
    for magic, description in _UNSUPPORTED_BY_MAGIC.items():
        if prefix.startswith(magic):
            raise InvalidInputError(
                f"{name} is {description}: save it as CSV, JSON Lines, Parquet, .npy or .xlsx"
            )
    if _NPZ_PREFIX.match(prefix):
        return "npz"
    for magic, file_format in _FORMAT_BY_MAGIC.items():
        if prefix.startswith(magic):
            return file_format
    if _JSON_PREFIX.match(prefix.removeprefix(codecs.BOM_UTF8)):
        return "jsonl"
    return _FORMAT_BY_SUFFIX.get(PurePath(name.lower().removesuffix(".gz")).suffix, "csv")


def open_table(
    source: InputFile, options: FileOptions, selection: ColumnSelection, live: bool = False
) -> Table:
    """Select the columns and log them. With `live`, a pipe's rows are yielded as they arrive."""
    table: Table
    # The readers are imported lazily, because each takes longer to import than a small file to fit.
    match detect_file_format(source, options):
        case "parquet":
            from stream_pca.files.readers.parquet import ParquetTable

            table = ParquetTable(source, selection)
        case "npy":
            from stream_pca.files.readers.npy import NpyTable

            table = NpyTable(source, selection)
        case "npz":
            from stream_pca.files.readers.sparse_matrix import open_npz_table

            table = open_npz_table(source, selection)
        case "mtx":
            from stream_pca.files.readers.sparse_matrix import open_matrix_market_table

            table = open_matrix_market_table(source, selection)
        case "jsonl":
            from stream_pca.files.readers.json_lines import JsonLinesTable

            table = JsonLinesTable(source, options, selection, live)
        case file_format:
            from stream_pca.files.readers.delimited import DelimitedTable

            if file_format == "workbook":
                from stream_pca.files.readers.workbook import convert_sheet_to_csv

                convert_sheet_to_csv(source, options.sheet)
                options = replace(options, encoding="utf-8", delimiter=",", quoting=True)
            table = DelimitedTable(source, options, selection, live)
    table.resample_empty_columns()
    logger.info("%s: %s", source.name, table.columns.format_summary())
    return table
