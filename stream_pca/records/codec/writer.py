"""Encodes ProducerBatches as record batches of message format v2."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from stream_pca.records import wire
from stream_pca.records.codec import compression
from stream_pca.records.codec.dispatch import run_loop
from stream_pca.records.codec.framing import HEADER_BYTES, EncodedBatch
from stream_pca.records.record_batch import ProducerBatch


def encode_batches(
    sends: Iterable[ProducerBatch], max_bytes: int, now_ms: int, attributes: int = 0
) -> Iterator[EncodedBatch]:
    """Pack the records in order, into batches of at most `max_bytes` before compression.

    A larger record gets a batch of its own. `attributes` holds the codec and the TRANSACTIONAL bit.
    """
    sends = list(sends)
    capacity = sum(len(send.values) * wire.MAX_RECORD_OVERHEAD + send.n_bytes for send in sends)
    max_bytes -= HEADER_BYTES
    target = np.empty(0, np.uint8)
    position = record_count = base_timestamp = max_timestamp = 0

    def finish_batch() -> EncodedBatch:
        payload, codec = target.data[:position], attributes & compression.CODEC_MASK
        compressed = compression.compress(codec, payload) if codec else payload
        # Incompressible data grows, and could then exceed the broker's limit.
        if len(compressed) >= len(payload):
            compressed, flags = payload, attributes - codec
        else:
            flags = attributes
        return EncodedBatch(compressed, record_count, base_timestamp, max_timestamp, flags)

    for send in sends:
        timestamps, columns, index = _get_timestamps(send, now_ms), send.columns, 0
        if any(len(column) != len(timestamps) for column in columns):
            raise ValueError(
                "keys, values, headers and timestamps must have equal lengths, "
                f"got {[*map(len, columns), len(timestamps)]}"
            )
        while index < len(timestamps):
            if not record_count:
                first_size = wire.MAX_RECORD_OVERHEAD + sum(
                    max(column.lengths.item(index), 0) for column in columns
                )
                target = np.empty(max(min(capacity, max_bytes), first_size), np.uint8)
                position, base_timestamp = 0, timestamps.item(index)
                max_timestamp = base_timestamp
            stop, position = run_loop(
                wire.write_records,
                len(timestamps) if index == 0 else 0,
                *(target, position, max_bytes, record_count, base_timestamp, index, timestamps),
                *(column.arrays for column in columns),
            )
            max_timestamp = int(timestamps[index:stop].max(initial=max_timestamp))
            record_count, index = record_count + stop - index, stop
            if index < len(timestamps):
                yield finish_batch()
                record_count = 0
    if record_count:
        yield finish_batch()


def _get_timestamps(send: ProducerBatch, now_ms: int) -> NDArray[np.int64]:
    if send.timestamps is None or not len(send.timestamps):
        return np.full(len(send.values), now_ms, np.int64)
    return np.ascontiguousarray(send.timestamps, np.int64)
