"""Kafka requests that aiokafka lacks, or has only in older versions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.admin import CreateTopicsRequest_v2, CreateTopicsRequest_v3
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.commit import OffsetFetchRequest_v2, OffsetFetchRequest_v3
from aiokafka.protocol.metadata import MetadataRequest_v4, MetadataRequest_v5
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
)

_STRING = CompactString("utf-8")
_INT32_ARRAY = CompactArray(Int32)
_TOPIC_ID = {"id_high": Int64, "id_low": Int64}


def get_client(admin: AIOKafkaAdminClient) -> AIOKafkaClient:
    """Return the client of `admin`, which sends any request to any broker."""
    return admin._client


def _define_array(**fields: Any) -> CompactArray:
    return CompactArray(*fields.items(), tagged_fields=())


def _define_request(
    api_key: int, version: int, request: Mapping[str, Any], response: Mapping[str, Any]
) -> Any:
    """Return the struct class of one request version in the flexible encoding (KIP-482)."""

    def define_struct(base: type, fields: Mapping[str, Any], **attributes: Any) -> type:
        schema = Schema(*fields.items(), tagged_fields=())
        attributes |= {"API_KEY": api_key, "API_VERSION": version, "SCHEMA": schema}
        return type(f"{base.__name__}_{api_key}_v{version}", (base,), attributes)

    response_type = define_struct(Response, {"throttle_time_ms": Int32, **response})
    return define_struct(RequestStruct, request, RESPONSE_TYPE=response_type)


_PARTITIONS_BY_TOPIC = _define_array(topic=_STRING, partitions=_INT32_ARRAY)

_MetadataV10 = _define_request(
    3,
    10,
    {
        "topics": _define_array(**_TOPIC_ID, topic=_STRING),
        "allow_auto_topic_creation": Boolean,
        "include_cluster_operations": Boolean,
        "include_topic_operations": Boolean,
    },
    {
        "brokers": _define_array(node_id=Int32, host=_STRING, port=Int32, rack=_STRING),
        "cluster_id": _STRING,
        "controller_id": Int32,
        "topics": _define_array(
            error_code=Int16,
            topic=_STRING,
            **_TOPIC_ID,
            is_internal=Boolean,
            partitions=_define_array(
                error_code=Int16,
                partition=Int32,
                leader=Int32,
                leader_epoch=Int32,
                replicas=_INT32_ARRAY,
                isr=_INT32_ARRAY,
                offline_replicas=_INT32_ARRAY,
            ),
            operations=Int32,
        ),
        "operations": Int32,
    },
)


class MetadataRequest(Request[MetadataRequest_v4 | MetadataRequest_v5 | _MetadataV10]):  # type: ignore[misc]
    """Never creates a topic. The response has topic ids if the broker supports version 10."""

    API_KEY = 3

    def __init__(self, topics: Iterable[str]) -> None:
        self._topics = list(topics)

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class.API_VERSION < 10:
            return request_struct_class(self._topics, False)
        return request_struct_class([(0, 0, topic) for topic in self._topics], False, False, False)


_CreateTopicsV5 = _define_request(
    19,
    5,
    {
        "topics": _define_array(
            topic=_STRING,
            partition_count=Int32,
            replication_factor=Int16,
            assignments=_define_array(partition=Int32, replicas=_INT32_ARRAY),
            configs=_define_array(key=_STRING, value=_STRING),
        ),
        "timeout_ms": Int32,
        "validate_only": Boolean,
    },
    {
        "topic_errors": _define_array(
            topic=_STRING,
            error_code=Int16,
            error_message=_STRING,
            partition_count=Int32,
            replication_factor=Int16,
            configs=_define_array(
                key=_STRING, value=_STRING, read_only=Boolean, source=Int8, is_sensitive=Boolean
            ),
        )
    },
)


class CreateTopicsRequest(
    Request[CreateTopicsRequest_v2 | CreateTopicsRequest_v3 | _CreateTopicsV5]  # type: ignore[misc]
):
    """From version 5, the response has each topic's effective replication factor and config."""

    API_KEY = 19

    def __init__(self, topics: Sequence[Any], timeout_ms: int, validate_only: bool) -> None:
        self._arguments = topics, timeout_ms, validate_only

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(*self._arguments)


_OffsetFetchV7 = _define_request(
    9,
    7,
    {"group": _STRING, "topics": _PARTITIONS_BY_TOPIC, "require_stable": Boolean},
    {
        "topics": _define_array(
            topic=_STRING,
            partitions=_define_array(
                partition=Int32,
                offset=Int64,
                leader_epoch=Int32,
                metadata=_STRING,
                error_code=Int16,
            ),
        ),
        "error_code": Int16,
    },
)


class OffsetFetchRequest(Request[OffsetFetchRequest_v2 | OffsetFetchRequest_v3 | _OffsetFetchV7]):  # type: ignore[misc]
    """From version 7, `require_stable` fails while a transaction has pending offsets (KIP-447)."""

    API_KEY = 9

    def __init__(self, group: str, topics: Sequence[Any] | None, require_stable: bool) -> None:
        self._arguments, self._require_stable = (group, topics), require_stable

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class.API_VERSION < 7:
            return request_struct_class(*self._arguments)
        return request_struct_class(*self._arguments, self._require_stable)


_DescribeProducersV0 = _define_request(
    61,
    0,
    {"topics": _PARTITIONS_BY_TOPIC},
    {
        "topics": _define_array(
            topic=_STRING,
            partitions=_define_array(
                partition=Int32,
                error_code=Int16,
                error_message=_STRING,
                producers=_define_array(
                    producer_id=Int64,
                    producer_epoch=Int32,
                    last_sequence=Int32,
                    last_timestamp=Int64,
                    coordinator_epoch=Int32,
                    transaction_start_offset=Int64,
                ),
            ),
        )
    },
)


class DescribeProducersRequest(Request[_DescribeProducersV0]):  # type: ignore[misc]
    API_KEY = 61

    def __init__(self, topic: str, partition: int) -> None:
        self._topics = [(topic, [partition])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics)


_ListTransactionsV0 = _define_request(
    66,
    0,
    {"states": CompactArray(_STRING), "producer_ids": CompactArray(Int64)},
    {
        "error_code": Int16,
        "unknown_states": CompactArray(_STRING),
        "transactions": _define_array(transactional_id=_STRING, producer_id=Int64, state=_STRING),
    },
)


class ListTransactionsRequest(Request[_ListTransactionsV0]):  # type: ignore[misc]
    API_KEY = 66

    def __init__(self, producer_id: int) -> None:
        self._producer_id = producer_id

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([], [self._producer_id])
