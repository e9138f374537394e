"""Converts the JSON text columns of a Scan to model ids, event times and passed fields.

Each function also returns the indices of the items that the reference decoder must handle.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.errors import MAX_PASSED_BYTES
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.values import convert_column, convert_model_id
from stream_pca.decoding.vectorized.timestamps import parse_times
from stream_pca.decoding.vectorized.tokenizer import BINARY_FLOAT
from stream_pca.records.column_operations import (
    factorize_column,
    join_columns,
    pack_column,
    split_text,
)
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import NO_TIME

_encode_lines = msgspec.json.Encoder().encode_lines


def parse_values(column: ByteColumn) -> list[Any]:
    """Return the Python value of each item."""
    is_binary = column.buffer[column.starts] == BINARY_FLOAT
    texts = column.take(np.flatnonzero(~is_binary))
    text = join_columns([b",", pack_column(texts)], len(texts)).buffer.tobytes()
    values: list[Any] = parse_json(b"[%b]" % text[1:])
    if not is_binary.any():
        return values
    merged = np.empty(len(column), object)
    merged[~is_binary] = values
    merged[is_binary] = column.buffer[column.starts[is_binary, None] + np.arange(1, 9)].view("<f8")[
        :, 0
    ]
    return list(merged)


def convert_distinct[T](
    columns: Sequence[ByteColumn], convert: Callable[[tuple[Any, ...]], T], placeholder: T
) -> tuple[NDArray[np.int64], list[T], list[int]]:
    """Convert each distinct row of `columns` once. Return each row's index into the results."""
    codes, distinct = factorize_column(columns[0])
    values = [parse_values(distinct)]
    if len(columns) > 1:
        for column in columns[1:]:
            combined = codes * len(column) + factorize_column(column)[0]
            _, first_indices, codes = np.unique(combined, return_index=True, return_inverse=True)
        values = [parse_values(column.take(first_indices)) for column in columns]
    converted, errors = convert_column(convert, list(zip(*values, strict=True)), placeholder)
    return codes, converted, np.flatnonzero(np.isin(codes, list(errors))).tolist() if errors else []


def convert_model_ids(columns: Sequence[ByteColumn]) -> tuple[list[str], list[int]]:
    codes, models, invalid_indices = convert_distinct(columns, convert_model_id, "")
    return np.array(models, object)[codes].tolist(), invalid_indices


def convert_times(
    column: ByteColumn, convert_time: Callable[[Any], int]
) -> tuple[NDArray[np.int64], list[int]]:
    times_ms = parse_times(column)
    if not len(pending := np.flatnonzero(times_ms == NO_TIME)):
        return times_ms, []
    codes, distinct = factorize_column(column.take(pending))
    converted, errors = convert_column(convert_time, parse_values(distinct), NO_TIME)
    times_ms[pending] = np.array(converted, np.int64)[codes]
    return times_ms, pending[np.isin(codes, list(errors))].tolist()


def encode_objects(columns: Mapping[str, ByteColumn], count: int) -> tuple[ByteColumn, list[int]]:
    """Return `encode_passed_fields` of each row, whose fields are `columns`."""
    parts: list[ByteColumn | bytes] = [b"{"]
    try:
        for index, (name, column) in enumerate(columns.items()):
            parts += [b"," * bool(index), msgspec.json.encode(name), b":", _normalize_text(column)]
    except UnicodeError:  # a lone surrogate
        return ByteColumn.from_nulls(count), list(range(count))
    objects = join_columns([*parts, b"}"], count)
    return objects, np.flatnonzero(objects.lengths > MAX_PASSED_BYTES).tolist()


def _normalize_text(column: ByteColumn) -> ByteColumn:
    """Return the text that the encoder would write. Most ids already have that form."""
    packed = pack_column(column)
    text = packed.buffer.tobytes()
    if text.isdigit() or (b"\\" not in text and (packed.buffer[packed.starts] == ord('"')).all()):
        return packed
    return split_text(_encode_lines(parse_values(column))[:-1], b"\n", len(column))
