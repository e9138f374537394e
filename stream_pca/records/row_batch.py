"""Decoded rows in columnar form, with the record metadata that their scores carry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.model.inputs.sparse_rows import RowMatrix
from stream_pca.records.columns import ByteColumn, HeaderColumn, Indices
from stream_pca.records.decoded_rows import FeatureSchema, count_values, get_dense_schema
from stream_pca.records.record_batch import Record, take_items
from stream_pca.records.sparse_layout import build_sparse_message, gather_rows, is_sparse_schema

Values = NDArray[np.floating[Any]]


@dataclass
class RowBatch:
    """Each column has one entry per row. `*_codes` index into `schemas` and `models`."""

    partitions: NDArray[np.int32]
    offsets: NDArray[np.int64]
    row_indices: NDArray[np.int32]  # index within the message; -1 for a single-row message
    timestamps: NDArray[np.int64]
    times_ms: NDArray[np.int64]  # event time
    schema_codes: NDArray[np.int32]
    schemas: list[FeatureSchema]
    model_codes: NDArray[np.int32]
    models: list[str]
    values: Values  # all rows, concatenated
    keys: ByteColumn | None
    tracing_headers: HeaderColumn | None
    passthrough_fields: ByteColumn | None  # one JSON object per row
    outputs_time: bool = False  # whether each score includes the event time

    def __len__(self) -> int:
        return len(self.offsets)

    @cached_property
    def _value_offsets(self) -> NDArray[np.int64]:
        return np.concatenate([[0], count_row_values(self.schema_codes, self.schemas).cumsum()])

    @cached_property
    def _is_sparse(self) -> NDArray[np.bool_]:
        return find_sparse_rows(self.schema_codes, self.schemas)

    def get_matrix(self, indices: NDArray[np.integer], n_features: int) -> RowMatrix:
        """Return the rows at `indices`, each of which must have `n_features` features."""
        starts, stops = self._value_offsets[indices], self._value_offsets[indices + 1]
        return gather_rows(
            self.values, starts, stops - starts, self._is_sparse[indices], n_features
        )

    def get_row(self, index: int) -> tuple[FeatureSchema, NDArray[np.float64]]:
        """Return one row's dense schema, and its values as they are stored."""
        schema, start = self.schemas[self.schema_codes[index]], self._value_offsets[index]
        values = self.values[start : start + count_values(schema)]
        return get_dense_schema(schema), np.asarray(values, np.float64)

    def get_row_id(self, index: int) -> tuple[int, int, int]:
        """Return the row's input partition, offset and index within its message."""
        return int(self.partitions[index]), int(self.offsets[index]), int(self.row_indices[index])

    def take(self, indices: Indices) -> RowBatch:
        values, schema_codes, schemas = take_ragged_rows(
            self.values, self.schema_codes, self.schemas, indices
        )
        model_codes, models = _compact_codes(self.model_codes[indices], self.models)
        return RowBatch(
            self.partitions[indices],
            self.offsets[indices],
            self.row_indices[indices],
            self.timestamps[indices],
            self.times_ms[indices],
            schema_codes,
            schemas,
            model_codes,
            models,
            values,
            self.keys and self.keys.take(indices),
            self.tracing_headers and self.tracing_headers.take(indices),
            self.passthrough_fields and self.passthrough_fields.take(indices),
            self.outputs_time,
        )

    def to_record(self, index: int) -> Record:
        """Encode one row as a JSON message."""
        schema, row = self.schemas[self.schema_codes[index]], self.get_row(index)[1]
        values = [None if value == NON_NUMERIC else value for value in row.tolist()]
        body: Any = values
        if not isinstance(schema, int):
            body = dict(zip(schema, values, strict=True))
        elif is_sparse_schema(schema):
            body = build_sparse_message(schema, values)
        return Record(
            self.keys[index] if self.keys else None,
            msgspec.json.encode(body),
            int(self.timestamps[index]),
            self.tracing_headers[index] if self.tracing_headers else (),
        )


def find_sparse_rows(
    schema_codes: NDArray[np.int32], schemas: list[FeatureSchema]
) -> NDArray[np.bool_]:
    return np.array(list(map(is_sparse_schema, schemas)), bool)[schema_codes]


def count_row_values(
    schema_codes: NDArray[np.int32], schemas: list[FeatureSchema]
) -> NDArray[np.int64]:
    # Readings have one schema for each tag, so a Python call for each schema would dominate.
    count: Any = count_values if int in map(type, schemas) else len
    return np.fromiter(map(count, schemas), np.int64, len(schemas))[schema_codes]


def take_ragged_rows(
    values: Values, schema_codes: NDArray[np.int32], schemas: list[FeatureSchema], indices: Indices
) -> tuple[Values, NDArray[np.int32], list[FeatureSchema]]:
    """Select from concatenated rows. Return their values, schema codes and used schemas."""
    if len(schemas) == 1:
        selected = values.reshape(len(schema_codes), count_values(schemas[0]))[indices].ravel()
    else:
        all_counts = count_row_values(schema_codes, schemas)
        counts = all_counts[indices]
        shifts = np.cumsum(all_counts)[indices] - np.cumsum(counts)
        selected = values[np.repeat(shifts, counts) + np.arange(counts.sum())]
    return selected, *_compact_codes(schema_codes[indices], schemas)


def _compact_codes[T](
    codes: NDArray[np.int32], table: list[T]
) -> tuple[NDArray[np.int32], list[T]]:
    """Drop the entries of `table` that no code refers to, and renumber `codes`."""
    if len(table) == 1:
        return codes, table
    used_codes, renumbered = np.unique(codes, return_inverse=True)
    return renumbered.astype(np.int32), take_items(table, used_codes)


def group_indices(codes: NDArray[np.integer]) -> list[tuple[int, NDArray[np.intp] | slice]]:
    """Return each distinct code, in ascending order, with the indices at which it occurs."""
    if (codes == codes[0]).all():
        return [(int(codes[0]), slice(None))]
    order = np.argsort(codes, kind="stable")
    distinct_codes, starts = np.unique(codes[order], return_index=True)
    return list(zip(distinct_codes.tolist(), np.split(order, starts[1:]), strict=True))
