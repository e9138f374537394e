"""Reads and validates the position from which each assigned partition resumes."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from aiokafka import TopicPartition

from stream_pca.errors import DataLossError
from stream_pca.kafka.client.cluster import OffsetRange
from stream_pca.kafka.client.requests import is_same_topic
from stream_pca.kafka.pipeline import data_loss
from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.pipeline.progress import Progress, format_partition, read_progress

logger = logging.getLogger(__name__)


class StartPosition(NamedTuple):
    progress: Progress
    offset_range: OffsetRange
    has_group_offset: bool


async def read_start_positions(
    context: PipelineContext, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, StartPosition]:
    """Call this after fencing. Raises DataLossError if a partition cannot resume."""
    names = context.names
    progress_by_partition, missing_group_offsets = await read_progress(
        context.cluster, names, context.settings_record.id, partitions, is_fenced=True
    )
    offset_ranges = await context.cluster.get_watermarks(partitions)
    positions = {}
    for partition, offset_range in sorted(offset_ranges.items()):
        topic_id, stored = context.topics[partition.topic].id, progress_by_partition.get(partition)
        progress = stored or _create_initial_progress(context, partition, offset_range)
        if reason := data_loss.detect_data_loss(partition, progress, topic_id, offset_range):
            if partition.topic == context.input_topic:
                raise data_loss.build_input_loss_error(names, reason)
            raise data_loss.build_model_loss_error(names, partition.partition, reason)
        has_group_offset = partition not in missing_group_offsets
        if stored and not has_group_offset:
            logger.warning(
                "the group's offset for %s expired or was reset; resuming from offset %d, "
                "as recorded in %s (use `replay` to reprocess a range)",
                *(format_partition(partition), progress.offset, names.progress),
            )
        positions[partition] = StartPosition(progress, offset_range, has_group_offset)
    return positions


def _create_initial_progress(
    context: PipelineContext, partition: TopicPartition, offset_range: OffsetRange
) -> Progress:
    record, progress_topic = context.settings_record, context.names.progress
    if not is_same_topic(context.topics[progress_topic].id, record.progress_topic_id):
        raise DataLossError(
            f"both the group's offsets and {progress_topic} were deleted, so the committed offset "
            f"of {partition.topic} is unknown: start a pipeline with a new --name"
        )
    offset = offset_range.first if partition.topic == context.input_topic else 0
    return Progress(record.id, context.topics[partition.topic].id, offset)
