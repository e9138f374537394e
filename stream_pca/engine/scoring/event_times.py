"""Tracks the latest event time of each model's accepted rows, and the periods of its history."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.scoring.score_buffer import ScoreBuffer
from stream_pca.model.history import NO_TIME, find_period_starts
from stream_pca.model.pca_result import I64
from stream_pca.model.score_batch import ScoreBatch

# A time further ahead of the worker's clock is wrong. It would end a model's history permanently.
_MAX_CLOCK_LEAD_MS = 86_400_000


class EventTimeTracker:
    """Serves one batch, which was routed at `now_ms`."""

    def __init__(self, now_ms: int, period_ms: int | None) -> None:
        self._max_time_ms, self._period_ms = now_ms + _MAX_CLOCK_LEAD_MS, period_ms

    def _mask_times(self, times_ms: I64, scores: ScoreBatch | None = None) -> I64:
        is_valid = times_ms <= self._max_time_ms
        if scores is not None:
            is_valid &= scores.is_accepted
        return np.where(is_valid, times_ms, NO_TIME)

    def advance_entry(self, entry: ModelEntry, times_ms: I64, scores: ScoreBatch) -> None:
        entry.time_ms = int(self._mask_times(times_ms, scores).max(initial=entry.time_ms))

    def advance_entries(
        self,
        entries: Mapping[str, ModelEntry],
        model_ranges: list[tuple[str, int, int]],
        buffer: ScoreBuffer,
    ) -> None:
        """Call this once `buffer` is scored."""
        latest_ms = self._mask_times(buffer.times_ms, buffer.scores)
        if buffer.has_one_model:
            maxima = [int(latest_ms.max(initial=NO_TIME))]
        else:
            starts = np.array([start for _, start, _ in model_ranges])
            boundaries = np.sort(starts)
            maxima = np.maximum.reduceat(latest_ms, boundaries)[
                boundaries.searchsorted(starts)
            ].tolist()
        for (name, _, _), time_ms in zip(model_ranges, maxima, strict=True):
            if time_ms != NO_TIME and time_ms > (entry := entries[name]).time_ms:
                entry.time_ms = time_ms

    def split_runs(
        self,
        runs: Iterable[tuple[int, int]],
        entry: ModelEntry,
        times_ms: I64,
        record_history: Callable[[], None],
    ) -> Iterator[tuple[int, int]]:
        """Split `runs` at each new period, and call `record_history` between the parts.

        The caller scores each part, and calls `advance_entry`, before it takes the next.
        """
        assert self._period_ms is not None
        for start, stop in runs:
            while start < stop:
                times = self._mask_times(times_ms[start:stop])
                period_starts = start + find_period_starts(times, entry.time_ms, self._period_ms)
                for index in period_starts.tolist():
                    if start < index:
                        yield start, index
                    if entry.time_ms != NO_TIME:
                        record_history()
                    yield index, (start := index + 1)
                    if entry.time_ms < times_ms[index]:
                        break  # the row was rejected, so the period has not started
                else:
                    if start < stop:
                        yield start, stop
                    break
