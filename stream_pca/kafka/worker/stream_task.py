"""The processing loop for one source partition: dequeue, process, commit."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import msgspec
from aiokafka import TopicPartition

from stream_pca.engine.factory import REVISION
from stream_pca.kafka.adapters.batches import Fetched
from stream_pca.kafka.adapters.fetch_position import BufferedBytes, FetchPosition
from stream_pca.kafka.client.cluster import OffsetRange
from stream_pca.kafka.pipeline.committer import CommittedTransaction, Committer
from stream_pca.kafka.pipeline.progress import Progress, format_partition
from stream_pca.kafka.pipeline.recovery import OffsetMismatchError
from stream_pca.kafka.worker.task_context import TaskContext
from stream_pca.records.record_batch import RecordBatch

# Without a backlog, the pause between one commit and the next batch. A transaction that began at
# once would wait about as long for the previous one's markers, and could not take new records.
_LINGER_SECONDS = {"route": 0.01, "learn": 0.003}


class StreamTask(ABC):
    stage: ClassVar[str]  # a metric label, and part of the transactional id

    def __init__(self, task_context: TaskContext, partition: TopicPartition) -> None:
        self._task_context, self._context = task_context, task_context.pipeline
        self._executor = task_context.executors[self.stage]
        self.partition = partition
        source = f"{self.stage}.{partition.partition}"
        limits = task_context.transaction_limits[source]
        self.committer = Committer(self._context, source, limits, self._handle_commit)
        self.progress: Progress  # as last committed
        self.fetch_position: FetchPosition
        self.has_advanced = False  # whether a commit of this task has moved the offset
        self._processed_offset = self._committing_offset = self._next_fetch_offset = -1
        self._is_stopping = self._has_offset_mismatch = False
        self._has_unfetched_records = False
        self._linger_until = 0.0
        self._queue: deque[Fetched] = deque()
        self._wakeup_event = asyncio.Event()

    @property
    def is_restored(self) -> bool:
        return True

    @property
    def completed_offset(self) -> int:
        """The offset below which every record is both applied and committed."""
        return self.progress.offset

    async def open(self, progress: Progress, offset_range: OffsetRange) -> None:
        """Prepare to resume from `progress`, which must have been read after fencing."""
        self.progress = progress
        self._processed_offset = self._committing_offset = progress.offset
        self._next_fetch_offset = await self._restore_state(offset_range)
        self.fetch_position = FetchPosition(
            self._next_fetch_offset,
            self._task_context.buffered_bytes[self.stage],
            partial(asyncio.get_running_loop().call_soon_threadsafe, self._mark_offset_mismatch),
        )

    def add_records(self, position: FetchPosition, fetched: Fetched) -> None:
        if position is not self.fetch_position:
            return  # fetched for an earlier assignment
        if fetched.start != self._next_fetch_offset:
            self._mark_offset_mismatch()
            return
        self._next_fetch_offset, self._has_unfetched_records = fetched.end, fetched.is_behind
        self._queue.append(fetched)
        self._wakeup_event.set()

    async def run(self) -> None:
        while not self._is_stopping:
            await self._run_once()
        await self.flush()

    def stop(self) -> None:
        """Make `run` return after committing what has been processed."""
        self._is_stopping = True
        self._wakeup_event.set()

    async def begin_commit(self) -> None:
        """Start a transaction of all output so far, after the previous one commits."""
        self._committing_offset = offset = self._processed_offset
        await self.committer.wait_for_commit()
        progress = msgspec.structs.replace(
            self.progress, offset=offset, engine_revision=REVISION, **self._get_progress_fields()
        )
        transaction = await self.committer.begin_commit({self.partition: progress})
        transaction.add_done_callback(lambda _: self._wakeup_event.set())

    async def flush(self) -> None:
        """Return when all processed records are committed."""
        if self._has_uncommitted_records:
            await self.begin_commit()
        await self.committer.wait_for_commit()

    async def _restore_state(self, offset_range: OffsetRange) -> int:
        """Return the offset from which to fetch."""
        return self.progress.offset

    @abstractmethod
    async def _process_batch(self, batch: RecordBatch, end_offset: int) -> None:
        """Add the output of `batch` to the committer, and call `_advance` after each part of it.

        It may return early if the task is stopping. `end_offset` is the next offset to fetch.
        """

    @abstractmethod
    async def _punctuate(self) -> float | None:
        """Run the time-based work that is due, and return the seconds until more is, if any."""

    @abstractmethod
    def _get_progress_fields(self) -> dict[str, Any]:
        """Return the fields of Progress that depend on the task's state."""

    async def _advance(self, offset: int) -> None:
        """Record that all records below `offset` are processed, and commit a full transaction."""
        self._processed_offset = offset
        if self.committer.is_full:
            await self.begin_commit()

    def _compute[*Ts, T](self, function: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        """Run `function` on the stage's thread, so that other tasks and the probes continue."""
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *args)

    def _handle_commit(self, transaction: CommittedTransaction) -> None:
        progress = transaction.progress[self.partition]
        self.has_advanced |= progress.offset > self.progress.offset
        self.progress = progress
        self._linger_until = time.monotonic() + _LINGER_SECONDS[self.stage]
        self._task_context.metrics.record_commit(transaction)

    @property
    def _has_uncommitted_records(self) -> bool:
        return self._processed_offset > self._committing_offset

    @property
    def _has_backlog(self) -> bool:
        is_paused = bool(self._queue) and not self.fetch_position.needs_fetch
        return self._has_unfetched_records or is_paused

    async def _run_once(self) -> None:
        if self._has_offset_mismatch:
            raise OffsetMismatchError(
                f"the consumer's position in {format_partition(self.partition)} is not the "
                f"expected offset {self._next_fetch_offset}"
            )
        self._wakeup_event.clear()
        is_committing = self.committer.poll_transaction()
        # In a backlog, a transaction spans several batches and the next is computed during its
        # commit. Otherwise records wait for the commit in flight, and then form one batch.
        if self._queue and (self._has_backlog or not is_committing):
            if not self._has_backlog and (delay := self._linger_until - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            await self._process_queue()
        commit_delay = self.committer.seconds_until_due if self._has_backlog else 0
        if self._has_uncommitted_records and commit_delay <= 0:
            await self.begin_commit()
        timeout = await self._punctuate()
        if self._has_uncommitted_records:
            timeout = commit_delay if timeout is None else min(timeout, commit_delay)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._wakeup_event.wait()

    async def _process_queue(self) -> None:
        end_offset, byte_count = self._queue[-1].end, sum(entry.n_bytes for entry in self._queue)
        batch = RecordBatch.join([entry.batch for entry in self._queue])
        self._queue.clear()
        # Releasing the partition's share first lets the next batch be fetched during this one.
        self._release_buffer(self.fetch_position.partition_buffer, byte_count)
        await self._process_batch(batch, end_offset)
        self._release_buffer(self.fetch_position.stage_buffer, byte_count)

    def _release_buffer(self, buffer: BufferedBytes, byte_count: int) -> None:
        is_paused = not self.fetch_position.needs_fetch
        buffer.processed += byte_count
        if is_paused:
            self._task_context.wake_consumer()

    def _mark_offset_mismatch(self) -> None:
        self._has_offset_mismatch = True
        self._wakeup_event.set()
