"""Batch headers: splitting a fetch response into batches, and framing a batch to produce."""

import struct
import zlib
from collections.abc import Buffer, Iterable
from typing import NamedTuple

from crc32c import crc32c

from stream_pca.records import wire

LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20  # bits of a batch's attributes

# Every format starts with an offset, the length of the rest, four bytes and the magic byte.
# The four bytes are the leader epoch in v2, and the CRC-32 in v0 and v1.
PREFIX = struct.Struct(">qiIb")
LENGTH_END = 12
# v2: attributes, last offset delta, base and maximum timestamp, producer id and epoch, base
# sequence, record count. The CRC-32C that precedes them covers these and the records.
_V2_FIELDS = struct.Struct(">hiqqqhii")
_V2_FIELDS_START = PREFIX.size + 4
HEADER_BYTES = _V2_FIELDS_START + _V2_FIELDS.size
_MIN_BYTES_BY_MAGIC = {0: 26, 1: 34, 2: HEADER_BYTES}
_MAX_OFFSET = 2**62
_ABORT_MARKER_TYPE = b"\0\0"


class CorruptBatchError(Exception):
    """A batch's header or checksum is invalid."""


class BatchHeader(NamedTuple):
    """A v2 batch, or one v0 or v1 message. The first five fields are `wire.BATCH_*`."""

    start: int  # of the records in v2, and of the whole message in v0 and v1
    end: int
    record_count: int
    base_offset: int
    next_offset: int
    timestamp: int  # the base, or every record's under LOG_APPEND_TIME
    attributes: int
    magic: int


def scan_batches(
    data: bytes, aborted_transactions: Iterable[tuple[int, int]] = ()
) -> tuple[list[BatchHeader], int]:
    """Verify checksums. Return the batches of committed records, and the offset after all batches.

    `aborted_transactions` are (producer id, first offset). A response may end inside a batch,
    which is ignored: the next fetch starts with it.
    """
    view, batches, position, end_offset = memoryview(data), [], 0, 0
    pending_aborts = sorted(aborted_transactions, key=lambda abort: -abort[1])
    aborted_producers = set()
    while position + PREFIX.size <= len(data):
        offset, length, legacy_checksum, magic = PREFIX.unpack_from(data, position)
        start, position = position, position + LENGTH_END + length
        min_bytes = _MIN_BYTES_BY_MAGIC.get(magic)
        if min_bytes is None or position - start < min_bytes or not 0 <= offset < _MAX_OFFSET:
            raise CorruptBatchError(
                f"the batch at offset {offset} has an invalid header: {magic=}, {length=}"
            )
        if position > len(data):
            break
        if magic < 2:
            is_intact = zlib.crc32(view[start + PREFIX.size - 1 : position]) == legacy_checksum
            attributes, producer_id = data[start + PREFIX.size] & 0x0F, -1
            batch = BatchHeader(start, position, 1, offset, offset + 1, -1, attributes, magic)
        else:
            fields_start = start + _V2_FIELDS_START
            checksum = int.from_bytes(data[fields_start - 4 : fields_start])
            is_intact = crc32c(view[fields_start:position]) == checksum
            attributes, last_delta, timestamp, max_timestamp, producer_id, _, _, count = (
                _V2_FIELDS.unpack_from(data, fields_start)
            )
            if attributes & LOG_APPEND_TIME:
                timestamp = max_timestamp
            offsets = offset, offset + max(last_delta, 0) + 1
            batch = BatchHeader(
                start + HEADER_BYTES, position, count, *offsets, timestamp, attributes, magic
            )
        if not is_intact:
            raise CorruptBatchError(f"the batch at offset {offset} has a wrong checksum")
        end_offset = max(end_offset, batch.next_offset)
        while pending_aborts and pending_aborts[-1][1] < batch.next_offset:
            aborted_producers.add(pending_aborts.pop()[0])
        if attributes & CONTROL:
            if producer_id in aborted_producers and _is_abort_marker(data, batch):
                aborted_producers.remove(producer_id)
        elif batch.record_count and not (
            attributes & TRANSACTIONAL and producer_id in aborted_producers
        ):
            batches.append(batch)
    return batches, end_offset


def _is_abort_marker(data: bytes, batch: BatchHeader) -> bool:
    """A control record's key is a 16-bit version and a 16-bit type."""
    _, position = wire.read_varint(data, batch.start, batch.end)
    _, position = wire.read_varint(data, position + 1, batch.end)
    _, position = wire.read_varint(data, position, batch.end)
    start, length, _ = wire.read_field(data, position, batch.end)
    return length >= 4 and data[start + 2 : start + 4] == _ABORT_MARKER_TYPE


class EncodedBatch(NamedTuple):
    """The records of a v2 batch, which lacks only its producer's state."""

    payload: Buffer
    record_count: int
    base_timestamp: int
    max_timestamp: int
    attributes: int

    def frame(self, producer_id: int = -1, epoch: int = -1, base_sequence: int = -1) -> bytes:
        """Return the complete batch."""
        fields = _V2_FIELDS.pack(
            *(self.attributes, self.record_count - 1, self.base_timestamp, self.max_timestamp),
            *(producer_id, epoch, base_sequence, self.record_count),
        )
        payload = memoryview(self.payload)
        prefix = PREFIX.pack(0, HEADER_BYTES - LENGTH_END + len(payload), 0xFFFFFFFF, 2)
        return b"".join([prefix, crc32c(payload, crc32c(fields)).to_bytes(4), fields, payload])
