"""Writes checkpoints, deletes obsolete ones, and decides when the next is due."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, MutableMapping
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from itertools import batched

import msgspec

from stream_pca.engine.storage import checkpoint
from stream_pca.engine.storage.checkpoint import CheckpointId
from stream_pca.kafka.adapters.batches import BATCH_BYTES, send_records
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.scheduling import DutyCycleLimiter

# Sends (partition, key, value) to the checkpoints topic, and returns when it is acknowledged.
type RecordWriter = Callable[[int, bytes, bytes | None], Awaitable[object]]

_MIN_UNSAVED_BYTES = 64 * 2**20
_MAX_IN_FLIGHT_RECORDS = 8
_MAX_TIME_FRACTION = 0.04
_WRITE_TIMEOUT_SECONDS = 300  # for the records in flight: 8 MB at a quota of 30 kB/s


@asynccontextmanager
async def open_record_writer(
    connection: Connection, names: TopicNames
) -> AsyncIterator[RecordWriter]:
    """Open a RecordWriter that does not need a running Faust app."""
    async with connection.producer(max_batch_size=BATCH_BYTES) as producer:
        yield lambda partition, key, value: send_records(
            producer, names.checkpoints, partition, [value], [key]
        )


class Checkpointer:
    """Manages the keys with `key_prefix` in `table`, which is a copy of the checkpoints topic."""

    def __init__(
        self,
        key_prefix: str,
        partition: int,
        table: MutableMapping[bytes, bytes],
        write_record: RecordWriter,
    ) -> None:
        self._key_prefix, self._partition, self._table = key_prefix, partition, table
        self._write_record = write_record
        self._written_keys: set[bytes] = set()
        self._latest_id = CheckpointId(-1, "")
        self.limiter = DutyCycleLimiter(_MAX_TIME_FRACTION)
        self.checkpoint_bytes = 0  # the size of the latest checkpoint
        self.unsaved_bytes = 0  # the input that a restore would have to process again

    def is_due(self, task_count: int = 1) -> bool:
        """`task_count` tasks share _MIN_UNSAVED_BYTES, which bounds a worker's restore time."""
        min_bytes = max(self.checkpoint_bytes, _MIN_UNSAVED_BYTES // task_count)
        exceeds_threshold = self.unsaved_bytes >= min_bytes
        return exceeds_threshold and time.monotonic() >= self.limiter.get_next_run_time()

    async def write_checkpoint(
        self,
        offset: int,
        create_snapshot: Callable[[], msgspec.Struct],
        executor: Executor | None = None,
    ) -> None:
        """Write the committed state at `offset` under new keys, so a zombie overwrites nothing."""
        checkpoint_id = CheckpointId(offset, f"{time.time_ns():020}-{secrets.token_hex(4)}")

        def encode() -> Iterator[tuple[bytes, bytes]]:
            return checkpoint.encode_checkpoint(self._key_prefix, checkpoint_id, create_snapshot())

        loop = asyncio.get_running_loop()
        parts = await loop.run_in_executor(executor, self.limiter.measure_cpu, encode)
        n_bytes = 0
        for group in batched(parts, _MAX_IN_FLIGHT_RECORDS, strict=False):
            self._written_keys.update(key for key, _ in group)
            await self._write_records(group)
            n_bytes += sum(len(value) for _, value in group)
        self._latest_id, self.unsaved_bytes = checkpoint_id, 0
        self.checkpoint_bytes = n_bytes

    async def delete_obsolete(self, *, include_later_offsets: bool = False) -> None:
        """Tombstone the checkpoints that the last `write_checkpoint` superseded."""
        all_keys, latest_id = self._written_keys.union(self._table), self._latest_id
        obsolete_keys = [
            key
            for other_id, keys in checkpoint.list_checkpoints(self._key_prefix, all_keys).items()
            if other_id != latest_id
            and (include_later_offsets or other_id.offset <= latest_id.offset)
            for key in keys.values()
        ]
        await self._write_records((key, None) for key in obsolete_keys)
        self._written_keys.difference_update(obsolete_keys)
        for key in obsolete_keys:
            self._table.pop(key, None)

    async def _write_records(self, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        for group in batched(records, _MAX_IN_FLIGHT_RECORDS, strict=False):
            async with asyncio.timeout(_WRITE_TIMEOUT_SECONDS):
                await asyncio.gather(
                    *(self._write_record(self._partition, *pair) for pair in group)
                )
