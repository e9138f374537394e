"""Opens a replay, restarts it after errors, and marks it finished."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

import msgspec

from stream_pca.errors import InvalidOptionsError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.pipeline import settings_store
from stream_pca.kafka.pipeline.committer import TransactionLimits
from stream_pca.kafka.pipeline.context import (
    PipelineContext,
    PipelineRequest,
    create_pipeline,
    open_pipeline,
)
from stream_pca.kafka.pipeline.recovery import RecoveryPolicy
from stream_pca.kafka.replay.bounds import Bound, resolve_range
from stream_pca.kafka.replay.replay_task import ProgressReporter, ReplayTask, ScoreSink

logger = logging.getLogger(__name__)


async def open_for_replay(
    cluster: Cluster,
    request: PipelineRequest,
    start: Bound | None,
    end: Bound | None,
    file_name: str | None,
) -> PipelineContext:
    name = request.names.pipeline
    record, _ = await settings_store.read_settings(cluster, request.names)
    if record is None:
        replay_range = await resolve_range(cluster, request.topic, start, end, file_name)
        await create_pipeline(cluster, request, replay_range)
    elif record.replay is not None:
        logger.info("%s uses the range that was stored at its first start", name)
    record, _ = await settings_store.require_settings(cluster, request.names)
    if record.replay is None:
        raise InvalidOptionsError(
            f"a worker has used the name {name}: give the replay a new --name"
        )
    if record.replay.file != file_name:
        destination = record.replay.file or request.names.scores
        raise InvalidOptionsError(
            f"the replay {name} writes to {destination}: use the same --scores, or a new --name"
        )
    return await open_pipeline(cluster, request)


async def run_replay(
    context: PipelineContext,
    report_progress: ProgressReporter,
    open_sink: Callable[[], AbstractContextManager[ScoreSink | None]],
    flush: bool = False,
) -> ReplayTask:
    """Return the task that completed the range. Each attempt writes a new sink from the start."""
    policy, limits = RecoveryPolicy("resuming from the last commit"), TransactionLimits()

    async def attempt_replay() -> ReplayTask:
        with open_sink() as sink:
            task = ReplayTask(context, limits, report_progress, policy.record_progress, sink, flush)
            await task.run()
        return task

    task = await policy.run_with_retries(attempt_replay)
    await policy.run_with_retries(lambda: _mark_finished(context))
    return task


async def _mark_finished(context: PipelineContext) -> None:
    """From then on, a worker may take over the pipeline."""
    record, _ = await settings_store.require_settings(context.cluster, context.names)
    if record.replay is not None and not record.replay.finished:
        finished = msgspec.structs.replace(record.replay, finished=True)
        await settings_store.revise_settings(
            context.cluster, context.names, record, replay=finished
        )
