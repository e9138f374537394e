"""The stored state of an unfinished replay."""

import logging
from collections.abc import Mapping

import msgspec

from stream_pca.engine.storage import checkpoint
from stream_pca.engine.storage.snapshot import PartitionSnapshot

logger = logging.getLogger(__name__)

KEY_PREFIX = "replay"


class ReplayCheckpoint(msgspec.Struct, forbid_unknown_fields=True):
    """Every key is required. `read_checkpoint` dispatches on the version in the header."""

    offsets: list[int] = msgspec.field(name="positions")  # the next one, by input partition
    snapshots: dict[int, PartitionSnapshot] = msgspec.field(name="learners")  # by journal partition
    output_counts: dict[str, int] = msgspec.field(name="counts")


def read_latest_checkpoint(table: Mapping[bytes, bytes]) -> ReplayCheckpoint | None:
    """Return the latest complete checkpoint. Without one, the range is processed from its start."""
    for checkpoint_id, keys in checkpoint.list_checkpoints(KEY_PREFIX, table).items():
        try:
            return checkpoint.read_checkpoint(keys, table, ReplayCheckpoint)
        except checkpoint.CorruptCheckpointError as error:
            logger.warning("skipping the checkpoint at %d, which %s", checkpoint_id.offset, error)
    return None
