"""The covariance backend's state as one flat float64 array: a header, then regions.

One array keeps a call from Python cheap. The header holds every size, so a stored state stays valid
when the rules that chose the sizes change. Field and region names are the keys of the stored state.
Their order is not stored, and a field or region that an older state lacks is zero.
"""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

F64 = NDArray[np.float64]

LANES = 8

# Bits of the row loop's `mode`.
SCORE = 1
LEARN = 2
TRACK = 4  # update the per-row basis
PROJECTED = 8  # the output row already holds the row's coordinates
COUNT_RUNS = 16  # count runs of outlier flags for the caller
RESIDUALS = 32  # write the residuals to the last n_features columns of the output row
WEIGHTED = 64  # without SCORE: the output row's only column holds the row's sample weight
CLASSIFY = 128  # stop once the row's status is known

# Bits of `pending`: events that Python must handle before the row loop resumes.
RUN_COMPLETE = 1
RESYNC_DUE = 2
PHASE_BOUNDARY = 4
NEEDS_PRECISION = 8
TIME_JUMPED = 16
FEATURES_STARTED = 32

# A feature has ended once it is missing from this many consecutive rows.
ENDED_GAP_ROWS = 30

# An eigenvalue below this fraction of the largest is rounding noise.
EIGENVALUE_RTOL = 1e-12
# A variance that has decayed below this value is about to underflow.
MIN_VARIANCE = 1e-290

SIZES = (
    "n_features",
    "n_tracked",  # components plus oversampling
    "n_extra",  # directions appended between applications of `pending_rotation`; 0 disables it
    "scatter_rows",  # n_features, or 0 in a fixed model
    "block_rows",  # rows per SYRK call; 0 adds each row immediately
    "window",
    "warmup_rows",
    "buffer_rows",  # rows per eigen-update if more than 1, else 0
    "stable_rows",
)
SETTINGS = ("center", "standardize", "whiten", "only_baseline", "sign_anchor")
COUNTERS = (
    "n_learned",
    "n_scores",  # 0 during warm-up
    "n_extended",  # rows of `basis` in use
    "n_blocked",
    "n_buffered",
    "n_unobserved",  # features that have had no value yet, or none since they left the model
    "n_starting",  # features that are learned but not yet scored
    "has_gaps",  # an observed feature was missing from the last row
    "tracks_subspace",  # rows update the span of the basis, but do not rotate it within that span
    "is_anchored",  # the signs of the basis already reflect `sign_anchor`
    "frozen",
    "has_limits",
    "keeps_scatter",
    "updates_per_row",  # 0 if only resynchronization changes the basis
    "can_defer",  # nothing before the next resynchronization depends on the per-row basis
    "has_stable_rotation",
    "warmed_up",
    "last_resync",
    "next_resync",
    "next_phase_boundary",
    "precision_until",
    "resync_requested",
    "has_pending_time_jump",
    "n_on_time",
    "n_very_late",
)
REALS = (
    "weight",
    "weight_squares",
    "weight_pairs",  # weight² - weight_squares, accumulated without cancellation
    "row_weight",  # the weight of a new row; it grows, so that old rows need no rescaling
    "weight_growth",
    "half_life_ms",
    "clock_ms",
    "pending_jump_ms",
    "trace",  # of the scatter matrix that the per-row basis tracks
    "divisor",  # converts that scatter matrix to a covariance
    "t2_limit",
    "spe_limit",
    "t2_bound",
    "spe_bound",
    "bounded_fraction",
    "scale_tolerance",
    "resync_tokens",  # token bucket for unscheduled resynchronizations; one token per row
    "resync_cost",
    "max_resync_tokens",
    "fold_weight",
    "fold_squares",
    "fold_decay",
    "unfiltered_weight",  # learned before learn="normal" began to exclude outliers
    "baseline_size",
    "holdout_spe_inflation",
    "t2_undercoverage",
    "t2_excess",  # the fraction by which heavy tails extend a limit's distance from the mean
    "spe_excess",
    "inflation_exponent",
    "stationary_shift",  # expected squared relative change of the variances per row; 0 is off
    "resync_total",
    "resync_weight",
    "resync_residual",
    "residual_concentration",  # of the untracked eigenvalues: sum of squares over squared sum
)
_NOT_STORED = ("n_sentinels", "only_normal", "pending")


def pad_to_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def get_region_lengths(h: Any) -> tuple[dict[str, int], dict[str, int]]:
    """Return the lengths of the stored regions and of the scratch regions.

    Stored regions that depend on `n_tracked` come last, which `resize_basis` relies on.
    """
    d, m = h.n_features, h.n_tracked
    span = m + h.n_extra + 1
    lanes = pad_to_lanes(m + 1)
    stored = {
        "origin": d,
        "mean": d,  # relative to the origin, so that a large offset loses no precision
        "squares": d,  # the scatter's diagonal, always current
        "resync_variance": d,
        "inverse_scale": d,
        "is_observed": d,
        "awaited_values": d,  # 0 if the feature is scored, else 1 + the values it still needs
        "gap_rows": d,  # consecutive rows without a value
        "gap_row_weight": d,  # `row_weight` when the gap began; -1 once the feature has expired
        "pending_jump_row": d if h.half_life_ms else 0,
        "imputed_squares": d if h.window else 0,
        "last_imputed": d if h.window else 0,
        "scatter": h.scatter_rows * d,
        "block": h.block_rows * d,
        "ring": h.window * d,
        "warmup": h.warmup_rows * (d + 1),
        "buffered_rows": h.buffer_rows * d,
        "stable_rotation": h.stable_rows**2,
        "values": m,
        "basis": span * d,
        "pending_rotation": (m + 1) * span if h.n_extra else 0,
        "resync_basis": m * d if h.scatter_rows else 0,
    }
    scratch = {
        "row": d,
        "sentinels": h.n_sentinels,
        "z": d,
        "work": d,
        "missing_indices": d,
        "extended": span,
        "poles": max(span, lanes),
        "coordinates": lanes,
        "weights": lanes,
        "secular": 4 * (lanes + 1),
        "rotation": (m + 1) * lanes,
        "product": max(m * pad_to_lanes(d), 2 * h.stable_rows**2),
    }
    return stored, scratch


_STORED, _SCRATCH = get_region_lengths(
    SimpleNamespace(half_life_ms=0, n_sentinels=0, **dict.fromkeys(SIZES, 0))
)
_INTEGERS = (*SIZES, *SETTINGS, *COUNTERS, *_NOT_STORED, *_STORED, *_SCRATCH)


class Header(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in _INTEGERS] + [
        (name, ctypes.c_double) for name in REALS
    ]


HEADER_LENGTH = ctypes.sizeof(Header) // 8


def compute_offsets(h: Header) -> int:
    """Set the header's region offsets from its sizes, and return the array length."""
    end = pad_to_lanes(HEADER_LENGTH)
    for regions in get_region_lengths(h):
        for name, length in regions.items():
            setattr(h, name, end)
            end += pad_to_lanes(length)
    return end


class WindowSegment(NamedTuple):
    """The moments of consecutive rows of a window."""

    n_rows: int
    origin: F64
    offset: F64  # of the mean from `origin`
    scatter: F64


class LateStarts(NamedTuple):
    """The cohorts of features that started late, oldest first. It is replaced, never modified."""

    cohorts: NDArray[np.int64]  # per feature: 1 + the index of its cohort, or 0 if not late
    start_rows: tuple[int, ...]
    centre: F64
    # Per cohort: the weighted sum of outer products of [1, row - centre] before its start row.
    # Empty with a window, which has the rows themselves.
    prefix_sums: tuple[F64, ...]


class StateBuffer:
    """The flat array, with Python views of its header `h` and its regions."""

    __slots__ = ("array", "h", "late_starts", "window_segments")

    def __init__(self, header: Header, prefix: F64 | None = None) -> None:
        # Align regions to cache lines, or each load of eight lanes would span two lines.
        buffer = np.zeros(compute_offsets(header) + LANES - 1)
        padding = -(buffer.__array_interface__["data"][0] // 8) % LANES
        self.array = buffer[padding : len(buffer) - (LANES - 1) + padding]
        if prefix is not None:
            self.array[: len(prefix)] = prefix
        self.array[:HEADER_LENGTH] = np.frombuffer(memoryview(header))
        self.h = Header.from_buffer(self.array.data)
        self.window_segments: dict[tuple[int, int], WindowSegment] = {}  # cache
        self.late_starts: LateStarts | None = None

    def get_stored_prefix(self) -> F64:
        """Return a view of the header and the stored regions, without the scratch regions."""
        return self.array[: self.h.row]

    def get_vector(self, offset: int, length: int | None = None) -> F64:
        return self.array[offset : offset + (self.h.n_features if length is None else length)]

    def get_matrix(self, offset: int, rows: int, columns: int | None = None) -> F64:
        columns = self.h.n_features if columns is None else columns
        return self.array[offset : offset + rows * columns].reshape(rows, columns)

    def get_sentinels(self) -> F64:
        return self.get_vector(self.h.sentinels, self.h.n_sentinels)

    def get_components(self) -> F64:
        """Return the per-row basis, including the oversampling directions."""
        h = self.h
        basis = self.get_matrix(h.basis, h.n_extended)
        if not h.n_extra:
            return basis
        return (
            self.get_matrix(h.pending_rotation, h.n_tracked, h.n_tracked + h.n_extra + 1)[
                :, : len(basis)
            ]
            @ basis
        )

    def resize_basis(self, n_tracked: int, n_extra: int) -> None:
        """Reallocate for another number of tracked directions, keeping all but the basis."""
        header = Header.from_buffer_copy(self.h)
        header.n_tracked, header.n_extra = n_tracked, n_extra
        resized = StateBuffer(header, self.array[: self.h.values])
        resized.get_sentinels()[:] = self.get_sentinels()
        self.array, self.h = resized.array, resized.h
