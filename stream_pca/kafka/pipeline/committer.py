"""Pipelined transactions of bounded size: one commits while the next is being computed."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aiokafka import TopicPartition

from stream_pca.engine.input_slices import estimate_output_bytes
from stream_pca.engine.outputs import dead_letters
from stream_pca.kafka.adapters.connections import SharedConnections
from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.pipeline.progress import Progress
from stream_pca.kafka.pipeline.transactions import TRANSACTION_TIMEOUT_SECONDS
from stream_pca.records.record_batch import RecordCollector

# In a backlog, a transaction collects output for this long, because each costs several round trips.
COMMIT_INTERVAL_SECONDS = 0.1
MIN_TRANSACTION_BYTES, MAX_TRANSACTION_BYTES = 128 * 2**10, 8 * 2**20
_TARGET_COMMIT_SECONDS = 5
_MAX_GROWTH_FACTOR = 4
_MAX_TIMEOUT_SECONDS = 900  # Kafka's default transaction.max.timeout.ms


@dataclass
class TransactionLimits:
    """The size and timeout of one transactional id's transactions. They outlive its producers.

    The size starts small and follows the measured throughput, so that a transaction fits its
    timeout under a producer quota.
    """

    max_bytes: int = 256 * 2**10
    timeout_seconds: int = TRANSACTION_TIMEOUT_SECONDS

    def record_commit(self, byte_count: int, seconds: float) -> None:
        if byte_count < self.max_bytes / 2 and seconds < _TARGET_COMMIT_SECONDS:
            return  # a small transaction measures latency, not throughput
        target_bytes = int(byte_count * _TARGET_COMMIT_SECONDS / max(seconds, 1e-3))
        upper_bound = min(_MAX_GROWTH_FACTOR * self.max_bytes, MAX_TRANSACTION_BYTES)
        self.max_bytes = max(min(target_bytes, upper_bound), MIN_TRANSACTION_BYTES)

    def record_throttled_timeout(self) -> None:
        """The output of one source record cannot be split, so it may need a longer timeout."""
        self.max_bytes = MIN_TRANSACTION_BYTES
        self.timeout_seconds = min(2 * self.timeout_seconds, _MAX_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class CommittedTransaction:
    collector: RecordCollector
    progress: Mapping[TopicPartition, Progress]
    end_offsets: Mapping[TopicPartition, int]  # of each partition written
    duration_seconds: float


class Committer:
    """Commits `collector` under the transactional id `NAME.source`. After an error, close it."""

    def __init__(
        self,
        context: PipelineContext,
        source: str,
        limits: TransactionLimits,
        on_committed: Callable[[CommittedTransaction], None],
    ) -> None:
        self._context, self._on_committed = context, on_committed
        self._producer = context.create_producer(source)
        self._transaction: asyncio.Task[None] | None = None
        self._began_at = float("-inf")
        self.limits = limits
        self.collector = RecordCollector()  # the output since the last transaction began

    @property
    def is_full(self) -> bool:
        return estimate_output_bytes(self.collector) >= self.limits.max_bytes

    @property
    def was_throttled(self) -> bool:
        return self._producer.throttled_seconds > 0

    @property
    def seconds_until_due(self) -> float:
        """How much longer to collect output in a backlog. It is not positive if a commit is due."""
        return 0 if self.is_full else self._began_at + COMMIT_INTERVAL_SECONDS - time.monotonic()

    async def fence(self, shared: SharedConnections | None = None) -> None:
        await self._producer.fence(self.limits.timeout_seconds, shared)

    def poll_transaction(self) -> bool:
        """Return whether a transaction is in flight, or raise the error of the last one."""
        if self._transaction is not None and self._transaction.done():
            self._transaction.result()
            self._transaction = None
        return self._transaction is not None

    async def begin_commit(self, progress: Mapping[TopicPartition, Progress]) -> asyncio.Task[None]:
        """Start a transaction of `collector` and `progress`, after the previous one commits."""
        await self.wait_for_commit()
        collector, self.collector = self.collector, RecordCollector()
        self._began_at = time.monotonic()
        self._transaction = asyncio.create_task(self._commit(collector, progress))
        return self._transaction

    async def wait_for_commit(self) -> None:
        if self._transaction is not None:
            await self._transaction
            self._transaction = None

    async def aclose(self) -> None:
        if self._transaction is not None:
            self._transaction.cancel()
            await asyncio.gather(self._transaction, return_exceptions=True)
        await self._producer.aclose()

    async def _commit(
        self, collector: RecordCollector, progress: Mapping[TopicPartition, Progress]
    ) -> None:
        producer, topic = self._producer, self._context.input_topic
        if record_ids := dead_letters.get_required_offsets(collector):
            originals = await self._context.cluster.fetch_records_at(topic, record_ids)
            dead_letters.write_dead_letters(collector, topic, originals)
        started_at, throttled_before = time.monotonic(), producer.throttled_seconds
        try:
            await producer.commit(collector, progress)
        except TimeoutError:
            if producer.throttled_seconds:
                self.limits.record_throttled_timeout()
            raise
        duration_seconds = time.monotonic() - started_at
        # The broker delays the next request, so a burst is not yet visible in the duration.
        cost_seconds = max(duration_seconds, producer.throttled_seconds - throttled_before)
        self.limits.record_commit(estimate_output_bytes(collector), cost_seconds)
        self._on_committed(
            CommittedTransaction(collector, progress, producer.end_offsets, duration_seconds)
        )
