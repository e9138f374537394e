"""Merges the input partitions that feed each model by event time.

A model's order is that of repeatedly taking the oldest head row, with ties going to the lowest
partition. It does not depend on how the partitions were fetched, and each keeps its own order.
"""

from collections.abc import Iterator
from itertools import compress

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.assembly import merge_kernels
from stream_pca.engine.assembly.assembler import register_models
from stream_pca.engine.assembly.concatenation import concatenate_row_batches
from stream_pca.engine.assembly.merge_kernels import COUNTERS, NODE, QUEUE
from stream_pca.engine.assembly.tables import decode_records, encode_records, reserve_records
from stream_pca.engine.input_slices import find_slice_bounds
from stream_pca.engine.progress import ARRIVAL_SKEW_MS
from stream_pca.engine.storage import journal
from stream_pca.engine.storage.journal import Admission, InputProgress
from stream_pca.engine.storage.versions import check_format_version
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch, count_row_values, group_indices

# Beyond it, a journal partition releases a model's oldest row without waiting for the others.
MAX_PENDING_BYTES = 64 * 2**20
_ROW_OVERHEAD_BYTES = 128
_MIN_COMPACTED_NODES = 2**14
_FORMAT_VERSION = 1


class _StoredMerger(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    model_names: list[str]
    first_active_ms: list[int]
    read_through_ms: list[int]
    queues: dict[str, bytes]
    nodes: dict[str, bytes]
    rows: list[bytes]  # journal records


class PartitionMerger:
    """A `RowStage`. Node i + 1 describes row i of the concatenation of `_batches`."""

    def __init__(self, idle_timeout_ms: int, max_bytes: int = MAX_PENDING_BYTES) -> None:
        self._idle_timeout_ms = idle_timeout_ms
        self._model_indices: dict[str, int] = {}
        self._first_active_ms = np.zeros(0, np.int64)  # by model; 0 before its first report
        self._read_through_ms = np.zeros(0, np.int64)  # by input partition
        self._counters = np.array([(0, 0, max_bytes, 0)], COUNTERS)
        self._queues, self._nodes = np.zeros((0, 0), QUEUE), np.zeros(1, NODE)
        self._batches: list[RowBatch] = []
        self._batch_starts = [1]  # each batch's first node, and the end of the last

    @property
    def pending_count(self) -> int:
        return int(self._counters["pending_count"][0])

    def process_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector
    ) -> Iterator[RowBatch]:
        partition_count = max(admission.partition_count, int(rows.partitions.max()) + 1)
        if partition_count == 1 and not self.pending_count:
            yield rows
            return
        models = register_models(self._model_indices, rows, admission.max_models)
        self._resize_queues(partition_count)
        start, stop = self._batch_starts[-1], self._batch_starts[-1] + len(rows)
        self._nodes = reserve_records(self._nodes, stop)
        nodes = self._nodes[start:stop]
        nodes["time_ms"], nodes["release_ms"] = rows.times_ms, admission.now_ms + ARRIVAL_SKEW_MS
        nodes["model"], nodes["partition"], nodes["n_bytes"] = (
            models,
            rows.partitions,
            _measure_rows(rows),
        )
        self._batches.append(rows)
        self._batch_starts.append(stop)
        released = np.empty(self.pending_count + len(rows), np.int64)
        merge_kernels.add_nodes(self._get_tables(self._read_through_ms), start, stop, released)
        yield from self._take_released(released)

    def handle_progress(
        self, report: InputProgress, watermark_ms: int | None
    ) -> Iterator[RowBatch]:
        self._resize_queues(report.partition_count)
        now_ms = self._read_through_ms[report.partition] = report.admission.now_ms
        self._first_active_ms[self._first_active_ms == 0] = now_ms
        # A model that has had no row from this partition by now lives in other partitions.
        queues = self._queues[:, report.partition]
        is_established = now_ms >= self._first_active_ms + self._idle_timeout_ms
        queues["is_awaited"][is_established] = queues["has_rows"][is_established]
        yield from self._release_models(self._read_through_ms)
        if report.expire_after_ms and len(self._model_indices) >= report.admission.max_models:
            self._remove_empty_models()

    def finish(self, *, flush: bool) -> Iterator[RowBatch]:
        yield from self._release_models(np.full_like(self._read_through_ms, 2**62))

    def serialize_state(self) -> bytes:
        self._compact()
        admission = Admission(0, 0, 0)
        stored = _StoredMerger(
            _FORMAT_VERSION,
            list(self._model_indices),
            self._first_active_ms.tolist(),
            self._read_through_ms.tolist(),
            encode_records(self._queues),
            encode_records(self._nodes),
            [value for rows in self._batches for value in journal.encode_rows(rows, admission)],
        )
        return msgspec.msgpack.encode(stored)

    def restore_state(self, state: bytes) -> None:
        stored = msgspec.msgpack.decode(state, type=_StoredMerger)
        check_format_version("the rows that await merging", stored.version, _FORMAT_VERSION)
        self._model_indices = {name: index for index, name in enumerate(stored.model_names)}
        self._first_active_ms = np.array(stored.first_active_ms, np.int64)
        self._read_through_ms = np.array(stored.read_through_ms, np.int64)
        shape = len(stored.model_names), len(stored.read_through_ms)
        self._queues = decode_records(stored.queues, QUEUE).reshape(shape)
        self._nodes = decode_records(stored.nodes, NODE)
        messages = [journal.decode_record(value, {}) for value in stored.rows]
        self._set_batches([journal.decode_rows(m) for m in messages if isinstance(m, journal.Rows)])
        self._counters["pending_count"] = len(self._nodes) - 1
        self._counters["pending_bytes"] = self._nodes["n_bytes"].sum()

    def _get_tables(self, read_through_ms: NDArray[np.int64]) -> tuple[np.ndarray, ...]:
        return self._counters, self._queues, self._nodes, read_through_ms

    def _resize_queues(self, partition_count: int) -> None:
        old_count, old_partition_count = self._queues.shape
        shape = len(self._model_indices), max(partition_count, old_partition_count)
        if shape != self._queues.shape:
            queues = np.zeros(shape, QUEUE)
            queues["is_awaited"] = True
            queues[:old_count, :old_partition_count] = self._queues
            self._queues = queues
            self._first_active_ms = np.pad(self._first_active_ms, (0, shape[0] - old_count))
            self._read_through_ms = np.pad(
                self._read_through_ms, (0, shape[1] - old_partition_count)
            )

    def _remove_empty_models(self) -> None:
        """Make room for the models that replace expired ones."""
        self._compact()
        has_rows = self._queues["head"].any(axis=1)
        self._nodes["model"][1:] = (np.cumsum(has_rows) - 1)[self._nodes["model"][1:]]
        self._queues, self._first_active_ms = (
            self._queues[has_rows],
            self._first_active_ms[has_rows],
        )
        names = compress(self._model_indices, has_rows)
        self._model_indices = {name: index for index, name in enumerate(names)}

    def _release_models(self, read_through_ms: NDArray[np.int64]) -> Iterator[RowBatch]:
        released = np.empty(self.pending_count, np.int64)
        merge_kernels.release_models(self._get_tables(read_through_ms), released)
        yield from self._take_released(released)

    def _take_released(self, released: NDArray[np.int64]) -> Iterator[RowBatch]:
        positions = released[: self._counters["released_count"][0]]
        self._counters["released_count"] = 0
        if not len(positions):
            return
        for start, stop in find_slice_bounds(self._nodes["n_bytes"][positions]):
            yield self._gather_rows(positions[start:stop])
        if self._batch_starts[-1] > 2 * self.pending_count + _MIN_COMPACTED_NODES * bool(
            self.pending_count
        ):
            self._compact()

    def _gather_rows(self, positions: NDArray[np.int64]) -> RowBatch:
        batch_indices = np.searchsorted(self._batch_starts, positions, "right") - 1
        parts = [
            self._batches[index].take(positions[members] - self._batch_starts[index])
            for index, members in group_indices(batch_indices)
        ]
        if len(parts) == 1:
            return parts[0]
        return concatenate_row_batches(parts).take(batch_indices.argsort(kind="stable").argsort())

    def _compact(self) -> None:
        """Drop the released nodes and their rows."""
        nodes = self._nodes[: self._batch_starts[-1]]
        is_pending = ~nodes["is_released"]
        positions = np.flatnonzero(is_pending)[1:]
        self._set_batches([self._gather_rows(positions)] if len(positions) else [])
        new_positions = np.where(is_pending, np.cumsum(is_pending) - 1, 0)
        self._nodes = nodes[is_pending]
        for records, name in (
            (self._nodes, "next"),
            (self._queues, "head"),
            (self._queues, "tail"),
        ):
            records[name] = new_positions[records[name]]

    def _set_batches(self, batches: list[RowBatch]) -> None:
        self._batches = batches
        self._batch_starts = np.cumsum([1, *map(len, batches)]).tolist()


def _measure_rows(rows: RowBatch) -> NDArray[np.int64]:
    sizes = _ROW_OVERHEAD_BYTES + 8 * count_row_values(rows.schema_codes, rows.schemas)
    headers = rows.tracing_headers.encoded if rows.tracing_headers else None
    for column in filter(None, [rows.keys, headers, rows.passthrough_fields]):
        sizes += column.sizes
    return sizes
