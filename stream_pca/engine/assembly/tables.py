"""The assembler's tables: their growth, compaction and stored form."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.assembly import kernels, layout
from stream_pca.engine.assembly.layout import UNSET_MS
from stream_pca.engine.storage.versions import check_format_version

type Records = NDArray[np.void]

_FORMAT_VERSION = 1
_CLOCK_TIMES = ("time_ms", "idle_floor_ms", "sampled_time_ms", "sampled_model_ms")


class _StoredTables(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    model_names: list[str]
    tag_names: list[str]
    sample_times_ms: list[int]
    latest_ms: int
    columns: dict[str, dict[str, bytes]]  # by table and field


def encode_records(records: Records) -> dict[str, bytes]:
    """Store by field name, so that the stored form does not depend on the memory layout."""
    return {name: records[name].tobytes() for name in records.dtype.names or ()}


def decode_records(columns: dict[str, bytes], dtype: np.dtype[np.void]) -> Records:
    arrays = {name: np.frombuffer(columns[name], dtype[name]) for name in dtype.names or ()}
    records = np.zeros(len(next(iter(arrays.values()))), dtype)
    for name, array in arrays.items():
        records[name] = array
    return records


def reserve_records(records: Records, count: int) -> Records:
    """Return `records`, or a copy that is padded with zeros to at least `count` records."""
    if count <= len(records):
        return records
    grown = np.zeros(max(count, len(records) * 3 // 2), records.dtype)
    grown[: len(records)] = records
    return grown


class AssemblyTables:
    def __init__(self) -> None:
        self.model_indices: dict[str, int] = {}
        self.tag_names = [""]  # by feature
        self.latest_ms = 0  # the greatest worker time in the journal
        self.sample_times_ms: list[int] = []  # by input partition: `latest_ms` at its last sample
        self.counters = np.zeros(1, layout.COUNTERS)
        self.models = np.zeros(0, layout.MODEL)
        self.clocks = np.zeros((0, 0), layout.CLOCK)
        self.features = np.zeros(1, layout.FEATURE)
        self.intervals = np.zeros(1, layout.INTERVAL)
        self.cells = np.zeros(1, layout.CELL)
        self._reset_allocation()

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """The form in which kernels take the tables."""
        linked_tables = self.features, self.intervals, self.cells
        return self.counters, self.models, self.clocks, *linked_tables, self._feature_slots

    def get_counter(self, name: str) -> int:
        return int(self.counters[name][0])

    def resize_clocks(self, partition_count: int) -> None:
        """Add the records of new entries of `model_indices` and of new input partitions."""
        old_count, old_partition_count = self.clocks.shape
        shape = len(self.model_indices), max(partition_count, old_partition_count)
        if shape == self.clocks.shape:
            return
        clocks, models = np.zeros(shape, layout.CLOCK), np.zeros(shape[0], layout.MODEL)
        for name in _CLOCK_TIMES:
            clocks[name] = UNSET_MS
        models["first_open_index"] = models["forced_index"] = UNSET_MS
        clocks[:old_count, :old_partition_count], models[:old_count] = self.clocks, self.models
        self.clocks, self.models = clocks, models
        self.sample_times_ms += [0] * (shape[1] - old_partition_count)

    def reserve(self, row_count: int, value_count: int) -> None:
        """Make room for `row_count` more intervals and `value_count` more cells and features."""
        self.intervals = reserve_records(
            self.intervals, self.get_counter("interval_end") + row_count
        )
        self.cells = reserve_records(self.cells, self.get_counter("cell_end") + value_count)
        self.features = reserve_records(self.features, len(self.tag_names) + value_count)
        if len(self._feature_slots) < 2 * len(self.features):
            self._index_features()

    def compact(self, is_retained: NDArray[np.bool_] | None = None) -> None:
        """Drop the free records, and the models that are not retained and have no open interval."""
        is_retained = np.ones(len(self.models), bool) if is_retained is None else is_retained
        is_retained = is_retained | (self.models["interval_count"] > 0)
        features = self.features[: len(self.tag_names)]
        intervals = self.intervals[: self.get_counter("interval_end")]
        cells = self.cells[: self.get_counter("cell_end")]
        is_live_feature = np.concatenate([[True], is_retained[features["model"][1:]]])
        self.features, feature_map = _select_records(features, is_live_feature)
        self.intervals, interval_map = _select_records(intervals, intervals["model"] >= 0)
        self.cells, cell_map = _select_records(cells, cells["feature"] > 0)
        self.models, self.clocks = self.models[is_retained], self.clocks[is_retained]
        model_map = np.cumsum(is_retained) - 1
        for records, index_map, names in (
            (self.models, interval_map, ("first_interval", "last_interval")),
            (self.models, feature_map, ("first_feature",)),
            (self.clocks, interval_map, ("cursor",)),
            (self.features[1:], model_map, ("model",)),
            (self.features, feature_map, ("next",)),
            (self.features, cell_map, ("cell",)),
            (self.intervals[1:], model_map, ("model",)),
            (self.intervals, interval_map, ("previous", "next")),
            (self.intervals, cell_map, ("first_cell", "last_cell")),
            (self.cells, feature_map, ("feature",)),
            (self.cells, cell_map, ("next",)),
        ):
            for name in names:
                records[name] = index_map[records[name]]
        self.tag_names = np.array(self.tag_names, object)[is_live_feature].tolist()
        self._set_model_names(np.array(list(self.model_indices), object)[is_retained].tolist())
        self._reset_allocation()

    def serialize(self) -> bytes:
        self.compact()
        names = "models", "clocks", "features", "intervals", "cells"
        stored = _StoredTables(
            _FORMAT_VERSION,
            list(self.model_indices),
            self.tag_names,
            self.sample_times_ms,
            self.latest_ms,
            {name: encode_records(getattr(self, name)) for name in names},
        )
        return msgspec.msgpack.encode(stored)

    def restore(self, state: bytes) -> None:
        stored = msgspec.msgpack.decode(state, type=_StoredTables)
        check_format_version("the open intervals", stored.version, _FORMAT_VERSION)
        self._set_model_names(stored.model_names)
        self.tag_names, self.sample_times_ms = stored.tag_names, stored.sample_times_ms
        self.latest_ms = stored.latest_ms
        self.models = decode_records(stored.columns["models"], layout.MODEL)
        clocks = decode_records(stored.columns["clocks"], layout.CLOCK)
        self.clocks = clocks.reshape(len(self.models), len(self.sample_times_ms))
        self.features = decode_records(stored.columns["features"], layout.FEATURE)
        self.intervals = decode_records(stored.columns["intervals"], layout.INTERVAL)
        self.cells = decode_records(stored.columns["cells"], layout.CELL)
        self._reset_allocation()

    def _set_model_names(self, names: list[str]) -> None:
        self.model_indices = {name: index for index, name in enumerate(names)}

    def _reset_allocation(self) -> None:
        """Set the counters for tables that have no free records."""
        counters = self.counters = np.zeros(1, layout.COUNTERS)
        counters["feature_end"], counters["interval_end"] = len(self.features), len(self.intervals)
        counters["cell_end"] = len(self.cells)
        counters["open_record_count"] = len(self.intervals) + len(self.cells) - 2
        self._index_features()

    def _index_features(self) -> None:
        self._feature_slots = np.zeros(2 << len(self.features).bit_length(), np.int32)
        kernels.index_features(self.features[: len(self.tag_names)], self._feature_slots)


def _select_records(records: Records, is_live: NDArray[np.bool_]) -> tuple[Records, NDArray[Any]]:
    """Return the null record and the live ones, and each record's new index, or else 0."""
    is_live[0] = True
    return records[is_live], np.where(is_live, np.cumsum(is_live) - 1, 0)
