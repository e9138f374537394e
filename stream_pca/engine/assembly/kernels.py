"""Compiled loops that add readings to open intervals and close them, one reading at a time.

`tables` is (counters, models, clocks, features, intervals, cells, feature_slots). The caller
reserves capacity in them. `output` is (rows, values).
"""

from typing import Any, cast

import numba
import numpy as np

from stream_pca.engine.assembly import layout
from stream_pca.engine.assembly.layout import MAX_TAGS_PER_MODEL, UNSET_MS
from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel, types

# A time that is this many intervals beyond the lateness ahead of a clock is a jump. The clock
# follows only after _MIN_JUMP_MESSAGES consecutive messages and two readings for each tag.
_JUMP_INTERVALS = 10
_MIN_JUMP_MESSAGES = 8

_from_dtype: Any = cast(Any, numba).from_dtype
_INTEGERS, _FLOATS = types.int64[::1], types.float64[::1]
_CONFIG = _from_dtype(layout.CONFIG)[::1]
_FEATURES, _SLOTS = _from_dtype(layout.FEATURE)[::1], types.int32[::1]
_TABLES = types.Tuple(
    [
        *(_from_dtype(dtype)[::1] for dtype in (layout.COUNTERS, layout.MODEL)),
        _from_dtype(layout.CLOCK)[:, ::1],
        _FEATURES,
        *(_from_dtype(dtype)[::1] for dtype in (layout.INTERVAL, layout.CELL)),
        _SLOTS,
    ]
)
_OUTPUT = types.Tuple([_from_dtype(layout.OUTPUT_ROW)[::1], _FLOATS])
_INPUT = types.Tuple(
    [_from_dtype(layout.INPUT_ROW)[::1], _FLOATS, _INTEGERS, _INTEGERS, types.int64]
)


@inlined_kernel
def _find_slot(features: Any, slots: Any, model_index: int, tag_hash: int) -> int:
    """Return the slot of the hash table that holds the feature, or else an empty slot."""
    slot: int = (tag_hash + model_index * 0x9E3779B1) & (len(slots) - 1)
    while slots[slot]:
        feature = features[slots[slot]]
        if feature.tag_hash == tag_hash and feature.model == model_index:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@entry_point((_FEATURES, _SLOTS))
def index_features(features: Any, slots: Any) -> None:
    for index in range(1, len(features)):
        slots[_find_slot(features, slots, features[index].model, features[index].tag_hash)] = index


@inlined_kernel
def _advance_clock(config: Any, model: Any, clock: Any, row: Any) -> None:
    clock.has_readings = True
    if row.time_ms <= clock.time_ms + config.lateness_ms + _JUMP_INTERVALS * config.interval_ms:
        clock.time_ms = max(clock.time_ms, row.time_ms)
        clock.jump_message_count = 0
        return
    if not clock.jump_message_count:
        clock.jump_min_ms = clock.jump_max_ms = row.time_ms
        clock.jump_reading_count, clock.jump_offset = 0, -1
    clock.jump_min_ms = min(clock.jump_min_ms, row.time_ms)
    clock.jump_max_ms = max(clock.jump_max_ms, row.time_ms)
    clock.jump_message_count += row.offset != clock.jump_offset
    clock.jump_reading_count += row.value_count
    clock.jump_offset = row.offset
    has_enough_readings = clock.jump_reading_count > 2 * model.feature_count
    if has_enough_readings and clock.jump_message_count >= _MIN_JUMP_MESSAGES:
        clock.time_ms, clock.jump_message_count = clock.jump_min_ms, 0


@inlined_kernel
def _find_interval(tables: Any, row: Any, clock: Any, index: int) -> int:
    """Return the model's last open interval whose index is at most `index`, or 0."""
    intervals, model = tables[4], tables[1][row.model]
    is_cursor_valid = clock.cursor and intervals[clock.cursor].model == row.model
    position: int = clock.cursor if is_cursor_valid else model.last_interval
    while position and intervals[position].index > index:
        position = intervals[position].previous
    while position and intervals[position].next:
        if intervals[intervals[position].next].index > index:
            break
        position = intervals[position].next
    return position


@kernel
def _open_interval(tables: Any, model_index: int, previous: int, index: int) -> int:
    counters, model, intervals = tables[0][0], tables[1][model_index], tables[4]
    position: int = counters.free_interval
    if position:
        counters.free_interval = intervals[position].next
    else:
        position = counters.interval_end
        counters.interval_end += 1
    interval = intervals[position]
    interval.index, interval.model, interval.previous = index, model_index, previous
    interval.time_ms, interval.first_cell, interval.last_cell = UNSET_MS, 0, 0
    if previous:
        interval.next = intervals[previous].next
        intervals[previous].next = position
    else:
        interval.next = model.first_interval
        model.first_interval = position
    if interval.next:
        intervals[interval.next].previous = position
    else:
        model.last_interval = position
    model.interval_count += 1
    counters.open_record_count += 1
    return position


@inlined_kernel
def _has_tag_capacity(tables: Any, row: Any, values: Any, tag_hashes: Any) -> bool:
    counters, model, features, slots = tables[0][0], tables[1][row.model], tables[3], tables[6]
    capacity = min(
        MAX_TAGS_PER_MODEL - model.feature_count, layout.MAX_FEATURES + 1 - counters.feature_end
    )
    if row.value_count > capacity:
        for column in range(row.value_count):
            tag_hash = tag_hashes[row.first_tag + column]
            if tag_hash and not np.isnan(values[row.first_value + column]):
                capacity -= not slots[_find_slot(features, slots, row.model, tag_hash)]
    return bool(capacity >= 0)


@inlined_kernel
def _add_value(
    config: Any, tables: Any, interval: Any, position: int, row: Any, value: Any
) -> None:
    """Add a reading of the feature at `position`. An infinite `value` has bad quality."""
    counters, feature, cells = tables[0][0], tables[3][position], tables[5]
    cell = cells[feature.cell]
    elapsed_ms = cell.time_ms - interval.index * config.interval_ms
    if cell.feature != position or not 0 <= elapsed_ms < config.interval_ms:
        feature.cell = counters.free_cell
        if feature.cell:
            counters.free_cell = cells[feature.cell].next
        else:
            feature.cell = counters.cell_end
            counters.cell_end += 1
        counters.open_record_count += 1
        if interval.first_cell:
            cells[interval.last_cell].next = feature.cell
        else:
            interval.first_cell = feature.cell
        interval.last_cell = feature.cell
        cell = cells[feature.cell]
        cell.feature, cell.next, cell.time_ms, cell.total, cell.count = position, 0, UNSET_MS, 0, 0
    if np.isfinite(value):
        cell.total += value
        cell.count += 1
    if (row.time_ms, row.partition) >= (cell.time_ms, cell.partition):
        cell.time_ms, cell.partition, cell.last_value = row.time_ms, row.partition, value


@inlined_kernel
def _add_row(config: Any, tables: Any, row: Any, batch: Any) -> int:
    counters, models, clocks, features, intervals, _, slots = tables
    _, values, tag_hashes, new_tags, first_new_feature = batch
    counts, model, clock = counters[0], models[row.model], clocks[row.model, row.partition]
    index = row.time_ms // config.interval_ms
    # A partition's own clock decides, so that the result does not depend on the fetch order.
    is_behind_clock = (index + 1) * config.interval_ms + config.lateness_ms <= clock.time_ms
    if is_behind_clock or index < model.first_open_index:
        model.late_count += 1
        model.last_late_ms = row.time_ms
        return layout.LATE
    if not _has_tag_capacity(tables, row, values, tag_hashes):
        return layout.TOO_MANY_TAGS
    model.late_count, model.has_new_readings = 0, True
    _advance_clock(config, model, clock, row)
    position = _find_interval(tables, row, clock, index)
    is_new = not position or intervals[position].index != index
    if counts.open_record_count >= config.max_open_records:
        return layout.TOO_MANY_INTERVALS
    if is_new:
        if model.interval_count >= config.max_intervals:
            return layout.TOO_MANY_INTERVALS
        position = _open_interval(tables, row.model, position, index)
    clock.cursor, interval = position, intervals[position]
    if (row.time_ms, row.partition) >= (interval.time_ms, interval.partition):
        interval.time_ms, interval.timestamp = row.time_ms, row.timestamp
        interval.partition, interval.offset = row.partition, row.offset
        interval.row_index = row.row_index
    for column in range(row.value_count):
        value, tag_hash = values[row.first_value + column], tag_hashes[row.first_tag + column]
        if np.isnan(value) or not tag_hash:
            continue
        slot = _find_slot(features, slots, row.model, tag_hash)
        if not slots[slot]:
            slots[slot] = counts.feature_end
            new_tags[counts.feature_end - first_new_feature] = row.first_tag + column
            feature = features[counts.feature_end]
            feature.tag_hash, feature.model, feature.next = tag_hash, row.model, model.first_feature
            feature.column, feature.cell, feature.held_index = -1, 0, UNSET_MS
            model.first_feature = counts.feature_end
            model.feature_count += 1
            counts.feature_end += 1
        _add_value(config, tables, interval, slots[slot], row, value)
    return layout.ACCEPTED


@inlined_kernel
def _aggregate_cells(tables: Any, model: Any, interval: Any) -> None:
    """Move the cells of `interval` into their features' accumulators."""
    counters, features, cells = tables[0][0], tables[3], tables[5]
    position = interval.first_cell
    while position:
        cell = cells[position]
        feature = features[cell.feature]
        if feature.column < 0:
            feature.column = model.column_count
            model.column_count += 1
        if feature.held_index != interval.index:
            feature.held_index, feature.time_ms = interval.index, UNSET_MS
            feature.total, feature.count = 0, 0
        feature.total += cell.total
        feature.count += cell.count
        if (cell.time_ms, cell.partition) >= (feature.time_ms, feature.partition):
            feature.time_ms, feature.partition = cell.time_ms, cell.partition
            feature.held_value = cell.last_value
        next_position = cell.next
        cell.feature, cell.next = 0, counters.free_cell
        counters.free_cell = position
        counters.open_record_count -= 1
        position = next_position


@kernel
def _close_first_interval(config: Any, tables: Any, model: Any, output: Any) -> None:
    counters, features, intervals = tables[0][0], tables[3], tables[4]
    interval = intervals[model.first_interval]
    _aggregate_cells(tables, model, interval)
    position = model.first_feature
    while position:
        feature = features[position]
        position = feature.next
        if feature.column < 0:
            continue
        age_ms = (interval.index - feature.held_index) * config.interval_ms
        if not np.isfinite(feature.held_value) or age_ms > config.max_age_ms:
            feature.held_value = np.nan
        elif config.is_mean and not age_ms:
            feature.held_value = feature.total / feature.count
        output[1][counters.output_value_count + feature.column] = feature.held_value
    if model.column_count:
        row = output[0][counters.output_row_count]
        row.time_ms, row.timestamp = interval.index * config.interval_ms, interval.timestamp
        row.partition, row.offset = interval.partition, interval.offset
        row.row_index, row.model = interval.row_index, interval.model
        row.column_count = model.column_count
        counters.output_row_count += 1
        counters.output_value_count += model.column_count
    position = model.first_interval
    model.first_open_index, model.first_interval = interval.index + 1, interval.next
    if interval.next:
        intervals[interval.next].previous = 0
    else:
        model.last_interval = 0
    interval.model, interval.next = -1, counters.free_interval
    counters.free_interval = position
    model.interval_count -= 1
    counters.open_record_count -= 1


@kernel
def _close_intervals(config: Any, tables: Any, model_index: int, output: Any) -> bool:
    """Close the model's complete intervals. Return False if `output` filled up first."""
    counters, model, clocks, intervals = tables[0][0], tables[1][model_index], tables[2], tables[4]
    watermark_ms, seen_watermark_ms, max_time_ms = -UNSET_MS, -UNSET_MS, UNSET_MS
    for partition in range(clocks.shape[1]):
        clock = clocks[model_index, partition]
        time_ms, max_time_ms = (
            max(clock.time_ms, clock.idle_floor_ms),
            max(max_time_ms, clock.time_ms),
        )
        watermark_ms = min(watermark_ms, time_ms)
        if clock.has_readings:
            seen_watermark_ms = min(seen_watermark_ms, time_ms)
    while model.first_interval:
        index = intervals[model.first_interval].index
        close_ms = (index + 1) * config.interval_ms + config.lateness_ms
        is_near_limit = (
            2 * counters.open_record_count >= config.max_open_records
            or model.interval_count >= config.max_intervals - 1
        )
        if is_near_limit:
            model.ignores_unseen_partitions = True
        limit_ms = seen_watermark_ms if model.ignores_unseen_partitions else watermark_ms
        if index >= model.forced_index and close_ms > (max_time_ms if is_near_limit else limit_ms):
            break
        if counters.output_row_count == len(output[0]):
            return False
        if counters.output_value_count + model.feature_count > len(output[1]):
            return False
        _close_first_interval(config, tables, model, output)
    return True


@entry_point((_CONFIG, _TABLES, _INPUT, types.int64, _OUTPUT))
def add_rows(configs: Any, tables: Any, batch: Any, start: int, output: Any) -> int:
    """Add the rows from `start`. Return their count, or where to resume once `output` is taken.

    `batch` is (rows, values, tag_hashes, new_tags, first_new_feature). `new_tags` receives the
    index into `tag_hashes` of each feature that this call creates.
    """
    config, rows, intervals = configs[0], batch[0], tables[4]
    for position in range(start, len(rows)):
        row = rows[position]
        if row.model < 0:
            row.status = layout.TOO_MANY_MODELS
            continue
        if row.status < 0:  # it is already added if only the closing is being resumed
            row.status = _add_row(config, tables, row, batch)
        first_interval = tables[1][row.model].first_interval
        close_ms = (intervals[first_interval].index + 1) * config.interval_ms + config.lateness_ms
        may_close = first_interval and close_ms <= tables[2][row.model, row.partition].time_ms
        if may_close and not _close_intervals(config, tables, row.model, output):
            return position
    return len(rows)


@entry_point((_CONFIG, _TABLES, types.int64, _OUTPUT))
def close_models(configs: Any, tables: Any, start: int, output: Any) -> int:
    """Close the intervals of the models from `start`. Return as `add_rows` does."""
    for model_index in range(start, len(tables[1])):
        if not _close_intervals(configs[0], tables, model_index, output):
            return model_index
    return len(tables[1])
