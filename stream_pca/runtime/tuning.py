"""Process-wide BLAS, garbage collector and allocator settings for high-throughput commands."""

import ctypes
import gc
import os
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call before NumPy is imported."""
    # BLAS threads would contend with the engine's threads and with other workers on the host.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # A batch is many short-lived containers and no cycles; collecting would only walk them.
    gc.set_threshold(500_000, 2, 2)
    # Each socket read waits up to this interval for a compute thread to release the GIL.
    sys.setswitchinterval(0.001)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each batch's buffers are unmapped, and page-faulted in again.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
