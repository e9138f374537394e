"""Reads a text file in chunks of complete lines."""

import codecs
import io
import time
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from stream_pca.files.input_file import InputFile

CHUNK_BYTES = 2 << 20
MAX_LINE_BYTES = 16 << 20
# Timeouts for batching lines from a pipe. The first is longer to collect the dialect's sample.
_FIRST_TIMEOUT_SECONDS = 1.0
_TIMEOUT_SECONDS = 0.05


class Chunk(NamedTuple):
    """UTF-8 lines, each ended by a line feed."""

    first_line: int
    data: bytes
    n_lines: int

    def slice_lines(self, first_line: int | None, last_line: int | None = None) -> Chunk:
        """Return the lines of this chunk that are in an inclusive range of the file's lines."""
        n_before = min(max((first_line or 0) - self.first_line, 0), self.n_lines)
        data = self.data.split(b"\n", n_before)[-1] if n_before else self.data
        start, n_lines = self.first_line + n_before, self.n_lines - n_before
        if last_line is not None and last_line + 1 - start < n_lines:
            n_lines = max(last_line + 1 - start, 0)
            data = data[: len(data) - len(data.split(b"\n", n_lines)[-1])]
        return Chunk(start, data, n_lines)

    def get_nonblank_lines(self) -> tuple[Sequence[int], list[bytes]]:
        """Return the line numbers and the lines that are not blank."""
        lines = self.data.split(b"\n")[:-1]
        numbers = range(self.first_line, self.first_line + self.n_lines)
        if all(map(bytes.strip, lines)):
            return numbers, lines
        is_nonblank = [bool(line.strip()) for line in lines]
        return list(compress(numbers, is_nonblank)), list(compress(lines, is_nonblank))

    def concatenate(self, other: Chunk) -> Chunk:
        return Chunk(self.first_line, self.data + other.data, self.n_lines + other.n_lines)


EMPTY_CHUNK = Chunk(1, b"", 0)


class LineReader:
    """Iterates over a source's chunks. `head` holds the lines read ahead for sampling."""

    def __init__(self, source: InputFile, encoding: str, live: bool) -> None:
        """With `live`, a pipe's lines are yielded as they arrive, and not only in full chunks."""
        self._source, self._encoding = source, encoding
        self._live = live and not source.is_rewindable
        self._unread: Iterator[Chunk] | None = self._read_chunks()
        self.head = EMPTY_CHUNK
        self.extend_head()

    def extend_head(self) -> bool:
        """Append a chunk to `head`. Returns False at the end of the file or at the size limit."""
        if self._unread is None or len(self.head.data) > MAX_LINE_BYTES:
            return False
        chunk = next(self._unread, EMPTY_CHUNK)
        self.head = self.head.concatenate(chunk)
        return chunk.n_lines > 0

    def __iter__(self) -> Iterator[Chunk]:
        unread, self._unread = self._unread, None
        if unread is not None:
            return chain([self.head], unread)
        self._source.rewind()
        return self._read_chunks()

    def _read_chunks(self) -> Iterator[Chunk]:
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(self._encoding)("strict"), translate=True
        )
        line, partial_line, timeout, is_at_end = 1, b"", _FIRST_TIMEOUT_SECONDS, False
        while not is_at_end:
            raw, is_at_end = self._read_bytes(timeout)
            try:
                data = partial_line + decoder.decode(raw, final=is_at_end).encode()
            except UnicodeError as error:
                raise self._source.build_error(
                    line + raw.count(b"\n", 0, getattr(error, "start", 0)),
                    f"this is not {self._encoding} text: save the file as UTF-8, or name its "
                    "--encoding, such as cp1252 or utf-16",
                ) from error
            if line == 1:
                data = data.removeprefix(codecs.BOM_UTF8)
            if is_at_end and data and not data.endswith(b"\n"):
                data += b"\n"
            if len(data) > MAX_LINE_BYTES and data.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
                raise self._source.build_error(line, f"longer than {MAX_LINE_BYTES >> 20} MiB")
            complete_length = data.rfind(b"\n") + 1
            partial_line = data[complete_length:]
            if complete_length:
                n_lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
                chunk = Chunk(line, data[:complete_length], int(n_lines))
                line, timeout = line + chunk.n_lines, _TIMEOUT_SECONDS
                yield chunk

    def _read_bytes(self, timeout: float) -> tuple[bytes, bool]:
        """Return the next bytes, and whether the input has ended."""
        stream = self._source.stream
        with self._source.translate_read_errors():
            if not self._live:
                raw = stream.read(CHUNK_BYTES)
                return raw, len(raw) < CHUNK_BYTES
            buffer = bytearray(piece := stream.read1(CHUNK_BYTES))
            deadline = time.monotonic() + timeout
            while (
                piece
                and len(buffer) < CHUNK_BYTES
                and self._source.wait_readable(deadline - time.monotonic())
            ):
                buffer += (piece := stream.read1(CHUNK_BYTES))
            return bytes(buffer), not piece
