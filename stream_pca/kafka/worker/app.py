"""The worker's life cycle: rebalances, recovery from errors, and shutdown."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from stream_pca.engine.models.store import ModelStore
from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters.batches import Fetched
from stream_pca.kafka.adapters.connections import broker_health
from stream_pca.kafka.adapters.fetch_position import FetchPosition
from stream_pca.kafka.pipeline import settings_store
from stream_pca.kafka.pipeline.committer import TransactionLimits
from stream_pca.kafka.pipeline.context import PipelineContext, PipelineRequest, open_pipeline
from stream_pca.kafka.pipeline.recovery import RecoveryPolicy
from stream_pca.kafka.pipeline.topic_checks import TopicDeletedError, check_topics, watch_topics
from stream_pca.kafka.worker.checkpoint_rescue import rewrite_checkpoints
from stream_pca.kafka.worker.health import HealthMonitor
from stream_pca.kafka.worker.metrics import STAGES, Metrics
from stream_pca.kafka.worker.state_restorer import TaskState
from stream_pca.kafka.worker.task_context import TaskContext
from stream_pca.kafka.worker.task_manager import TaskManager
from stream_pca.kafka.worker.topology import Topology

logger = logging.getLogger(__name__)

# An exit takes at most their sum.
_SHUTDOWN_COMMIT_SECONDS, _LEAVE_GROUP_SECONDS = 7, 2
# How long a rebalance waits for the transactions in flight. The next fence aborts what remains.
_REVOKE_TIMEOUT_SECONDS = 15
_HEALTH_INTERVAL_SECONDS = 2


class Worker:
    def __init__(
        self,
        context: PipelineContext,
        request: PipelineRequest,
        metrics: Metrics,
        session_timeout: float,
    ) -> None:
        self._context, self._request, self._metrics = context, request, metrics
        # One thread can decode while the other runs a kernel, which releases the GIL.
        self._executors = {stage: ThreadPoolExecutor(1, stage) for stage in STAGES}
        self._transaction_limits: dict[str, TransactionLimits] = defaultdict(TransactionLimits)
        self._recovery_policy = RecoveryPolicy("rejoining the group")
        self._health = HealthMonitor(metrics)
        self._assignment: set[TopicPartition] | None = None  # None during a rebalance
        self._assignment_task: asyncio.Task[None] | None = None
        self._task_manager: TaskManager | None = None
        self._retained_states: dict[int, TaskState] = {}
        self._is_shutting_down = False
        self._fatal_error: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._topology = Topology(context, session_timeout, self._dispatch_records)
        self._app = self._topology.app
        self._app.on_partitions_revoked.connect(self._handle_revocation)
        self._app.on_partitions_assigned.connect(self._handle_assignment)
        self._app.on_table_recovered = self._start_tasks
        self._app.on_changelog_fetched = self._health.record_restore_progress
        broker_health.on_throttled = metrics.throttled_seconds.inc
        metrics.observe_models(self._get_model_stores)

    @property
    def is_ready(self) -> bool:
        return self._task_manager is not None and self._task_manager.is_ready

    @property
    def stalled_seconds(self) -> float:
        return self._health.stalled_seconds

    async def run(self, stop_event: asyncio.Event) -> None:
        """Run until `stop_event` is set, then commit, checkpoint and leave the group."""
        services = self._topology.run(), watch_topics(self._context), self._monitor_health()
        futures: list[asyncio.Future[Any]] = [
            *map(asyncio.ensure_future, services),
            asyncio.ensure_future(stop_event.wait()),
            self._fatal_error,
        ]
        try:
            done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            self._is_shutting_down = True
            for future in done:
                future.result()
            await _run_with_timeout(self._stop_tasks(checkpoint=True), _SHUTDOWN_COMMIT_SECONDS)
        except TopicDeletedError as error:
            if error.topic != self._context.names.checkpoints:
                raise
            await self._stop_tasks(checkpoint=False)
            context = await open_pipeline(self._context.cluster, self._request)  # recreates it
            raise await rewrite_checkpoints(context, self._retained_states) from error
        finally:
            await _run_with_timeout(self._app.stop(), _LEAVE_GROUP_SECONDS)

    @property
    def _open_task_manager(self) -> TaskManager | None:
        manager = self._task_manager
        return manager if manager is not None and manager.is_open else None

    def _dispatch_records(
        self, partition: TopicPartition, position: FetchPosition, fetched: Fetched
    ) -> None:
        if (manager := self._open_task_manager) and partition in manager.tasks:
            manager.tasks[partition].add_records(position, fetched)

    async def _handle_revocation(self, *_: Any, **__: Any) -> None:
        self._assignment = None
        if not self._is_shutting_down:
            await self._stop_tasks(checkpoint=False)

    async def _handle_assignment(self, app: Any, /, *arguments: Any, **_: Any) -> None:
        self._assignment = {TopicPartition(*partition) for partition in arguments[0]}
        self._metrics.rebalances.inc()

    def _start_tasks(self) -> None:
        is_idle = self._assignment_task is None and not self._is_shutting_down
        if self._assignment is not None and is_idle:
            self._assignment_task = asyncio.create_task(self._run_assignment(self._assignment))

    async def _run_assignment(self, partitions: set[TopicPartition]) -> None:
        """After an error, close the tasks and rejoin, which resumes from the committed state."""
        try:
            await check_topics(self._context)
            await self._reload_settings()
            self._task_manager = TaskManager(
                self._create_task_context(), partitions, self._retained_states
            )
            await self._task_manager.open()
            await self._task_manager.run(self._app.fetch_positions)
        except Exception as error:
            await self._close_tasks()
            try:
                await self._recovery_policy.back_off_or_raise(error)
            except Exception as fatal_error:
                if not self._fatal_error.done():
                    self._fatal_error.set_exception(fatal_error)
            else:
                self._metrics.failed_transactions.inc()
                self._app.request_rejoin()

    def _create_task_context(self) -> TaskContext:
        return TaskContext(
            self._context,
            self._metrics,
            self._executors,
            self._transaction_limits,
            self._topology.checkpoint_table,
            self._topology.write_checkpoint_record,
            self._app.wake_consumer,
        )

    async def _reload_settings(self) -> None:
        """A worker that changes a setting then joins, so all workers apply it at one rebalance."""
        context = self._context
        record, _ = await settings_store.require_settings(context.cluster, context.names)
        if record.id != context.settings_record.id:
            raise UnavailableError(
                f"the pipeline {context.names.pipeline} was deleted and created again: "
                "start this worker again to join it"
            )
        if record.settings != context.settings_record.settings:
            logger.info("applying the settings that another worker stored")
            self._context = context.with_settings(record)
            self._retained_states.clear()

    async def _stop_tasks(self, *, checkpoint: bool) -> None:
        """Commit what has been processed, and close the tasks."""
        if (assignment_task := self._assignment_task) is None:
            return
        if manager := self._open_task_manager:
            manager.stop()
            await asyncio.wait([assignment_task], timeout=_REVOKE_TIMEOUT_SECONDS)
        has_stopped = assignment_task.done()
        assignment_task.cancel()
        await asyncio.wait([assignment_task])
        if checkpoint and has_stopped and (manager := self._open_task_manager):
            with contextlib.suppress(KafkaError, OSError):  # the journal has the same state
                await manager.checkpoint_and_publish()
        await self._close_tasks()
        self._assignment_task = None

    async def _close_tasks(self) -> None:
        """Retain each committed state. The next task reuses it only if its offset is current."""
        manager, self._task_manager = self._task_manager, None
        if manager is None:
            return
        if manager.is_open:
            tasks = (task for task in manager.model_tasks if task.has_committed_state)
            self._retained_states = {task.partition.partition: task.state for task in tasks}
        if any(task.has_advanced for task in manager.tasks.values()):
            self._recovery_policy.record_progress()
        await manager.aclose()

    async def _monitor_health(self) -> NoReturn:
        while True:
            manager, offsets = self._open_task_manager, None
            if manager is not None:
                offsets = {key: task.completed_offset for key, task in manager.tasks.items()}
            with contextlib.suppress(KafkaError, OSError):
                await self._health.measure(self._context, offsets)
            self._health.log_if_stalled()
            await asyncio.sleep(_HEALTH_INTERVAL_SECONDS)

    def _get_model_stores(self) -> list[ModelStore]:
        manager = self._open_task_manager
        return [task.state.processor.store for task in manager.model_tasks] if manager else []


async def _run_with_timeout(coroutine: Coroutine[Any, Any, None], seconds: float) -> None:
    """Abandon `coroutine` after `seconds`, which is as safe as being killed."""
    task = asyncio.create_task(coroutine)
    if (await asyncio.wait([task], timeout=seconds))[0]:
        task.result()
