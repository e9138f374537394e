"""Runs a loop of `wire` interpreted or compiled.

Loading Numba takes longer than a short command's whole job. So a process interprets its first
records, until that has cost about as much as loading would.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

_MAX_INTERPRETED_RECORDS = 50_000

_interpreted_record_count = 0
_kernels: ModuleType | None = None


def load_kernels() -> None:
    """Use the compiled loops from now on."""
    global _kernels
    _kernels = import_module("stream_pca.records.codec.kernels")


def run_loop[T](function: Callable[..., T], record_count: int, *arguments: Any) -> T:
    """Call `function`, or the kernel of the same name, on integers, arrays and tuples of them."""
    global _interpreted_record_count
    if _kernels is None:
        _interpreted_record_count += record_count
        if _interpreted_record_count <= _MAX_INTERPRETED_RECORDS:
            return function(*map(_to_memoryview, arguments))
        load_kernels()
    kernel: Callable[..., T] = getattr(_kernels, function.__name__)
    return kernel(*arguments)


def _to_memoryview(argument: Any) -> Any:
    """A memoryview's items are Python integers, whereas an array's wrap around at their width."""
    if isinstance(argument, tuple):
        return tuple(map(_to_memoryview, argument))
    return argument.data if isinstance(argument, np.ndarray) else argument
