"""Conversion between Arrow arrays and NumPy arrays or lists.

pyarrow's `array`, `scalar` and `to_numpy` import pandas if it is installed, which takes longer than
fitting a small file.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

to_json = msgspec.json.Encoder(enc_hook=str).encode  # NaN becomes null


def create_buffer_reader(data: bytes) -> Any:
    """Return a reader of a copy of `data` that Arrow owns.

    Arrow's threads may release their input late, and releasing a Python object during interpreter
    shutdown aborts the process.
    """
    copy = pa.allocate_buffer(len(data))
    memoryview(copy).cast("B")[:] = data
    return pa.BufferReader(copy)


def to_matrix(batch: Any) -> NDArray[np.float64]:
    """Convert a record batch of float64 columns to a row-major matrix, with NaN for null."""
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=True))


def to_list(column: Any) -> list[Any]:
    """Convert a column to JSON-compatible values. Times and decimals become text."""
    if isinstance(column, list):
        return column
    array = to_arrow(column)
    if pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type):
        array = array.cast(pa.string())
    values: list[Any] = array.to_pylist()
    return values


def to_arrow(column: Any) -> Any:
    """Convert a NumPy array, a masked array or a list to an Arrow array. NaN becomes null."""
    if isinstance(column, pa.Array):
        return column
    if not isinstance(column, np.ndarray):
        return _convert_list(column)
    if column.dtype.kind not in "biuf":
        return _convert_list(column.tolist())
    return _convert_numbers(np.asarray(column), getattr(column, "mask", False))


def to_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str) else to_json(value).decode()


def _pack_bitmap(flags: Any) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _convert_numbers(numbers: NDArray[Any], is_null: Any) -> Any:
    numbers = np.ascontiguousarray(numbers)
    is_valid = ~(np.isnan(numbers) | is_null)
    data = _pack_bitmap(numbers) if numbers.dtype == bool else pa.py_buffer(numbers)
    arrow_type = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(arrow_type, len(numbers), [_pack_bitmap(is_valid), data])


def _convert_list(values: Sequence[Any]) -> Any:
    is_null = np.array([value is None for value in values], dtype=bool)
    types = set(map(type, values)) - {type(None)}
    if types in ({bool}, {int}, {float}, {int, float}):
        numbers = np.array([False if value is None else value for value in values])
        # NumPy would round integers beyond 64 bits, so those are converted to text.
        if float in types or numbers.dtype.kind in "biu":
            return _convert_numbers(numbers, is_null)
    encoded = [b"" if value is None else to_text(value).encode() for value in values]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), dtype=np.int32)
    buffers = [_pack_bitmap(~is_null), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)
