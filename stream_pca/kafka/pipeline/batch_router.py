"""Decodes input batches and feeds them to the engine, one transaction's worth at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from functools import partial

from stream_pca.engine.inline_pipeline import InlinePipeline
from stream_pca.engine.input_slices import InputSlice, split_input
from stream_pca.engine.outputs import dead_letters
from stream_pca.engine.router import Router
from stream_pca.kafka.pipeline.committer import Committer
from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.pipeline.scheduling import get_time_ms, retry_while_unavailable
from stream_pca.records.record_batch import RecordBatch


class BatchRouter:
    """Routes into the collector of `committer`, on a thread of `executor`."""

    def __init__(
        self,
        context: PipelineContext,
        engine: Router | InlinePipeline,
        committer: Committer,
        executor: Executor | None = None,
    ) -> None:
        self._settings, self._decoder = context.engine_factory.settings, context.create_decoder()
        self._engine, self._committer, self._executor = engine, committer, executor
        self._user_function = context.user_function

    async def route_batch(
        self, batch: RecordBatch, should_stop: Callable[[], bool] = lambda: False
    ) -> AsyncIterator[int]:
        """Yield the number of records routed so far, when the collector fills and at the end.

        Raises DecoderUnavailableError if `should_stop` returns True during a registry outage.
        """
        committer, slices = self._committer, None

        def route_until_full() -> int:
            nonlocal slices
            slices = slices or self._decode_and_split(batch)
            record_count = 0
            for part in slices:
                self._engine.route_slice(part, get_time_ms(), committer.collector)
                dead_letters.write_from_batch(
                    committer.collector, self._settings.topic, part.records
                )
                record_count += len(part.records)
                if committer.is_full:
                    break
            return record_count

        loop, routed_count = asyncio.get_running_loop(), 0
        run = partial(loop.run_in_executor, self._executor, route_until_full)
        while routed_count < len(batch):
            routed_count += await retry_while_unavailable(run, should_stop)
            yield routed_count

    def _decode_and_split(self, batch: RecordBatch) -> Iterator[InputSlice]:
        rows = self._decoder.decode(batch.values, batch.keys, batch.headers)
        if self._user_function:
            rows = self._user_function.apply(rows, self._settings.model.missing)
        return iter(split_input(batch, rows, self._settings, self._committer.limits.max_bytes))
