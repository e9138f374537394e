"""Writes columns of scores to CSV, TSV, JSON Lines or Parquet."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyarrow import csv as arrow_csv

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.arrow import to_arrow, to_json, to_list, to_text
from stream_pca.files.atomic import atomic_write, translate_write_errors
from stream_pca.files.cells import quote_truncated

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".jsonl", ".ndjson", ".parquet")
_ROW_GROUP_BYTES = 8 << 20
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"\s*[-+]\d+([.,]\d*)?([eE][-+]?\d+)?")


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


class ScoreWriter:
    """A context manager that creates the file atomically when it exits without an error.

    Every `write` takes the same names. A column is a NumPy array (NaN and masked items are
    null), a list or an Arrow array.
    """

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._suffix = self._path.suffix.lower()
        if self._suffix not in _SUFFIXES:
            raise InvalidOptionsError(
                f"cannot write scores to {path}: end it in {', '.join(_SUFFIXES)}"
            )
        self._names: list[str] | None = None
        self._schema: Any = None
        self._parquet: Any = None
        self._row_group: list[Any] = []
        self._row_group_bytes = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._file = stack.enter_context(atomic_write(self._path)).open("wb")
            stack.push(self._close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._stack.__exit__(*exception_info)

    def _close(self, exception_type: object, *_details: object) -> None:
        with translate_write_errors(self._path), self._file:
            if self._suffix == ".parquet" and not exception_type:
                self._flush_row_group()
            if self._parquet is not None:
                self._parquet.close()

    def write(self, columns: Mapping[str, Any]) -> None:
        is_first = self._names is None
        if is_first:
            self._names = list(columns)
        elif list(columns) != self._names:
            raise ValueError(f"the columns changed from {self._names} to {list(columns)}")
        with translate_write_errors(self._path):
            if self._suffix in _DELIMITERS:
                self._write_delimited(columns, with_header=is_first)
            elif self._suffix == ".parquet":
                self._write_parquet(columns)
            else:
                self._write_json_lines(columns)

    def _write_delimited(self, columns: Mapping[str, Any], with_header: bool) -> None:
        delimiter = _DELIMITERS[self._suffix]
        if with_header:  # Arrow would quote every name
            header = io.StringIO()
            names = map(_escape_formula, columns)
            csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
            self._file.write(header.getvalue().encode())
        arrays = [self._escape_column(to_arrow(column)) for column in columns.values()]
        arrow_csv.write_csv(
            pa.RecordBatch.from_arrays(arrays, names=list(columns)),
            self._file,
            arrow_csv.WriteOptions(include_header=False, delimiter=delimiter),
        )

    @staticmethod
    def _escape_column(array: Any) -> Any:
        if pa.types.is_primitive(array.type):
            return array
        texts = [
            None if value is None else _escape_formula(to_text(value)) for value in to_list(array)
        ]
        return to_arrow(texts)

    def _write_json_lines(self, columns: Mapping[str, Any]) -> None:
        self._file.writelines(
            to_json(dict(zip(columns, row, strict=True))) + b"\n"
            for row in zip(*map(to_list, columns.values()), strict=True)
        )

    def _write_parquet(self, columns: Mapping[str, Any]) -> None:
        arrays = [to_arrow(column) for column in columns.values()]
        if self._schema is None:
            self._schema = pa.schema(zip(columns, (array.type for array in arrays), strict=True))
        for index, field in enumerate(self._schema):
            array = arrays[index]
            if array.type == field.type:
                continue
            if field.type != pa.string() and array.null_count < len(array):
                raise InvalidInputError(
                    f"{quote_truncated(field.name)} changes from {field.type} to "
                    f"{array.type}, but a Parquet column has one type: write .csv or .jsonl"
                )
            arrays[index] = array.cast(field.type)
        # Copy, because the arrays share memory that the caller may reuse.
        batch = pa.concat_batches([pa.RecordBatch.from_arrays(arrays, schema=self._schema)])
        self._row_group.append(batch)
        self._row_group_bytes += batch.nbytes
        if self._row_group_bytes >= _ROW_GROUP_BYTES:
            self._flush_row_group()

    def _flush_row_group(self) -> None:
        from pyarrow import parquet  # slow to import, and most runs never need it

        schema = self._schema or pa.schema([])
        if self._parquet is None:
            self._parquet = parquet.ParquetWriter(self._file, schema)
        if self._row_group:
            self._parquet.write_table(pa.Table.from_batches(self._row_group, schema))
        self._row_group, self._row_group_bytes = [], 0
