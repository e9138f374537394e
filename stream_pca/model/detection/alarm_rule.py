"""The rule that turns a sequence of outlier flags into alarms. It holds all alarm state."""

from collections.abc import Callable

import numpy as np

from stream_pca.model.detection.events import (
    MAX_LISTED_FEATURES,
    AlarmKind,
    AlarmTransition,
    FeatureContribution,
)
from stream_pca.model.kernels.layout import pad_to_lanes
from stream_pca.model.kernels.run_counters import (
    AWAITS_NORMAL,
    CONTRIBUTIONS,
    FIRST_OUTLIER_MS,
    LAST_OUTLIER_MS,
    N_OUTLIERS,
    NORMAL_RUN,
    OUTLIER_RUN,
    REQUIRED_LENGTH,
)
from stream_pca.model.pca_result import F64
from stream_pca.model.serialization.named_state import NamedState, create_state_error

# Takes a row and the indices of masked features. Returns the expected value of the first masked
# feature, given the unmasked ones.
Predictor = Callable[[F64, list[int]], float]

_STORED_COUNTERS = {
    "raised": AWAITS_NORMAL,
    "outlier_run": OUTLIER_RUN,
    "normal_run": NORMAL_RUN,
    "n_outliers": N_OUTLIERS,
}
# Format 1 has no times.
_STORED_TIMES = {"first_outlier_ms": FIRST_OUTLIER_MS, "last_outlier_ms": LAST_OUTLIER_MS}
_STORED_INDICES = _STORED_COUNTERS | _STORED_TIMES
_STORED_TYPES = dict.fromkeys(_STORED_INDICES, int)


class AlarmRule:
    """Raises after `raise_after` consecutive outliers; clears after `clear_after` normal rows.

    The code that flags rows passes each flag to `run_counters.count_flag` with `counters`, adds an
    outlier's `contributions` and `last_outlier`, and calls `toggle` when a run is complete.
    """

    __slots__ = ("_run_lengths", "counters", "kind", "n_features")

    def __init__(
        self, kind: AlarmKind, n_features: int, raise_after: int, clear_after: int
    ) -> None:
        self.kind, self.n_features = kind, n_features
        self._run_lengths = raise_after, clear_after
        self.counters = np.zeros(CONTRIBUTIONS + 2 * n_features)
        self._set_raised(False)

    @staticmethod
    def estimate_bytes(n_features: int) -> int:
        return 8 * (CONTRIBUTIONS + 2 * pad_to_lanes(n_features))

    @property
    def is_raised(self) -> bool:
        return bool(self.counters[AWAITS_NORMAL])

    @property
    def contributions(self) -> F64:
        """Each feature's contribution, summed over the outliers of the current or last alarm."""
        return self.counters[CONTRIBUTIONS : CONTRIBUTIONS + self.n_features]

    @property
    def last_outlier(self) -> F64:
        return self.counters[CONTRIBUTIONS + self.n_features :]

    def _set_raised(self, is_raised: bool) -> None:
        self.counters[AWAITS_NORMAL] = is_raised
        self.counters[REQUIRED_LENGTH] = self._run_lengths[is_raised]

    def toggle(self, row: int, predict: Predictor) -> AlarmTransition:
        """Raise or clear the alarm, because the row at index `row` completed a run."""
        self._set_raised(not self.is_raised)
        n_outliers = int(self.counters[N_OUTLIERS])
        top_features = self._rank_features(predict)
        started_ms, last_ms = map(int, self.counters[[FIRST_OUTLIER_MS, LAST_OUTLIER_MS]])
        return AlarmTransition(
            row, self.is_raised, n_outliers, top_features, self.kind, started_ms, (last_ms,)
        )

    def _rank_features(self, predict: Predictor) -> tuple[FeatureContribution, ...]:
        contributions, row = self.contributions, self.last_outlier
        top_features = np.argsort(-contributions, kind="stable")[:MAX_LISTED_FEATURES].tolist()
        # Mask the dominant features, so that a faulty value biases no expected value.
        dominant_features = [j for j in top_features if 2 * contributions[j] >= contributions.max()]
        total = contributions.sum() or 1.0
        ranked = []
        for feature in top_features:
            observed, share = float(row[feature]), float(contributions[feature] / total)
            expected = predict(row, [feature, *(j for j in dominant_features if j != feature)])
            ranked.append(
                FeatureContribution(feature, observed, expected, share, (observed,), (expected,))
            )
        return tuple(ranked)

    def reset(self) -> None:
        self.counters[:] = 0
        self._set_raised(False)

    def get_state(self) -> NamedState:
        scalars = {name: int(self.counters.item(index)) for name, index in _STORED_INDICES.items()}
        arrays = {"contributions": self.contributions, "last_outlier": self.last_outlier}
        return NamedState(scalars, arrays)

    def restore_state(self, state: NamedState) -> None:
        """Copy `state`, keeping this rule's run lengths."""
        for name, value in state.get_scalars(_STORED_TYPES, _STORED_COUNTERS).items():
            if value < 0 and name in _STORED_COUNTERS:
                raise create_state_error(f"field {name}", ">= 0", value)
            self.counters[_STORED_INDICES[name]] = value
        state.reject_unknown_arrays({"contributions", "last_outlier"})
        self.contributions[:] = state.get_array("contributions", (self.n_features,))
        self.last_outlier[:] = state.get_array("last_outlier", (self.n_features,))
        self._set_raised(self.is_raised)
