"""Kafka's compression codecs, with a limit on the decompressed size."""

import struct
from collections.abc import Buffer
from typing import Any

import cramjam
import numpy as np
from numpy.typing import NDArray

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
CODEC_MASK = 0x07  # of a batch's attributes

# Limits on one batch after decompression.
MAX_BATCH_BYTES = 64 * 2**20
MAX_BATCH_RECORDS = 1_000_000

_cramjam: Any = cramjam
_STREAM_CODECS = {GZIP: _cramjam.gzip, LZ4: _cramjam.lz4, ZSTD: _cramjam.zstd}
# The Java client frames snappy blocks as the xerial library does. librdkafka writes one raw block.
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)


class UnreadableBatchError(Exception):
    """A batch has a valid checksum, so fetching it again would not help, but cannot be decoded."""

    def __init__(self, reason: str, kind: str = "unreadable") -> None:
        super().__init__(reason)
        self.kind = kind  # of its dead letter


def create_size_error() -> UnreadableBatchError:
    return UnreadableBatchError(
        f"exceeds the limit of {MAX_BATCH_BYTES // 2**20} MiB or {MAX_BATCH_RECORDS:,} records "
        "after decompression: lower the producer's batch.size",
        "too-large",
    )


def decompress_into(codec: int, data: Buffer, target: NDArray[np.uint8]) -> int:
    """Write at most MAX_BATCH_BYTES to `target`, and return the number written."""
    target = target[:MAX_BATCH_BYTES]
    try:
        if codec == SNAPPY:
            return _decompress_snappy(memoryview(data), target)
        if codec not in _STREAM_CODECS:
            raise UnreadableBatchError(f"has the unknown compression codec {codec}")
        return int(_STREAM_CODECS[codec].decompress_into(data, target))
    except _cramjam.DecompressionError as error:
        if "failed to write whole buffer" in str(error):
            raise create_size_error() from error
        raise UnreadableBatchError(f"cannot be decompressed: {error}") from error


def _decompress_snappy(data: memoryview, target: NDArray[np.uint8]) -> int:
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return _decompress_snappy_block(data, target)
    position, size = len(_XERIAL_HEADER), 0
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start])
        size += _decompress_snappy_block(data[start:position], target[size:])
    return size


def _decompress_snappy_block(block: memoryview, target: NDArray[np.uint8]) -> int:
    if _cramjam.snappy.decompress_raw_len(block) > len(target):
        raise create_size_error()
    return int(_cramjam.snappy.decompress_raw_into(block, target))


def compress(codec: int, data: Buffer) -> bytes:
    if codec == SNAPPY:
        block = _cramjam.snappy.compress_raw(data)
        return b"".join([_XERIAL_HEADER, len(block).to_bytes(4), block])
    if codec == LZ4:
        # Brokers do not accept linked blocks.
        compressor = _cramjam.lz4.Compressor(level=1, content_checksum=False, block_linked=False)
        compressor.compress(bytes(data))
        return bytes(compressor.finish())
    return bytes(_STREAM_CODECS[codec].compress(data, level=3))
