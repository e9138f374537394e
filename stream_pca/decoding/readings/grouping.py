"""The last step of decoding readings: drops unselected tags, and joins a message's tags."""

from dataclasses import replace

import numpy as np

from stream_pca.decoding.assembly_options import UNSELECTED_TAG
from stream_pca.decoding.errors import format_value
from stream_pca.decoding.merging import take_rows
from stream_pca.decoding.options import InputOptions
from stream_pca.records.column_operations import factorize_column
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import DecodedRows, DecodeFailure, FeatureSchema


def is_selected_schema(schema: FeatureSchema) -> bool:
    return isinstance(schema, int) or set(schema) != {UNSELECTED_TAG}


def finish_readings(readings: DecodedRows, options: InputOptions) -> DecodedRows:
    if options.fields:
        is_selected = list(map(is_selected_schema, readings.schemas))
        if not all(is_selected):
            indices = np.flatnonzero(np.array(is_selected)[readings.schema_codes])
            n_skipped = readings.n_skipped + len(readings) - len(indices)
            selected = take_rows(readings, indices)
            readings = replace(selected, failures=readings.failures, n_skipped=n_skipped)
    return readings if options.interval or not len(readings) else _join_by_message(readings)


def _join_by_message(readings: DecodedRows) -> DecodedRows:
    """Return one row for each message, sorted by tag. One invalid reading rejects its message."""
    tags = np.array(
        [schema[0] for schema in readings.schemas if not isinstance(schema, int)], object
    )
    tag_order = tags.argsort()
    ranks = tag_order.argsort().astype("<i4")[readings.schema_codes]
    order = np.lexsort((ranks, readings.message_indices))
    ranks, message_indices, tags = ranks[order], readings.message_indices[order], tags[tag_order]
    failures = {}
    for index in np.flatnonzero((np.diff(ranks) == 0) & (np.diff(message_indices) == 0)).tolist():
        cause = f"the message lists tag {format_value(tags[ranks[index]])} twice: use --interval"
        message_index = int(message_indices[index])
        failures[message_index] = DecodeFailure(message_index, -1, "ambiguous", cause)
    for failure in reversed(readings.failures):
        prefix = f"in reading {failure.row_index}, " * (failure.row_index >= 0)
        failures[failure.message_index] = failure._replace(
            row_index=-1, cause=prefix + failure.cause
        )
    is_valid = ~np.isin(message_indices, list(failures))
    order, ranks = order[is_valid], ranks[is_valid]
    _, starts, counts = np.unique(message_indices[is_valid], return_index=True, return_counts=True)
    codes, tag_sets = factorize_column(ByteColumn(ranks.view(np.uint8), 4 * starts, 4 * counts))
    values = readings.values[order]
    return replace(
        take_rows(readings, order[starts]),
        row_indices=np.full(len(starts), -1, np.int32),
        schema_codes=codes.astype(np.int32),
        schemas=[tuple(tags[np.frombuffer(tag_set, "<i4")]) for tag_set in tag_sets],
        values=np.where(np.isinf(values), np.nan, values),
        failures=sorted(failures.values()),
        n_skipped=readings.n_skipped,
    )
