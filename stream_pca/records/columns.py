"""Sequences of byte strings and of Kafka headers, stored as offsets into one buffer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from stream_pca.records import wire

Headers = Sequence[tuple[str, bytes | None]]
Indices = NDArray[np.integer] | slice

_EMPTY_BUFFER = np.empty(0, np.uint8)


class ByteColumn(Sequence[bytes | None]):
    """An immutable sequence of nullable byte strings.

    Item i is `buffer[starts[i] : starts[i] + lengths[i]]`, or None if `lengths[i]` is -1. Items
    may overlap and be in any order. Kernels rely on every non-empty item being inside `buffer`.
    """

    __slots__ = ("buffer", "lengths", "starts")

    def __init__(
        self, buffer: NDArray[np.uint8], starts: NDArray[np.int64], lengths: NDArray[np.int64]
    ) -> None:
        self.buffer = buffer
        self.starts, self.lengths = np.ascontiguousarray(starts), np.ascontiguousarray(lengths)

    @staticmethod
    def from_items(items: Sequence[bytes | None]) -> ByteColumn:
        """Copy `items` into one buffer, unless it is a ByteColumn already."""
        if isinstance(items, ByteColumn):
            return items
        lengths = np.array([-1 if item is None else len(item) for item in items], np.int64)
        return ByteColumn.from_packed(b"".join(filter(None, items)), lengths)

    @staticmethod
    def from_packed(data: Any, lengths: NDArray[np.int64]) -> ByteColumn:
        """Wrap the buffer `data`, which holds the items end to end."""
        sizes = np.maximum(lengths, 0)
        return ByteColumn(np.frombuffer(data, np.uint8), sizes.cumsum() - sizes, lengths)

    @staticmethod
    def from_nulls(count: int) -> ByteColumn:
        return ByteColumn(_EMPTY_BUFFER, np.zeros(count, np.int64), np.full(count, -1, np.int64))

    @property
    def arrays(self) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
        """The form in which kernels take a column."""
        return self.buffer, self.starts, self.lengths

    @property
    def sizes(self) -> NDArray[np.int64]:
        """Each item's length, with 0 for None."""
        return np.maximum(self.lengths, 0)

    @property
    def byte_count(self) -> int:
        return int(self.sizes.sum())

    @property
    def is_all_null(self) -> bool:
        return bool(self.lengths.max(initial=-1) < 0)

    def take(self, indices: Indices) -> ByteColumn:
        """Select items. The buffer is shared, not copied."""
        return ByteColumn(self.buffer, self.starts[indices], self.lengths[indices])

    def count(self, value: Any) -> int:
        return int((self.lengths < 0).sum()) if value is None else super().count(value)

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, index: int) -> bytes | None: ...
    @overload
    def __getitem__(self, index: slice) -> ByteColumn: ...
    def __getitem__(self, index: int | slice) -> bytes | ByteColumn | None:
        if isinstance(index, slice):
            return self.take(index)
        start, length = self.starts.item(index), self.lengths.item(index)
        return None if length < 0 else self.buffer[start : start + length].tobytes()

    def __iter__(self) -> Iterator[Any]:
        view = self.buffer.data
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            yield None if length < 0 else view[start : start + length].tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"ByteColumn({list(self)!r})"


def concatenate_columns(*groups: Sequence[ByteColumn]) -> list[ByteColumn]:
    """Concatenate each group's columns. The results share one buffer.

    Of each source buffer, only the range that is in use is copied, and only once.
    """
    ranges: dict[int, tuple[NDArray[np.uint8], int, int]] = {}
    for column in (column for group in groups for column in group):
        is_used = column.lengths > 0
        _, low, high = ranges.get(id(column.buffer), (None, len(column.buffer), 0))
        low = int(column.starts.min(initial=low, where=is_used))
        high = int((column.starts + column.lengths).max(initial=high, where=is_used))
        ranges[id(column.buffer)] = column.buffer, low, high
    shifts, size = {}, 0
    for key, (_, low, high) in ranges.items():
        shifts[key] = size - low
        size += max(high - low, 0)
    buffer = np.concatenate([source[low:high] for source, low, high in ranges.values()])
    return [
        ByteColumn(
            buffer,
            np.concatenate([column.starts + shifts[id(column.buffer)] for column in group]),
            np.concatenate([column.lengths for column in group]),
        )
        for group in groups
    ]


def encode_varint(value: int) -> bytes:
    encoded = bytearray(10)
    return bytes(encoded[: wire.write_varint(encoded, 0, value)])


def encode_headers(headers: Headers) -> bytes | None:
    """Return one record's headers in Kafka's wire format, or None if it has none."""
    if not headers:
        return None
    parts = [encode_varint(len(headers))]
    for name, value in headers:
        for field in (name.encode(), value):
            parts += [encode_varint(-1 if field is None else len(field)), field or b""]
    return b"".join(parts)


def decode_headers(data: bytes | None) -> Headers:
    """Invalid UTF-8 in a name becomes U+FFFD, as in Kafka's Java client."""
    if not data:
        return ()
    header_count, position = wire.read_varint(data, 0, len(data))
    headers = []
    for _ in range(header_count):
        start, length, position = wire.read_field(data, position, len(data))
        name = data[start : start + length].decode(errors="replace")
        start, length, position = wire.read_field(data, position, len(data))
        headers.append((name, None if length < 0 else data[start : start + length]))
    return headers


class HeaderColumn(Sequence[Headers]):
    """Each record's headers, kept in Kafka's wire format and decoded on access."""

    __slots__ = ("encoded",)

    def __init__(self, encoded: ByteColumn) -> None:
        self.encoded = encoded

    @staticmethod
    def from_items(items: Iterable[Headers]) -> HeaderColumn:
        if isinstance(items, HeaderColumn):
            return items
        return HeaderColumn(ByteColumn.from_items(list(map(encode_headers, items))))

    def take(self, indices: Indices) -> HeaderColumn:
        return HeaderColumn(self.encoded.take(indices))

    def __len__(self) -> int:
        return len(self.encoded)

    @overload
    def __getitem__(self, index: int) -> Headers: ...
    @overload
    def __getitem__(self, index: slice) -> HeaderColumn: ...
    def __getitem__(self, index: int | slice) -> Headers | HeaderColumn:
        return self.take(index) if isinstance(index, slice) else decode_headers(self.encoded[index])

    def __iter__(self) -> Iterator[Headers]:
        return map(decode_headers, self.encoded)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(map(list, self)) == list(map(list, other))

    def __repr__(self) -> str:
        return f"HeaderColumn({list(self)!r})"
