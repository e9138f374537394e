"""The backend's state as named values, validated on restore because kernels check no bounds."""

from operator import attrgetter

import numpy as np

from stream_pca.model.backends.covariance.calibration import get_fold_length
from stream_pca.model.backends.covariance.imputation import get_precision_length
from stream_pca.model.backends.covariance.initial_state import allocate_state
from stream_pca.model.backends.covariance.orientation import flip_components
from stream_pca.model.backends.covariance.row_driver import RowDriver
from stream_pca.model.backends.covariance.tail_calibration import TailSample
from stream_pca.model.kernels import layout
from stream_pca.model.kernels.layout import Header, LateStarts, get_region_lengths
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64
from stream_pca.model.serialization import state_format_1
from stream_pca.model.serialization.named_state import NamedState, create_state_error

_INTEGERS = (*layout.SIZES, *layout.SETTINGS, *layout.COUNTERS)
_SCALARS = (*_INTEGERS, *layout.REALS)
_SCALAR_TYPES = dict.fromkeys(_INTEGERS, int) | dict.fromkeys(layout.REALS, float)
_NON_NEGATIVE = [name for name in layout.REALS if name not in ("clock_ms", "pending_jump_ms")]
_LATE_ARRAYS = ("late_cohorts", "late_start_rows", "late_centre", "late_prefix_sums")
# Format 1's `new_feature_moments` is ignored: its features start with their next value.
_OPTIONAL_ARRAYS = (
    "folds",
    "baseline_basis",
    "precision",
    "fixed_covariance",
    "tail_sample",
    "new_feature_moments",
    *_LATE_ARRAYS,
)
# Every state has the values of format 1. Any value added since is zero if it is absent.
_REQUIRED = state_format_1.COVARIANCE_NAMES
_get_scalars = attrgetter(*_SCALARS)


def get_named_state(driver: RowDriver) -> NamedState:
    driver.apply_deferred_rows()
    h, array, baseline = driver.state.h, driver.state.array, driver.baseline
    arrays = {}
    for name, length in get_region_lengths(h)[0].items():
        if length:
            offset = getattr(h, name)
            arrays[name] = array[offset : offset + length]
    if baseline.folds:
        arrays["folds"] = np.array(baseline.folds)
    if baseline.basis is not None:
        arrays["baseline_basis"] = baseline.basis
    if driver.tail_sample:
        arrays["tail_sample"] = driver.tail_sample.get_rows()
    if driver.fixed_covariance is not None:
        arrays["fixed_covariance"] = driver.fixed_covariance
    if late := driver.state.late_starts:
        for name, values in zip(_LATE_ARRAYS, late, strict=True):
            if (matrix := np.asarray(values, np.float64)).size:
                arrays[name] = matrix.reshape(len(matrix), -1)
    if h.scatter_rows and h.n_learned < h.precision_until:
        d = h.n_features
        arrays["precision"] = driver.precision[: d * d + d].reshape(d + 1, d)
    return NamedState(dict(zip(_SCALARS, _get_scalars(h), strict=True)), arrays)


def restore_driver(options: ModelOptions, n_features: int, stored: NamedState) -> RowDriver:
    """Raise InvalidInputError if `stored` is inconsistent, before any large allocation."""
    h = Header(**stored.get_scalars(_SCALAR_TYPES, _REQUIRED))
    _validate_header(h, options, n_features)
    lengths = get_region_lengths(h)[0]
    stored.reject_unknown_arrays(lengths.keys() | _OPTIONAL_ARRAYS)
    regions = {
        name: stored.get_array(name, (length,))
        for name, length in lengths.items()
        if name in stored.arrays or (length and name in _REQUIRED)
    }
    state = allocate_state(h, options)
    for name, values in regions.items():
        state.get_vector(getattr(h, name), len(values))[:] = values
    state.late_starts = _restore_late_starts(stored, h)
    if h.sign_anchor >= 0 and h.n_scores and not h.is_anchored:
        # Format 1 applied the anchor to each output instead. This keeps the present signs.
        flip_components(state, state.get_components()[:, h.sign_anchor] < 0)
        state.h.is_anchored = 1
    driver = RowDriver(options, state)
    if (folds := _copy_matrix(stored, "folds", None, get_fold_length(n_features))) is not None:
        driver.baseline.folds = list(folds)
    driver.fixed_covariance = _copy_matrix(stored, "fixed_covariance", n_features, n_features)
    if "tail_sample" in stored.arrays:
        driver.tail_sample = TailSample(TailSample.get_capacity(options, n_features), n_features)
        driver.tail_sample.add_rows(stored.get_array("tail_sample", (None, n_features)))
    driver.baseline.basis = _copy_matrix(stored, "baseline_basis", None, n_features)
    if (precision := _copy_matrix(stored, "precision", n_features + 1, n_features)) is None:
        state.h.precision_until = 0
    else:
        driver.precision = np.zeros(get_precision_length(n_features))
        driver.precision[: precision.size] = precision.ravel()
    return driver


def _restore_late_starts(stored: NamedState, h: Header) -> LateStarts | None:
    d = h.n_features
    if (start_rows := _copy_matrix(stored, "late_start_rows", None, 1)) is None:
        return None
    cohorts, centre = (stored.get_array(name, (d, 1))[:, 0] for name in _LATE_ARRAYS[::2])
    for name, values, maximum in (
        ("late_cohorts", cohorts, len(start_rows)),
        ("late_start_rows", start_rows, h.n_learned),
    ):
        if not (is_valid := (values >= 0) & (values <= maximum)).all():
            invalid_value = values[~is_valid][0].item()
            raise create_state_error(f"array {name}", f"in [0, {maximum}]", invalid_value)
    prefix_sums: tuple[F64, ...] = ()
    if not h.window:
        sums = stored.get_array("late_prefix_sums", (len(start_rows), (d + 1) ** 2))
        prefix_sums = tuple(sums.reshape(-1, d + 1, d + 1).copy())
    rows = tuple(int(row) for row in start_rows[:, 0])
    return LateStarts(cohorts.astype(np.int64), rows, centre.copy(), prefix_sums)


def _copy_matrix(stored: NamedState, name: str, n_rows: int | None, n_columns: int) -> F64 | None:
    if name not in stored.arrays:
        return None
    matrix = stored.get_array(name, (n_rows, n_columns))
    if not len(matrix):
        raise create_state_error(f"array {name}", "non-empty", matrix.shape)
    if not (is_finite := np.isfinite(matrix)).all():
        raise create_state_error(f"array {name}", "finite", matrix[~is_finite][0].item())
    return matrix.copy()


def _validate_header(h: Header, options: ModelOptions, n_features: int) -> None:
    def require(name: str, is_valid: object, expected: str) -> None:
        if not is_valid:
            raise create_state_error(f"field {name}", expected, getattr(h, name))

    def require_range(name: str, minimum: float, maximum: float) -> None:
        if not minimum <= getattr(h, name) <= maximum:
            require(name, False, f"in [{minimum}, {maximum}]")

    def require_choice(name: str, *choices: float) -> None:
        if getattr(h, name) not in choices:
            require(name, False, " or ".join(map(str, dict.fromkeys(choices))))

    for name in layout.SIZES:
        require_range(name, 0, 2**31 - 1)
    for name in _NON_NEGATIVE:
        require_range(name, 0, np.inf)
    m, is_fixed = h.n_tracked, not h.scatter_rows
    require_choice("n_features", n_features)
    require_choice("scatter_rows", 0, n_features)
    require_choice("window", 0 if is_fixed else options.window or 0)
    require_choice("center", 0, 1)
    require_range("n_tracked", 1, n_features)
    require_range("n_scores", int(is_fixed), m)
    require_range("stable_rows", int(bool(h.has_stable_rotation)), m)
    require_range("sign_anchor", -1, n_features - 1)
    require_range("n_blocked", 0, (h.block_rows or 1) - 1)
    require_range("n_buffered", 0, (h.buffer_rows or 1) - 1)
    require_range("n_learned", 0, 2**62 - 1)
    if h.n_extended or h.n_scores:
        require_range("n_extended", m, m + (h.n_extra or 1) - 1)
    if h.tracks_subspace:
        require_choice("n_extra", 0)
    if h.has_stable_rotation:
        require_choice("n_scores", 0, h.stable_rows)
    if isinstance(options.n_components, int):
        require_choice("n_scores", 0, options.n_components)
        require_choice("stable_rows", 0, options.n_components)
    if isinstance(options.half_life, str) and not is_fixed:
        require("half_life_ms", h.half_life_ms, "> 0 with a half_life in event time")
    else:
        require_choice("half_life_ms", 0)
        require_choice("has_pending_time_jump", 0)
    if is_fixed:
        require("frozen", h.frozen, "1 in a fixed model")
        return
    require_range("weight_growth", 1, np.inf)
    require_range("inflation_exponent", 0, 1)
    require("t2_undercoverage", h.t2_undercoverage < 1, "< 1")
    positive_fields = ["row_weight", "baseline_size"]
    positive_fields += ["weight", "weight_squares"] if h.n_learned else []
    positive_fields += ["resync_weight", "divisor"] if h.n_scores else []
    for name in positive_fields:
        require(name, getattr(h, name) > 0, "> 0")
