"""Kafka records in columnar form: the engine's input and output."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.records.columns import ByteColumn, HeaderColumn, Indices, concatenate_columns
from stream_pca.records.columns import Headers as Headers

Stream = Literal["scores", "components", "dead_letters", "alerts", "journal", "replies"]
RecordId = tuple[int, int]  # partition, offset


def take_items[T](items: Sequence[T], indices: Indices) -> list[T]:
    if isinstance(indices, slice):
        return list(items[indices])
    return list(map(items.__getitem__, indices.tolist()))


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: Headers


class RecordBatch:
    """Consumed records.

    A Kafka batch that cannot be decoded appears as one record with an empty value. `errors` has
    its dead-letter kind and message.
    """

    def __init__(
        self,
        partitions: NDArray[np.int32],
        offsets: NDArray[np.int64],
        timestamps: NDArray[np.int64],
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers],
        errors: Mapping[RecordId, tuple[str, str]] | None = None,
    ) -> None:
        self.partitions, self.offsets, self.timestamps = partitions, offsets, timestamps
        self.keys, self.values = ByteColumn.from_items(keys), ByteColumn.from_items(values)
        self.headers = HeaderColumn.from_items(headers)
        self.errors = errors or {}

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def record_sizes(self) -> NDArray[np.int64]:
        """The total size of each record's key, value and headers."""
        return self.keys.sizes + self.values.sizes + self.headers.encoded.sizes

    def take(self, indices: Indices) -> RecordBatch:
        partitions, offsets = self.partitions[indices], self.offsets[indices]
        return RecordBatch(
            partitions,
            offsets,
            self.timestamps[indices],
            self.keys.take(indices),
            self.values.take(indices),
            self.headers.take(indices),
            {key: error for key, error in self.errors.items() if key[1] in offsets},
        )

    def get_record(self, index: int) -> Record:
        timestamp = int(self.timestamps[index])
        return Record(self.keys[index], self.values[index], timestamp, self.headers[index])

    def find(self, record_ids: set[RecordId]) -> dict[RecordId, Record]:
        """Return the records of this batch that `record_ids` names."""
        candidates = np.flatnonzero(np.isin(self.offsets, [offset for _, offset in record_ids]))
        indices = {(int(self.partitions[i]), int(self.offsets[i])): i for i in candidates.tolist()}
        return {key: self.get_record(indices[key]) for key in record_ids & indices.keys()}

    @staticmethod
    def join(batches: Sequence[RecordBatch]) -> RecordBatch:
        if len(batches) == 1:
            return batches[0]
        keys, values, headers = concatenate_columns(
            [batch.keys for batch in batches],
            [batch.values for batch in batches],
            [batch.headers.encoded for batch in batches],
        )
        return RecordBatch(
            np.concatenate([batch.partitions for batch in batches]),
            np.concatenate([batch.offsets for batch in batches]),
            np.concatenate([batch.timestamps for batch in batches]),
            keys,
            values,
            HeaderColumn(headers),
            {key: error for batch in batches for key, error in batch.errors.items()},
        )


@dataclass
class ProducerBatch:
    """Records for one partition. Without `timestamps` they get the time of sending."""

    values: Sequence[bytes | None]
    keys: Sequence[bytes | None] | None = None
    timestamps: Sequence[int] | NDArray[np.int64] | None = None
    headers: Sequence[Headers] | None = None

    @cached_property
    def columns(self) -> tuple[ByteColumn, ByteColumn, ByteColumn]:
        """The keys, values and encoded headers."""
        nulls = ByteColumn.from_nulls(len(self.values))
        return (
            ByteColumn.from_items(self.keys) if self.keys else nulls,
            ByteColumn.from_items(self.values),
            HeaderColumn.from_items(self.headers).encoded if self.headers else nulls,
        )

    @cached_property
    def n_bytes(self) -> int:
        """The total size of the keys, values and headers."""
        return sum(column.byte_count for column in self.columns)


class RejectedRow(NamedTuple):
    """A dead letter whose original record has not been attached yet."""

    partition: int
    offset: int
    row_index: int  # -1 for a whole message
    error_code: str
    message: str
    reconstructed_record: Record | None = None  # used if the input no longer holds the original


@dataclass
class RecordCollector:
    """The output of one transaction. Partitions are taken modulo the topic's partition count."""

    sends: dict[tuple[Stream, int], list[ProducerBatch]] = field(default_factory=dict)
    rejected_rows: list[RejectedRow] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, stream: Stream, partition: int, batch: ProducerBatch) -> None:
        self.sends.setdefault((stream, partition), []).append(batch)

    def add_keyed(
        self, stream: Stream, partition: int, pairs: Iterable[tuple[bytes, bytes | None]]
    ) -> None:
        if records := list(pairs):
            keys, values = zip(*records, strict=True)
            self.add(stream, partition, ProducerBatch(values, keys))
