"""Decodes one partition's fetch response into RecordBatches of bounded size."""

import threading
from collections import deque
from collections.abc import Iterable
from itertools import chain, takewhile

import numpy as np
from numpy.typing import NDArray

from stream_pca.records import wire
from stream_pca.records.codec import compression, legacy
from stream_pca.records.codec.compression import CODEC_MASK, UnreadableBatchError
from stream_pca.records.codec.dispatch import run_loop
from stream_pca.records.codec.framing import LOG_APPEND_TIME, BatchHeader, scan_batches
from stream_pca.records.columns import ByteColumn, HeaderColumn
from stream_pca.records.record_batch import RecordBatch

MAX_READ_BYTES = 8 * 2**20
MAX_READ_RECORDS = 40_000
# A read exceeds its `max_bytes` by at most this much and one record, to finish a batch. A larger
# batch is decompressed again for each read, so that no partition retains it in between.
_MAX_EXCESS_BYTES = 4 * 2**20

type _Table = NDArray[np.int64]  # as `wire.parse_records` fills it


class _Scratch(threading.local):
    """The decompression buffer of each thread. Pages take memory only once they are written."""

    def __init__(self) -> None:
        self.buffer = np.empty(MAX_READ_BYTES + compression.MAX_BATCH_BYTES, np.uint8)


_scratch = _Scratch()


class BatchReader:
    """Reads the committed records of `data` from offset `position` on.

    The constructor raises CorruptBatchError. `read` accepts any bytes that pass that check.
    """

    def __init__(
        self,
        data: bytes,
        partition: int,
        position: int,
        aborted_transactions: Iterable[tuple[int, int]] = (),
    ) -> None:
        batches, self._end_offset = scan_batches(data, aborted_transactions)
        self._data, self._partition = memoryview(data), partition
        self._batches = deque(batches)
        self.position = position  # every committed record below this offset has been returned
        self._discard_finished_batches()

    @property
    def is_exhausted(self) -> bool:
        return not self._batches

    def read(self, max_bytes: int = MAX_READ_BYTES) -> RecordBatch:
        """Return about `max_bytes` after decompression, and at most MAX_READ_RECORDS records."""
        max_bytes = min(max_bytes, MAX_READ_BYTES)
        if not self._batches:
            empty_table = np.empty((wire.RECORD_FIELD_COUNT, 0), np.int64)
            return self._build_batch(np.empty(0, np.uint8), empty_table)
        first = self._batches[0]
        try:
            parse = self._parse_v2 if first.magic == 2 else self._parse_legacy
            buffer, table, next_offset = parse(max_bytes)
        except UnreadableBatchError as error:
            batch, next_offset = self._build_placeholder(first, error), first.next_offset
        else:
            start = int(table[wire.OFFSET].searchsorted(self.position))
            value_starts = table[wire.VALUE_START, start : start + MAX_READ_RECORDS]
            limit = value_starts[:1].sum() + max_bytes + _MAX_EXCESS_BYTES
            stop = start + int(value_starts.searchsorted(limit))
            if stop < table.shape[1]:
                next_offset = max(int(table[wire.OFFSET, stop]), self.position + 1)
            if stop - start < table.shape[1]:
                table = table[:, start:stop].copy()
            batch = self._build_batch(buffer, table)
        self.position = max(self.position, next_offset)
        self._discard_finished_batches()
        return batch

    def _discard_finished_batches(self) -> None:
        while self._batches and self._batches[0].next_offset <= self.position:
            self._batches.popleft()
        if not self._batches:
            self.position = max(self.position, self._end_offset)

    def _parse_v2(self, max_bytes: int) -> tuple[NDArray[np.uint8], _Table, int]:
        """Parse leading batches, up to the first unreadable one. Raise if that is the first."""
        is_compressed = bool(self._batches[0].attributes & CODEC_MASK)
        buffer = _scratch.buffer if is_compressed else np.frombuffer(self._data, np.uint8)
        selected: list[BatchHeader] = []
        byte_count = record_count = 0
        for batch in self._batches:
            record_count += batch.record_count
            if selected and (
                byte_count >= max_bytes
                or record_count > MAX_READ_RECORDS
                or batch.magic != 2
                or batch.base_offset < selected[-1].next_offset
                or (batch.attributes & CODEC_MASK and not is_compressed)
            ):
                break
            try:
                if batch.record_count > compression.MAX_BATCH_RECORDS:
                    raise compression.create_size_error()
                if is_compressed:
                    batch = self._decompress(batch, buffer, byte_count)
                if not 0 < batch.record_count * wire.MIN_RECORD_BYTES <= batch.end - batch.start:
                    raise UnreadableBatchError(f"has the invalid count {batch.record_count}")
            except UnreadableBatchError:
                if selected:
                    break
                raise
            selected.append(batch)
            byte_count += batch.end - batch.start
        headers = np.fromiter(chain.from_iterable(selected), np.int64).reshape(len(selected), -1)
        counts = headers[:, wire.BATCH_RECORD_COUNT]
        table = np.empty((wire.RECORD_FIELD_COUNT, counts.sum()), np.int64)
        valid_count = run_loop(wire.parse_records, table.shape[1], buffer, headers, table)
        if not valid_count:
            raise UnreadableBatchError("has a malformed record")
        *_, timestamps, attributes, _ = headers.T
        if (is_append_time := attributes & LOG_APPEND_TIME != 0).any():
            table[wire.TIMESTAMP, is_append_time.repeat(counts)] = 0
        table[wire.TIMESTAMP] += timestamps.repeat(counts)
        return buffer, table[:, : counts[:valid_count].sum()], selected[valid_count - 1].next_offset

    def _decompress(self, batch: BatchHeader, buffer: NDArray[np.uint8], start: int) -> BatchHeader:
        """Unpack `batch` to `buffer[start:]`, and return its header for that buffer."""
        payload = self._data[batch.start : batch.end]
        if codec := batch.attributes & CODEC_MASK:
            size = compression.decompress_into(codec, payload, buffer[start:])
        elif (size := len(payload)) <= compression.MAX_BATCH_BYTES:
            # Producers leave a batch uncompressed when compression does not shrink it.
            buffer.data[start : start + size] = payload
        else:
            raise compression.create_size_error()
        return BatchHeader(start, start + size, *batch[2:])

    def _parse_legacy(self, max_bytes: int) -> tuple[NDArray[np.uint8], _Table, int]:
        """As `_parse_v2`, for v0 and v1."""
        tables: list[_Table] = []
        byte_count = record_count = next_offset = 0
        for batch in takewhile(lambda batch: batch.magic < 2, self._batches):
            try:
                table, byte_count = legacy.read_messages(
                    self._data, batch, _scratch.buffer, byte_count
                )
            except UnreadableBatchError:
                if tables:
                    break
                raise
            tables.append(table[:, table[wire.OFFSET] >= next_offset])
            next_offset = max(next_offset, batch.next_offset)
            record_count += table.shape[1]
            if byte_count >= max_bytes or record_count >= MAX_READ_RECORDS:
                break
        return _scratch.buffer, np.concatenate(tables, axis=1), next_offset

    def _build_batch(self, buffer: NDArray[np.uint8], table: _Table) -> RecordBatch:
        fields = table[wire.KEY_START :]
        starts, lengths = fields[0::2], fields[1::2]
        if buffer is _scratch.buffer:
            low = starts[0, :1].sum()
            high = (starts[:, -1:] + lengths[:, -1:].clip(0)).max(initial=low)
            buffer, starts = buffer[low:high].copy(), starts - low
        keys, values, headers = (ByteColumn(buffer, starts[i], lengths[i]) for i in range(3))
        partitions = np.full(table.shape[1], self._partition, np.int32)
        offsets, timestamps = np.ascontiguousarray(table[: wire.KEY_START])
        return RecordBatch(partitions, offsets, timestamps, keys, values, HeaderColumn(headers))

    def _build_placeholder(self, batch: BatchHeader, error: UnreadableBatchError) -> RecordBatch:
        """Represent an unreadable batch by one empty record, which becomes its dead letter."""
        offset, last_offset = max(batch.base_offset, self.position), batch.next_offset - 1
        # A v0 or v1 wrapper states only its last offset.
        first_offset = offset if batch.magic == 2 else self.position
        message = f"the record batch at offsets {first_offset} to {last_offset} {error}"
        return RecordBatch(
            np.array([self._partition], np.int32),
            np.array([offset], np.int64),
            np.array([batch.timestamp], np.int64),
            keys=[None],
            values=[b""],
            headers=[()],
            errors={(self._partition, offset): (error.kind, message)},
        )
