"""The compiled loop that scores each row in a fixed embedding, and then updates the landmarks."""

import math
from typing import Any

from stream_pca.jit.compiler import entry_point, kernel, types
from stream_pca.model import constants
from stream_pca.model.backends.manifold.landmarks import (
    LANDMARK_SET,
    N_LEARNED,
    LandmarkSet,
    learn_row,
)
from stream_pca.model.embedding.placement import (
    MATRIX,
    PLACER,
    READONLY_MATRIX,
    VECTOR,
    Placer,
    compute_residual,
    place_row,
)
from stream_pca.model.kernels.run_counters import CONTRIBUTIONS, count_flag

# Values of the `policy` parameter.
LEARN_NONE, LEARN_NORMAL, LEARN_ALL = range(3)

_count_flag = kernel(count_flag)


@kernel
def _write_scores(placer: Placer, variances: Any, row: Any, has_residuals: bool, out: Any) -> None:
    k, t2, n_missing = len(variances), 0.0, 0
    for c in range(k):
        out[constants.SCORES + c] = placer.position[c]
        if variances[c] > 0:
            t2 += placer.position[c] ** 2 / variances[c]
    for j in range(len(row)):
        n_missing += math.isnan(row[j])
        if has_residuals:
            out[len(out) - len(row) + j] = compute_residual(placer, row, j)
    out[constants.N_SCORES], out[constants.T2], out[constants.N_IMPUTED] = k, t2, n_missing


@kernel
def _add_contributions(placer: Placer, row: Any, counters: Any) -> None:
    for j in range(len(row)):
        counters[CONTRIBUTIONS + j] += compute_residual(placer, row, j) ** 2
        value = placer.reconstruction[j] if math.isnan(row[j]) else row[j]
        counters[CONTRIBUTIONS + len(row) + j] = value


@entry_point(
    types.Tuple([types.int64, types.boolean])(
        LANDMARK_SET,
        PLACER,
        types.Array(types.float64, 1, "C", readonly=True),
        types.float64,
        types.int64,
        types.float64,
        READONLY_MATRIX,
        types.int8[::1],
        types.Array(types.int64, 1, "A", readonly=True),
        MATRIX,
        types.boolean,
        VECTOR,
    )
)
def process_rows(
    state: LandmarkSet,
    placer: Placer,
    variances: Any,
    limit: float,
    policy: int,
    horizon: float,
    rows: Any,
    statuses: Any,
    times_ms: Any,
    out: Any,
    has_residuals: bool,
    counters: Any,
) -> tuple[int, bool]:
    """Return the number of rows processed, and whether the last one completed a run of flags.

    `variances` is empty during warm-up, and `limit` is 0 until the baseline is complete. `out`,
    `times_ms` and `counters` may be empty.
    """
    for i in range(len(rows)):
        row, is_accepted = rows[i], statuses[i] == constants.ACCEPTED
        is_scored = is_accepted and len(variances) > 0 and (len(out) > 0 or policy == LEARN_NORMAL)
        spe = place_row(placer, row) if is_scored else math.nan
        is_flagged = is_scored and limit > 0
        anomaly_score = min(spe / limit, 1e300) if is_flagged else math.nan
        is_outlier, is_run_complete = anomaly_score > 1, False
        if len(out):
            out[i, constants.STATUS] = statuses[i]
            out[i, constants.N_LEARNED] = state.counts[N_LEARNED]
            out[i, constants.N_SCORES] = out[i, constants.N_IMPUTED] = 0
            out[i, constants.T2], out[i, constants.SPE] = math.nan, spe
            out[i, constants.ANOMALY_SCORE] = anomaly_score
            out[i, constants.OUTLIER] = is_outlier if is_flagged else -1
            if is_scored:
                _write_scores(placer, variances, row, has_residuals, out[i])
        if is_flagged and len(counters):
            time_ms = float(times_ms[i]) if len(times_ms) else 0.0
            is_run_complete = _count_flag(counters, is_outlier, len(row), time_ms)
            if is_outlier:
                _add_contributions(placer, row, counters)
        if is_accepted and (policy == LEARN_ALL or (policy == LEARN_NORMAL and not is_outlier)):
            learn_row(state, row, horizon)
        if is_run_complete:
            return i + 1, True
    return len(rows), False
