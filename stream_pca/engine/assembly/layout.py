"""The record types of the assembler's state. Field names are the stored keys.

Records refer to each other by index. Index 0 of each linked table is the null reference.
"""

import numpy as np

UNSET_MS = -(2**62)  # an event time that precedes all others

MAX_TAGS_PER_MODEL = 4096
MAX_FEATURES = 2**20  # of all models in a journal partition
MAX_INTERVALS_PER_MODEL = 250_000
# Open intervals and their cells, in a journal partition. Above half of it, a model no longer waits
# for other input partitions.
MAX_OPEN_RECORDS = 2**21

# The status of a row of readings.
ACCEPTED, LATE, TOO_MANY_TAGS, TOO_MANY_INTERVALS, TOO_MANY_MODELS = range(5)


def build_record_type(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


CONFIG = build_record_type(
    interval_ms="<i8",
    lateness_ms="<i8",
    max_age_ms="<i8",
    is_mean="<i8",
    max_intervals="<i8",
    max_open_records="<i8",
)

# The allocation state of the tables. `*_end` is the first index that was never used.
COUNTERS = build_record_type(
    feature_end="<i8",
    interval_end="<i8",
    cell_end="<i8",
    free_interval="<i8",
    free_cell="<i8",
    open_record_count="<i8",
    output_row_count="<i8",
    output_value_count="<i8",
)

MODEL = build_record_type(
    first_open_index="<i8",  # every earlier interval is closed
    forced_index="<i8",  # intervals before it close regardless of the partitions' clocks
    first_active_ms="<i8",  # worker time of the first progress report after its first reading
    last_active_ms="<i8",  # the same for its last reading
    last_late_ms="<i8",  # event time
    late_count="<i8",  # of consecutive late readings
    first_interval="<i4",
    last_interval="<i4",
    interval_count="<i4",
    first_feature="<i4",
    feature_count="<i4",
    column_count="<i4",  # features that were in a closed interval
    has_new_readings="?",
    ignores_unseen_partitions="?",
)

# The event-time progress of one model in one input partition.
CLOCK = build_record_type(
    time_ms="<i8",  # the greatest confirmed event time
    idle_floor_ms="<i8",  # the partition was read to its end after the model reached this time
    sampled_time_ms="<i8",  # `time_ms`, and
    sampled_model_ms="<i8",  # the model's greatest `time_ms`, at the partition's last sample
    jump_min_ms="<i8",  # the range of the unconfirmed run of times far ahead of `time_ms`
    jump_max_ms="<i8",
    jump_offset="<i8",
    jump_message_count="<i4",
    jump_reading_count="<i4",
    cursor="<i4",  # the interval of the last reading, where the next search starts
    has_readings="?",
)

FEATURE = build_record_type(
    tag_hash="<i8",
    held_value="<f8",
    held_index="<i8",  # the interval that set `held_value`
    # Accumulators for the interval that is being closed.
    time_ms="<i8",
    total="<f8",
    count="<i4",
    partition="<i4",
    model="<i4",
    next="<i4",
    column="<i4",  # in the model's rows; -1 until the feature is in a closed interval
    cell="<i4",  # of its last reading
)

# An open interval, in its model's doubly linked list, which is sorted by `index`.
INTERVAL = build_record_type(
    index="<i8",  # its start, divided by the interval length
    # Its last reading.
    time_ms="<i8",
    timestamp="<i8",
    offset="<i8",
    partition="<i4",
    row_index="<i4",
    model="<i4",  # -1 if the record is free
    previous="<i4",
    next="<i4",
    first_cell="<i4",
    last_cell="<i4",
)

# The aggregate of consecutive readings of one feature in one interval.
CELL = build_record_type(
    time_ms="<i8",
    last_value="<f8",
    total="<f8",
    count="<i4",
    partition="<i4",
    feature="<i4",  # 0 if the record is free
    next="<i4",
)

INPUT_ROW = build_record_type(
    time_ms="<i8",
    timestamp="<i8",
    offset="<i8",
    first_value="<i8",
    first_tag="<i8",
    value_count="<i4",
    partition="<i4",
    row_index="<i4",
    model="<i4",  # -1 if the model is not admitted
    status="<i4",
)

OUTPUT_ROW = build_record_type(
    time_ms="<i8",
    timestamp="<i8",
    offset="<i8",
    partition="<i4",
    row_index="<i4",
    model="<i4",
    column_count="<i4",
)
