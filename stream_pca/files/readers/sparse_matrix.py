"""Reader for sparse matrices: SciPy's .npz files and Matrix Market. It never unpickles."""

import codecs
import io
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import scipy.io
import scipy.sparse

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.columns import Columns, ColumnSelection, format_names, get_positional_names
from stream_pca.files.input_file import InputFile
from stream_pca.files.table import BLOCK_VALUES, Block, Table
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.options import MAX_FEATURES, MAX_LOW_RANK_FEATURES

MAX_NPZ_BYTES = 8 << 30  # uncompressed
# A shape costs no bytes in the file, but each row costs memory and time.
_MAX_EMPTY_ROWS = 10_000_000
_ROWS_PER_BLOCK = 4096
_COPY_BYTES = 1 << 20


@contextmanager
def _translate_errors(source: InputFile, format_name: str) -> Iterator[None]:
    try:
        yield
    except (
        ValueError, TypeError, KeyError, AttributeError, IndexError, OverflowError, RuntimeError,
        MemoryError, EOFError, OSError, zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        raise InvalidInputError(
            f"cannot read {source.name} as {format_name}: {str(error)[:200]!r}"
        ) from error


def open_npz_table(source: InputFile, selection: ColumnSelection) -> Table:
    """Open a file of `scipy.sparse.save_npz`, or of `numpy.savez` with one array."""
    source.make_seekable()
    with _translate_errors(source, "an .npz file"), zipfile.ZipFile(source.stream) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_NPZ_BYTES:
            raise ValueError(f"{size:,} uncompressed bytes exceed the limit of {MAX_NPZ_BYTES:,}")
        names = archive.namelist()
        if "format.npy" in names:
            source.rewind()
            matrix = scipy.sparse.load_npz(source.stream)
        elif len(names) == 1:
            with archive.open(names[0]) as member:
                source.replace_content(iter(partial(member.read, _COPY_BYTES), b""), "row")
            matrix = None
        else:
            raise ValueError(f"it has the arrays {format_names(names)}: save only the matrix")
    if matrix is None:
        from stream_pca.files.readers.npy import NpyTable

        return NpyTable(source, selection)
    return SparseMatrixTable(source, selection, matrix)


def open_matrix_market_table(source: InputFile, selection: ColumnSelection) -> Table:
    with source.translate_read_errors():
        text = source.stream.read().removeprefix(codecs.BOM_UTF8).rstrip() + b"\n"
    with _translate_errors(source, "a Matrix Market file"):
        n_entries = scipy.io.mminfo(io.BytesIO(text))[2]
        if n_entries > len(text):  # the reader would allocate them first
            raise ValueError(f"it is truncated: its header declares {n_entries:,} entries")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(text), spmatrix=False))
    return SparseMatrixTable(source, selection, matrix)


class SparseMatrixTable(Table):
    """Holds the matrix in memory, sparse. Every column is a feature."""

    def __init__(self, source: InputFile, selection: ColumnSelection, matrix: Any) -> None:
        super().__init__(source, selection)
        source.unit = "row"
        if selection.input.fields or any(selection.label_options.values()):
            flags = [flag for flag, names in selection.label_options.items() if names]
            raise InvalidOptionsError(
                f"every column of the sparse matrix in {source.name} is a feature: omit "
                f"{' and '.join(flags or ['--fields'])}"
            )
        shape = matrix.shape
        if len(shape) != 2 or not 0 < shape[1] <= MAX_LOW_RANK_FEATURES:
            raise InvalidInputError(
                f"{source.name} has the shape {shape}: it needs a row for each observation, "
                f"and 1 to {MAX_LOW_RANK_FEATURES:,} columns"
            )
        if shape[0] > matrix.nnz + _MAX_EMPTY_ROWS:
            raise InvalidInputError(
                f"{source.name} has {shape[0]:,} rows and only {matrix.nnz:,} values: over "
                f"{_MAX_EMPTY_ROWS:,} rows are empty"
            )
        try:
            self._rows = SparseRows.from_scipy(matrix)
        except InvalidInputError as error:
            raise InvalidInputError(f"{source.name}: {error}") from error
        self.columns = Columns(tuple(get_positional_names(shape[1])), {}, False, False)

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        n_rows, n_features = self._rows.shape
        is_narrow = n_features <= MAX_FEATURES  # as sparse vectors in messages are
        step = BLOCK_VALUES // n_features + 1 if is_narrow else _ROWS_PER_BLOCK
        for start in range(0, n_rows, step):
            rows = self._rows[start : start + step]
            row_numbers = range(start + 1, start + len(rows) + 1)
            yield Block(rows.to_dense() if is_narrow else rows, row_numbers, {})
