"""Splits calls at the end of a baseline that is given as a duration."""

from collections.abc import Callable, Iterator, Sequence

from stream_pca.model.composition.parts import ModelParts, copy_parts
from stream_pca.model.detection.detector import Rows
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.pca_result import F64, I64


class TimedBaselineStage:
    """The first stage while `parts.timer` runs. It passes the following parts to `set_parts`."""

    def __init__(self, parts: ModelParts, set_parts: Callable[[ModelParts], None]) -> None:
        self._parts, self._set_parts = parts, set_parts

    def score_and_learn(
        self, rows: Rows, times_ms: I64, out: F64, start: int, stop: int, residuals: bool = False
    ) -> Sequence[AlarmTransition]:
        transitions: list[AlarmTransition] = []
        for first, last in self._iter_ranges(times_ms, start, stop):
            stage = self._parts.preprocessed or self._parts.detector
            transitions += stage.score_and_learn(rows, times_ms, out, first, last, residuals)
        return transitions

    def learn(self, rows: Rows, times_ms: I64, weights: F64 | None = None) -> None:
        for first, last in self._iter_ranges(times_ms, 0, rows.shape[0]):
            stage, span = self._parts.preprocessed or self._parts.detector, slice(first, last)
            stage.learn(rows[span], times_ms[span], None if weights is None else weights[span])

    def _iter_ranges(self, times_ms: I64, start: int, stop: int) -> Iterator[tuple[int, int]]:
        while start < stop:
            parts, end = self._parts, stop
            if parts.timer:
                end = parts.timer.find_stop(times_ms, start, stop, parts.backend.baseline_complete)
            if end == start:
                self._parts = copy_parts(parts, {}, timer=None)
                self._set_parts(self._parts)
            else:
                yield start, end
            start = end
