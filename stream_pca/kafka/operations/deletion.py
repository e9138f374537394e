"""Deletes a stopped pipeline's topics and consumer group."""

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client import admin
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.pipeline.names import TopicNames


async def find_deletable_topics(cluster: Cluster, names: TopicNames) -> list[str]:
    """Return the existing topics of a stopped pipeline. Its input topic is not among them."""
    candidates = *names.outputs, names.alarm_actions, *names.internal
    topics = await cluster.describe_topics(*candidates)
    # Another application may have topics with some of these suffixes.
    if names.settings not in topics and not {names.progress, names.replies} <= topics.keys():
        raise UnavailableError(
            f"there is no pipeline named {names.pipeline}: check --topic or --name"
        )
    if (await admin.describe_group(cluster, names.pipeline)).member_count:
        raise _create_running_error(names)
    return [topic for topic in candidates if topic in topics]


async def delete_pipeline(cluster: Cluster, names: TopicNames, topics: list[str]) -> None:
    # The broker rejects this if a worker has joined since `find_deletable_topics`.
    if not await admin.delete_group(cluster, names.pipeline):
        raise _create_running_error(names)
    # The settings go last, so that an interrupted deletion can be repeated.
    await admin.delete_topics(cluster, [topic for topic in topics if topic != names.settings])
    await admin.delete_topics(cluster, [names.settings])


def _create_running_error(names: TopicNames) -> UnavailableError:
    return UnavailableError(
        f"the consumer group {names.pipeline} has active members: stop its workers first"
    )
