"""Rebuilds a journal partition's state from a checkpoint and the committed journal after it."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from stream_pca.engine.factory import REVISION, StateLostError
from stream_pca.engine.processor import PartitionProcessor
from stream_pca.kafka.pipeline import data_loss
from stream_pca.kafka.pipeline.checkpoints import Checkpointer
from stream_pca.kafka.pipeline.progress import Progress
from stream_pca.kafka.worker.task_context import TaskContext

logger = logging.getLogger(__name__)


@dataclass
class TaskState:
    """A journal partition's state. It is retained if a rebalance does not move the partition."""

    processor: PartitionProcessor
    checkpointer: Checkpointer
    offset: int  # the processor has applied every record below it


class StateRestorer:
    """Brings `state` up to the committed offset of `progress`, without producing output."""

    def __init__(self, partition: int, state: TaskState, progress: Progress) -> None:
        self._partition, self.state, self._progress = partition, state, progress

    @classmethod
    async def load_checkpoint(
        cls, context: TaskContext, partition: int, progress: Progress, log_start_offset: int
    ) -> StateRestorer:
        table = context.checkpoint_table
        try:
            processor, offset = await asyncio.get_running_loop().run_in_executor(
                context.executors["learn"],
                context.pipeline.engine_factory.restore_processor,
                *(partition, dict(table), log_start_offset, progress.offset),
            )
        except StateLostError as error:
            names = context.pipeline.names
            raise data_loss.build_model_loss_error(names, partition, str(error)) from error
        writer = context.write_checkpoint_record
        checkpointer = Checkpointer(str(partition), partition, table, writer)
        return cls(partition, TaskState(processor, checkpointer, offset), progress)

    @property
    def is_complete(self) -> bool:
        return self.state.offset >= self._progress.offset

    def apply_records(self, values: Sequence[bytes | None], end_offset: int) -> None:
        """Apply committed journal records, from a fetch that ends at `end_offset`."""
        for value in values:
            self.state.processor.apply(value or b"", None)
        self.state.offset = min(end_offset, self._progress.offset)

    def finish(self) -> bool:
        """Reconcile the state with what was published. Return whether it must be checkpointed."""
        processor, progress = self.state.processor, self._progress
        watermark = progress.version_high_watermark
        processor.version_high_watermark = max(processor.version_high_watermark, watermark)
        if progress.engine_revision != REVISION and self.state.checkpointer.unsaved_bytes:
            logger.warning(
                "journal partition %d was processed by engine revision %d and restored by %d; "
                "its models may differ slightly, and their versions resume above %d",
                *(self._partition, progress.engine_revision, REVISION, watermark),
            )
            processor.skip_versions(watermark + 1)
            return True
        if progress.is_published:
            processor.assume_published()
        return False
