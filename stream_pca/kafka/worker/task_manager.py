"""The tasks of one partition assignment, from fencing to closing."""

import asyncio
import logging
from collections.abc import Collection, MutableMapping
from itertools import cycle

from aiokafka import TopicPartition

from stream_pca.kafka.adapters.connections import SharedConnections
from stream_pca.kafka.adapters.fetch_position import FetchPosition
from stream_pca.kafka.pipeline.scheduling import run_concurrently
from stream_pca.kafka.worker.model_task import ModelTask
from stream_pca.kafka.worker.repartition_task import RepartitionTask
from stream_pca.kafka.worker.start_positions import read_start_positions
from stream_pca.kafka.worker.state_restorer import TaskState
from stream_pca.kafka.worker.stream_task import StreamTask
from stream_pca.kafka.worker.task_context import TaskContext

logger = logging.getLogger(__name__)

_READINESS_POLL_SECONDS = 0.02
# Each task has its own transactional id. Beyond this many tasks, they share connections.
_MAX_CONNECTION_SETS = 16


class TaskManager:
    def __init__(
        self,
        context: TaskContext,
        partitions: Collection[TopicPartition],
        retained_states: MutableMapping[int, TaskState],
    ) -> None:
        """Takes ownership of `retained_states`, and empties it."""
        self._context = context
        self.tasks: dict[TopicPartition, StreamTask] = {}
        for partition in sorted(partitions):
            if partition.topic == context.pipeline.input_topic:
                self.tasks[partition] = RepartitionTask(context, partition)
            elif partition.topic == context.pipeline.names.journal:
                state = retained_states.get(partition.partition)
                self.tasks[partition] = ModelTask(context, partition, state)
        retained_states.clear()
        self.is_open = self.is_ready = False
        self._stop_event = asyncio.Event()

    @property
    def model_tasks(self) -> list[ModelTask]:
        return [task for task in self.tasks.values() if isinstance(task, ModelTask)]

    @property
    def restored_tasks(self) -> list[ModelTask]:
        return [task for task in self.model_tasks if task.is_restored]

    async def open(self) -> None:
        tasks = self.tasks
        # Fencing precedes every read of committed state. A zombie that fences the rightful owner
        # therefore resumes from the owner's last commit, never from its own stale state.
        connection_sets = cycle([SharedConnections() for _ in range(_MAX_CONNECTION_SETS)])
        await run_concurrently(
            task.committer.fence(next(connection_sets)) for task in tasks.values()
        )
        positions = await read_start_positions(self._context.pipeline, tasks)
        await run_concurrently(
            tasks[partition].open(position.progress, position.offset_range)
            for partition, position in positions.items()
        )
        await run_concurrently(
            self._commit_group_offset(tasks[partition])
            for partition, position in positions.items()
            if not position.has_group_offset
        )
        self.is_open = True

    async def run(self, fetch_positions: MutableMapping[TopicPartition, FetchPosition]) -> None:
        """Process records until `stop`. After an error, the tasks' state must be discarded."""
        fetch_positions.update({key: task.fetch_position for key, task in self.tasks.items()})
        self._context.wake_consumer()
        try:
            runs = [task.run() for task in self.tasks.values()]
            await run_concurrently([self._announce_readiness(), self._wait_for_stop(), *runs])
        finally:
            fetch_positions.clear()

    def stop(self) -> None:
        self._stop_event.set()
        for task in self.tasks.values():
            task.stop()

    async def checkpoint_and_publish(self) -> None:
        """Before an exit: minimize the next owner's restore, and publish the latest models."""
        tasks = self.restored_tasks
        await run_concurrently(
            task.write_checkpoint() for task in tasks if task.state.checkpointer.unsaved_bytes
        )
        await run_concurrently(
            task.publish_models() for task in tasks if task.state.processor.has_unpublished_changes
        )
        await run_concurrently(task.flush() for task in tasks)

    async def aclose(self) -> None:
        self.is_open = self.is_ready = False
        closing = asyncio.gather(*(task.committer.aclose() for task in self.tasks.values()))
        await asyncio.shield(closing)

    @staticmethod
    async def _commit_group_offset(task: StreamTask) -> None:
        await task.committer.begin_commit({task.partition: task.progress})
        await task.committer.wait_for_commit()

    async def _wait_for_stop(self) -> None:
        """Keeps `run` running on a worker that has no partitions."""
        await self._stop_event.wait()

    async def _announce_readiness(self) -> None:
        while not all(task.is_restored for task in self.tasks.values()):
            if self._stop_event.is_set():
                return
            await asyncio.sleep(_READINESS_POLL_SECONDS)
        self.is_ready = True
        journal_count = len(self.model_tasks)
        input_count = len(self.tasks) - journal_count
        logger.info("ready, with %d input and %d journal partitions", input_count, journal_count)
