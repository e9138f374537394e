"""Detects data loss, and accepts it so that the pipeline can resume."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from stream_pca.decoding.options import RegistrySettings
from stream_pca.engine.factory import StateLostError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.requests import is_same_topic
from stream_pca.kafka.pipeline import data_loss
from stream_pca.kafka.pipeline.checkpoints import Checkpointer, open_record_writer
from stream_pca.kafka.pipeline.context import PipelineContext, PipelineRequest, open_pipeline
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.progress import Progress, read_progress
from stream_pca.records.record_batch import RecordCollector


class Finding(NamedTuple):
    message: str
    is_repaired: bool


async def repair_pipeline(
    cluster: Cluster,
    names: TopicNames,
    registry: RegistrySettings,
    topic_config: Mapping[str, str],
    *,
    skip_input: bool,
    reset_models: bool,
) -> list[Finding]:
    """Return each detected loss. `skip_input` and `reset_models` select the losses to accept."""
    request = PipelineRequest(
        names, None, {}, registry=registry, topic_config=topic_config, reads_input=False
    )
    context = await open_pipeline(cluster, request)
    findings = _repair_partitions(context, skip_input=skip_input, reset_models=reset_models)
    return [finding async for finding in findings]


async def _repair_partitions(
    context: PipelineContext, *, skip_input: bool, reset_models: bool
) -> AsyncIterator[Finding]:
    cluster, names = context.cluster, context.names
    sources = await cluster.get_partitions(context.input_topic, names.journal)
    progress_by_partition, _ = await read_progress(
        cluster, names, context.settings_record.id, sources
    )
    watermarks = await cluster.get_watermarks(sources)
    table = await cluster.read_table(names.checkpoints)
    for source, progress in sorted(progress_by_partition.items()):
        topic_id, first = context.topics[source.topic].id, watermarks[source].first
        reason = data_loss.detect_data_loss(source, progress, topic_id, watermarks[source])
        # After a truncation of the log's end, the remaining offsets are already processed.
        same_topic = is_same_topic(topic_id, progress.topic_id)
        offset = min(max(progress.offset, first), watermarks[source].end) if same_topic else first
        repaired = msgspec.structs.replace(progress, topic_id=topic_id, offset=offset)
        if source.topic == context.input_topic:
            if reason and skip_input:
                await _commit_progress(context, "route", source, repaired)
                yield Finding(
                    f"{reason}; partition {source.partition} resumes from offset {offset}", True
                )
            elif reason:
                yield Finding(str(data_loss.build_input_loss_error(names, reason)), False)
            continue
        try:
            context.engine_factory.restore_processor(
                source.partition, table, first, progress.offset
            )
        except StateLostError as error:
            reason = reason or str(error)
        if reason and reset_models:
            await _reset_models(context, source, repaired, table)
            yield Finding(f"journal partition {source.partition} was reset, because {reason}", True)
        elif reason:
            yield Finding(
                str(data_loss.build_model_loss_error(names, source.partition, reason)), False
            )


async def _reset_models(
    context: PipelineContext, source: TopicPartition, progress: Progress, table: dict[bytes, bytes]
) -> None:
    processor = context.engine_factory.create_processor(source.partition)
    processor.skip_versions(progress.version_high_watermark + 1)
    async with open_record_writer(context.cluster.connection, context.names) as write_record:
        checkpointer = Checkpointer(str(source.partition), source.partition, table, write_record)
        await checkpointer.write_checkpoint(progress.offset, processor.create_snapshot)
        # Checkpoints of a deleted journal may have higher offsets than the new journal.
        await checkpointer.delete_obsolete(include_later_offsets=True)
    await _commit_progress(context, "learn", source, progress)


async def _commit_progress(
    context: PipelineContext, stage: str, source: TopicPartition, progress: Progress
) -> None:
    async with aclosing(context.create_producer(f"{stage}.{source.partition}")) as producer:
        await producer.fence()
        await producer.commit(RecordCollector(), {source: progress})
