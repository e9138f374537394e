"""Progress through the warm-up and the baseline, which the row loop reports as phase boundaries."""

from stream_pca.model.backends.covariance.calibration import N_FOLDS, close_fold
from stream_pca.model.backends.covariance.initial_state import get_baseline_rows
from stream_pca.model.kernels.layout import Header, StateBuffer
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64

_NEVER = 2**63 - 1


class Baseline:
    """The calibration `folds` while the baseline is collected, and its `basis` afterwards."""

    __slots__ = ("basis", "folds", "is_calibrated", "n_rows")

    def __init__(self, options: ModelOptions, n_features: int) -> None:
        self.n_rows = get_baseline_rows(options, n_features)
        self.is_calibrated = options.limits == "calibrated"
        self.folds: list[F64] = []
        self.basis: F64 | None = None

    def schedule_next_boundary(self, h: Header) -> None:
        n_folds = N_FOLDS if self.is_calibrated else 1
        boundaries = [self.n_rows * (fold + 1) // n_folds for fold in range(n_folds)]
        remaining = [row for row in (*boundaries, h.warmup_rows) if row > h.n_learned]
        h.next_phase_boundary = min(remaining, default=_NEVER)

    def is_collecting_folds(self, h: Header) -> bool:
        return self.is_calibrated and not h.has_limits

    def close_fold_if_due(self, state: StateBuffer) -> None:
        fold_end = self.n_rows * (len(self.folds) + 1) // N_FOLDS
        if self.is_collecting_folds(state.h) and state.h.n_learned >= fold_end:
            self.folds.append(close_fold(state))

    def close_fold_before_merge(self, state: StateBuffer) -> None:
        h = state.h
        if self.is_collecting_folds(h) and h.fold_weight and len(self.folds) < N_FOLDS - 1:
            self.folds.append(close_fold(state))
