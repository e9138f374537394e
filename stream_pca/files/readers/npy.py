"""Reader for NumPy's .npy format. It never unpickles."""

from collections.abc import Generator, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from stream_pca.decoding.parsers.floats import unpack_floats
from stream_pca.errors import InvalidInputError
from stream_pca.files.columns import (
    SAMPLE_ROWS,
    ColumnKind,
    Columns,
    ColumnSample,
    ColumnSelection,
    get_positional_names,
)
from stream_pca.files.input_file import InputFile
from stream_pca.files.table import BLOCK_VALUES, Block, Table
from stream_pca.model.options import MAX_FEATURES, MAX_LOW_RANK_FEATURES

# NumPy has no bfloat16, and saves the type that ml_dtypes defines as two opaque bytes.
_BFLOAT16 = np.dtype("V2")
_MIN_SAMPLE_ROWS = 24


class NpyTable(Table):
    def __init__(self, source: InputFile, selection: ColumnSelection) -> None:
        super().__init__(source, selection)
        source.unit = "row"
        source.make_seekable()  # a column-major matrix is read one column at a time
        shape, self._is_column_major, self._dtype = self._read_header()
        if self._dtype == _BFLOAT16:
            if selection.input.vector_type != "bfloat16":
                raise InvalidInputError(
                    f"{source.name} holds untyped 2-byte items: give --vector-type bfloat16 if "
                    "that is their type"
                )
        elif self._dtype.kind not in "biuf":
            raise InvalidInputError(
                f"{source.name} holds {self._dtype.name} items and not plain numbers: "
                "save it with numpy.save(path, X.astype(float))"
            )
        if (
            len(shape) not in (1, 2)
            or min(shape) < 1
            or max(shape[1:], default=1) > MAX_LOW_RANK_FEATURES
        ):
            raise InvalidInputError(
                f"{source.name} has the shape {shape}: it needs a row for each observation, "
                f"and 1 to {MAX_LOW_RANK_FEATURES:,} columns"
            )
        self._n_rows, self._n_columns = (*shape, 1)[:2]
        self._data_offset = source.stream.tell()
        has_selection = selection.input.fields or any(selection.label_options.values())
        if self._n_columns > MAX_FEATURES and not has_selection:  # pixels or words, not a table
            self.columns = Columns(tuple(get_positional_names(self._n_columns)), {}, False, False)
            return
        n_sample_rows = max(BLOCK_VALUES // self._n_columns, _MIN_SAMPLE_ROWS)
        sample = self._read_rows(0, min(n_sample_rows, SAMPLE_ROWS)).astype(np.float64)
        columns = zip(get_positional_names(self._n_columns), sample.T, strict=True)
        self._select_columns([ColumnSample(n, ColumnKind.NUMBERS, c) for n, c in columns], False)

    def _read_header(self) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        stream = self.source.stream
        try:
            if npy.read_magic(stream) == (1, 0):
                return npy.read_array_header_1_0(stream)
            return npy.read_array_header_2_0(stream)
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            message = f"{self.source.name} is not a .npy file, or is corrupt"
            raise InvalidInputError(message) from error

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        indices = np.array([int(name[1:]) for name in self.columns.features])
        step = BLOCK_VALUES // self._n_columns + 1
        for start in range(0, self._n_rows, step):
            matrix = self._read_rows(start, step)
            yield Block(
                np.ascontiguousarray(matrix.take(indices, axis=1), dtype=np.float64),
                range(start + 1, start + len(matrix) + 1),
                {name: matrix[:, int(name[1:])].tolist() for name in labels},
            )

    def _read_rows(self, start: int, max_rows: int) -> NDArray[Any]:
        n_rows, n_columns = min(max_rows, self._n_rows - start), self._n_columns
        if not self._is_column_major:
            return self._read_items(start * n_columns, n_rows * n_columns).reshape(n_rows, -1)
        column_starts = range(start, self._n_rows * n_columns, self._n_rows)
        return np.column_stack([self._read_items(first, n_rows) for first in column_starts])

    def _read_items(self, first: int, count: int) -> NDArray[Any]:
        size = self._dtype.itemsize
        with self.source.translate_read_errors():
            self.source.stream.seek(self._data_offset + first * size)
            data = self.source.stream.read(count * size)
        if len(data) < count * size:
            raise InvalidInputError(
                f"{self.source.name} is truncated: its header declares {self._n_rows:,} rows"
            )
        if self._dtype == _BFLOAT16:
            return unpack_floats(data, "bfloat16")
        return np.frombuffer(data, self._dtype)
