"""Admin requests on topics, consumer groups and transactions."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import (
    DeleteGroupsRequest,
    DeleteTopicsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
)

from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters.protocol import DescribeProducersRequest, ListTransactionsRequest
from stream_pca.kafka.client.cluster import BROKER_TIMEOUT_MS, Cluster
from stream_pca.kafka.client.requests import check_error_code

_TOPIC_DELETION_DISABLED = 73


class GroupDescription(NamedTuple):
    state: str
    member_count: int


class TransactionOwner(NamedTuple):
    producer_id: int | None = None
    transactional_id: str | None = None


async def get_topic_configs(cluster: Cluster, *topics: str) -> list[dict[str, str]]:
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, None) for topic in topics])

    async def describe_configs() -> list[dict[str, str]]:
        configs = {}
        for error_code, _, _, topic, entries in (await cluster.router.send(request)).resources:
            check_error_code(error_code, topic)
            configs[topic] = {key: value for key, value, *_ in entries}
        return [configs[topic] for topic in topics]

    return await cluster.router.retry(describe_configs)


async def delete_topics(cluster: Cluster, topics: Collection[str]) -> None:
    """Delete those of `topics` that exist."""
    request = DeleteTopicsRequest(list(topics), BROKER_TIMEOUT_MS)

    async def delete() -> None:
        response = await cluster.router.send_to_controller(request)
        for topic, error_code in response.topic_error_codes:
            if error_code == _TOPIC_DELETION_DISABLED:
                raise UnavailableError(
                    f"cannot delete the topic {topic}: set delete.topic.enable=true on the brokers"
                )
            if error_code != errors.UnknownTopicOrPartitionError.errno:
                check_error_code(error_code, topic)

    await cluster.router.retry(delete)


async def describe_group(cluster: Cluster, group_id: str) -> GroupDescription:
    async def describe() -> GroupDescription:
        request = DescribeGroupsRequest([group_id])
        (group,) = (await cluster.router.send_to_coordinator(request, group_id)).groups
        error_code, _, state, _, _, members, *_ = group
        check_error_code(error_code, group_id)
        return GroupDescription(state, len(members))

    return await cluster.router.retry(describe)


async def delete_group(cluster: Cluster, group_id: str) -> bool:
    """Delete a consumer group and its offsets, if it exists. Return False if it has members."""

    async def delete() -> bool:
        request = DeleteGroupsRequest([group_id])
        ((_, error_code),) = (await cluster.router.send_to_coordinator(request, group_id)).results
        if error_code == errors.NonEmptyGroup.errno:
            return False
        if error_code != errors.GroupIdNotFound.errno:
            check_error_code(error_code, group_id)
        return True

    return await cluster.router.retry(delete)


async def find_transaction_owner(
    cluster: Cluster, partition: TopicPartition, start_offset: int
) -> TransactionOwner:
    """Identify the transaction open at `start_offset`, as far as the broker and ACLs permit."""
    router, producer_id = cluster.router, None
    with suppress(errors.KafkaError):
        request = DescribeProducersRequest(*partition)
        *_, producers = (await router.send_to_leaders([partition], lambda _: request))[partition]
        producer_id = next((entry[0] for entry in producers if entry[-1] == start_offset), None)
    if producer_id is not None:
        for node_id in router.broker_ids:
            with suppress(errors.KafkaError):
                response = await router.send(ListTransactionsRequest(producer_id), node_id)
                if response.transactions:
                    return TransactionOwner(producer_id, response.transactions[0][0])
    return TransactionOwner(producer_id)
