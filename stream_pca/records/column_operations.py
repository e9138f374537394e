"""Compiled operations on whole ByteColumns and HeaderColumns. Importing this loads Numba."""

import secrets
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.jit.byte_vectors import BLOCK, copy_blocks, find_first_set, match_byte
from stream_pca.jit.compiler import entry_point, inlined_kernel, types
from stream_pca.jit.words import load_word, multiply_high
from stream_pca.records import wire
from stream_pca.records.codec.kernels import BYTE_COLUMN, INPUT_BYTES
from stream_pca.records.columns import ByteColumn, HeaderColumn

_BYTES, _INTEGERS, _TABLE = types.uint8[::1], types.int64[::1], types.int64[:, ::1]
_PADDING = np.zeros(BLOCK, np.uint8)
# No result depends on the seed. It is random so that input cannot be chosen to collide.
_HASH_SEED = secrets.randbits(63) | 1
_MAX_VARINT_BYTES = 5


@entry_point((BYTE_COLUMN, _BYTES))
def _gather_items(column: Any, target: Any) -> None:
    buffer, starts, lengths = column
    position = 0
    for index in range(len(lengths)):
        if lengths[index] > 0:
            wire.copy_bytes(target, position, buffer, starts[index], lengths[index])
            position += lengths[index]


def pack_column(column: ByteColumn) -> ByteColumn:
    """Copy the items end to end into a new buffer, which is aligned and writable."""
    target = np.empty(column.byte_count, np.uint8)
    _gather_items(column.arrays, target)
    return ByteColumn.from_packed(target, column.lengths)


@entry_point((INPUT_BYTES, types.int64, _INTEGERS, _INTEGERS), nogil=False)
def _find_items(text: Any, separator: int, starts: Any, lengths: Any) -> int:
    """Return the item count. Items beyond the length of `starts` are only counted."""
    count = start = 0
    for offset in range(0, len(text), BLOCK):
        mask = 0
        if offset + BLOCK <= len(text):
            mask = match_byte(text, offset, separator)
        else:
            for index in range(len(text) - offset):
                mask |= int(text[offset + index] == separator) << index
        while mask:
            stop = offset + find_first_set(mask)
            if count < len(starts):
                starts[count], lengths[count] = start, stop - start
            count, start, mask = count + 1, stop + 1, mask & (mask - 1)
    if count < len(starts):
        starts[count], lengths[count] = start, len(text) - start
    return count + 1


def split_text(text: bytes, separator: bytes, item_count: int) -> ByteColumn:
    """Return `text.split(separator)`, which must have `item_count` items."""
    buffer = np.frombuffer(text, np.uint8)
    starts, lengths = np.empty((2, item_count), np.int64)
    actual_count = _find_items(buffer, ord(separator), starts, lengths)
    assert actual_count == item_count, f"expected {item_count} items, got {actual_count}"
    return ByteColumn(buffer, starts, lengths)


@entry_point((_BYTES, _TABLE, _TABLE, _BYTES))
def _interleave_items(buffer: Any, starts: Any, lengths: Any, target: Any) -> None:
    position = 0
    for row in range(starts.shape[1]):
        for part in range(starts.shape[0]):
            if lengths[part, row] > 0:
                start = starts[part, row]
                position = copy_blocks(target, position, buffer, start, start + lengths[part, row])


def join_columns(parts: Sequence[ByteColumn | bytes], row_count: int) -> ByteColumn:
    """Concatenate `parts` within each row. `bytes` repeat in every row, and None is empty."""
    merged: list[Any] = []
    for is_constant, run in groupby(parts, lambda part: isinstance(part, bytes)):
        items: list[Any] = list(run)
        merged += [b"".join(items)] if is_constant else items
    starts, lengths = np.empty((2, len(merged), row_count), np.int64)
    buffers, size = [], 0
    for index, part in enumerate(merged):
        if isinstance(part, bytes):
            buffers.append(np.frombuffer(part, np.uint8))
            starts[index], lengths[index] = size, len(part)
        else:
            buffers.append(part.buffer)
            np.add(part.starts, size, out=starts[index])
            np.maximum(part.lengths, 0, out=lengths[index])
        size += len(buffers[-1])
    row_lengths = lengths.sum(axis=0)
    target = np.empty(row_lengths.sum() + BLOCK, np.uint8)
    _interleave_items(np.concatenate([*buffers, _PADDING]), starts, lengths, target)
    return ByteColumn.from_packed(target[:-BLOCK], row_lengths)


@inlined_kernel
def _mix_hash(digest: Any, word: Any, seed: Any) -> Any:
    return multiply_high(digest ^ word, seed) ^ ((digest ^ word) * seed)


@inlined_kernel
def _hash_bytes(buffer: Any, start: int, length: int, seed: Any) -> int:
    digest = _mix_hash(seed, np.uint64(length), seed)
    for offset in range(start, start + length - 7, 8):
        digest = _mix_hash(digest, load_word(buffer, offset), seed)
    tail = np.uint64(0)
    for offset in range(start + (length & ~7), start + length):
        tail = (tail << 8) | np.uint64(buffer[offset])
    return int(np.int64(_mix_hash(digest, tail, seed) >> 1))


@inlined_kernel
def _are_equal(buffer: Any, left: int, right: int, length: int) -> bool:
    difference = np.uint64(0)
    for offset in range(0, length - 7, 8):
        difference |= load_word(buffer, left + offset) ^ load_word(buffer, right + offset)
    for offset in range(length & ~7, length):
        difference |= np.uint64(buffer[left + offset] ^ buffer[right + offset])
    return not difference


@entry_point((BYTE_COLUMN, types.uint64, _INTEGERS, _INTEGERS, _INTEGERS))
def _assign_codes(column: Any, seed: Any, table: Any, codes: Any, first_indices: Any) -> int:
    buffer, starts, lengths = column
    count = 0
    for index in range(len(lengths)):
        start, length = starts[index], lengths[index]
        if index and start == starts[index - 1] and length == lengths[index - 1]:
            codes[index] = codes[index - 1]  # the rows of one message
            continue
        size = max(length, 0)
        slot = _hash_bytes(buffer, start, size, seed) & (len(table) - 1)
        while table[slot] >= 0:
            other = first_indices[table[slot]]
            if lengths[other] == length and _are_equal(buffer, start, starts[other], size):
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], first_indices[count] = count, index
            count += 1
        codes[index] = table[slot]
    return count


def factorize_column(column: ByteColumn) -> tuple[NDArray[np.int64], ByteColumn]:
    """Return each item's index among the distinct items, and those in order of appearance."""
    codes, first_indices = np.empty((2, len(column)), np.int64)
    table = np.full(2 << len(column).bit_length(), -1, np.int64)
    count = _assign_codes(column.arrays, _HASH_SEED, table, codes, first_indices)
    return codes, column.take(first_indices[:count])


@inlined_kernel
def _matches_name(buffer: Any, start: int, length: int, names: Any) -> bool:
    text, name_starts, name_lengths = names
    for name in range(len(name_lengths)):
        if name_lengths[name] == length:
            match_count = 0
            for offset in range(length):
                byte = buffer[start + offset]
                lowercase = byte + 32 if 65 <= byte <= 90 else byte + 0
                match_count += lowercase == text[name_starts[name] + offset]
            if match_count == length:
                return True
    return False


@entry_point((BYTE_COLUMN, BYTE_COLUMN, _BYTES, _TABLE))
def _select_headers(headers: Any, names: Any, target: Any, bounds: Any) -> None:
    buffer, starts, lengths = headers
    target_end = 0
    for index in range(len(lengths)):
        bounds[0, index], bounds[1, index] = 0, -1
        if lengths[index] <= 0:
            continue
        end, entries_start = starts[index] + lengths[index], target_end + _MAX_VARINT_BYTES
        header_count, position = wire.read_varint(buffer, starts[index], end)
        selected_count, target_end = 0, entries_start
        for _ in range(header_count):
            name_start, name_length, entry_end = wire.read_field(buffer, position, end)
            _, _, entry_end = wire.read_field(buffer, entry_end, end)
            if entry_end <= end and _matches_name(buffer, name_start, name_length, names):
                wire.copy_bytes(target, target_end, buffer, position, entry_end - position)
                selected_count, target_end = selected_count + 1, target_end + entry_end - position
            position = entry_end
        if selected_count:
            bounds[0, index] = entries_start - wire.get_varint_size(selected_count)
            bounds[1, index] = target_end - bounds[0, index]
            wire.write_varint(target, bounds[0, index], selected_count)


def select_headers(headers: HeaderColumn, names: Collection[str]) -> HeaderColumn:
    """Keep the headers whose names, in ASCII lowercase, are in `names`."""
    name_column = ByteColumn.from_items([name.encode() for name in names])
    target = np.empty(headers.encoded.byte_count + len(headers) * _MAX_VARINT_BYTES, np.uint8)
    bounds = np.empty((2, len(headers)), np.int64)
    _select_headers(headers.encoded.arrays, name_column.arrays, target, bounds)
    return HeaderColumn(ByteColumn(target, bounds[0], bounds[1]))


@entry_point((BYTE_COLUMN, INPUT_BYTES, BYTE_COLUMN, _BYTES, _INTEGERS))
def _prepend_header(headers: Any, name: Any, values: Any, target: Any, sizes: Any) -> None:
    buffer, starts, lengths = headers
    position = 0
    for index in range(len(lengths)):
        header_count = entries_start = end = 0
        if lengths[index] > 0:
            end = starts[index] + lengths[index]
            header_count, entries_start = wire.read_varint(buffer, starts[index], end)
        start, position = position, wire.write_varint(target, position, header_count + 1)
        position = wire.write_field(target, position, name, 0, len(name))
        position = wire.write_field(target, position, values[0], values[1][index], values[2][index])
        if entries_start < end:
            wire.copy_bytes(target, position, buffer, entries_start, end - entries_start)
            position += end - entries_start
        sizes[index] = position - start


def prepend_header(headers: HeaderColumn | None, name: str, values: ByteColumn) -> HeaderColumn:
    """Give record i the first header (`name`, `values[i]`)."""
    encoded = ByteColumn.from_nulls(len(values)) if headers is None else headers.encoded
    if len(encoded) != len(values):
        raise ValueError(f"got {len(values)} header values for {len(encoded)} records")
    name_bytes = np.frombuffer(name.encode(), np.uint8)
    overhead = len(values) * (len(name_bytes) + 3 * _MAX_VARINT_BYTES)
    target = np.empty(encoded.byte_count + values.byte_count + overhead, np.uint8)
    sizes = np.empty(len(values), np.int64)
    _prepend_header(encoded.arrays, name_bytes, values.arrays, target, sizes)
    return HeaderColumn(ByteColumn.from_packed(target, sizes))
