"""The library's iterators over a pipeline's scores and alerts."""

import asyncio
import math
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing, closing

import msgspec
import numpy as np
from aiokafka import TopicPartition

from stream_pca.errors import InvalidInputError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.operations.model_reader import require_output_topic
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.records.messages import SCORE_HEADER, Alert, Score
from stream_pca.records.record_batch import Headers, RecordBatch

_decode_json_score = msgspec.json.Decoder(Score).decode
_decode_json_alert = msgspec.json.Decoder(Alert).decode


def read_scores(
    bootstrap_servers: str,
    name: str,
    properties: Mapping[str, str] | None = None,
    *,
    follow: bool = False,
) -> Generator[Score]:
    """Yield the committed scores of the pipeline `name`, oldest first within each partition.

    `properties` are Kafka client properties with librdkafka's names, as for `-X`. Iteration ends
    after the scores that were committed when it started. With `follow`, it waits for more.
    """
    connection = Connection.parse(bootstrap_servers, properties or {})
    return _read_messages(connection, TopicNames(name).scores, follow, _decode_score)


def read_alerts(
    bootstrap_servers: str,
    name: str,
    properties: Mapping[str, str] | None = None,
    *,
    follow: bool = False,
) -> Generator[Alert]:
    """Yield the committed alerts of the pipeline `name`. The arguments are as for `read_scores`."""
    connection = Connection.parse(bootstrap_servers, properties or {})
    topic = TopicNames(name).alerts
    return _read_messages(connection, topic, follow, lambda value, _: _decode_json_alert(value))


def _decode_score(value: bytes, headers: Headers) -> Score:
    for key, header_value in headers:
        if key == SCORE_HEADER:
            score = _decode_json_score(header_value or b"")
            if score.int8_scale is msgspec.UNSET:
                score.scores = np.frombuffer(value, "<f4").tolist() or None
            else:
                score.scores = (np.frombuffer(value, np.int8) * score.int8_scale).tolist() or None
            return score
    return _decode_json_score(value)


def _read_messages[T](
    connection: Connection, topic: str, follow: bool, decode: Callable[[bytes, Headers], T]
) -> Generator[T]:
    with closing(_iterate_in_thread(_fetch_batches(connection, topic, follow))) as batches:
        for batch in batches:
            for index, (value, headers) in enumerate(zip(batch.values, batch.headers, strict=True)):
                try:
                    message = decode(value or b"", headers)
                except ValueError as error:
                    raise InvalidInputError(
                        f"offset {batch.offsets[index]} of {topic}[{batch.partitions[index]}] "
                        f"is not a stream-pca message: {error}"
                    ) from error
                yield message


async def _fetch_batches(
    connection: Connection, topic: str, follow: bool
) -> AsyncGenerator[RecordBatch]:
    async with Cluster.open(connection) as cluster:
        await require_output_topic(cluster, topic)
        partitions = await cluster.get_partitions(topic)
        positions = {p: r.first for p, r in (await cluster.get_watermarks(partitions)).items()}
        ends: Mapping[TopicPartition, float] = (
            dict.fromkeys(partitions, math.inf)
            if follow
            else await cluster.get_stable_offsets(partitions)
        )
        while positions := {p: offset for p, offset in positions.items() if offset < ends[p]}:
            for partition, reader in (await cluster.fetch(positions)).items():
                while not reader.is_exhausted:
                    batch = reader.read()
                    yield batch.take(np.flatnonzero(batch.offsets < ends[partition]))
                positions[partition] = reader.position


def _iterate_in_thread[T](generator: AsyncGenerator[T]) -> Generator[T]:
    """Drive `generator` on a daemon thread, because the caller's thread may run an event loop."""
    loop = asyncio.new_event_loop()
    requests = asyncio.Queue[None]()
    results = queue.SimpleQueue[T | BaseException]()

    async def produce_items() -> None:
        async with aclosing(generator):
            async for item in generator:
                results.put(item)
                await requests.get()
        raise StopAsyncIteration

    def run_loop() -> None:
        try:
            loop.run_until_complete(task)
        except BaseException as error:
            results.put(error)

    task = loop.create_task(produce_items())
    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        while not isinstance(result := results.get(), BaseException):
            loop.call_soon_threadsafe(requests.put_nowait, None)
            yield result
        if not isinstance(result, StopAsyncIteration):
            raise result
    finally:
        if not sys.is_finalizing():  # daemon threads no longer run then
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()
