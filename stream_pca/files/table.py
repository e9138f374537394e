"""The interface of all file readers: blocks of rows with their label columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from stream_pca.decoding.errors import InvalidRecordError, format_value
from stream_pca.decoding.values import build_missing_markers, convert_number
from stream_pca.decoding.vectors import SparseVector, count_vector_features, read_vector
from stream_pca.errors import InvalidInputError
from stream_pca.files.arrow import to_list, to_text
from stream_pca.files.cells import is_missing, parse_number, quote_truncated, resembles_number
from stream_pca.files.columns import (
    SAMPLE_ROWS,
    ColumnKind,
    Columns,
    ColumnSample,
    ColumnSelection,
    classify_cells,
    is_blank_column,
    select_columns,
)
from stream_pca.files.input_file import InputFile
from stream_pca.model.inputs.sparse_rows import RowMatrix
from stream_pca.records.sparse_layout import gather_rows

# The approximate number of values in a block, for readers that can choose.
BLOCK_VALUES = 1 << 19


class Block(NamedTuple):
    # A C-contiguous float64 (n_rows, n_features), or SparseRows if over MAX_FEATURES wide.
    values: Any  # NaN is a missing value
    line_numbers: Sequence[int]  # row numbers, in formats that have no lines
    labels: dict[str, Any]  # the requested label columns, each a list or an Arrow array

    def split(self, n_rows: int) -> Iterator[Block]:
        for start in range(0, len(self.values), n_rows):
            rows = slice(start, start + n_rows)
            labels = {name: column[rows] for name, column in self.labels.items()}
            yield Block(self.values[rows], self.line_numbers[rows], labels)


class Table(ABC):
    """A subclass's constructor samples the file and sets `columns`."""

    columns: Columns

    def __init__(self, source: InputFile, selection: ColumnSelection) -> None:
        self.source, self.selection = source, selection
        self.samples: dict[str, ColumnSample] = {}
        self._missing_markers = build_missing_markers(selection.input.missing_text, is_csv=True)
        self._decimal_mark = "."

    @abstractmethod
    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]: ...

    def iter_blocks(self, labels: Sequence[str] = ()) -> Generator[Block]:
        """Yield all rows with the columns `labels`. A second call needs a rewindable source."""
        unverified = self._get_empty_columns() if self.columns.is_automatic else []
        n_rows = 0
        for block in self._read_blocks(list(dict.fromkeys([*labels, *unverified]))):
            for name in unverified:
                self._require_no_numbers(block, name)
            if block.line_numbers:
                n_rows += len(block.line_numbers)
                yield block._replace(labels={name: block.labels[name] for name in labels})
        if not n_rows:
            raise InvalidInputError(f"{self.source.name} has no rows")

    def _select_columns(self, samples: Sequence[ColumnSample], has_names: bool) -> None:
        self.samples = {sample.name: sample for sample in samples}
        self.columns = select_columns(self.source.name, samples, has_names, self.selection)

    def resample_empty_columns(self) -> None:
        """Read ahead to classify the columns that start late, such as stocks listed later."""
        names = [n for n in self._get_empty_columns() if not is_blank_column(n, ColumnKind.EMPTY)]
        if not (names and self.columns.is_automatic and self.source.is_rewindable):
            return
        samples = dict(self.samples)
        with closing(self._read_blocks(list(names))) as blocks:
            for block in blocks:
                for name in list(names):
                    if cells := self._get_nonempty_cells(block, name):
                        samples[name] = self._sample_cells(name, cells[:SAMPLE_ROWS])
                        names.remove(name)
                if not names:
                    break
        self._select_columns(list(samples.values()), self.columns.has_names)

    def _get_empty_columns(self) -> list[str]:
        return [name for name, kind in self.columns.labels.items() if kind == ColumnKind.EMPTY]

    def _get_nonempty_cells(self, block: Block, name: str) -> list[str]:
        cells = (to_text(cell) for cell in to_list(block.labels[name]) if cell not in (None, ""))
        return [cell for cell in cells if not is_missing(cell, self._missing_markers)]

    def _sample_cells(self, name: str, cells: Sequence[str]) -> ColumnSample:
        """Build the sample of a column of text."""
        if self._decimal_mark == "." and any("." in cell for cell in cells[:10]):
            with suppress(
                ValueError
            ):  # most columns are plain fractions, which NumPy parses faster
                return ColumnSample(name, ColumnKind.NUMBERS, np.array(cells, np.float64))
        cells = ["" if is_missing(cell, self._missing_markers) else cell for cell in cells]
        kind = classify_cells(cells, name)
        if kind is ColumnKind.NUMBERS:
            numbers = [parse_number(cell, self._decimal_mark) for cell in cells]
            return ColumnSample(name, kind, np.array(numbers, np.float64))
        if kind is ColumnKind.VECTOR:
            return self._sample_vectors(name, cells)
        return ColumnSample(name, kind, cells=cells)

    def _sample_vectors(self, name: str, cells: Sequence[Any]) -> ColumnSample:
        try:
            vector = next(filter(None, (read_vector(c, self.selection.input) for c in cells)), ())
        except InvalidRecordError as error:
            message = f"{self.source.name}, column {quote_truncated(name)}: {error.cause}"
            raise InvalidInputError(message) from None
        kind = ColumnKind.VECTOR if vector else ColumnKind.TEXT
        return ColumnSample(name, kind, vector_length=count_vector_features(vector))

    def _decode_vectors(self, cells: Sequence[Any], line_numbers: Sequence[int]) -> RowMatrix:
        """Decode the cells of the vector column. An empty cell gives a row of missing values."""
        vectors = []
        for index, cell in enumerate(cells):
            try:
                vectors.append(self._decode_vector(cell))
            except InvalidRecordError as error:
                column = quote_truncated(self.columns.vector or "")
                message = f"{error.cause}, in column {column}"
                raise self.source.build_error(line_numbers[index], message) from None
        lengths = np.array(list(map(len, vectors)), np.int64)
        values = np.array(list(chain.from_iterable(vectors)), np.float64)
        is_sparse = np.array([isinstance(vector, SparseVector) for vector in vectors], bool)
        starts = lengths.cumsum() - lengths
        return gather_rows(values, starts, lengths, is_sparse, len(self.columns.features))

    def _decode_vector(self, cell: Any) -> list[Any]:
        if cell is None or (type(cell) is str and is_missing(cell, self._missing_markers)):
            return [math.nan] * len(self.columns.features)
        vector = read_vector(cell, self.selection.input)
        if vector is None:
            raise InvalidRecordError("non-numeric", f"{format_value(cell)} is not a vector")
        n_features = count_vector_features(vector)
        if n_features != (expected := len(self.columns.features)):
            cause = f"{n_features} values where the first row has {expected}"
            raise InvalidRecordError("wrong-length", cause)
        numbers = [
            v if type(v) is float else convert_number(v, self._missing_markers) for v in vector
        ]
        if None in numbers:
            cause = f"{format_value(vector[numbers.index(None)])} is not a number"
            raise InvalidRecordError("non-numeric", cause)
        if isinstance(vector, SparseVector):
            vector[:] = numbers
            return vector
        return numbers

    def _require_no_numbers(self, block: Block, name: str) -> None:
        cells = to_list(block.labels[name])
        if cells.count(None) + cells.count("") < len(cells):
            for line_number, cell in zip(block.line_numbers, cells, strict=True):
                if resembles_number(str(cell)):
                    raise self._build_late_column_error(line_number, name)

    def _build_late_column_error(self, line_number: int, name: str) -> InvalidInputError:
        return self.source.build_error(
            line_number,
            f"{quote_truncated(name)} has a number here and none in the first rows: list the "
            "features in --fields, or name it in --labels",
        )
