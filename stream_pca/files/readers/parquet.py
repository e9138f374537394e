"""Reader for Parquet. A vector column, such as an embedding, has one feature for each item."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from stream_pca.decoding.vectors import is_vector_name
from stream_pca.errors import InvalidInputError
from stream_pca.files.arrow import to_arrow, to_list, to_matrix, to_text
from stream_pca.files.cells import describe_invalid_number, parse_number, quote_truncated
from stream_pca.files.columns import SAMPLE_ROWS, ColumnKind, ColumnSample, ColumnSelection
from stream_pca.files.input_file import InputFile
from stream_pca.files.table import BLOCK_VALUES, Block, Table
from stream_pca.model.inputs.sparse_rows import RowMatrix

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_BINARY_TYPES = (pa.binary(), pa.large_binary())


def _is_number_type(arrow_type: Any) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
    return any(check(arrow_type) for check in checks)


def _is_list_type(arrow_type: Any) -> bool:
    return isinstance(arrow_type, _LIST_TYPES) and _is_number_type(arrow_type.value_type)


def _is_sparse_type(arrow_type: Any) -> bool:
    """Whether this is a struct like Spark's vector type."""
    return pa.types.is_struct(arrow_type) and {"indices", "values"} <= set(arrow_type.names)


def _flatten_structs(name: str, array: Any) -> Iterator[tuple[str, Any]]:
    if pa.types.is_struct(array.type) and not _is_sparse_type(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _flatten_structs(f"{name}.{field.name}", child)
    else:
        yield name, array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _cast_to_float(array: Any) -> Any:
    if pa.types.is_decimal(array.type):  # through text, because Arrow's direct cast misrounds
        array = array.cast(pa.string())
    return array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)


def _to_numbers(array: Any) -> NDArray[np.float64]:
    return to_matrix(pa.RecordBatch.from_arrays([_cast_to_float(array)], names=["item"]))[:, 0]


def _get_vector_cells(array: Any) -> list[Any]:
    """Spark writes a dense vector as the sparse struct with null indices."""
    return [
        cell["values"] if type(cell) is dict and cell["indices"] is None else cell
        for cell in array.to_pylist()
    ]


class ParquetTable(Table):
    def __init__(self, source: InputFile, selection: ColumnSelection) -> None:
        super().__init__(source, selection)
        source.unit = "row"
        source.make_seekable()
        with self._translate_errors():
            self._file = parquet.ParquetFile(source.stream, buffer_size=1 << 16, pre_buffer=False)
            index_names = (self._file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        first_batch = next(self._iter_batches(SAMPLE_ROWS), None)
        if first_batch is None:
            raise InvalidInputError(f"{source.name} has no rows")
        samples = [self._sample_array(name, array) for name, array in first_batch]
        samples = [
            s._replace(kind=ColumnKind.INDEX) if s.name in index_names else s for s in samples
        ]
        self._select_columns(samples, has_names=True)

    def _sample_array(self, name: str, array: Any) -> ColumnSample:
        if array.null_count == len(array):
            return ColumnSample(name, ColumnKind.EMPTY)
        if _is_number_type(array.type):
            return ColumnSample(name, ColumnKind.NUMBERS, _to_numbers(array))
        is_binary = array.type in _BINARY_TYPES or pa.types.is_fixed_size_binary(array.type)
        is_packed = is_binary and (is_vector_name(name) or name in self.selection.input.fields)
        if is_packed or _is_list_type(array.type) or _is_sparse_type(array.type):
            return self._sample_vectors(name, _get_vector_cells(array.drop_null()[:10]))
        if pa.types.is_temporal(array.type) or pa.types.is_nested(array.type):
            return ColumnSample(name, ColumnKind.TEXT, cells=to_list(array))
        return self._sample_cells(name, ["" if v is None else to_text(v) for v in to_list(array)])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            reason = quote_truncated(str(error).rpartition("': ")[2])
            message = f"{self.source.name} is not a complete Parquet file: {reason}"
            raise InvalidInputError(message) from error

    def _iter_batches(self, n_rows: int) -> Iterator[list[tuple[str, Any]]]:
        with self._translate_errors():
            # A thread that still references a Python file can hang or abort interpreter shutdown.
            for group in range(self._file.num_row_groups):
                for batch in self._file.iter_batches(n_rows, [group], use_threads=False):
                    columns = zip(batch.schema.names, batch.columns, strict=True)
                    yield [
                        leaf for name, array in columns for leaf in _flatten_structs(name, array)
                    ]

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        features = self.columns.features
        n_read = 0
        for batch in self._iter_batches(BLOCK_VALUES // (len(features) + len(self.samples)) + 1):
            arrays = dict(batch)
            row_numbers = range(n_read + 1, n_read + 1 + len(batch[0][1]))
            n_read += len(row_numbers)
            if self.columns.vector is not None:
                values = self._convert_vectors(arrays[self.columns.vector], row_numbers)
            else:
                floats = [
                    self._convert_column(name, arrays[name], row_numbers) for name in features
                ]
                values = to_matrix(pa.RecordBatch.from_arrays(floats, names=features))
            yield Block(values, row_numbers, {name: arrays[name] for name in labels})

    def _convert_column(self, name: str, array: Any, row_numbers: range) -> Any:
        if _is_number_type(array.type) or pa.types.is_boolean(array.type):
            return _cast_to_float(array)
        cells = ["" if value is None else to_text(value) for value in to_list(array)]
        numbers = [parse_number(cell, ".", self._missing_markers) for cell in cells]
        if None in numbers:
            index = numbers.index(None)
            message = describe_invalid_number(cells[index], name)
            raise self.source.build_error(row_numbers[index], message)
        return to_arrow(np.array(numbers))

    def _convert_vectors(self, array: Any, row_numbers: range) -> RowMatrix:
        n_features = len(self.columns.features)
        if _is_list_type(array.type) and set(array.value_lengths().to_pylist()) == {n_features}:
            return _to_numbers(array.flatten()).reshape(-1, n_features)
        return self._decode_vectors(_get_vector_cells(array), row_numbers)
