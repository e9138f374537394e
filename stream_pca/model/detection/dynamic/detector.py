"""The `Detector` of `detector="dynamic"`."""

import json
from collections.abc import Sequence

import numpy as np

from stream_pca.errors import InvalidInputError
from stream_pca.model.constants import SCORES
from stream_pca.model.detection.detector import RowScorer
from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.chart import ChartSettings
from stream_pca.model.detection.dynamic.monitor import ModeMonitor, get_buffer_capacity
from stream_pca.model.detection.dynamic.regression import count_spreads
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.detection.dynamic.transitions import KINDS
from stream_pca.model.detection.events import MAX_MODES, AlarmKind, AlarmTransition
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.options import ModelOptions, get_run_lengths
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState, create_state_error, pop_section

_SECTION = "dynamic"
_STORED_TYPES = {"is_frozen": int, "is_resumed": int}
_OBJECT_BYTES = 2000


class DynamicDetector:
    """Keeps one `ModeMonitor` per operating mode. The backend's scores are not changed."""

    __slots__ = (
        "_backend", "_is_resumed", "_mode", "_monitors", "_options", "_settings", "is_frozen",
    )  # fmt: skip

    def __init__(self, options: ModelOptions, backend: RowScorer) -> None:
        self._options, self._backend, self._mode = options, backend, ""
        self._monitors: dict[str, ModeMonitor] = {}
        self._set_learning(is_frozen=False, is_resumed=False)

    @staticmethod
    def estimate_bytes(options: ModelOptions, n_features: int) -> int:
        """Return the memory of one mode, which holds either a baseline buffer or a chart."""
        buffer_bytes = 8 * get_buffer_capacity(options, n_features) * (n_features + 1)
        return _OBJECT_BYTES + max(buffer_bytes, ChartState.estimate_bytes(n_features))

    @property
    def baseline_complete(self) -> bool:
        return any(monitor.chart for monitor in self._monitors.values())

    @property
    def baseline_warnings(self) -> list[str]:
        return [
            f"mode {mode!r}: {warning}" if mode else warning
            for mode, monitor in self._monitors.items()
            for warning in monitor.diagnosis.format_warnings()
        ]

    @property
    def is_alarm_raised(self) -> bool:
        monitor = self._monitors.get(self._mode)
        return bool(monitor and monitor.chart and monitor.chart.is_raised(layout.FAULT_INDEX))

    @property
    def mode(self) -> str:
        return self._mode

    @property
    def modes(self) -> Sequence[str]:
        """The modes that have had rows."""
        return list(self._monitors)

    def get_raised_alarms(self) -> list[tuple[AlarmKind, str]]:
        """Return the kind and mode of each raised alarm."""
        return [
            (kind, mode)
            for mode, monitor in self._monitors.items()
            for index, kind in enumerate(KINDS)
            if monitor.chart and monitor.chart.is_raised(index)
        ]

    def add_mode(self, mode: str) -> ModeMonitor:
        monitor = ModeMonitor(self._options, self._backend.n_features, self._settings)
        self._monitors[mode] = monitor
        return monitor

    def select_mode(self, mode: str) -> None:
        """Watch the following rows against the baseline of `mode`."""
        if mode != self._mode and (monitor := self._monitors.get(mode)):
            monitor.break_sequence()
        self._mode = mode

    def score_and_learn(
        self, rows: F64, times_ms: I64, out: F64, start: int, stop: int, residuals: bool = False
    ) -> Sequence[AlarmTransition]:
        self._backend.score_and_learn(None, rows, times_ms, out, start, stop, residuals)
        monitor = self._monitors.get(self._mode) or self.add_mode(self._mode)
        if not self._options.missing:
            return monitor.process_rows(rows, times_ms, out, start, stop, self.is_frozen)
        masked = mask_missing_values(rows[start:stop], self._options.missing)
        transitions = monitor.process_rows(
            masked, times_ms[start:stop], out[start:stop], 0, stop - start, self.is_frozen
        )
        return [transition._replace(row=start + transition.row) for transition in transitions]

    def learn(self, rows: F64, times_ms: I64, weights: F64 | None = None) -> None:
        """What is learned depends on the alarms, so they change as in `score_and_learn`.

        The rows are a time series, so a positive weight counts once.
        """
        self._backend.learn(rows, times_ms, weights)
        if weights is not None:
            rows, times_ms = rows[weights > 0], times_ms[weights[: len(times_ms)] > 0]
        monitor = self._monitors.get(self._mode) or self.add_mode(self._mode)
        masked, out = mask_missing_values(rows, self._options.missing), np.empty((0, SCORES))
        monitor.process_rows(masked, times_ms, out, 0, len(rows), self.is_frozen)

    def freeze(self) -> None:
        self._set_learning(is_frozen=True, is_resumed=False)

    def resume(self) -> None:
        self._set_learning(is_frozen=False, is_resumed=self.baseline_complete)

    def accept(self) -> tuple[F64, F64]:
        """Take the current mode's recent rows as normal, and return them and their times."""
        if self._mode not in self._monitors:
            raise InvalidInputError(
                f"mode {self._mode!r} has no baseline to replace: accept while the machine runs"
                if self._mode
                else "the model has no rows yet, so there is nothing to accept"
            )
        return self._monitors[self._mode].accept()

    def reset_alarms(self) -> None:
        for monitor in self._monitors.values():
            if monitor.chart:
                monitor.chart.reset_alarms()

    def get_state(self) -> dict[str, NamedState]:
        modes = np.frombuffer(json.dumps([self._mode, *self._monitors]).encode(), np.uint8)
        scalars = {"is_frozen": int(self.is_frozen), "is_resumed": int(self._is_resumed)}
        sections = {_SECTION: NamedState(scalars, {"modes": modes})}
        for index, monitor in enumerate(self._monitors.values()):
            sections |= monitor.get_state(f"{_SECTION}.{index}.")
        return sections

    def restore_state(self, sections: dict[str, NamedState]) -> None:
        state = pop_section(sections, _SECTION)
        state.reject_unknown_arrays({"modes"})
        scalars = state.get_scalars(_STORED_TYPES, _STORED_TYPES)
        self._set_learning(bool(scalars["is_frozen"]), bool(scalars["is_resumed"]))
        modes = json.loads(state.arrays["modes"].tobytes())
        if type(modes) is not list or {*map(type, modes)} != {str} or len(modes) > MAX_MODES + 1:
            raise create_state_error("array modes", f"a list of up to {MAX_MODES} names", modes)
        self._mode = modes[0]
        for index, mode in enumerate(modes[1:]):
            self.add_mode(mode).restore_state(f"{_SECTION}.{index}.", sections)

    def _set_learning(self, is_frozen: bool, is_resumed: bool) -> None:
        self.is_frozen, self._is_resumed, options = is_frozen, is_resumed, self._options
        learning = layout.LEARN_NORMAL if options.learn == "normal" else layout.LEARN_ALL
        if is_frozen or (options.learn == "baseline" and not is_resumed):
            learning = layout.LEARN_NONE
        n_spreads = count_spreads(options.confidence)
        self._settings = ChartSettings(learning, *get_run_lengths(options), n_spreads)
        for monitor in self._monitors.values():
            monitor.apply_settings(self._settings)
