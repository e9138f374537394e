"""The retry loop that every Kafka operation shares."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable


async def retry[T](
    operation: Callable[[], Awaitable[T]],
    errors: type[Exception] | tuple[type[Exception], ...],
    *,
    timeout: float = math.inf,
    delay: float = 0.1,
    on_error: Callable[[Exception], None] | None = None,
) -> T:
    """Await `operation` until it raises none of `errors`, sleeping `delay` seconds in between.

    The first error after `timeout` seconds is raised. `on_error` receives each error, and can
    raise to stop the loop.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            return await operation()
        except errors as error:
            if on_error is not None:
                on_error(error)
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(delay)
