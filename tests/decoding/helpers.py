"""Converts a decoder's result to plain values that can be compared with ==."""

import json
import math
from collections import namedtuple

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.sampling import select_sample_features
from stream_pca.records.decoded_rows import NO_TIME, count_features

Row = namedtuple("Row", "message row schema values model time_ms passed")
MISSING = "missing"


def encode_message(message):
    return (
        message if message is None or isinstance(message, bytes) else json.dumps(message).encode()
    )


def to_row_list(rows):
    """Also asserts the invariants of `DecodedRows`."""
    n = len(rows.message_indices)
    for column in (rows.message_indices, rows.row_indices, rows.schema_codes):
        assert (column.dtype, len(column)) == ("int32", n)
    for column in (rows.models, rows.times_ms, rows.passed):
        assert column is None or len(column) == n
    assert len(set(rows.schemas)) == len(rows.schemas) == len(set(rows.schema_codes.tolist()))
    assert rows.values.ndim == 1 and rows.values.flags.c_contiguous and rows.values.flags.writeable
    values = [MISSING if math.isnan(value) else value for value in rows.values.tolist()]
    result, start = [], 0
    for index in range(n):
        schema = rows.schemas[rows.schema_codes[index]]
        time_ms = NO_TIME if rows.times_ms is None else int(rows.times_ms[index])
        result.append(
            Row(
                int(rows.message_indices[index]),
                int(rows.row_indices[index]),
                schema,
                values[start : start + count_features(schema)],
                rows.models and rows.models[index],
                None if time_ms == NO_TIME else time_ms,
                rows.passed and rows.passed[index],
            )
        )
        start += count_features(schema)
    assert start == len(values)
    assert [row[:2] for row in result] == sorted({row[:2] for row in result})
    for failure in rows.failures:
        assert failure.cause.isprintable() and len(failure.cause) < 1000
    return result


def decode_individually(decoder, values, keys):
    rows, failures, n_skipped = [], [], 0
    for index, (value, key) in enumerate(zip(values, keys, strict=True)):
        alone = decoder.decode([value], [key])
        rows += [row._replace(message=index) for row in to_row_list(alone)]
        failures += [failure._replace(message_index=index) for failure in alone.failures]
        n_skipped += alone.n_skipped
    return rows, failures, n_skipped


def decode_batch(decoder, values, keys):
    rows = decoder.decode(values, keys)
    return to_row_list(rows), rows.failures, rows.n_skipped


def decode_message(message, key=None, copies=12, **options):
    """Return (rows, failures, n_skipped), and assert that a batch of copies gives the same."""
    decoder = Decoder(InputOptions(**options))
    values, keys = [encode_message(message)] * copies, [key] * copies
    assert decode_batch(decoder, values, keys) == decode_individually(decoder, values, keys)
    rows = decoder.decode(values[:1], keys[:1])
    if InputOptions(**options).selects_by_values:
        rows, _ = select_sample_features(rows)
    return to_row_list(rows), rows.failures, rows.n_skipped


def decode_rows(message, **options):
    rows, failures, n_skipped = decode_message(message, **options)
    assert (failures, n_skipped) == ([], 0)
    return rows


def decode_row(message, **options):
    (row,) = decode_rows(message, **options)
    assert row.row == -1
    return row


def decode_features(message, **options):
    row = decode_row(message, **options)
    return (
        row.values
        if isinstance(row.schema, int)
        else dict(zip(row.schema, row.values, strict=True))
    )


def get_failure(message, **options):
    rows, (failure,), n_skipped = decode_message(message, **options)
    assert (rows, n_skipped, failure.row_index) == ([], 0, -1)
    return f"{failure.kind}: {failure.cause}"
