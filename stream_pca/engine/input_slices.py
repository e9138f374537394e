"""Joins decoded rows with their records, and slices them so that output size stays bounded."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.outputs.components import JSON_BYTES_PER_FLOAT
from stream_pca.engine.settings import Settings
from stream_pca.model.preprocessing.preprocessor import count_output_features
from stream_pca.records.chunking import MAX_RECORD_BYTES
from stream_pca.records.column_operations import select_headers
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import NO_TIME, DecodedRows, DecodeFailure, count_features
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import (
    RecordBatch,
    RecordCollector,
    RejectedRow,
)
from stream_pca.records.row_batch import RowBatch, count_row_values

TRACING_HEADERS = frozenset({"traceparent", "tracestate", "baggage"})
# A row's metadata is its key, tracing headers and passthrough fields. With its feature names, it
# must leave room in a journal record and in a score.
MAX_ROW_METADATA_BYTES = 512 * 1024
# Each score repeats the metadata, and all scores of one message are in one transaction.
MAX_MESSAGE_METADATA_BYTES = 32 * 2**20
# The estimated output of one input slice, and of one journal record.
MAX_OUTPUT_BYTES = 8 * 2**20

_MAX_JOURNAL_ROW_BYTES = MAX_RECORD_BYTES - 4096
_SCORE_OVERHEAD_BYTES = 200
_DEAD_LETTER_BYTES = 500
_COMPONENTS_OVERHEAD_BYTES = 1000


@dataclass
class InputSlice:
    """Consecutive whole messages, and what they decode to."""

    records: RecordBatch
    rows: RowBatch | None
    output_bytes: NDArray[np.int64]  # estimated, for each of `rows`
    rejected_rows: list[RejectedRow]
    skipped_count: int


def estimate_output_bytes(out: RecordCollector) -> int:
    """Return the size of the records in `out`, including dead letters that are not yet encoded."""
    batches = chain.from_iterable(out.sends.values())
    return sum(batch.n_bytes for batch in batches) + _DEAD_LETTER_BYTES * len(out.rejected_rows)


def find_slice_bounds(
    sizes: NDArray[np.integer], max_bytes: int = MAX_OUTPUT_BYTES
) -> list[tuple[int, int]]:
    """Return (start, stop) ranges. A range exceeds `max_bytes` by less than its last size."""
    if sizes.sum() <= max_bytes:
        return [(0, len(sizes))]
    slice_numbers = (np.cumsum(sizes) - sizes) // max_bytes
    starts = np.flatnonzero(np.diff(slice_numbers)) + 1
    return list(pairwise([0, *starts.tolist(), len(sizes)]))


def split_input(
    records: RecordBatch,
    decoded: DecodedRows,
    settings: Settings,
    max_bytes: int = MAX_OUTPUT_BYTES,
) -> Iterator[InputSlice]:
    """Yield slices of about `max_bytes` of output. `decoded` is the decoding of `records`."""
    failures, message_indices = sorted(decoded.failures), decoded.message_indices
    rows, output_bytes = None, np.zeros(0, np.int64)
    if len(message_indices):
        rows = _build_row_batch(records, decoded)
        metadata_bytes = _measure_metadata(rows)
        output_bytes = metadata_bytes + _estimate_row_output(rows, settings)
        is_valid, failures = _reject_oversized(rows, message_indices, metadata_bytes, failures)
        if not is_valid.all():
            rows = rows.take(np.flatnonzero(is_valid))
            message_indices, output_bytes = message_indices[is_valid], output_bytes[is_valid]
    failed_indices = [failure.message_index for failure in failures]
    message_bytes = np.bincount(message_indices, output_bytes, len(records)).astype(np.int64)
    np.add.at(message_bytes, np.array(failed_indices, np.intp), _DEAD_LETTER_BYTES)
    for start, stop in find_slice_bounds(message_bytes + records.record_sizes, max_bytes):
        is_whole = stop - start == len(records)
        row_range = slice(*message_indices.searchsorted([start, stop]).tolist())
        failure_range = slice(bisect_left(failed_indices, start), bisect_left(failed_indices, stop))
        yield InputSlice(
            records if is_whole else records.take(slice(start, stop)),
            rows if is_whole or not rows else rows.take(row_range),
            output_bytes[row_range],
            [_build_rejected_row(records, failure) for failure in failures[failure_range]],
            decoded.n_skipped if start == 0 else 0,
        )


def _build_rejected_row(records: RecordBatch, failure: DecodeFailure) -> RejectedRow:
    index = failure.message_index
    record_id = int(records.partitions[index]), int(records.offsets[index])
    error_code, message = records.errors.get(record_id, (failure.kind, failure.cause))
    return RejectedRow(*record_id, failure.row_index, error_code, message)


def _build_row_batch(records: RecordBatch, decoded: DecodedRows) -> RowBatch:
    indices = decoded.message_indices
    model_codes, models = np.zeros(len(indices), np.int32), [DEFAULT_MODEL]
    if decoded.models is not None:
        models = list(dict.fromkeys(decoded.models))
        get_code = dict(zip(models, range(len(models)), strict=True)).__getitem__
        model_codes = np.fromiter(map(get_code, decoded.models), np.int32, len(indices))
    timestamps = times_ms = records.timestamps[indices]
    if decoded.times_ms is not None:
        times_ms = np.where(decoded.times_ms == NO_TIME, timestamps, decoded.times_ms)
    tracing_headers = None
    if not records.headers.encoded.is_all_null:
        selected = select_headers(records.headers, TRACING_HEADERS)
        tracing_headers = None if selected.encoded.is_all_null else selected.take(indices)
    return RowBatch(
        records.partitions[indices],
        records.offsets[indices],
        decoded.row_indices,
        timestamps,
        times_ms,
        decoded.schema_codes,
        decoded.schemas,
        model_codes,
        models,
        decoded.values,
        None if records.keys.is_all_null else records.keys.take(indices),
        tracing_headers,
        None if decoded.passed is None else ByteColumn.from_items(decoded.passed),
    )


def _measure_metadata(rows: RowBatch) -> NDArray[np.int64]:
    sizes = np.zeros(len(rows), np.int64)
    headers = rows.tracing_headers.encoded if rows.tracing_headers else None
    for column in filter(None, [rows.keys, headers, rows.passthrough_fields]):
        sizes += column.sizes
    return sizes


def _estimate_row_output(rows: RowBatch, settings: Settings) -> NDArray[np.int64]:
    """Estimate each row's score and its fraction of the components messages, in bytes."""
    sizes, input_counts = {}, list(map(count_features, rows.schemas))
    for input_count in set(input_counts):
        n_features = count_output_features(settings.model, input_count)
        n_components = settings.model.n_components
        n_scores = n_components if isinstance(n_components, int) else n_features
        n_bytes = _SCORE_OVERHEAD_BYTES + JSON_BYTES_PER_FLOAT * n_scores
        if settings.pipeline.residuals:
            n_bytes += JSON_BYTES_PER_FLOAT * n_features
        components_bytes = (
            _COMPONENTS_OVERHEAD_BYTES + JSON_BYTES_PER_FLOAT * (n_scores + 4) * n_features
        )
        if publish_every := settings.pipeline.publish_every:
            n_bytes += components_bytes // publish_every
        sizes[input_count] = n_bytes, components_bytes
    row_sizes, components_sizes = np.array([sizes[count] for count in input_counts], np.int64).T
    row_bytes: NDArray[np.int64] = row_sizes[rows.schema_codes]
    if period_ms := settings.pipeline.history_period_ms:
        order = rows.model_codes.argsort(kind="stable")
        period_starts = order[1:][np.diff(rows.times_ms[order] // period_ms) > 0]
        row_bytes[period_starts] += components_sizes[rows.schema_codes[period_starts]]
    return row_bytes


def _reject_oversized(
    rows: RowBatch,
    message_indices: NDArray[np.int32],
    metadata_bytes: NDArray[np.int64],
    failures: list[DecodeFailure],
) -> tuple[NDArray[np.bool_], list[DecodeFailure]]:
    """Return which rows are within the metadata limits, and `failures` with the others added."""
    name_bytes = [0 if isinstance(s, int) else len("....".join(s).encode()) for s in rows.schemas]
    row_bytes = metadata_bytes + np.array(name_bytes)[rows.schema_codes]
    value_bytes = 8 * count_row_values(rows.schema_codes, rows.schemas)
    max_row_bytes = np.minimum(MAX_ROW_METADATA_BYTES, _MAX_JOURNAL_ROW_BYTES - value_bytes)
    is_valid = row_bytes <= max_row_bytes
    if is_valid.all() and metadata_bytes.sum() <= MAX_MESSAGE_METADATA_BYTES:
        return is_valid, failures
    message_bytes = np.bincount(message_indices, metadata_bytes).astype(np.int64)
    is_message_valid = message_bytes[message_indices] <= MAX_MESSAGE_METADATA_BYTES
    oversized = set(message_indices[~is_message_valid].tolist())
    failures = [failure for failure in failures if failure.message_index not in oversized]
    for index in oversized:
        message = (
            f"the key, tracing headers and passed fields, repeated for each row, take "
            f"{message_bytes[index]} bytes; the limit is {MAX_MESSAGE_METADATA_BYTES}: "
            "shorten them, or send fewer rows per message"
        )
        failures.append(DecodeFailure(index, -1, "too-large", message))
    for index in np.flatnonzero(is_message_valid & ~is_valid).tolist():
        message = (
            f"the key, tracing headers, feature names and passed fields take {row_bytes[index]} "
            f"bytes; the limit is {max_row_bytes[index]}"
        )
        row_id = int(message_indices[index]), int(rows.row_indices[index])
        failures.append(DecodeFailure(*row_id, "too-large", message))
    return is_valid & is_message_valid, sorted(failures)
