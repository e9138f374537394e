"""Sends each decoded row to the journal partition that owns its model."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stream_pca.engine.alarms.silence import MIN_TIMEOUT_MS
from stream_pca.engine.input_slices import InputSlice, find_slice_bounds
from stream_pca.engine.settings import Settings
from stream_pca.engine.storage import journal
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import ProducerBatch, RecordCollector
from stream_pca.records.row_batch import RowBatch, group_indices

_MIN_PROGRESS_INTERVAL_SECONDS = 0.5
_MAX_PROGRESS_INTERVAL_SECONDS = 60.0
_SAMPLED_TIMES = 1000


@lru_cache(maxsize=2**16)
def get_journal_partition(model: str, n_partitions: int) -> int:
    """Checkpoints depend on this mapping. The default model shares partition 0 with shard 0."""
    return 0 if model == DEFAULT_MODEL else zlib.crc32(model.encode()) % n_partitions


class Router:
    def __init__(self, settings: Settings, partition_count: int = 1) -> None:
        """`partition_count` is that of the input topic."""
        self._settings, self._options = settings, settings.pipeline
        self.partition_count = partition_count
        self._routed_times_ms = np.zeros(0, np.int64)

    @property
    def event_time_ms(self) -> int | None:
        """The median event time of the last routed rows, which a few wrong clocks do not move."""
        return int(np.median(self._routed_times_ms)) if len(self._routed_times_ms) else None

    @property
    def progress_interval_seconds(self) -> float | None:
        """How often each input partition calls `report_progress`; None if nothing needs it."""
        settings, expiry_ms = self._settings, self._options.expiry_ms
        if settings.input.interval or (settings.merges_partitions and self.partition_count > 1):
            return _MIN_PROGRESS_INTERVAL_SECONDS
        timeouts_ms = [expiry_ms] if expiry_ms else []
        if self._options.detects_silence:
            timeouts_ms.append(self._options.silence_ms or MIN_TIMEOUT_MS)
        if not timeouts_ms or self._options.shards > 1:
            return None
        seconds = max(min(timeouts_ms) / 4000, _MIN_PROGRESS_INTERVAL_SECONDS)
        return min(seconds, _MAX_PROGRESS_INTERVAL_SECONDS)

    def create_admission(self, now_ms: int) -> journal.Admission:
        options = self._options
        limits = options.max_models, options.max_model_mb * 2**20
        return journal.Admission(now_ms, *limits, partition_count=self.partition_count)

    def route_slice(self, input_slice: InputSlice, now_ms: int, out: RecordCollector) -> None:
        admission = self.create_admission(now_ms)
        for partition, rows in self.partition_rows(input_slice, out):
            out.add("journal", partition, ProducerBatch(list(journal.encode_rows(rows, admission))))

    def report_progress(
        self, partition: int, partition_count: int, now_ms: int, out: RecordCollector
    ) -> None:
        """Report that every record which input `partition` held at `now_ms` has been routed."""
        self.partition_count = max(self.partition_count, partition_count)
        report = journal.InputProgress(
            self.create_admission(now_ms), partition, partition_count, self._options.expiry_ms
        )
        has_one_model = not self._settings.input.model_by and self._options.expiry_ms is None
        for journal_partition in range(1 if has_one_model else self._options.journal_partitions):
            journal.append_message(report, journal_partition, out)

    def partition_rows(
        self, input_slice: InputSlice, out: RecordCollector
    ) -> Iterator[tuple[int, RowBatch]]:
        """Yield (journal partition, rows) with bounded output. Add the rejected rows to `out`."""
        out.counts["skipped"] += input_slice.skipped_count
        out.rejected_rows += input_slice.rejected_rows
        if not (rows := input_slice.rows):
            return
        self._routed_times_ms = rows.times_ms[-_SAMPLED_TIMES:]
        if self._settings.input.interval:  # an assembled row has no message of its own
            rows = replace(rows, keys=None, tracing_headers=None)
        if self._options.shards > 1:
            partitions = rows.partitions % self._options.shards
        else:
            count = self._options.journal_partitions
            by_model = np.array([get_journal_partition(model, count) for model in rows.models])
            partitions = by_model[rows.model_codes]
        for partition, indices in group_indices(partitions):
            group = rows if isinstance(indices, slice) else rows.take(indices)
            for start, stop in find_slice_bounds(input_slice.output_bytes[indices]):
                is_whole = stop - start == len(group)
                yield partition, group if is_whole else group.take(slice(start, stop))
