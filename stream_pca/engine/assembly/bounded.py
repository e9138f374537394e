"""Assembles a finite sample of readings: a file's, or the first messages of a topic."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.options import InputOptions
from stream_pca.engine.assembly.assembler import RowAssembler
from stream_pca.engine.assembly.concatenation import concatenate_row_batches
from stream_pca.engine.storage.journal import Admission
from stream_pca.records.decoded_rows import NO_TIME, DecodedRows, DecodeFailure
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import RecordBatch, RecordCollector, take_items
from stream_pca.records.row_batch import RowBatch


def build_readings(
    decoded: DecodedRows, offsets: NDArray[np.int64], times_ms: NDArray[np.int64]
) -> RowBatch:
    """Return `decoded` as the rows of one partition. The arrays have an entry for each row."""
    zeros = np.zeros(len(decoded), np.int32)
    models, model_codes = np.unique(decoded.models or [DEFAULT_MODEL], return_inverse=True)
    return RowBatch(
        zeros,
        offsets,
        decoded.row_indices,
        times_ms,
        times_ms,
        decoded.schema_codes,
        decoded.schemas,
        zeros + model_codes.astype(np.int32),
        models.tolist(),
        decoded.values,
        None,
        None,
        None,
    )


def assemble_sample(
    records: RecordBatch, decoded: DecodedRows, options: InputOptions, missing: tuple[float, ...]
) -> DecodedRows:
    """Return the rows of `decoded`, the readings of `records`, each indexed by its last message."""
    if not len(decoded):
        return decoded
    indices, out = decoded.message_indices, RecordCollector()
    times_ms = records.timestamps[indices]
    if decoded.times_ms is not None:
        times_ms = np.where(decoded.times_ms == NO_TIME, times_ms, decoded.times_ms)
    readings = build_readings(decoded, indices.astype(np.int64), times_ms)
    readings.partitions = records.partitions[indices]
    parts = list(assemble_all(readings, options, missing, out))
    rows = concatenate_row_batches(parts) if parts else readings.take(slice(0))
    failures = [DecodeFailure(*rejected[1:5]) for rejected in out.rejected_rows]
    return DecodedRows(
        rows.offsets.astype(np.int32),
        rows.row_indices,
        rows.schema_codes,
        rows.schemas,
        rows.values,
        decoded.models and take_items(rows.models, rows.model_codes),
        rows.times_ms,
        failures=sorted([*decoded.failures, *failures]),
        n_skipped=decoded.n_skipped,
    )


def assemble_all(
    readings: RowBatch, options: InputOptions, missing: tuple[float, ...], out: RecordCollector
) -> Iterator[RowBatch]:
    """Yield the rows of every interval, and add the rejected readings to `out`."""
    assembler = RowAssembler(options, missing)
    yield from assembler.process_rows(readings, Admission(0, len(readings.models), 0), out)
    yield from assembler.finish(flush=True)
