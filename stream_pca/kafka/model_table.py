"""Keeps models in a table of the user's own Faust app."""

import asyncio
import struct
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any, cast

import faust
from faust.types.enums import ProcessingGuarantee

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.estimator import StreamingPCA
from stream_pca.records.chunking import MAX_RECORD_BYTES

type _Record = tuple[int, bytes, bytes]  # partition, key, value

# A model's head is this header, then the first part of its state, which is empty before any row.
_HEADER = struct.Struct("<BqBI")  # format version, next input offset, slot, count of other parts
_FORMAT_VERSION = 1
_RECORD_OVERHEAD_BYTES = 1000
_MAX_UNSAVED_EVENTS = 20_000


@dataclass(slots=True)
class _CachedModel:
    model: StreamingPCA
    next_offset: int


class ModelTable:
    """One model for each message key in each partition of one topic, stored in a Faust table.

    Models are updated in memory, and written to the table's changelog once in each
    `checkpoint_interval` seconds. An event is acknowledged only after its model is stored, and a
    redelivered event that the stored model has learned is skipped. So after a crash each event is
    in its model exactly once, and the agent's own outputs are at least once.

    `partitions` must equal the partition count of the input topic.
    """

    def __init__(
        self,
        app: faust.App,
        name: str,
        create_model: Callable[[], StreamingPCA],
        *,
        partitions: int,
        checkpoint_interval: float = 1.0,
    ) -> None:
        if not 0 < checkpoint_interval < app.conf.broker_session_timeout / 2:
            raise InvalidOptionsError(
                "checkpoint_interval must be above 0 and below half of broker_session_timeout, "
                f"because a rebalance waits for it; got {checkpoint_interval}"
            )
        if cast(Any, app.conf.processing_guarantee) is ProcessingGuarantee.EXACTLY_ONCE:
            raise InvalidOptionsError("ModelTable needs processing_guarantee='at_least_once'")
        self.table = app.Table(
            name, key_type=bytes, value_type=bytes, partitions=partitions, store="memory://"
        )
        self._app, self._create_model = app, create_model
        self._partition_count, self._checkpoint_interval = partitions, checkpoint_interval
        self._topic: str | None = None
        self._has_started = False
        self._generation = -1
        # By input partition and serialized message key.
        self._cache: dict[tuple[int, bytes | None], _CachedModel] = {}
        self._unsaved_events: list[faust.EventT[Any]] = []

    async def iter_events(
        self, stream: faust.Stream[Any]
    ) -> AsyncGenerator[tuple[faust.EventT[Any], StreamingPCA]]:
        """Yield each event of `stream` with its key's model, for the loop's body to update."""
        if self._has_started:
            raise InvalidOptionsError(
                "a ModelTable is iterated once: by one agent with concurrency=1, which cannot "
                "restart after an error"
            )
        self._has_started = True
        stream, lock = cast("faust.Stream[Any]", stream.noack()), asyncio.Lock()
        checkpoint_task = asyncio.create_task(self._checkpoint_periodically(stream, lock))
        try:
            async for event in stream.events():
                # The lock keeps a checkpoint from storing a model whose event is half processed.
                async with lock:
                    cached, offset = self._get_cached_model(event), event.message.offset
                    if offset >= cached.next_offset:
                        yield event, cached.model
                        cached.next_offset = offset + 1
                    self._unsaved_events.append(event)
                    if len(self._unsaved_events) >= _MAX_UNSAVED_EVENTS:
                        await self._write_checkpoint(stream)
        finally:
            checkpoint_task.cancel()
            # Faust would restart only the agent, without redelivering the unsaved events.
            if not (self._app.should_stop or stream.should_stop):
                await self._app.crash(RuntimeError(f"the agent of {self.table.name} has stopped"))

    def _get_cached_model(self, event: faust.EventT[Any]) -> _CachedModel:
        self._discard_stale_state()
        message = event.message
        cached = self._cache.get((message.partition, message.key))
        if cached is None or message.topic != self._topic:
            self._topic = self._topic or message.topic
            if message.topic != self._topic or message.partition >= self._partition_count:
                raise InvalidOptionsError(
                    f"{self.table.name} serves {self._topic} with partitions="
                    f"{self._partition_count}, got an event of {message.topic}[{message.partition}]"
                )
            cached = self._load_model(_build_table_key(message.partition, message.key))
            self._cache[message.partition, message.key] = cached
        return cached

    def _discard_stale_state(self) -> None:
        """After a rebalance another worker may have advanced a model, so reload from the table."""
        if self._generation != self._app.consumer_generation_id:
            self._generation = self._app.consumer_generation_id
            for event in self._unsaved_events:  # Faust redelivers them
                event.message.acked = True
            self._cache, self._unsaved_events = {}, []

    def _load_model(self, table_key: bytes) -> _CachedModel:
        if (value := self.table.data.get(table_key)) is None:
            return _CachedModel(self._create_model(), 0)
        version, next_offset, slot, part_count = _HEADER.unpack_from(value)
        if version != _FORMAT_VERSION:
            raise InvalidInputError(
                f"key {table_key!r} of {self.table.name} has the unknown format {version}"
            )
        keys = [_build_part_key(table_key, slot, index) for index in range(part_count)]
        state = b"".join([value[_HEADER.size :], *(self.table.data[key] for key in keys)])
        model = StreamingPCA.from_bytes(state) if state else self._create_model()
        return _CachedModel(model, next_offset)

    async def _checkpoint_periodically(self, stream: faust.Stream[Any], lock: asyncio.Lock) -> None:
        try:
            while True:
                await asyncio.sleep(self._checkpoint_interval)
                async with lock:
                    await self._write_checkpoint(stream)
        except Exception as error:
            await self._app.crash(error)

    async def _write_checkpoint(self, stream: faust.Stream[Any]) -> None:
        self._discard_stale_state()
        events, self._unsaved_events = self._unsaved_events, []
        if not events:
            return
        await self._app.producer.flush()  # a skipped event's outputs are never sent again
        heads: list[_Record] = []
        parts: list[_Record] = []
        for partition, key in {(event.message.partition, event.message.key) for event in events}:
            head, *other_parts = self._encode_model(partition, key)
            heads.append(head)
            parts += other_parts
        await self._write_records(parts)
        await self._write_records(heads)
        for event in events:
            await stream.ack(event)

    async def _write_records(self, records: list[_Record]) -> None:
        """Wait for the broker's acknowledgements; `table[key] = value` only logs a failure."""
        send = self.table.changelog_topic.send
        acknowledgements = [
            await send(key=key, value=value, partition=partition, force=True)
            for partition, key, value in records
        ]
        await asyncio.gather(*acknowledgements)
        for _, key, value in records:
            self.table.data[key] = value

    def _encode_model(self, partition: int, key: bytes | None) -> list[_Record]:
        """Return the head, then the other parts, in the slot that the stored head does not use."""
        cached, table_key = self._cache[partition, key], _build_table_key(partition, key)
        state = cached.model.to_bytes() if hasattr(cached.model, "n_features_in_") else b""
        max_bytes = min(self._app.conf.producer_max_request_size, MAX_RECORD_BYTES)
        size = max_bytes - _RECORD_OVERHEAD_BYTES - len(table_key)
        if size < _RECORD_OVERHEAD_BYTES:
            raise InvalidInputError(f"a key of {len(table_key):,} bytes leaves no room for a model")
        first, *others = [state[start : start + size] for start in range(0, len(state) or 1, size)]
        stored_head = self.table.data.get(table_key)
        slot = 1 - _HEADER.unpack_from(stored_head)[2] if stored_head else 0
        header = _HEADER.pack(_FORMAT_VERSION, cached.next_offset, slot, len(others))
        return [
            (partition, table_key, header + first),
            *((partition, _build_part_key(table_key, slot, i), v) for i, v in enumerate(others)),
        ]


def _build_part_key(table_key: bytes, slot: int, index: int) -> bytes:
    return b"part:%d:%d:%b" % (slot, index, table_key)


def _build_table_key(partition: int, key: bytes | None) -> bytes:
    return b"%d" % partition if key is None else b"%d:%b" % (partition, key)
