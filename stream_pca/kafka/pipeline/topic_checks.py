"""Detects a topic that is deleted, or deleted and created again, while a pipeline runs."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, NoReturn

from aiokafka.errors import KafkaError

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.requests import is_same_topic
from stream_pca.kafka.pipeline import data_loss
from stream_pca.kafka.pipeline.context import PipelineContext

CHECK_INTERVAL_SECONDS = 2
_CONFIRMATION_DELAY_SECONDS = 1


class TopicDeletedError(UnavailableError):
    """A topic of the pipeline no longer exists, or has a different topic id."""

    def __init__(self, context: PipelineContext, topic: str, *, is_recreated: bool) -> None:
        super().__init__(_describe_deletion(context, topic, is_recreated))
        self.topic = topic


async def check_topics(context: PipelineContext) -> None:
    """Raise TopicDeletedError unless every topic is the one that `context` was opened with."""
    if await _find_deleted_topics(context):
        # A broker that has just started can serve outdated metadata.
        await asyncio.sleep(_CONFIRMATION_DELAY_SECONDS)
        for topic, is_recreated in (await _find_deleted_topics(context)).items():
            raise TopicDeletedError(context, topic, is_recreated=is_recreated)


async def watch_topics(context: PipelineContext) -> NoReturn:
    """Run `check_topics` periodically. A producer would retry a write to a deleted topic."""
    while True:
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)
        with contextlib.suppress(KafkaError, OSError):
            await check_topics(context)


async def _find_deleted_topics(context: PipelineContext) -> dict[str, bool]:
    """Map the name of each deleted topic to whether it was created again."""
    current = await context.cluster.describe_topics(*context.topics)
    return {
        name: name in current
        for name, topic in context.topics.items()
        if name not in current or not is_same_topic(topic.id, current[name].id)
    }


def _describe_deletion(context: PipelineContext, topic: str, is_recreated: bool) -> str:
    names = context.names
    event = f"the topic {topic} was deleted{' and created again' if is_recreated else ''}"
    if topic == context.input_topic and context.settings_record.replay is not None:
        return f"{event}: replay under a new --name"
    if topic == context.input_topic and is_recreated:
        return str(data_loss.build_input_loss_error(names, event))
    if topic == context.input_topic:
        return f"{event}: create it, then start again"
    if topic == names.settings:
        return f"{event}: start a pipeline with a new --name"
    if topic == names.journal and context.settings_record.replay is None:
        return (
            f"{event}, with any rows that were not yet scored. To reset the models, run "
            f"`stream-pca repair --name {names.pipeline} --reset-lost-models`"
        )
    return (
        f"{event}, and its records are lost: start again to resume from the committed offsets, "
        "or regenerate the outputs with `stream-pca replay` under a new --name"
    )


async def run_watching_topics(
    context: PipelineContext, operation: Coroutine[Any, Any, None]
) -> None:
    """Await `operation`, but cancel it and raise TopicDeletedError if a topic is deleted."""
    tasks = [asyncio.create_task(operation), asyncio.create_task(watch_topics(context))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
