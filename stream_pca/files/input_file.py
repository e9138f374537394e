"""A file or standard input as a byte stream, with transparent gzip decompression."""

import gzip
import io
import select
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

from stream_pca.errors import InvalidInputError

_COPY_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


class InputFile:
    """An open input. A pipe is spooled to a temporary file only on request."""

    def __init__(self, name: str, file: io.BufferedReader, cleanup: ExitStack) -> None:
        self.name = name
        self.unit = "line"  # what the numbers in error messages count
        self._cleanup = cleanup
        self._set_file(file)

    def _set_file(self, file: io.BufferedReader) -> None:
        self._file = file
        self.is_rewindable = file.seekable()
        if self.is_rewindable:
            self._start = file.tell()
            self._size = file.seek(0, io.SEEK_END) - self._start
            file.seek(self._start)
        self._is_gzip = file.peek(2).startswith(_GZIP_MAGIC)
        self._open_stream()

    def _open_stream(self) -> None:
        stream = gzip.GzipFile(fileobj=self._file) if self._is_gzip else self._file
        self.stream = cast(io.BufferedReader, stream)

    def rewind(self) -> None:
        self._file.seek(self._start)
        self._open_stream()

    def make_rewindable(self) -> None:
        if not self.is_rewindable:
            self._spool()

    def make_seekable(self) -> None:
        """Make `stream` an uncompressed file, for formats that need random access."""
        if not self.is_rewindable or self._is_gzip or self._start:
            self._spool()

    def _spool(self) -> None:
        self.replace_content(iter(partial(self.stream.read, _COPY_BYTES), b""), self.unit)

    def replace_content(self, pieces: Iterable[bytes], unit: str) -> None:
        """Continue with a temporary file of `pieces`, whose lines are called `unit` in errors."""
        copy = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self.translate_read_errors():
            copy.writelines(pieces)
            copy.seek(0)
        self.unit = unit
        self._set_file(cast(io.BufferedReader, copy))

    def get_fraction_read(self) -> float | None:
        """Return None for a pipe, whose length is unknown."""
        if not self.is_rewindable:
            return None
        return (self._file.tell() - self._start) / max(self._size, 1)

    def wait_readable(self, seconds: float) -> bool:
        """Return whether a pipe has data or reaches its end within `seconds`."""
        return seconds > 0 and bool(select.select([self._file], [], [], seconds)[0])

    @contextmanager
    def translate_read_errors(self) -> Iterator[None]:
        """Convert I/O and gzip errors to InvalidInputError."""
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidInputError(
                f"{self.name} is a corrupt or truncated gzip file: {error}"
            ) from error
        except OSError as error:
            raise InvalidInputError(
                f"cannot read {self.name}: {error.strerror or error}"
            ) from error

    def build_error(self, line_number: int, message: str) -> InvalidInputError:
        return InvalidInputError(f"{self.name}, {self.unit} {line_number}: {message}")


@contextmanager
def open_input_file(path: str) -> Iterator[InputFile]:
    """Open a path, or standard input for `-`."""
    with ExitStack() as cleanup:
        if path == "-":
            stdin: Any = sys.stdin.buffer
            can_peek = hasattr(stdin, "peek")
            yield InputFile(
                "standard input", stdin if can_peek else io.BufferedReader(stdin), cleanup
            )
            return
        try:
            file = cleanup.enter_context(open(path, "rb"))
        except OSError as error:
            raise InvalidInputError(f"cannot read {path}: {error.strerror}") from error
        yield InputFile(path, file, cleanup)
