"""Message formats v0 and v1, which a log written before Kafka 0.11 can still hold."""

import struct
from array import array

import numpy as np
from numpy.typing import NDArray

from stream_pca.records import wire
from stream_pca.records.codec import compression
from stream_pca.records.codec.compression import UnreadableBatchError
from stream_pca.records.codec.framing import LENGTH_END, LOG_APPEND_TIME, PREFIX, BatchHeader

_INT32, _INT64 = struct.Struct(">i"), struct.Struct(">q")
# v0 producers computed the LZ4 header checksum over the wrong bytes (KIP-57). This is the correct
# header for their flags, with the largest block size.
_LZ4_HEADER = b"\x04\x22\x4d\x18\x60\x70\x73"


def read_messages(
    data: memoryview, header: BatchHeader, buffer: NDArray[np.uint8], position: int
) -> tuple[NDArray[np.int64], int]:
    """Unpack one message, or the set that it wraps, to `buffer[position:]`.

    Return the table that `wire.parse_records` would fill, and the position after the messages.
    """
    message = data[header.start : header.end]
    codec = header.attributes & compression.CODEC_MASK
    if not codec:
        if len(message) > compression.MAX_BATCH_BYTES:
            raise compression.create_size_error()
        end = position + len(message)
        buffer[position:end] = np.frombuffer(message, np.uint8)
        return _parse_message_set(buffer.data, position, end), end
    wrapper = _parse_message_set(message, 0, len(message))[:, 0]
    payload = bytes(message[wrapper[wire.VALUE_START] :])
    if codec == compression.LZ4 and header.magic == 0 and payload[:5] == _LZ4_HEADER[:5]:
        payload = _LZ4_HEADER + payload[len(_LZ4_HEADER) :]
    end = position + compression.decompress_into(codec, payload, buffer[position:])
    table = _parse_message_set(buffer.data, position, end)
    offsets = table[wire.OFFSET]
    if header.magic == 1 and len(offsets):
        offsets += header.base_offset - offsets[-1:]  # they are relative; the wrapper has the last
    if (offsets[1:] <= offsets[:-1]).any() or (offsets > header.base_offset).any():
        raise UnreadableBatchError("has offsets that are out of order")
    if header.attributes & LOG_APPEND_TIME:
        table[wire.TIMESTAMP] = wrapper[wire.TIMESTAMP]
    return table, end


def _parse_message_set(data: memoryview, position: int, end: int) -> NDArray[np.int64]:
    data, fields = data[:end], array("q")
    try:
        while position < end:
            if len(fields) == compression.MAX_BATCH_RECORDS * wire.RECORD_FIELD_COUNT:
                raise compression.create_size_error()
            offset, length, _, magic = PREFIX.unpack_from(data, position)
            message_end = position + LENGTH_END + length
            position += PREFIX.size + 1
            fields.extend([offset, _INT64.unpack_from(data, position)[0] if magic else -1])
            position += _INT64.size if magic else 0
            for _ in ("key", "value"):
                length = max(_INT32.unpack_from(data, position)[0], -1)
                fields.extend([position + _INT32.size, length])
                position += _INT32.size + max(length, 0)
            fields.extend([0, -1])
            if position != message_end or position > end:
                raise UnreadableBatchError("has a malformed message")
    except struct.error as error:
        raise UnreadableBatchError("has a truncated message") from error
    return np.frombuffer(fields, np.int64).reshape(-1, wire.RECORD_FIELD_COUNT).T
