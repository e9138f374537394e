"""Atomic replacement of output files."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_pca.errors import InvalidOptionsError, UnavailableError


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError to an UnavailableError that names `path`."""
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` on success, and is deleted on failure."""
    target = path.resolve()
    temporary_path = target.with_name(f".{target.stem[:100]}.{secrets.token_hex(4)}.part")
    with translate_write_errors(path):
        if target.exists() and not target.is_file():
            raise InvalidOptionsError(f"cannot write {path}: it is not a regular file")
        temporary_path.touch(exist_ok=False)
    try:
        if target.exists():
            shutil.copymode(target, temporary_path)
        yield temporary_path
        with translate_write_errors(path):
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
