"""Models as records of the components topic. Publishing never changes a model."""

from itertools import islice
from typing import Any

import orjson

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.recent_variance import compute_variance_kept, count_recent_rows
from stream_pca.model.history import NO_TIME
from stream_pca.model.projection import Projection
from stream_pca.records import chunking
from stream_pca.records.record_batch import RecordCollector

JSON_BYTES_PER_FLOAT = 25  # an upper bound, including the comma
_MAX_EXCLUDED_FIELDS = 256


class ComponentsWriter:
    """Writes one partition's components messages, and tombstones chunks that become obsolete."""

    def __init__(self, partition: int, unit_length: bool) -> None:
        self._partition, self._unit_length = partition, unit_length
        self._chunk_counts: dict[str, int] = {}
        self._has_unknown_history = False

    def forget_chunk_counts(self) -> None:
        """Assume from now on that an earlier process may have published any model in chunks."""
        self._chunk_counts.clear()
        self._has_unknown_history = True

    def write_latest(
        self, name: str, entry: ModelEntry, projection: Projection | None, out: RecordCollector
    ) -> None:
        """Write the entry's current `projection`, or a tombstone if it has no rows yet."""
        key = name.encode()
        if projection is None:
            self.write_tombstone(name, entry, out)
            self._chunk_counts[name] = 0
            return
        status: dict[str, Any] = {
            "frozen": entry.model is None or entry.model.frozen,
            "alarm": entry.is_in_alarm,
            "pinned": _get_pinned_status(entry),
        }
        if excluded_fields := _get_excluded_fields(entry):
            status["excluded_fields"] = excluded_fields
        if warnings := entry.watcher.baseline_warnings:
            status["baseline_warnings"] = warnings
        # The covariance would dominate the size of a message that is sent this often.
        records = _encode_components(
            key, self._annotate(projection.drop_imputation(), entry), name, entry.version, status
        )
        out.add_keyed("components", self._partition, records)
        self._delete_chunks(name, entry, len(records) - 1, out)
        self._chunk_counts[name] = len(records) - 1

    def write_pinned(self, name: str, entry: ModelEntry, out: RecordCollector) -> None:
        """Write the pinned version under its own key, which is never overwritten."""
        projection, version = entry.scorer.snapshot(), entry.pinned_version
        assert projection is not None
        key = chunking.build_pinned_key(name, version)
        records = _encode_components(
            key, self._annotate(projection, entry), name, version, {"frozen": True}
        )
        out.add_keyed("components", self._partition, records)

    def write_history(self, name: str, entry: ModelEntry, out: RecordCollector) -> None:
        """Write the learning model under a key of its event time, unless it is warming up."""
        projection = entry.model.snapshot() if entry.model else None
        if projection is None or projection.n_observations <= len(projection.components):
            return
        key = chunking.build_history_prefix(name) + b"%d" % entry.time_ms
        projection = self._annotate(projection.drop_imputation(), entry)
        records = _encode_components(key, projection, name, entry.version, {"frozen": True})
        out.add_keyed("components", self._partition, records)

    def _annotate(self, projection: Projection, entry: ModelEntry) -> Projection:
        has_time = entry.model is not None and entry.time_ms != NO_TIME
        time = entry.time_ms if has_time else projection.time
        return projection.replace(unit_length=self._unit_length, time=time)

    def write_tombstone(self, name: str, entry: ModelEntry, out: RecordCollector) -> None:
        out.add_keyed("components", self._partition, [(name.encode(), None)])
        self._delete_chunks(name, entry, 0, out)

    def _delete_chunks(
        self, name: str, entry: ModelEntry, first_index: int, out: RecordCollector
    ) -> None:
        chunk_count = self._chunk_counts.pop(name, None)
        if chunk_count is None:
            chunk_count = _estimate_max_chunks(entry) if self._has_unknown_history else 0
        indices = range(first_index, chunk_count)
        tombstones = [(chunking.build_chunk_key(name.encode(), index), None) for index in indices]
        out.add_keyed("components", self._partition, tombstones)


def _estimate_max_chunks(entry: ModelEntry) -> int:
    """Return an upper bound: a message has fewer floats than its model holds in memory."""
    names_bytes = len(orjson.dumps([entry.schema, _get_excluded_fields(entry)]))
    floats_bytes = entry.estimate_peak_model_bytes() // 8 * JSON_BYTES_PER_FLOAT
    return chunking.count_max_chunks(floats_bytes + 2 * names_bytes)


def _get_excluded_fields(entry: ModelEntry) -> dict[str, str]:
    if entry.selection is None or isinstance(entry.schema, int):
        return {}
    features = set(entry.schema)
    items = (item for item in entry.selection.excluded.items() if item[0] not in features)
    return dict(islice(items, _MAX_EXCLUDED_FIELDS))


def _get_pinned_status(entry: ModelEntry) -> dict[str, Any] | None:
    pinned = entry.pinned_model.snapshot() if entry.pinned_model else None
    if pinned is None:
        return None
    variance_lost = None
    current = entry.model and entry.model.snapshot()
    if entry.model and current and not (current.embedding or pinned.embedding):
        covariance = None if current.is_low_rank else entry.model.get_covariance()
        variance_lost = pinned.compute_variance_loss(current, covariance)
    status = {"version": entry.pinned_version, "variance_lost": variance_lost}
    if (kept := compute_variance_kept(entry.recent_rows)) is None:
        return status
    # A long history dilutes the loss on all rows, so the loss on recent rows can replace it.
    kept_at_pin = float(pinned.explained_variance_ratio.sum())
    return status | {
        "variance_lost": max(variance_lost or 0.0, kept_at_pin - kept),
        "variance_kept_at_pin": kept_at_pin,
        "variance_kept": kept,
        "recent_rows": count_recent_rows(entry.recent_rows),
    }


def _encode_components(
    key: bytes, projection: Projection, name: str, version: int, status: dict[str, Any]
) -> list[tuple[bytes, bytes]]:
    message = {**projection.to_dict(), "model": name, "version": version, **status}
    payload = orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
    return chunking.split_message(key, payload, name, version)
