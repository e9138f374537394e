"""Concatenation of `RowBatch`es."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_pca.records.column_operations import pack_column
from stream_pca.records.columns import ByteColumn, HeaderColumn, concatenate_columns
from stream_pca.records.row_batch import RowBatch


def concatenate_row_batches(parts: Sequence[RowBatch]) -> RowBatch:
    def concatenate_bytes(columns: list[ByteColumn | None]) -> ByteColumn | None:
        if not any(columns):
            return None
        pairs = zip(columns, parts, strict=True)
        packed = [pack_column(c) if c else ByteColumn.from_nulls(len(part)) for c, part in pairs]
        return concatenate_columns(packed)[0]

    headers = concatenate_bytes(
        [p.tracing_headers.encoded if p.tracing_headers else None for p in parts]
    )
    return RowBatch(
        np.concatenate([part.partitions for part in parts]),
        np.concatenate([part.offsets for part in parts]),
        np.concatenate([part.row_indices for part in parts]),
        np.concatenate([part.timestamps for part in parts]),
        np.concatenate([part.times_ms for part in parts]),
        *_concatenate_codes([(part.schema_codes, part.schemas) for part in parts]),
        *_concatenate_codes([(part.model_codes, part.models) for part in parts]),
        np.concatenate([part.values for part in parts]),
        concatenate_bytes([part.keys for part in parts]),
        None if headers is None else HeaderColumn(headers),
        concatenate_bytes([part.passthrough_fields for part in parts]),
    )


def _concatenate_codes[T](
    parts: list[tuple[NDArray[np.int32], list[T]]],
) -> tuple[NDArray[np.int32], list[T]]:
    code_by_item: dict[T, int] = {}
    codes = [
        np.array([code_by_item.setdefault(item, len(code_by_item)) for item in table], np.int32)[
            codes
        ]
        for codes, table in parts
    ]
    return np.concatenate(codes), list(code_by_item)
