"""The clock, concurrency and rate limiting that the worker and replay share."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stream_pca.kafka.client.retry import retry
from stream_pca.records.decoded_rows import DecoderUnavailableError

logger = logging.getLogger(__name__)

_DECODER_RETRY_SECONDS = 2


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


async def run_concurrently[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Return the results in order. The first error cancels the rest and is raised unwrapped."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        error = errors.exceptions[0]
        raise error from error.__cause__
    return [task.result() for task in tasks]


async def retry_while_unavailable[T](
    decode: Callable[[], Awaitable[T]], should_stop: Callable[[], bool] = lambda: False
) -> T:
    """Retry through a schema registry outage, which must not turn valid input into dead letters."""

    def log_or_stop(error: Exception) -> None:
        if should_stop():
            raise error
        logger.warning("%s; retrying in %d s", error, _DECODER_RETRY_SECONDS)

    return await retry(
        decode, DecoderUnavailableError, delay=_DECODER_RETRY_SECONDS, on_error=log_or_stop
    )


class DutyCycleLimiter:
    """Limit a periodic task to `max_fraction` of wall-clock time by delaying its next run."""

    def __init__(self, max_fraction: float) -> None:
        self._max_fraction = max_fraction
        self.cost_seconds = 0.0  # of the last run
        self._started_at = self._cpu_seconds = self._delay_seconds = 0.0
        self._ended_at, self._smoothed_cost_seconds = float("-inf"), float("inf")

    @contextmanager
    def measure_run(self, concurrent_task_count: int = 1) -> Iterator[None]:
        """`concurrent_task_count` tasks share `max_fraction`.

        I/O wait is divided by that count; CPU time from `measure_cpu` counts in full.
        """
        self._started_at, self._cpu_seconds = time.monotonic(), 0.0
        yield
        self._ended_at = time.monotonic()
        elapsed_seconds = self._ended_at - self._started_at
        self.cost_seconds = max(self._cpu_seconds, elapsed_seconds / concurrent_task_count)
        # The estimate at most doubles, so one latency spike cannot delay the next run by minutes.
        self._smoothed_cost_seconds = max(
            self._cpu_seconds, min(self.cost_seconds, 2 * self._smoothed_cost_seconds)
        )
        delay_factor = concurrent_task_count / self._max_fraction - 1
        self._delay_seconds = self._smoothed_cost_seconds * delay_factor

    def measure_cpu[T](self, function: Callable[[], T]) -> T:
        if not self._cpu_seconds:
            self._started_at = time.monotonic()  # time in the executor's queue is not a cost
        cpu_started_at = time.thread_time()
        result = function()
        self._cpu_seconds += time.thread_time() - cpu_started_at
        return result

    def get_next_run_time(self, min_interval_seconds: float = 0) -> float:
        return self._ended_at + max(min_interval_seconds, self._delay_seconds)
