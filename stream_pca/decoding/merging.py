"""Builds, concatenates and indexes `DecodedRows`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.document_decoder import Observation
from stream_pca.records.columns import ByteColumn, concatenate_columns
from stream_pca.records.decoded_rows import NO_TIME, DecodedRows, FeatureSchema
from stream_pca.records.record_batch import take_items
from stream_pca.records.row_batch import take_ragged_rows


def build_decoded_rows(message_indices: list[int], observations: list[Observation]) -> DecodedRows:
    code_by_schema: dict[FeatureSchema, int] = {}
    codes = [
        code_by_schema.setdefault(observation.schema, len(code_by_schema))
        for observation in observations
    ]
    times_ms = [observation.time_ms for observation in observations]
    return DecodedRows(
        np.array(message_indices, np.int32),
        np.array([observation.row_index for observation in observations], np.int32),
        np.array(codes, np.int32),
        list(code_by_schema),
        np.frombuffer(
            bytearray().join([observation.values for observation in observations]), np.float64
        ),
        [observation.model for observation in observations if observation.model is not None]
        or None,
        np.array(times_ms, np.int64) if times_ms.count(NO_TIME) < len(times_ms) else None,
        [observation.passed for observation in observations if observation.passed is not None]
        or None,
    )


def concatenate_rows(parts: list[DecodedRows]) -> DecodedRows:
    """Merge non-empty parts with disjoint messages, in message order."""
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return build_decoded_rows([], [])
    parts.sort(key=lambda part: int(part.message_indices[0]))
    code_by_schema: dict[FeatureSchema, int] = {}
    code_maps = [
        np.array(
            [code_by_schema.setdefault(schema, len(code_by_schema)) for schema in part.schemas],
            np.int32,
        )
        for part in parts
    ]
    rows = DecodedRows(
        np.concatenate([part.message_indices for part in parts]),
        np.concatenate([part.row_indices for part in parts]),
        np.concatenate(
            [code_map[part.schema_codes] for code_map, part in zip(code_maps, parts, strict=True)]
        ),
        list(code_by_schema),
        np.concatenate([part.values for part in parts], dtype=np.float64),
        list(chain.from_iterable(part.models or () for part in parts)) or None,
        _concatenate_times(parts),
        _concatenate_passed(parts),
    )
    if (rows.message_indices[1:] >= rows.message_indices[:-1]).all():
        return rows
    return take_rows(rows, np.argsort(rows.message_indices, kind="stable"))


def _concatenate_passed(parts: list[DecodedRows]) -> Any:
    columns = [ByteColumn.from_items(part.passed) for part in parts if part.passed]
    return concatenate_columns(columns)[0] if columns else None


def _concatenate_times(parts: list[DecodedRows]) -> NDArray[np.int64] | None:
    if all(part.times_ms is None for part in parts):
        return None
    return np.concatenate(
        [
            np.full(len(p.row_indices), NO_TIME, np.int64) if p.times_ms is None else p.times_ms
            for p in parts
        ]
    )


def take_rows(rows: DecodedRows, indices: NDArray[np.intp]) -> DecodedRows:
    """Return the rows at `indices`, without the failures and the count of skipped messages."""
    values, codes, schemas = take_ragged_rows(rows.values, rows.schema_codes, rows.schemas, indices)
    return DecodedRows(
        rows.message_indices[indices],
        rows.row_indices[indices],
        codes,
        schemas if len(indices) else [],
        values,
        None if rows.models is None else take_items(rows.models, indices),
        None if rows.times_ms is None else rows.times_ms[indices],
        None
        if rows.passed is None
        else cast(Sequence[bytes], ByteColumn.from_items(rows.passed).take(indices)),
    )
