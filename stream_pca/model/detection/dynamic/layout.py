"""A residual chart's state as one flat float64 array: a header, then regions.

Field and region names are the keys of the stored state.
"""

import ctypes
from functools import lru_cache

from stream_pca.model.kernels.layout import LANES, pad_to_lanes

EWMA_WEIGHT = 0.15  # of the newest row, in the smoothed log statistic
BIAS_WEIGHT = 0.03  # of the newest row, in the smoothed residual vector
DRIFT_ROWS = 150  # the excess of bad over good rows that raises `drift`
ABSORB_ROWS = 300  # the length of a `fault` after which the adaptive predictor learns its rows
HISTORY_ROWS = 32
ONSET_ROWS = 12  # rows after an alarm's start in its saved history
N_BINS = 128
BLOCK_ROWS = 4  # rows per update of `moments`

# Lags multiply the cost by nine, and wide rows are seldom time series.
MAX_LAGGED_FEATURES = 128
MAX_FEATURES = 512

# Values of `learning`.
LEARN_NONE, LEARN_NORMAL, LEARN_ALL = range(3)

# Rows of the region `alarms`, and the bits of `pending` that report their transitions.
FAULT_INDEX, DRIFT_INDEX, STUCK_INDEX, MISSING_INDEX = range(4)
# Further bits of `pending`.
REVIEW_SHIFT = 4  # 1 << (REVIEW_SHIFT + index): rank a raised alarm's features again
ABSORB_DUE = 64
REFIT_DUE = 128
FAULT_ROWS_OBSOLETE = 256

# Columns of `alarms`.
RAISED, COUNT, START_ROW, START_MS, N_OUTLIERS, TOP_FEATURE = range(6)
ALARM_LENGTH = 6

# Rows of `stuck_runs` and `missing_runs`, which have one column per feature.
RUN_LENGTH, RUN_START_MS, RUN_LIMIT, RUN_FLAG = range(4)

STORED_INTEGERS = (
    "has_limit",  # until it is set, RUN_LIMIT holds each feature's longest run
    "n_rows",
    "n_consecutive",  # rows since the last break in the sequence
    "n_unobserved",  # features whose `origin` is NaN
    "has_constants",  # whether any of `constant_flags` is set
    "n_fault_rows",  # rows in `fault_moments`
    "n_blocked",  # rows in `block`, which `moments` does not have yet
    "rows_until_refit",
)
STORED_REALS = (
    "adaptive_level", "adaptive_median", "adaptive_spread", "recent_median", "recent_spread",
    "baseline_level", "baseline_median", "baseline_spread",
    "histogram_center", "histogram_scale", "max_weight",
)  # fmt: skip
_SIZES = ("n_features", "n_lags", "stride")
_SETTINGS = ("learning", "raise_after", "clear_after", "pending")
_LIMITS = ("n_spreads", "min_spread", "baseline_limit", "drift_clear_limit", "bias_limit")


def get_lag_count(n_features: int) -> int:
    return 2 if n_features <= MAX_LAGGED_FEATURES else 0


def get_width(n_features: int) -> int:
    """Return the length of a lagged row: [x(t), x(t-1), ..., 1], measured from `origin`."""
    return n_features * (get_lag_count(n_features) + 1) + 1


def get_stride(n_features: int) -> int:
    return pad_to_lanes(get_width(n_features))


def get_triangle_offset(row: int) -> int:
    """Return the start of a row of a packed triangle, whose rows are padded to whole lanes."""
    group = row // LANES
    return LANES * (group + 1) * (LANES * group // 2 + row % LANES)


@lru_cache(maxsize=16)
def get_region_shapes(d: int) -> dict[str, tuple[int, ...]]:
    stride = get_stride(d)
    width = get_width(d)
    return {
        "origin": (d,),
        "lagged_row": (stride,),
        "residual": (d,),
        "bias": (d,),
        "last_values": (d,),
        "stuck_runs": (4, d),
        "missing_runs": (4, d),
        "alarms": (4, ALARM_LENGTH),
        "histogram": (N_BINS,),
        "recent_histogram": (N_BINS,),
        "missing_weights": (d,),
        # Each maps a lagged row to its whitened residual.
        "adaptive_weights": (d, stride),
        "baseline_weights": (d, stride),
        # Lower triangles of the sums of outer products of lagged rows, packed by rows.
        "moments": (get_triangle_offset(width),),
        "block": (BLOCK_ROWS, stride),
        "fault_moments": (get_triangle_offset(width),),
        # Ring buffers of rows, each followed by its time.
        "history": (HISTORY_ROWS, d + 1),
        "onset_histories": (2, HISTORY_ROWS, d + 1),
        # For attribution: the mean, the inverse scale, then the inverse correlation matrix.
        "adaptive_marginal": (d + 2, d),
        "baseline_marginal": (d + 2, d),
        "reported_causes": (2, d),
        "resolutions": (d,),  # the rounding that the predictors allow for
        "constant_flags": (2, d),  # for the adaptive predictor, then for the baseline's
        "masked_row": (d,),  # the latest row that had stuck values, with NaN for them
    }


class ChartHeader(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in (*_SIZES, *_SETTINGS, *STORED_INTEGERS, *get_region_shapes(1))
    ] + [(name, ctypes.c_double) for name in (*_LIMITS, *STORED_REALS)]
