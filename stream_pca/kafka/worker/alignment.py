"""Routes the backlogs of a worker's input partitions in step, by event time.

No result depends on it. It bounds what the learn stage holds while it waits for a partition.
"""

import asyncio
import math
import time
from collections.abc import Callable

_POLL_SECONDS = 0.01
_MAX_WAIT_SECONDS = 5.0  # so that an unavailable partition only slows the others


class BacklogAligner:
    def __init__(self) -> None:
        self._event_times_ms: dict[int, float] = {}  # of each partition that has a backlog

    def add_partition(self, partition: int) -> None:
        """Until its first batch or progress report, a partition may have the oldest records."""
        self._event_times_ms[partition] = -math.inf

    def record_position(self, partition: int, event_time_ms: int | None) -> None:
        """`event_time_ms` is None if the partition has no backlog."""
        if event_time_ms is None:
            self._event_times_ms.pop(partition, None)
        else:
            self._event_times_ms[partition] = event_time_ms

    async def wait_until_oldest(self, partition: int, should_stop: Callable[[], bool]) -> None:
        times_ms, deadline = self._event_times_ms, time.monotonic() + _MAX_WAIT_SECONDS
        while partition in times_ms and times_ms[partition] > min(times_ms.values()):
            if should_stop() or time.monotonic() >= deadline:
                return
            await asyncio.sleep(_POLL_SECONDS)
