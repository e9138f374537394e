"""Advances the assembler's clocks by progress reports, so that quiet input delays no row forever.

Times named `now_ms` are on the workers' clocks. They come from the journal.
"""

import numpy as np

from stream_pca.decoding.assembly_options import AssemblyOptions
from stream_pca.engine.assembly.layout import UNSET_MS
from stream_pca.engine.assembly.tables import AssemblyTables
from stream_pca.engine.progress import ARRIVAL_SKEW_MS

# An event time this close to the worker's clock needs no confirmation by further messages.
_CLOCK_TOLERANCE_MS = 60_000
# A model whose clock is this far in the future restarts it after so many consecutive late readings.
_FUTURE_CLOCK_MS, _MIN_LATE_READINGS = 3_600_000, 8


def mark_active_models(tables: AssemblyTables) -> None:
    models = tables.models
    is_active = models["has_new_readings"]
    models["first_active_ms"][is_active & (models["first_active_ms"] == 0)] = tables.latest_ms
    models["last_active_ms"][is_active] = tables.latest_ms
    models["has_new_readings"] = False


def advance_idle_partition(
    tables: AssemblyTables, options: AssemblyOptions, partition: int, now_ms: int
) -> None:
    """Stop waiting for `partition`, which has no backlog, where it is quiet since its sample."""
    if now_ms < tables.sample_times_ms[partition] + ARRIVAL_SKEW_MS:
        return
    clocks = tables.clocks[:, partition]
    # The first readings of a new model may still be on their way to other partitions.
    is_quiet = now_ms >= tables.models["first_active_ms"] + options.idle_timeout_ms
    is_quiet &= clocks["time_ms"] == clocks["sampled_time_ms"]
    clocks["idle_floor_ms"][is_quiet] = clocks["sampled_model_ms"][is_quiet]
    clocks["sampled_time_ms"] = clocks["time_ms"]
    clocks["sampled_model_ms"] = tables.clocks["time_ms"].max(axis=1)
    tables.sample_times_ms[partition] = tables.latest_ms


def advance_idle_models(tables: AssemblyTables, options: AssemblyOptions, now_ms: int) -> None:
    """Let the event time of each model that has stopped follow the workers' clocks.

    Every record that the input held at `now_ms` has been applied.
    """
    models, clocks = tables.models, tables.clocks
    idle_ms = now_ms - models["last_active_ms"] - options.idle_timeout_ms
    is_idle = idle_ms >= 0
    jump_ms = clocks["jump_max_ms"]
    is_plausible = (jump_ms <= now_ms + _CLOCK_TOLERANCE_MS) & (
        is_idle[:, None] | (jump_ms >= now_ms - _CLOCK_TOLERANCE_MS)
    )
    has_no_clock = clocks["time_ms"].max(axis=1) == UNSET_MS
    is_plausible |= (is_idle & has_no_clock)[:, None]
    is_confirmed = is_plausible & (clocks["jump_message_count"] > 0)
    clocks["time_ms"][is_confirmed] = jump_ms[is_confirmed]
    clocks["jump_message_count"][is_confirmed] = 0
    time_ms = clocks["time_ms"].max(axis=1)
    forced_indices = (time_ms + idle_ms - options.lateness_ms) // options.interval_ms
    models["forced_index"] = np.where(is_idle, forced_indices, UNSET_MS)
    if tables.latest_ms - now_ms <= options.idle_timeout_ms:
        models["ignores_unseen_partitions"] = False
    is_corrected = (time_ms > now_ms + _FUTURE_CLOCK_MS) & (
        models["late_count"] >= _MIN_LATE_READINGS
    )
    is_corrected &= np.abs(models["last_late_ms"] - now_ms) <= _CLOCK_TOLERANCE_MS
    models["forced_index"][is_corrected] = -UNSET_MS


def restart_corrected_clocks(tables: AssemblyTables, options: AssemblyOptions) -> None:
    """Call after the intervals that `advance_idle_models` forced have closed."""
    models = tables.models
    is_corrected = models["forced_index"] == -UNSET_MS
    models["forced_index"] = UNSET_MS
    if not is_corrected.any():
        return
    late_indices = models["last_late_ms"][is_corrected] // options.interval_ms
    models["first_open_index"][is_corrected], models["late_count"][is_corrected] = (
        late_indices + 1,
        0,
    )
    for name in ("time_ms", "idle_floor_ms", "sampled_time_ms", "sampled_model_ms"):
        tables.clocks[name][is_corrected] = UNSET_MS
    features = tables.features[1 : len(tables.tag_names)]
    is_stale = is_corrected[features["model"]]
    features["held_value"][is_stale], features["held_index"][is_stale] = np.nan, 0
