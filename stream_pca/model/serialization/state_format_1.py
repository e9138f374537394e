"""Migration of model state format 1, which release 0.1.0 wrote. This layout must never change.

Its array `core` is raw memory: a header of 108 words padded to 112, then regions that are each
padded to 8 words. The header has no names; those below are the names in format 2.
"""

import struct
from typing import Any

from stream_pca.model.serialization.named_state import (
    Arrays,
    NamedState,
    create_state_error,
    reject_unknown_names,
)

_SIZES = (
    "n_features", "n_tracked", "n_extra", "n_sentinels", "scatter_rows", "block_rows", "window",
    "warmup_rows", "buffer_rows", "stable_rows",
)  # fmt: skip
_INTEGERS = (
    *_SIZES,
    "center", "standardize", "whiten", "only_normal", "only_baseline", "sign_anchor", "alarm_run",
    "n_learned", "n_scores", "n_extended", "n_blocked", "n_buffered", "n_unobserved", "pending",
    "frozen", "has_limits", "keeps_scatter", "updates_per_row", "can_defer", "has_stable_rotation",
    "warmed_up", "last_resync", "next_resync", "next_phase_boundary", "precision_until",
    "resync_requested", "raised", "outlier_run", "normal_run", "n_outliers",
    "has_pending_time_jump", "n_on_time", "n_very_late",
)  # fmt: skip
_REALS = (
    "weight", "weight_squares", "weight_pairs", "row_weight", "weight_growth", "half_life_ms",
    "clock_ms", "pending_jump_ms", "trace", "divisor", "t2_limit", "spe_limit", "t2_bound",
    "spe_bound", "bounded_fraction", "scale_tolerance", "resync_tokens", "resync_cost",
    "max_resync_tokens", "fold_weight", "fold_squares", "fold_decay", "unfiltered_weight",
    "baseline_size", "holdout_spe_inflation", "t2_undercoverage", "inflation_exponent",
    "stationary_shift", "resync_total", "resync_weight", "resync_residual",
)  # fmt: skip
# 43 integers, 34 region offsets that the sizes imply, and 31 reals.
_HEADER = struct.Struct("<43q272x31d")
_HEADER_WORDS, _ALIGNMENT = 112, 8
_DROPPED_SCALARS = ("n_sentinels", "only_normal", "alarm_run", "pending")  # derived from options
_ALARM_SCALARS = ("raised", "outlier_run", "normal_run", "n_outliers")
_ALARM_ARRAYS = ("contributions", "last_outlier")
_PROJECTION_PREFIX = "projection."


def _get_region_lengths(header: dict[str, Any]) -> dict[str, int]:
    d, m, window = header["n_features"], header["n_tracked"], header["window"]
    span = m + header["n_extra"] + 1
    return {
        "origin": d,
        "mean": d,
        "squares": d,
        "resync_variance": d,
        "inverse_scale": d,
        "is_observed": d,
        "new_feature_moments": 3 * d,
        "contributions": d,
        "last_outlier": d,
        "pending_jump_row": d if header["half_life_ms"] else 0,
        "imputed_squares": d if window else 0,
        "last_imputed": d if window else 0,
        "scatter": header["scatter_rows"] * d,
        "block": header["block_rows"] * d,
        "ring": window * d,
        "warmup": header["warmup_rows"] * (d + 1),
        "buffered_rows": header["buffer_rows"] * d,
        "stable_rotation": header["stable_rows"] ** 2,
        "values": m,
        "basis": span * d,
        "pending_rotation": (m + 1) * span if header["n_extra"] else 0,
        "resync_basis": m * d if header["scatter_rows"] else 0,
    }


# The scalars and regions that a migrated `covariance` section has.
COVARIANCE_NAMES = frozenset(
    [*_INTEGERS, *_REALS, *_get_region_lengths(dict.fromkeys(_INTEGERS + _REALS, 0))]
).difference(_DROPPED_SCALARS, _ALARM_SCALARS, _ALARM_ARRAYS)


def _split_core(arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    core = NamedState({}, arrays).get_array("core", (None,))
    if len(core) < _HEADER_WORDS:
        raise create_state_error("the length of array core", f">= {_HEADER_WORDS}", len(core))
    header = dict(zip(_INTEGERS + _REALS, _HEADER.unpack_from(core.data), strict=True))
    for name in _SIZES:
        if header[name] < 0:
            raise create_state_error(f"field {name}", ">= 0", header[name])
    regions, offset = {}, _HEADER_WORDS
    for name, length in _get_region_lengths(header).items():
        if length:
            regions[name] = core[offset : offset + length]
        offset += -(-length // _ALIGNMENT) * _ALIGNMENT
    if offset != len(core):
        raise create_state_error("the length of array core", str(offset), len(core))
    return header, regions


def _pop_items(source: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: source.pop(name) for name in names if name in source}


def migrate(arrays: Arrays) -> dict[str, NamedState]:
    """Convert the arrays of a format 1 state to the sections of format 2."""
    header, regions = _split_core(arrays)
    remaining = {name: array for name, array in arrays.items() if name != "core"}
    _pop_items(header, *_DROPPED_SCALARS)
    alarm = NamedState(_pop_items(header, *_ALARM_SCALARS), _pop_items(regions, *_ALARM_ARRAYS))
    regions |= _pop_items(remaining, "folds", "baseline_basis", "precision")
    sections = {"covariance": NamedState(header, regions), "alarm.fault": alarm}
    if preprocessing := _pop_items(remaining, "history", "kernel_weights"):
        sections["preprocessing"] = NamedState({}, preprocessing)
    if names := [name for name in remaining if name.startswith(_PROJECTION_PREFIX)]:
        projection = {name.removeprefix(_PROJECTION_PREFIX): remaining.pop(name) for name in names}
        sections["projection"] = NamedState({}, projection)
    reject_unknown_names("array", remaining)
    return sections
