"""Reads older scores on demand: a time range of one model, or each model's latest rows.

Event time need not ascend with the offset: a backfill may send one machine after another. So a
range is searched in fixed segments of offsets, and each segment's time bounds are remembered.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Mapping
from contextlib import asynccontextmanager
from itertools import zip_longest
from math import inf
from typing import Any, NamedTuple

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.cluster import Cluster, OffsetRange
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.operations.topic_reader import TopicReader
from stream_pca.monitor.state.models import ModelRegistry, ModelStatus
from stream_pca.monitor.state.scores import PartialScore, decode_scores
from stream_pca.monitor.state.series import RangeSeries

SEGMENT_OFFSETS = 16_384
MIN_VIEWED_ROWS = 1000  # how many of a viewed model's latest rows are read, if it has them
_MAX_QUERIES = 8
_ABANDONED_SECONDS = 15.0
_POLL_SECONDS = 1.0


class _Segment(NamedTuple):
    partition: int
    first: int
    end: int


def _split_segments(partition: int, offsets: OffsetRange) -> list[_Segment]:
    starts = range(offsets.first // SEGMENT_OFFSETS * SEGMENT_OFFSETS, offsets.end, SEGMENT_OFFSETS)
    return [
        _Segment(partition, max(start, offsets.first), min(start + SEGMENT_OFFSETS, offsets.end))
        for start in starts
    ]


def _interleave(lists: list[list[_Segment]]) -> list[_Segment]:
    return [segment for group in zip_longest(*lists) for segment in group if segment]


class Query:
    """A background read. It stops when no view has asked for it in `_ABANDONED_SECONDS`."""

    def __init__(self, series: RangeSeries | None) -> None:
        self.series = series
        self.progress = 0.0  # the fraction of the topic that was searched; 1 when complete
        self.error: str | None = None
        self.requested_at = time.monotonic()
        self.task: asyncio.Task[None] | None = None

    @property
    def is_abandoned(self) -> bool:
        return time.monotonic() - self.requested_at > _ABANDONED_SECONDS


class ScoreHistory:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection, self._topic = connection, topic
        self._time_bounds: dict[_Segment, tuple[float, float]] = {}
        self._topic_id: str | None = None
        self._queries: OrderedDict[Hashable, Query] = OrderedDict()

    def cancel_queries(self) -> list[asyncio.Task[None]]:
        tasks = [query.task for query in self._queries.values() if query.task]
        self._queries.clear()
        for task in tasks:
            task.cancel()
        return tasks

    def query_range(self, model: str, start: int, end: int) -> Query:
        """Return the query for these times, in Unix milliseconds, and start it if necessary."""
        key = model, start, end
        if query := self._get_query(key):
            return query
        series = RangeSeries(start, end)
        query = Query(series)

        def add_scores(scores: list[PartialScore]) -> None:
            for score in scores:
                if score.model == model:
                    series.add_score(score)

        return self._start_query(key, query, self._read_range(query, start, end, add_scores))

    def query_latest_rows(self, name: str, model: ModelStatus, ends: Mapping[int, int]) -> Query:
        """Replace the scores of `model` with its latest ones before the offsets `ends`."""
        key = name, model, model.series
        if query := self._get_query(key):
            return query
        model.clear_scores()
        query = Query(None)

        async def read_rows() -> None:
            async for query.progress, groups in self._read_backwards(ends):
                if name in groups:
                    model.prepend_scores(groups[name], time.monotonic())
                if model.n_scores >= MIN_VIEWED_ROWS:
                    break
                if query.is_abandoned:
                    return
            query.progress = 1.0

        return self._start_query((name, model, model.series), query, read_rows())

    async def find_unseen_models(self, models: ModelRegistry, ends: Mapping[int, int]) -> None:
        """Search before the offsets `ends` until every model has a latest score."""
        if all(model.latest for model in models.values()):
            return
        async for _, groups in self._read_backwards(ends):
            for name, scores in groups.items():
                if (model := models.get(name)) is None or model.latest:
                    continue
                if model.was_cleared:  # `query_latest_rows` adds its rows
                    model.latest = scores[-1]
                else:
                    model.prepend_scores(scores, time.monotonic())
            if all(model.latest for model in models.values()):
                return

    def _get_query(self, key: Hashable) -> Query | None:
        query = self._queries.get(key)
        if query is None or query.task is None:
            return None
        if query.task.done() and (query.series or query.progress < 1):
            # It was abandoned or has failed. A failure is shown until the retry.
            return query if query.error and not query.is_abandoned else None
        query.requested_at = time.monotonic()
        self._queries.move_to_end(key)
        return query

    def _start_query(self, key: Hashable, query: Query, read: Coroutine[Any, Any, None]) -> Query:
        async def run() -> None:
            try:
                await read
            except UnavailableError as error:
                query.error = str(error)

        query.task = asyncio.create_task(run())
        query.task.add_done_callback(lambda _: read.close())  # it may be cancelled before it starts
        self._queries[key] = query
        self._queries.move_to_end(key)
        if len(self._queries) > _MAX_QUERIES and (task := self._queries.popitem(False)[1].task):
            task.cancel()
        return query

    @asynccontextmanager
    async def _open_reader(self) -> AsyncIterator[tuple[TopicReader, dict[int, OffsetRange]]]:
        async with Cluster.open(self._connection) as cluster:
            reader = TopicReader(cluster, self._topic)
            ranges = await reader.get_offset_ranges()
            self._time_bounds = {
                segment: bounds
                for segment, bounds in self._time_bounds.items()
                if reader.topic_id == self._topic_id
                and segment.partition in ranges
                and segment.first >= ranges[segment.partition].first
            }
            self._topic_id = reader.topic_id
            yield reader, ranges

    async def _read_segment(self, reader: TopicReader, segment: _Segment) -> list[PartialScore]:
        scores = []
        async for batch in reader.read_range(*segment):
            scores += decode_scores(self._topic, [batch])
        if segment.end % SEGMENT_OFFSETS == 0:  # the last segment still grows
            times = [score.time for score in scores]
            self._time_bounds[segment] = min(times, default=inf), max(times, default=-inf)
        return scores

    async def _read_backwards(
        self, ends: Mapping[int, int]
    ) -> AsyncIterator[tuple[float, dict[str, list[PartialScore]]]]:
        """Yield the progress and each model's scores, for one segment of every partition."""
        async with self._open_reader() as (reader, ranges):
            by_partition = [
                _split_segments(partition, OffsetRange(first, ends.get(partition, first)))[::-1]
                for partition, (first, _) in ranges.items()
            ]
            rounds = list(zip_longest(*by_partition))
            for index, segments in enumerate(rounds):
                groups: dict[str, list[PartialScore]] = {}
                for segment in filter(None, segments):
                    for score in await self._read_segment(reader, segment):
                        groups.setdefault(score.model, []).append(score)
                for scores in groups.values():
                    scores.sort(key=lambda score: score.time)
                yield index / len(rounds), groups

    async def _read_range(
        self, query: Query, start: int, end: int, add_scores: Callable[[list[PartialScore]], None]
    ) -> None:
        async with self._open_reader() as (reader, ranges):
            ordered = []
            for partition, offsets in ranges.items():
                segments = _split_segments(partition, offsets)
                index = await self._bisect_segments(reader, segments, start)
                ordered.append(segments[index:] + segments[:index][::-1])
                reader.positions[partition] = offsets.end
            pending = _interleave(ordered)
            for index, segment in enumerate(pending):
                earliest, latest = self._time_bounds.get(segment, (start, end))
                if earliest <= end and latest >= start:
                    add_scores(await self._read_segment(reader, segment))
                query.progress = index / len(pending)
                if query.is_abandoned:
                    return
            query.progress = 1.0
            while not query.is_abandoned:
                await asyncio.sleep(_POLL_SECONDS)
                async for batch in reader.read_new_records():
                    add_scores(decode_scores(self._topic, [batch]))

    async def _bisect_segments(
        self, reader: TopicReader, segments: list[_Segment], start: int
    ) -> int:
        """Return the index at which the time `start` is reached, if times ascend."""
        low, high = 0, len(segments) - 1
        while low < high:
            middle = (low + high) // 2
            if segments[middle] not in self._time_bounds:
                await self._read_segment(reader, segments[middle])
            if self._time_bounds[segments[middle]][1] < start:
                low = middle + 1
            else:
                high = middle
        return low
