"""Saves the models in memory after the checkpoints topic was deleted.

The journal is trimmed behind each checkpoint, so memory then holds their only copy.
"""

from collections.abc import Mapping

from stream_pca.errors import UnavailableError
from stream_pca.kafka.pipeline.checkpoints import Checkpointer, open_record_writer
from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.worker.state_restorer import TaskState


async def rewrite_checkpoints(
    context: PipelineContext, states: Mapping[int, TaskState]
) -> UnavailableError:
    """Checkpoint committed `states` to the recreated topic, and return the error to exit with.

    The worker cannot continue, because Faust's table still has the old topic's offsets.
    """
    async with open_record_writer(context.cluster.connection, context.names) as write_record:
        for partition, state in states.items():
            checkpointer = Checkpointer(str(partition), partition, {}, write_record)
            await checkpointer.write_checkpoint(state.offset, state.processor.create_snapshot)
    return UnavailableError(
        f"the topic {context.names.checkpoints} was deleted. It has been created again, with the "
        f"models of {len(states)} journal partition(s) from this worker's memory: "
        "start the worker again"
    )
