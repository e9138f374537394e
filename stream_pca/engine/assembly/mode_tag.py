"""With --interval, --mode-field names a tag. It is assembled as any other, then made a field."""

import math
from dataclasses import replace

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.records.columns import ByteColumn
from stream_pca.records.record_batch import RecordCollector, RejectedRow
from stream_pca.records.row_batch import RowBatch, count_row_values


def _find_values(rows: RowBatch, tag: str) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the indices of the rows that have `tag`, and of their values in `rows.values`."""
    columns = [s.index(tag) if isinstance(s, tuple) and tag in s else -1 for s in rows.schemas]
    row_columns = np.array(columns)[rows.schema_codes]
    counts = count_row_values(rows.schema_codes, rows.schemas)
    row_indices = np.flatnonzero(row_columns >= 0)
    return row_indices, (np.cumsum(counts) - counts + row_columns)[row_indices]


def reject_text_modes(rows: RowBatch, tag: str, out: RecordCollector) -> RowBatch:
    """Return `rows` without those whose mode is text, which the assembler cannot hold."""
    row_indices, value_indices = _find_values(rows, tag)
    rejected = row_indices[rows.values[value_indices] == NON_NUMERIC]
    message = f"--mode-field {tag!r} holds text: with --interval, send a numeric code"
    out.rejected_rows += [
        RejectedRow(*rows.get_row_id(index), "non-numeric", message, rows.to_record(index))
        for index in rejected.tolist()
    ]
    return rows.take(np.delete(np.arange(len(rows)), rejected)) if len(rejected) else rows


def _encode_mode(tag: str, mode: float) -> bytes:
    if not math.isfinite(mode):
        return b"{}"
    return orjson.dumps({tag: int(mode) if mode.is_integer() and abs(mode) < 2**53 else mode})


def move_mode_to_fields(rows: RowBatch, tag: str) -> RowBatch:
    """Move `tag` from the features to `passthrough_fields`, and drop rows with no other tag."""
    row_indices, value_indices = _find_values(rows, tag)
    modes = np.full(len(rows), np.nan)
    modes[row_indices] = rows.values[value_indices]
    distinct_modes, mode_codes = np.unique(modes, return_inverse=True)
    fields = ByteColumn.from_items([_encode_mode(tag, mode) for mode in distinct_modes.tolist()])
    schemas = [
        tuple(name for name in schema if name != tag) if isinstance(schema, tuple) else schema
        for schema in rows.schemas
    ]
    distinct_schemas = list(dict.fromkeys(schemas))
    code_by_schema = {schema: code for code, schema in enumerate(distinct_schemas)}
    rows = replace(
        rows,
        schema_codes=np.array([code_by_schema[s] for s in schemas], np.int32)[rows.schema_codes],
        schemas=distinct_schemas,
        values=np.delete(rows.values, value_indices),
        passthrough_fields=fields.take(mode_codes),
    )
    if () in code_by_schema:
        return rows.take(np.flatnonzero(rows.schema_codes != code_by_schema[()]))
    return rows
