"""Journal records: rows and commands, in the one order in which a partition applies them.

A record is the MessagePack array [format version, map]. Field names are the stored keys.
"""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np

from stream_pca.engine.storage import version_1
from stream_pca.engine.storage.snapshot import StoredStruct
from stream_pca.engine.storage.versions import check_format_version
from stream_pca.errors import InvalidInputError
from stream_pca.records.chunking import MAX_RECORD_BYTES
from stream_pca.records.columns import ByteColumn, HeaderColumn
from stream_pca.records.decoded_rows import FeatureSchema
from stream_pca.records.record_batch import ProducerBatch, RecordCollector
from stream_pca.records.row_batch import RowBatch

FORMAT_VERSION = 2
_CHUNK_BYTES = MAX_RECORD_BYTES - 1000

# Only version 1 wrote "expire". InputProgress replaces it.
Action = Literal[
    "export", "load", "pin", "unpin", "freeze", "resume", "reset", "undo-reset", "expire",
    "accept", "configure",
]  # fmt: skip


class Admission(StoredStruct):
    """The clock and the limits at routing time, so that reapplying a record is deterministic."""

    now_ms: int
    max_models: int
    max_bytes: int
    has_shard_voting: bool = True  # False for version 1 rows, which never changed a shard's schema
    partition_count: int = 1  # of the input topic


class EncodedColumn(StoredStruct):
    """A dictionary-encoded `ByteColumn`. Row i has the item numbered `codes[i]`."""

    codes: bytes  # int32
    lengths: bytes  # int32 for each item; -1 for null
    data: memoryview  # the items, concatenated


class Rows(StoredStruct, tag="rows"):
    """A `RowBatch`. Arrays are little-endian, and a constant column holds a single value."""

    admission: Admission
    partitions: bytes
    offsets: bytes
    row_indices: bytes
    timestamps: bytes
    times_ms: bytes  # empty if equal to `timestamps`
    schema_codes: bytes
    schemas: list[FeatureSchema]
    model_codes: bytes
    models: list[str]
    value_size: int  # bytes per float in `values`
    values: memoryview
    keys: EncodedColumn | None
    tracing_headers: EncodedColumn | None  # in Kafka's wire format
    passthrough_fields: EncodedColumn | None


class InputProgress(StoredStruct, tag="progress"):
    """All records that `partition` held at `admission.now_ms` precede this one in the journal."""

    admission: Admission
    partition: int
    partition_count: int
    expire_after_ms: int | None


class Command(StoredStruct, tag="command"):
    id: str
    action: Action
    model: str
    payload: bytes = b""  # load: a model file
    number: int = 0  # when it was sent; expire: the cutoff
    keeps_alarm: bool = True  # False for version 1, in which pin and unpin cleared an alarm


class Reply(StoredStruct, tag="reply"):
    version: int
    error: str | None = None
    payload: bytes = b""


class PartialModel(StoredStruct, tag="partial"):
    """Shard to coordinator: its state. A warm-up model can only become the first version."""

    shard: int
    model: bytes
    is_warm_up: bool


class MergedModel(StoredStruct, tag="merged"):
    """Coordinator to shard: the projection, as npz, to score with."""

    version: int
    projection: bytes


class SchemaProposal(StoredStruct, tag="proposal"):
    """Shard to coordinator: `row_count` rows support `schema` over `current_schema`."""

    shard: int
    current_schema: FeatureSchema
    schema: FeatureSchema
    row_count: int


class SchemaDecision(StoredStruct, tag="decision"):
    """Coordinator to shard: all shards use `schema`, which `row_count` rows support."""

    schema: FeatureSchema
    row_count: int
    is_final: bool


class Chunk(StoredStruct, tag="chunk"):
    """A slice of a message that exceeds MAX_RECORD_BYTES."""

    id: str
    count: int
    data: bytes


ShardMessage = PartialModel | MergedModel | SchemaProposal | SchemaDecision
Message = Rows | InputProgress | Command | Reply | ShardMessage


class _Envelope(msgspec.Struct, array_like=True):
    version: int
    body: msgspec.Raw


_ENCODER = msgspec.msgpack.Encoder()
_ENVELOPE_DECODER = msgspec.msgpack.Decoder(_Envelope)
_BODY_DECODER: msgspec.msgpack.Decoder[Message | Chunk] = msgspec.msgpack.Decoder(Message | Chunk)


def _serialize_record(message: Message | Chunk) -> bytes:
    return _ENCODER.encode((FORMAT_VERSION, message))


def _deserialize_record(value: bytes) -> Message | Chunk:
    try:
        envelope = _ENVELOPE_DECODER.decode(value)
        check_format_version("a journal record", envelope.version, FORMAT_VERSION)
        if envelope.version == 1:
            document = version_1.migrate_journal_record(msgspec.msgpack.decode(envelope.body))
            if document["type"] == "rows":
                _migrate_byte_columns(document)
            return _BODY_DECODER.decode(_ENCODER.encode(document))
        return _BODY_DECODER.decode(envelope.body)
    except msgspec.DecodeError as error:
        raise InvalidInputError(
            f"invalid journal record ({error}): only stream-pca may write to the journal topic"
        ) from error


def _migrate_byte_columns(rows: dict[str, Any]) -> None:
    """Version 1 stored a list with one item for each row."""
    if rows["tracing_headers"]:
        rows["tracing_headers"] = HeaderColumn.from_items(rows["tracing_headers"]).encoded
    for name in ("keys", "tracing_headers", "passthrough_fields"):
        rows[name] = _encode_byte_column(rows[name] and ByteColumn.from_items(rows[name]))


def encode_message(message: Message, message_id: str) -> list[bytes]:
    """Return record values that must be written in order, in one transaction."""
    payload = _serialize_record(message)
    if len(payload) <= MAX_RECORD_BYTES:
        return [payload]
    starts = range(0, len(payload), _CHUNK_BYTES)
    chunks = (Chunk(message_id, len(starts), payload[i : i + _CHUNK_BYTES]) for i in starts)
    return list(map(_serialize_record, chunks))


def append_message(
    message: Message, partition: int, out: RecordCollector, message_id: str = ""
) -> None:
    """Add `message` to a journal partition. One that can need chunks needs a unique id."""
    out.add("journal", partition, ProducerBatch(encode_message(message, message_id)))


def decode_record(value: bytes, chunks: dict[str, list[bytes]]) -> Message | None:
    """Decode a record of any released version. Return None for all but a message's last chunk.

    `chunks` accumulates incomplete messages, because other producers' records can interleave.
    """
    message = _deserialize_record(value)
    if not isinstance(message, Chunk):
        return message
    chunks.setdefault(message.id, []).append(message.data)
    if len(chunks[message.id]) < message.count:
        return None
    return decode_record(b"".join(chunks.pop(message.id)), chunks)


def _pack_column(column: np.ndarray) -> bytes:
    return (column[:1] if (column == column[0]).all() else column).tobytes()


def _encode_byte_column(column: ByteColumn | None) -> EncodedColumn | None:
    if not column:
        return None
    # Imported here so that the model commands, which encode no rows, do not load Numba.
    from stream_pca.records.column_operations import factorize_column, pack_column

    codes, items = factorize_column(column)
    lengths = items.lengths.astype("<i4").tobytes()
    return EncodedColumn(_pack_column(codes.astype("<i4")), lengths, pack_column(items).buffer.data)


def _decode_byte_column(encoded: EncodedColumn | None, row_count: int) -> ByteColumn | None:
    if encoded is None:
        return None
    items = ByteColumn.from_packed(
        encoded.data, np.frombuffer(encoded.lengths, "<i4").astype(np.int64)
    )
    # The kernels that read the column do not check bounds.
    if items.byte_count != len(items.buffer) or items.lengths.min(initial=0) < -1:
        raise InvalidInputError(
            f"invalid journal record (a column's lengths sum to {items.byte_count} of "
            f"{len(items.buffer)} bytes): "
            "only stream-pca may write to the journal topic"
        )
    return items.take(np.broadcast_to(np.frombuffer(encoded.codes, "<i4"), row_count))


def encode_rows(rows: RowBatch, admission: Admission) -> Iterator[bytes]:
    """Yield `rows` as records of at most MAX_RECORD_BYTES."""
    n_bytes = rows.values.nbytes + 16 * len(rows)
    if n_bytes <= MAX_RECORD_BYTES:
        has_event_times = not np.array_equal(rows.times_ms, rows.timestamps)
        value = _serialize_record(
            Rows(
                admission,
                _pack_column(rows.partitions),
                rows.offsets.tobytes(),
                _pack_column(rows.row_indices),
                _pack_column(rows.timestamps),
                _pack_column(rows.times_ms) if has_event_times else b"",
                _pack_column(rows.schema_codes),
                rows.schemas,
                _pack_column(rows.model_codes),
                rows.models,
                rows.values.itemsize,
                rows.values.data,
                _encode_byte_column(rows.keys),
                _encode_byte_column(rows.tracing_headers.encoded if rows.tracing_headers else None),
                _encode_byte_column(rows.passthrough_fields),
            )
        )
        n_bytes = len(value)
        if n_bytes <= MAX_RECORD_BYTES or len(rows) == 1:
            yield value
            return
    step = max(1, int(0.9 * len(rows) * MAX_RECORD_BYTES / n_bytes))
    for start in range(0, len(rows), step):
        yield from encode_rows(rows.take(slice(start, start + step)), admission)


def decode_rows(rows: Rows) -> RowBatch:
    offsets = np.frombuffer(rows.offsets, "<i8")
    headers = _decode_byte_column(rows.tracing_headers, len(offsets))

    def unpack_column(data: bytes, dtype: str) -> np.ndarray:
        return np.broadcast_to(np.frombuffer(data, dtype), offsets.shape).copy()

    return RowBatch(
        unpack_column(rows.partitions, "<i4"),
        offsets,
        unpack_column(rows.row_indices, "<i4"),
        unpack_column(rows.timestamps, "<i8"),
        unpack_column(rows.times_ms or rows.timestamps, "<i8"),
        unpack_column(rows.schema_codes, "<i4"),
        rows.schemas,
        unpack_column(rows.model_codes, "<i4"),
        rows.models,
        np.frombuffer(rows.values, f"<f{rows.value_size}").copy(),  # the copy is aligned
        _decode_byte_column(rows.keys, len(offsets)),
        None if headers is None else HeaderColumn(headers),
        _decode_byte_column(rows.passthrough_fields, len(offsets)),
    )
