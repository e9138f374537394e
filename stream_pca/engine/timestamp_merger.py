"""Merges partitions by timestamp, in an order that does not depend on how they were fetched.

The order equals that of repeatedly taking the oldest head record, with ties going to the lowest
partition. Each partition therefore keeps its own order, and a merge can resume at any point.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stream_pca.records.record_batch import RecordBatch

_MIN_TIMESTAMP = np.iinfo(np.int64).min


class TimestampMerger:
    def __init__(self, partitions: Iterable[int]) -> None:
        # A record's sort key is the maximum timestamp in its partition up to that record.
        self._max_timestamps = dict.fromkeys(partitions, _MIN_TIMESTAMP)
        self._buffered: dict[int, tuple[RecordBatch, NDArray[np.int64]]] = {}

    def get_buffered_count(self, partition: int) -> int:
        return len(self._buffered[partition][0]) if partition in self._buffered else 0

    @property
    def is_done(self) -> bool:
        return not self._max_timestamps and not self._buffered

    def add_batch(self, partition: int, batch: RecordBatch, *, is_last: bool) -> None:
        if len(batch):
            timestamps = np.maximum(batch.timestamps, self._max_timestamps[partition])
            sort_keys = np.maximum.accumulate(timestamps)
            self._max_timestamps[partition] = int(sort_keys[-1])
            if buffered := self._buffered.get(partition):
                batch = RecordBatch.join([buffered[0], batch])
                sort_keys = np.concatenate([buffered[1], sort_keys])
            self._buffered[partition] = batch, sort_keys
        if is_last:
            del self._max_timestamps[partition]

    def pop_ready(self) -> RecordBatch | None:
        """Remove and return the records that no future record can precede."""
        watermark = min(((key, p) for p, key in self._max_timestamps.items()), default=None)
        ready = []
        for partition, (batch, sort_keys) in sorted(self._buffered.items()):
            count = len(batch)
            if watermark is not None:
                includes_ties = partition <= watermark[1]
                count = int(
                    sort_keys.searchsorted(watermark[0], "right" if includes_ties else "left")
                )
            if count == len(batch):
                ready.append(self._buffered.pop(partition))
            elif count:
                ready.append((batch.take(slice(count)), sort_keys[:count]))
                self._buffered[partition] = batch.take(slice(count, None)), sort_keys[count:]
        if len(ready) <= 1:
            return ready[0][0] if ready else None
        order = np.argsort(np.concatenate([sort_keys for _, sort_keys in ready]), kind="stable")
        return RecordBatch.join([batch for batch, _ in ready]).take(order)
