"""Decorators that compile Numba kernels and cache them on disk."""

import hashlib
import logging
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba

logger = logging.getLogger(__name__)

# Numba's own annotations do not describe its use as a compiler toolkit.
types: Any = numba.types
intrinsic: Callable[[Callable[..., Any]], Any] = cast(Any, numba.extending).intrinsic
_njit: Any = numba.njit

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (stream_pca[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _compile_kernel[F: Callable[..., Any]](function: F, *fastmath_flags: str, **options: bool) -> F:
    fastmath = {"contract", *fastmath_flags}  # never those that assume no NaN or infinity
    compile_ = _njit(fastmath=fastmath, no_cpython_wrapper=True, **options, **_OPTIONS)
    return cast(F, compile_(function))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other kernels call, keeping the order of its arithmetic."""
    return _compile_kernel(function)


def inlined_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that is always inlined, because a call would cost as much as its body."""
    return _compile_kernel(function, forceinline=True)


def summing_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel whose sums may be reordered, which allows vector instructions."""
    return _compile_kernel(function, "reassoc", "nsz")


def find_imported_sources(source: Path) -> set[Path]:
    """Return `source` and every stream_pca module that it imports, directly or indirectly."""
    sources, pending = set(), [source]
    while pending:
        path = pending.pop()
        if path in sources or not path.is_file():
            continue
        sources.add(path)
        for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
            base = _SOURCE_ROOT.joinpath(*module.split("."))
            pending.append(base.with_suffix(".py"))
            pending += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return sources


@cache
def compute_source_digest(source: Path) -> str:
    """Hash all code that a kernel defined in `source` can inline."""
    digest = hashlib.sha256()
    for path in sorted(find_imported_sources(source)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def entry_point[F: Callable[..., Any]](signature: Any, nogil: bool = True) -> Callable[[F], F]:
    """Compile a kernel that Python calls, and cache it on disk.

    Numba detects changes only in the function's own file. Its cache files are named after the
    function, so a digest of all imported sources in that name invalidates stale entries.
    """

    def compile_cached(function: F) -> F:
        function.__qualname__ += f"_{compute_source_digest(Path(function.__code__.co_filename))}"
        try:
            compiled = _njit(signature, cache=True, nogil=nogil, **_OPTIONS)(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            logger.warning("Compiling at every start: set NUMBA_CACHE_DIR to a writable directory")
            compiled = _njit(signature, nogil=nogil, **_OPTIONS)(function)
        return cast(F, compiled)

    return compile_cached
