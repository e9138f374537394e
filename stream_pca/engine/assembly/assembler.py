"""Builds one row for each model and interval of event time from readings."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.assembly_options import UNSELECTED_TAG
from stream_pca.decoding.options import InputOptions
from stream_pca.engine.assembly import idleness, kernels, layout, mode_tag
from stream_pca.engine.assembly.layout import UNSET_MS
from stream_pca.engine.assembly.tables import AssemblyTables, Records
from stream_pca.engine.storage.journal import Admission, InputProgress
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.model.inputs.missing_values import expand_missing_markers
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import FeatureSchema
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import RecordCollector, RejectedRow
from stream_pca.records.row_batch import RowBatch

_MAX_OUTPUT_ROWS, _MAX_OUTPUT_VALUES = 2**14, 2**19  # in one RowBatch
_MAX_INPUT_VALUES = 2**16  # in one kernel call, for each of which the tables reserve records
_REJECTIONS = {
    layout.LATE: (
        "late",
        "the interval of event time {time}Z has closed: check the source's clock, or use a "
        "greater --lateness or --idle-timeout",
    ),
    layout.TOO_MANY_TAGS: (
        "too-wide",
        f"a new tag exceeds the limit of {layout.MAX_TAGS_PER_MODEL:,} for a model or "
        f"{layout.MAX_FEATURES:,} for a journal partition: use --fields or --model-by",
    ),
    layout.TOO_MANY_INTERVALS: (
        "too-many-intervals",
        "event time {time}Z exceeds the limits on open intervals: check the source's clock, or "
        "use a smaller --lateness or a greater --interval",
    ),
    layout.TOO_MANY_MODELS: (
        "too-many-models",
        "the journal partition already assembles rows for --max-models models",
    ),
}


def get_tag_names(schema: FeatureSchema) -> tuple[str, ...]:
    """Unnamed values get names that sort in their order."""
    return tuple(f"x{index:04}" for index in range(schema)) if isinstance(schema, int) else schema


@lru_cache(maxsize=2**17)
def _hash_tags(schema: FeatureSchema) -> bytes:
    """Return an int64 for each tag. The kernels skip a value whose hash is 0."""
    names = get_tag_names(schema)
    return b"".join(
        bytes(8)
        if name == UNSELECTED_TAG
        else hashlib.blake2b(name.encode(), digest_size=8).digest()
        for name in names
    )


class RowAssembler:
    """A `RowStage`. Each value of an input row is a reading of the feature that its schema names.

    NaN is no reading. An infinite value, or one in `missing`, makes its feature missing.
    """

    def __init__(
        self,
        options: InputOptions,
        missing: tuple[float, ...] = (),
        max_intervals: int = layout.MAX_INTERVALS_PER_MODEL,
        max_open_records: int = layout.MAX_OPEN_RECORDS,
    ) -> None:
        self._options, self._missing = options, expand_missing_markers(missing)
        max_age_ms = -UNSET_MS if options.max_age_ms is None else options.max_age_ms
        durations = options.interval_ms, options.lateness_ms, max_age_ms
        limits = max_intervals, max_open_records
        self._config = np.array([(*durations, options.aggregate == "mean", *limits)], layout.CONFIG)
        self._tables = AssemblyTables()
        self._output = np.empty(_MAX_OUTPUT_ROWS, layout.OUTPUT_ROW), np.empty(_MAX_OUTPUT_VALUES)
        # By model index and column count: the sorted tags, and the column of each.
        self._layouts: dict[tuple[int, int], tuple[tuple[str, ...], NDArray[np.intp]]] = {}

    @property
    def pending_count(self) -> int:
        return int(self._tables.models["interval_count"].sum())

    def process_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector
    ) -> Iterator[RowBatch]:
        tables = self._tables
        tables.latest_ms = max(tables.latest_ms, admission.now_ms)
        if tag := self._options.mode_tag:
            rows = mode_tag.reject_text_modes(rows, tag, out)
            if not len(rows):
                return
        hashes = list(map(_hash_tags, rows.schemas))
        tag_hashes = np.frombuffer(bytearray().join(hashes), "<i8")
        tag_counts = np.fromiter(map(len, hashes), np.int64) // 8
        inputs = self._build_inputs(rows, tag_counts, admission)
        tables.resize_clocks(max(admission.partition_count, int(rows.partitions.max()) + 1))
        values = np.where(rows.values == np.float64(NON_NUMERIC), np.nan, rows.values.astype(float))
        if self._missing:
            values[np.isin(values, self._missing)] = np.inf
        step = _MAX_INPUT_VALUES // int(tag_counts.max()) + 1
        for start in range(0, len(inputs), step):
            yield from self._add_inputs(inputs[start : start + step], values, tag_hashes, rows)
        yield from self._take_output()
        for index in np.flatnonzero(inputs["status"]).tolist():
            error_code, message = _REJECTIONS[int(inputs["status"][index])]
            message = message.format(time=np.datetime64(int(rows.times_ms[index]), "ms"))
            row_id = rows.get_row_id(index)
            out.rejected_rows.append(
                RejectedRow(*row_id, error_code, message, rows.to_record(index))
            )

    def handle_progress(
        self, report: InputProgress, watermark_ms: int | None
    ) -> Iterator[RowBatch]:
        tables, options, now_ms = self._tables, self._options, report.admission.now_ms
        tables.latest_ms = max(tables.latest_ms, now_ms)
        tables.resize_clocks(report.partition_count)
        idleness.mark_active_models(tables)
        idleness.advance_idle_partition(tables, options, report.partition, now_ms)
        if watermark_ms is not None:
            idleness.advance_idle_models(tables, options, watermark_ms)
        yield from self._close_models()
        idleness.restart_corrected_clocks(tables, options)
        if watermark_ms is not None and report.expire_after_ms is not None:
            is_retained = tables.models["last_active_ms"] >= watermark_ms - report.expire_after_ms
            if not (is_retained | (tables.models["interval_count"] > 0)).all():
                tables.compact(is_retained)
                self._layouts.clear()

    def finish(self, *, flush: bool) -> Iterator[RowBatch]:
        models, options = self._tables.models, self._options
        time_ms = self._tables.clocks["time_ms"].max(axis=1, initial=UNSET_MS)
        complete_indices = (time_ms - options.lateness_ms) // options.interval_ms
        models["forced_index"] = -UNSET_MS if flush else complete_indices
        yield from self._close_models()
        models["forced_index"] = UNSET_MS

    def serialize_state(self) -> bytes:
        return self._tables.serialize()

    def restore_state(self, state: bytes) -> None:
        self._tables.restore(state)
        self._layouts.clear()

    def _build_inputs(
        self, rows: RowBatch, tag_counts: NDArray[np.int64], admission: Admission
    ) -> Records:
        inputs = np.empty(len(rows), layout.INPUT_ROW)
        inputs["time_ms"], inputs["timestamp"] = rows.times_ms, rows.timestamps
        inputs["partition"], inputs["offset"] = rows.partitions, rows.offsets
        inputs["row_index"], inputs["status"] = rows.row_indices, -1
        inputs["value_count"] = value_counts = tag_counts[rows.schema_codes]
        inputs["first_value"] = np.cumsum(value_counts) - value_counts
        inputs["first_tag"] = (np.cumsum(tag_counts) - tag_counts)[rows.schema_codes]
        inputs["model"] = register_models(self._tables.model_indices, rows, admission.max_models)
        return inputs

    def _add_inputs(
        self,
        inputs: Records,
        values: NDArray[np.float64],
        tag_hashes: NDArray[np.int64],
        rows: RowBatch,
    ) -> Iterator[RowBatch]:
        tables, position = self._tables, 0
        value_count = int(inputs["value_count"].sum())
        tables.reserve(len(inputs), value_count)
        new_tags = np.empty(value_count, np.int64)
        while position < len(inputs):
            batch = inputs, values, tag_hashes, new_tags, len(tables.tag_names)
            position = kernels.add_rows(self._config, tables.arrays, batch, position, self._output)
            if new_count := tables.get_counter("feature_end") - len(tables.tag_names):
                names = list(chain.from_iterable(map(get_tag_names, rows.schemas)))
                tables.tag_names += map(names.__getitem__, new_tags[:new_count].tolist())
            if position < len(inputs):
                yield from self._take_output()

    def _close_models(self) -> Iterator[RowBatch]:
        tables, position = self._tables, 0
        while position < len(tables.models):
            position = kernels.close_models(self._config, tables.arrays, position, self._output)
            yield from self._take_output()

    def _take_output(self) -> Iterator[RowBatch]:
        """Yield the closed intervals, with their columns sorted by tag."""
        tables = self._tables
        rows = self._output[0][: tables.get_counter("output_row_count")]
        tables.counters["output_row_count"] = tables.counters["output_value_count"] = 0
        if not len(rows):
            return
        counts = rows["column_count"].astype(np.int64)
        keys, layout_codes = np.unique(
            counts + (rows["model"].astype(np.int64) << 32), return_inverse=True
        )
        layouts = [self._get_layout(key >> 32, key & 0xFFFFFFFF) for key in keys.tolist()]
        code_by_schema: dict[FeatureSchema, int] = {}
        schema_codes = [code_by_schema.setdefault(tags, len(code_by_schema)) for tags, _ in layouts]
        columns = np.concatenate([columns for _, columns in layouts])
        layout_counts, starts = keys & 0xFFFFFFFF, np.cumsum(counts) - counts
        shifts = (np.cumsum(layout_counts) - layout_counts)[layout_codes] - starts
        indices = columns[np.arange(counts.sum()) + shifts.repeat(counts)] + starts.repeat(counts)
        model_indices, model_codes = np.unique(rows["model"], return_inverse=True)
        models = list(map(list(tables.model_indices).__getitem__, model_indices.tolist()))
        record_keys = [None if model == DEFAULT_MODEL else model.encode() for model in models]
        batch = RowBatch(
            rows["partition"].copy(),
            rows["offset"].copy(),
            rows["row_index"].copy(),
            rows["timestamp"].copy(),
            rows["time_ms"].copy(),
            np.array(schema_codes, np.int32)[layout_codes],
            list(code_by_schema),
            model_codes.astype(np.int32),
            models,
            self._output[1][indices],
            ByteColumn.from_items(record_keys).take(model_codes) if any(record_keys) else None,
            None,
            None,
        )
        if tag := self._options.mode_tag:
            batch = mode_tag.move_mode_to_fields(batch, tag)
        if len(batch):
            yield batch

    def _get_layout(self, model: int, count: int) -> tuple[tuple[str, ...], NDArray[np.intp]]:
        if (model, count) not in self._layouts:
            tables, column_by_tag = self._tables, {}
            next_features, columns = tables.features["next"], tables.features["column"]
            feature = int(tables.models["first_feature"][model])
            while feature:
                if 0 <= columns[feature] < count:
                    column_by_tag[tables.tag_names[feature]] = columns[feature]
                feature = int(next_features[feature])
            if len(self._layouts) > 2 * len(tables.models):  # most have an outdated column count
                self._layouts.clear()
            tags = tuple(sorted(column_by_tag))
            self._layouts[model, count] = tags, np.array([column_by_tag[t] for t in tags], np.intp)
        return self._layouts[model, count]


def register_models(
    model_indices: dict[str, int], rows: RowBatch, max_models: int
) -> NDArray[np.int32]:
    """Add new models in order of arrival. Return each row's model index, or -1 past the limit."""
    if not all(map(model_indices.__contains__, rows.models)):
        codes, first_indices = np.unique(rows.model_codes, return_index=True)
        for code in codes[np.argsort(first_indices)].tolist():
            if len(model_indices) < max_models:
                model_indices.setdefault(rows.models[code], len(model_indices))
    return np.array([model_indices.get(name, -1) for name in rows.models], np.int32)[
        rows.model_codes
    ]
