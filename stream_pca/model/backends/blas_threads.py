"""Limits BLAS to one thread during a kernel call.

NumPy's and SciPy's wheels each bundle a BLAS whose idle threads spin. The row loop calls SciPy's
and resynchronization calls NumPy's; with both pools active, a wide model runs up to seven times
slower.
"""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def _get_blas_pools() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    pools: list[Any] = ThreadpoolController().select(user_api="blas").lib_controllers
    return pools if len(pools) > 1 else []


def limit_blas_threads(kernel: Callable[..., int]) -> Callable[..., int]:
    def call(*arguments: Any) -> int:
        # A pool that another thread has already limited is restored by that thread.
        limited = [(pool, n) for pool in _get_blas_pools() if (n := pool.get_num_threads()) > 1]
        try:
            for pool, _ in limited:
                pool.set_num_threads(1)
            return kernel(*arguments)
        finally:
            for pool, n in limited:
                pool.set_num_threads(n)

    return call
