"""A transactional aiokafka producer whose delayed requests cannot affect a later transaction.

aiokafka uses one epoch for all transactions and resends a request whose connection closed. If the
first copy arrives late, the broker applies it to the next transaction. Two rules prevent that:

1. A coordinator request with an unknown outcome is never resent. It fails the producer, and the
   caller must start a new one, which bumps the epoch, and then read what was committed.
2. Where the cluster has transaction version 2 (KIP-890), each commit bumps the epoch, so the broker
   also rejects a copy of a request that it has already answered.

Produce requests are resent: the broker deduplicates them by sequence number.
"""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.client import ConnectionGroup
from aiokafka.errors import (
    ConcurrentTransactions,
    InvalidProducerEpoch,
    KafkaError,
    NodeNotReadyError,
)
from aiokafka.producer.transaction_manager import PidAndEpoch
from aiokafka.protocol import transaction
from aiokafka.protocol.api import Request, RequestStruct, Response, ResponseHeader_v0
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)

from stream_pca.kafka.adapters.connections import (
    ResilientClient,
    SharedConnections,
    configure_client,
)

_TEXT = CompactString("utf-8")
_PRODUCER_FENCED = 90  # newer request versions return it in place of INVALID_PRODUCER_EPOCH
# The coordinator rejects a new transaction until it has written the markers of the last one.
# aiokafka then waits 20 ms, which is several times as long as that usually takes.
_MARKER_WAIT_SECONDS = (0.002, 0.003, 0.005, 0.008)
# InitProducerId may be resent: a late copy fences this producer, which rule 1's caller handles.
_SENT_ONCE = (
    transaction.AddPartitionsToTxnRequest,
    transaction.AddOffsetsToTxnRequest,
    transaction.TxnOffsetCommitRequest,
    transaction.EndTxnRequest,
)


class UnknownOutcomeError(KafkaError):  # type: ignore[misc]
    """A transactional request got no response, so the broker may still apply it."""


class _ProducerFailedError(Exception):
    """Ends aiokafka's sender task, which would retry after any KafkaError."""


class _ApiVersionsResponseV3(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 18, 3
    _APIS = CompactArray(("key", Int16), ("min", Int16), ("max", Int16), tagged_fields=())
    _FEATURES = CompactArray(("name", _TEXT), ("max", Int16), ("min", Int16), tagged_fields=())
    SCHEMA = Schema(
        ("error_code", Int16),
        ("apis", _APIS),
        ("throttle_time_ms", Int32),
        tagged_fields=[(2, "finalized_features", _FEATURES)],
    )


class _ApiVersionsRequestV3(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 18, 3
    RESPONSE_TYPE = _ApiVersionsResponseV3
    SCHEMA = Schema(("software_name", _TEXT), ("software_version", _TEXT), tagged_fields=())

    def parse_response_header(self, read_buffer: Any) -> Any:
        return ResponseHeader_v0.decode(read_buffer)  # in every version of this API


class _ApiVersionsRequest(Request[_ApiVersionsRequestV3]):  # type: ignore[misc]
    API_KEY = 18

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class("stream-pca", "unknown")


class _EndTxnResponseV5(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 26, 5
    SCHEMA = Schema(
        *(("throttle_time_ms", Int32), ("error_code", Int16)),
        *(("producer_id", Int64), ("producer_epoch", Int16)),
        tagged_fields=(),
    )


class _EndTxnRequestV5(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 26, 5
    RESPONSE_TYPE = _EndTxnResponseV5
    SCHEMA = Schema(
        *(("transactional_id", _TEXT), ("producer_id", Int64), ("producer_epoch", Int16)),
        ("committed", Boolean),
        tagged_fields=(),
    )


class _EpochBumpingEndTxnRequest(Request[_EndTxnRequestV5]):  # type: ignore[misc]
    API_KEY = 26

    def __init__(self, original: transaction.EndTxnRequest) -> None:
        self._original = original

    def build(self, request_struct_class: Any) -> Any:
        return self._original.build(request_struct_class)


class _TransactionalClient(ResilientClient):
    transaction_manager: Any
    failure: asyncio.Future[BaseException]
    _has_transaction_v2: bool | None = None

    async def send(
        self, node_id: int, request: Any, *, group: ConnectionGroup = ConnectionGroup.DEFAULT
    ) -> Any:
        response = await self._send_once(node_id, request, group)
        if isinstance(request, transaction.AddPartitionsToTxnRequest):
            for delay in _MARKER_WAIT_SECONDS:
                error_codes = {code for _, partitions in response.errors for _, code in partitions}
                if error_codes != {ConcurrentTransactions.errno}:
                    break
                await asyncio.sleep(delay)  # the outcome is known, so rule 1 allows a retry
                response = await self._send_once(node_id, request, group)
        return response

    async def _send_once(self, node_id: int, request: Any, group: ConnectionGroup) -> Any:
        if self.failure.done() or self.is_closed:
            raise _ProducerFailedError
        if not isinstance(request, _SENT_ONCE):
            return await super().send(node_id, request, group=group)
        request_name = type(request).__name__
        if isinstance(request, transaction.EndTxnRequest) and await self._bumps_epoch(node_id):
            request = _EpochBumpingEndTxnRequest(request)
        try:
            response = await super().send(node_id, request, group=group)
        except NodeNotReadyError:
            raise  # nothing was sent
        except KafkaError as error:
            self.failure.set_result(UnknownOutcomeError(f"{request_name} got no response: {error}"))
            raise _ProducerFailedError from error
        if isinstance(response, _EndTxnResponseV5):
            if response.error_code == _PRODUCER_FENCED:
                response.error_code = InvalidProducerEpoch.errno
            elif response.error_code == 0:
                manager = self.transaction_manager
                manager._pid_and_epoch = PidAndEpoch(response.producer_id, response.producer_epoch)
                manager._sequence_numbers.clear()
        return response

    async def _bumps_epoch(self, node_id: int) -> bool:
        group = ConnectionGroup.COORDINATION
        connection = await self._get_conn(node_id, group=group)
        if connection is None:
            raise NodeNotReadyError(node_id)
        if connection._versions[_EndTxnRequestV5.API_KEY][1] < _EndTxnRequestV5.API_VERSION:
            return False
        if self._has_transaction_v2 is None:
            response = await super().send(node_id, _ApiVersionsRequest(), group=group)
            levels = {name: level for name, level, *_ in response.finalized_features or ()}
            self._has_transaction_v2 = levels.get("transaction.version", 0) >= 2
        return self._has_transaction_v2


class FailFastProducer(AIOKafkaProducer):  # type: ignore[misc]
    """A producer with a `transactional_id`. After any error it can only be closed."""

    def __init__(self, shared: SharedConnections | None = None, **options: Any) -> None:
        super().__init__(**options)
        configure_client(self, _TransactionalClient)
        if shared is not None:
            shared.add_client(self.client)
        self.client.transaction_manager = self._txn_manager
        self.client.failure = asyncio.get_running_loop().create_future()

    async def run_guarded[T](self, operation: Coroutine[Any, Any, T]) -> T:
        """Await `operation`, or raise the error that failed the producer as soon as it occurs."""
        task, sender = asyncio.create_task(operation), self._sender.sender_task
        failure = self.client.failure
        try:
            await asyncio.wait([task, failure, sender], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        if task.done() and task.exception() is None:
            return task.result()
        if failure.done():
            raise failure.result()
        if sender.done() and (error := sender.exception()):
            raise error.__cause__ if isinstance(error.__cause__, KafkaError) else error
        return task.result()


async def close_producer(producer: AIOKafkaProducer) -> None:
    """Disconnect without flushing: `stop` waits indefinitely for records that cannot be delivered.

    An open transaction is aborted by the next producer with its id, or by its timeout.
    """
    producer._closed = True
    await producer.client.close()
    if (sender := producer._sender.sender_task) is not None:
        # After one cancellation it still awaits its requests, which may never complete.
        while not sender.done():
            sender.cancel()
            await asyncio.wait([sender], timeout=0.05)
        with contextlib.suppress(asyncio.CancelledError):
            sender.exception()
