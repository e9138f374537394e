"""The sizes and initial values of a new state, derived from the options."""

from stream_pca.model.backends.covariance.resynchronization import count_extra_directions
from stream_pca.model.backends.covariance.robust import WARMUP_ROWS
from stream_pca.model.backends.covariance.schedule import RESYNC_COST_ROWS, get_min_scoring_rows
from stream_pca.model.backends.covariance.statistics.late_starts import get_max_cohorts
from stream_pca.model.backends.covariance.statistics.window import N_SEGMENTS, get_segment_rows
from stream_pca.model.backends.spectrum import count_tracked_directions
from stream_pca.model.inputs.missing_values import expand_missing_markers
from stream_pca.model.kernels.layout import (
    Header,
    StateBuffer,
    compute_offsets,
)
from stream_pca.model.options import ModelOptions, get_default_baseline_rows
from stream_pca.option_spec import parse_duration_seconds

# Above this feature count, SYRK on a block of rows is faster than one outer product per row.
_UNBLOCKED_MAX_FEATURES = 16
_MAX_GROWTH_BITS = 30


def get_baseline_rows(options: ModelOptions, n_features: int) -> int:
    rows = options.baseline
    if not isinstance(rows, int):
        rows = get_default_baseline_rows(n_features)
    return max(rows, get_min_scoring_rows(options))


def create_header(options: ModelOptions, n_features: int, k: int) -> Header:
    h = Header(
        n_features=n_features,
        scatter_rows=n_features,
        n_unobserved=n_features,
        sign_anchor=-1,
        keeps_scatter=1,
    )
    h.center, h.standardize, h.whiten = options.center, options.standardize, options.whiten
    h.n_tracked = count_tracked_directions(k, n_features)
    h.n_extra = count_extra_directions(h.n_tracked, n_features)
    h.block_rows = 0 if n_features <= _UNBLOCKED_MAX_FEATURES else 32 if n_features <= 128 else 128
    h.updates_per_row = options.update_every < RESYNC_COST_ROWS
    h.buffer_rows = options.update_every if h.updates_per_row and options.update_every > 1 else 0
    h.stable_rows = k if options.stable_basis else 0
    h.warmup_rows = (
        min(WARMUP_ROWS, get_baseline_rows(options, n_features)) if options.robust else 0
    )
    h.row_weight = h.weight_growth = h.fold_decay = h.baseline_size = 1.0
    if options.window:
        h.window, h.weight_growth = options.window, options.window / max(options.window - 1, 0.5)
    elif isinstance(options.half_life, str):
        h.half_life_ms = 1000 * parse_duration_seconds(options.half_life)
    elif options.half_life:
        h.weight_growth = 2 ** min(1 / options.half_life, _MAX_GROWTH_BITS)
    h.only_baseline, h.next_resync = options.learn == "baseline", get_min_scoring_rows(options)
    h.resync_cost = max(RESYNC_COST_ROWS, h.window / 16)  # resynchronization reads the window
    # A fault changes a scale by 2% hundreds of times; wide models get fewer tokens for that.
    h.resync_tokens = h.max_resync_tokens = max(
        4 * h.resync_cost, RESYNC_COST_ROWS * min(4e7 / n_features**2, 400)
    )
    return h


def allocate_state(h: Header, options: ModelOptions) -> StateBuffer:
    """Allocate zeroed regions for `h`, and set the fields that are derived from runtime options."""
    sentinels = expand_missing_markers(options.missing)
    h.only_normal, h.n_sentinels = options.learn == "normal", len(sentinels)
    if h.only_normal and h.has_limits:
        h.can_defer = 0
    state = StateBuffer(h)
    state.get_sentinels()[:] = sentinels
    return state


def create_state(options: ModelOptions, n_features: int, sign_anchor: int) -> StateBuffer:
    k = options.n_components if isinstance(options.n_components, int) else 1
    h = create_header(options, n_features, k)
    h.sign_anchor = sign_anchor
    return allocate_state(h, options)


def estimate_bytes(options: ModelOptions, n_features: int) -> int:
    """Return an upper bound on the memory that the backend retains, without allocating it.

    The sums for features that start late count only with `add_features`: few others have any.
    """
    k = options.n_components if isinstance(options.n_components, int) else n_features
    h = create_header(options, n_features, k)
    n_values = compute_offsets(h) + bool(get_segment_rows(h)) * N_SEGMENTS * n_features * (
        n_features + 2
    )
    folds = 2 * n_features * (n_features + 4) if options.limits == "calibrated" else 0
    precision, baseline_basis = 1.25 * n_features * (n_features + 1), k * n_features
    has_late_sums = options.add_features and not options.window
    late_sums = has_late_sums * get_max_cohorts(n_features) * (n_features + 1) ** 2
    return int(8 * (n_values + folds + precision + baseline_basis + late_sums))
