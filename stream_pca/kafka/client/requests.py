"""Routes requests to the broker that must answer them, and retries them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.client import ConnectionGroup, CoordinationType

from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters.protocol import MetadataRequest
from stream_pca.kafka.client.diagnosis import describe_kafka_error
from stream_pca.kafka.client.retry import retry

UNKNOWN_TOPIC_ID = "0" * 32

type PartitionsByTopic = list[tuple[str, list[Any]]]


class Topic(NamedTuple):
    """A topic's metadata. `id` is UNKNOWN_TOPIC_ID on a broker that has no topic ids."""

    id: str
    n_partitions: int
    replication_factor: int


def is_same_topic(first_id: str, second_id: str) -> bool:
    """Compare topic ids. An unknown id matches any, so a broker upgrade is not a recreation."""
    return first_id == second_id or UNKNOWN_TOPIC_ID in (first_id, second_id)


def check_error_code(error_code: int, resource: str) -> None:
    if error_code:
        raise errors.for_code(error_code)(resource)


def group_by_topic(
    partitions: Iterable[TopicPartition], build_entry: Callable[[TopicPartition], Any]
) -> PartitionsByTopic:
    entries = defaultdict(list)
    for partition in partitions:
        entries[partition.topic].append(build_entry(partition))
    return list(entries.items())


class RequestRouter:
    """Each `send*` method makes one attempt. `retry` repeats an operation with new metadata."""

    def __init__(self, client: AIOKafkaClient, retry_timeout: float) -> None:
        self._client, self._retry_timeout = client, retry_timeout
        self._leaders: dict[TopicPartition, int] = {}
        self._controller = -1

    @property
    def broker_ids(self) -> list[int]:
        return [broker.nodeId for broker in self._client.cluster.brokers()]

    async def retry[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Raise UnavailableError for a permanent error, or the last one after the timeout."""
        return await retry(
            operation, errors.KafkaError, timeout=self._retry_timeout, on_error=self._handle_error
        )

    def _handle_error(self, error: Exception) -> None:
        self._leaders.clear()
        if description := describe_kafka_error(error):
            raise UnavailableError(description) from error
        if isinstance(error, errors.OffsetOutOfRangeError):
            raise error

    async def send(
        self, request: Any, node_id: int | None = None, group: int = ConnectionGroup.DEFAULT
    ) -> Any:
        """Send to `node_id`, or to any broker. Each `group` has its own connection."""
        if node_id is None:
            node_id = self._client.get_random_node()
        try:
            return await self._client.send(node_id, request, group=group)
        except NotImplementedError as error:  # the broker has none of the request's versions
            raise errors.IncompatibleBrokerVersion(str(error)) from error

    async def send_to_controller(self, request: Any) -> Any:
        await self.fetch_metadata([])
        return await self.send(request, self._controller)

    async def send_to_coordinator(self, request: Any, group_id: str) -> Any:
        node_id = await self._client.coordinator_lookup(CoordinationType.GROUP, group_id)
        return await self.send(request, node_id)

    async def send_to_leaders(
        self,
        partitions: Collection[TopicPartition],
        build_request: Callable[[list[TopicPartition]], Any],
        group: int = ConnectionGroup.DEFAULT,
    ) -> dict[TopicPartition, Any]:
        """Return each partition's response fields, without its index.

        `build_request` receives the partitions of one leader.
        """
        if any(partition not in self._leaders for partition in partitions):
            await self.fetch_metadata({partition.topic for partition in partitions})
        by_leader = defaultdict(list)
        for partition in partitions:
            if partition not in self._leaders:
                raise errors.UnknownTopicOrPartitionError(partition.topic)
            if self._leaders[partition] < 0:
                raise errors.LeaderNotAvailableError(partition.topic)
            by_leader[self._leaders[partition]].append(partition)
        responses = await asyncio.gather(
            *(self.send(build_request(led), leader, group) for leader, led in by_leader.items())
        )
        return {
            TopicPartition(topic, index): fields
            for response in responses
            for topic, entries in response.topics
            for index, *fields in entries
        }

    async def fetch_metadata(self, names: Iterable[str]) -> dict[str, Topic]:
        """Return the metadata of those topics that exist, and cache their leaders."""
        response = (await self.send(MetadataRequest(names))).to_object()
        self._controller = response["controller_id"]
        topics = {}
        for entry in response["topics"]:
            name, partitions = entry["topic"], entry["partitions"]
            if entry["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                continue
            check_error_code(entry["error_code"], name)
            topic_id = "".join(f"{entry.get(key, 0) % 2**64:016x}" for key in ("id_high", "id_low"))
            replica_counts = [len(partition["replicas"]) for partition in partitions]
            topics[name] = Topic(topic_id, len(partitions), min(replica_counts, default=0))
            for partition in partitions:
                self._leaders[TopicPartition(name, partition["partition"])] = partition["leader"]
        return topics
