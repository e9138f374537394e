"""Detects deleted input or state, and builds the errors that name the repair command."""

from aiokafka import TopicPartition

from stream_pca.errors import DataLossError
from stream_pca.kafka.client.cluster import OffsetRange
from stream_pca.kafka.client.requests import is_same_topic
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.progress import Progress, format_partition


def build_input_loss_error(names: TopicNames, reason: str) -> DataLossError:
    return DataLossError(
        f"{reason}. To accept the loss and resume from the oldest retained input, run "
        f"`stream-pca repair --name {names.pipeline} --skip-lost-input`"
    )


def build_model_loss_error(names: TopicNames, partition: int, reason: str) -> DataLossError:
    return DataLossError(
        f"the models of journal partition {partition} cannot be restored: {reason}. To reset "
        f"them, run `stream-pca repair --name {names.pipeline} --reset-lost-models`"
    )


def detect_data_loss(
    partition: TopicPartition, progress: Progress, topic_id: str, offset_range: OffsetRange
) -> str | None:
    """Return the reason why `partition` cannot be read from `progress.offset`, or None."""
    label = format_partition(partition)
    if not is_same_topic(progress.topic_id, topic_id):
        return f"the topic {partition.topic} was deleted and created again"
    if progress.offset < offset_range.first:
        offsets = f"offsets {progress.offset} to {offset_range.first - 1}"
        return f"{offsets} of {label} expired or were deleted unread"
    if progress.offset > offset_range.end:
        return (
            f"{label} ends at offset {offset_range.end}, "
            f"below the committed offset {progress.offset}"
        )
    return None
