"""Sends a model command through the journal, and waits for the worker's reply."""

import asyncio
import logging
import math
import uuid
from contextlib import suppress

from aiokafka import TopicPartition

from stream_pca.engine.router import get_journal_partition
from stream_pca.engine.storage import journal
from stream_pca.engine.storage.journal import Action, Command, Reply
from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.kafka.pipeline.settings_store import require_settings
from stream_pca.kafka.pipeline.transactions import append_once
from stream_pca.records.record_batch import RecordCollector

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.05
_STARTUP_POLL_INTERVAL_SECONDS = 0.5


async def send_model_command(
    cluster: Cluster,
    names: TopicNames,
    action: Action,
    model: str,
    payload: bytes = b"",
    *,
    timeout: float,
    after_backlog: bool = True,
    partition: int | None = None,
) -> Reply:
    """Apply `action` to `model` exactly once. With `after_backlog`, it follows all input so far.

    `partition` replaces the model's journal partition, for a command to all of its models.
    """
    record, _ = await require_settings(cluster, names)
    settings = record.settings
    if record.replay is not None:
        raise InvalidOptionsError(
            f"{names.pipeline} is a replay: start a worker with that --name first"
        )
    if settings.stateless:
        raise InvalidOptionsError(
            f"{names.pipeline} permanently scores with one fixed model: "
            "to use another, start a pipeline with a new --name"
        )
    command = Command(uuid.uuid4().hex, action, model, payload, get_time_ms())
    if partition is None:
        partition = get_journal_partition(model, settings.pipeline.journal_partitions)
    collector = RecordCollector()
    journal.append_message(command, partition, collector, command.id)
    replies = TopicPartition(names.replies, 0)
    outcome = "the input has a backlog, so the command was not sent; --now sends it ahead of that"
    try:
        async with asyncio.timeout(timeout):
            if after_backlog:
                await _wait_for_backlog(cluster, names, settings.topic)
            start = (await cluster.get_watermarks([replies]))[replies].end
            outcome = "the command may have been stored; check `model list` before repeating it"
            await append_once(cluster, names, f"command.{command.id}", partition, collector)
            outcome = "the command is stored, and takes effect once a worker reaches it"
            reply = await _wait_for_reply(cluster, replies, start, command.id)
    except TimeoutError:
        raise UnavailableError(
            f"no reply within --timeout {timeout:g} s (see `stream-pca status`): {outcome}"
        ) from None
    if reply.error is not None:
        raise InvalidOptionsError(reply.error)
    return reply


async def wait_for_pipeline(
    cluster: Cluster, names: TopicNames, input_topic: str | None, timeout: float
) -> None:
    """Wait up to `timeout` for a worker that is starting, if its `input_topic` exists."""
    if not input_topic or (await cluster.describe_topics(input_topic, names.journal)).keys() != {
        input_topic
    }:
        return
    logger.info("waiting up to %g s for a worker to create %s", timeout, names.pipeline)
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not await cluster.describe_topics(names.journal):
                await asyncio.sleep(_STARTUP_POLL_INTERVAL_SECONDS)


async def _wait_for_backlog(cluster: Cluster, names: TopicNames, input_topic: str) -> None:
    """Wait until the workers have routed every record that is now committed in `input_topic`."""
    ends = await cluster.get_stable_offsets(await cluster.get_partitions(input_topic))
    while True:
        committed = await cluster.get_committed_offsets(names.pipeline, ends)
        if all(max(committed[partition].offset, 0) >= end for partition, end in ends.items()):
            return
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


async def _wait_for_reply(
    cluster: Cluster, replies: TopicPartition, start: int, command_id: str
) -> Reply:
    chunks: dict[str, list[bytes]] = {}
    batches = cluster.read_range(replies, start, math.inf, timeout=None)
    while True:
        batch = await anext(batches)
        for key, value in zip(batch.keys, batch.values, strict=True):
            if value and key == command_id.encode():
                reply = journal.decode_record(value, chunks)
                if isinstance(reply, Reply):
                    return reply
