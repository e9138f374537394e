"""Creates a journal partition's processor, or restores it from a checkpoint."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from stream_pca.engine.model_processor import ScoreCallback
from stream_pca.engine.models.store import ModelStore
from stream_pca.engine.processor import PartitionProcessor
from stream_pca.engine.progress import RowStage
from stream_pca.engine.settings import Settings
from stream_pca.engine.storage.checkpoint import (
    CorruptCheckpointError,
    list_checkpoints,
    read_checkpoint,
)
from stream_pca.engine.storage.snapshot import PartitionSnapshot

logger = logging.getLogger(__name__)

# Increment this with any change that makes an existing journal produce a different state.
REVISION = 2


class StateLostError(Exception):
    """No checkpoint is contiguous with the retained journal."""


@dataclass(frozen=True)
class EngineFactory:
    settings: Settings
    initial_model: bytes | None = None  # the --model file

    def create_processor(
        self, partition: int, on_scored: ScoreCallback | None = None
    ) -> PartitionProcessor:
        store = ModelStore(self.settings, self.initial_model)
        return PartitionProcessor(store, partition, on_scored, self._create_stage())

    def _create_stage(self) -> RowStage | None:
        # Imported here, because other pipelines need not load these kernels.
        settings = self.settings
        if settings.input.interval:
            from stream_pca.engine.assembly.assembler import RowAssembler

            return RowAssembler(settings.input, settings.model.missing)
        if settings.merges_partitions:
            from stream_pca.engine.assembly.merger import PartitionMerger

            return PartitionMerger(settings.input.idle_timeout_ms)
        return None

    def restore_processor(
        self, partition: int, table: Mapping[bytes, bytes], first_offset: int, committed_offset: int
    ) -> tuple[PartitionProcessor, int]:
        """Return a processor and the journal offset to resume from.

        The journal retains records from `first_offset`; outputs exist below `committed_offset`.
        """
        processor, errors = self.create_processor(partition), []
        for checkpoint_id, keys in list_checkpoints(str(partition), table).items():
            try:
                if not first_offset <= checkpoint_id.offset <= committed_offset:
                    raise CorruptCheckpointError(
                        f"is outside the journal's offsets {first_offset} to {committed_offset}"
                    )
                processor.restore(read_checkpoint(keys, table, PartitionSnapshot))
                return processor, checkpoint_id.offset
            except CorruptCheckpointError as error:
                errors.append(f"the checkpoint at offset {checkpoint_id.offset} {error}")
                logger.warning("journal partition %d: %s; skipping it", partition, errors[-1])
        if first_offset > 0:
            reason = "; ".join(errors) or "it has no checkpoint"
            raise StateLostError(f"its journal begins at offset {first_offset}, and {reason}")
        return processor, 0
