"""The state that a task on the event loop shares with the consumer's thread."""

from collections.abc import Callable
from dataclasses import dataclass

MIN_FETCH_BYTES, MAX_FETCH_BYTES = 2 * 2**20, 5 * 2**20


@dataclass
class BufferedBytes:
    """Counts bytes that are fetched and not yet processed. Each field has one writing thread."""

    fetched: int = 0
    processed: int = 0

    @property
    def pending(self) -> int:
        return self.fetched - self.processed


class FetchPosition:
    """The next offset to fetch from a partition, and the buffers that limit prefetching."""

    def __init__(
        self, offset: int, stage_buffer: BufferedBytes, on_position_mismatch: Callable[[], object]
    ) -> None:
        self.offset = offset
        self.partition_buffer, self.stage_buffer = BufferedBytes(), stage_buffer
        self.on_position_mismatch = on_position_mismatch  # called on the consumer's thread
        self.has_seeked = False
        self.fetch_bytes = MIN_FETCH_BYTES

    @property
    def needs_fetch(self) -> bool:
        return (
            self.partition_buffer.pending < self.fetch_bytes // 2
            and self.stage_buffer.pending < 3 * self.fetch_bytes
        )

    def record_fetch(self, end_offset: int, byte_count: int) -> None:
        self.offset = end_offset
        self.partition_buffer.fetched += byte_count
        self.stage_buffer.fetched += byte_count
