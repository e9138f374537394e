"""What `BatchScorer` adds to scoring for alerts: arrival times and operating modes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.alarms import silence
from stream_pca.engine.alarms.modes import ModeColumn
from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.store import AdmissionError, ModelStore
from stream_pca.engine.outputs.alerts import clear_silent_alarm
from stream_pca.engine.scoring.score_buffer import REJECTED_BY_ENGINE, ScoreBuffer
from stream_pca.engine.storage.journal import Admission
from stream_pca.engine.storage.snapshot import ArrivalState
from stream_pca.model.constants import ACCEPTED
from stream_pca.model.detection.events import SILENT
from stream_pca.model.score_batch import ScoreBatch


class ArrivalRecorder:
    def __init__(self, buffer: ScoreBuffer, now_ms: int) -> None:
        self._buffer, self._now_ms = buffer, now_ms

    def record_rows(self, entry: ModelEntry, start: int, stop: int) -> None:
        """Record the rows at the positions [start, stop). Call it before `last_seen_ms` changes."""
        buffer, state = self._buffer, entry.arrivals
        if state is None:
            state = entry.arrivals = ArrivalState()
        elif self._now_ms - entry.last_seen_ms > silence.MIN_PAUSE_MS:
            silence.record_pause(state, self._now_ms - entry.last_seen_ms, self._now_ms)
        if SILENT in entry.open_alerts:
            buffer.alerts.append(clear_silent_alarm(entry, buffer.rows, buffer.order.item(start)))
        for offset in silence.count_rows(state, stop - start):
            silence.end_window(state, buffer.times_ms.item(start + offset))
        index, rows = buffer.order.item(stop - 1), buffer.rows
        state.partition, state.offset = rows.partitions.item(index), rows.offsets.item(index)
        state.time_ms = rows.times_ms.item(index)


class ModeSplitter:
    def __init__(
        self, store: ModelStore, buffer: ScoreBuffer, admission: Admission, mode_field: str
    ) -> None:
        self._store, self._buffer, self._admission = store, buffer, admission
        self._modes = ModeColumn.from_rows(buffer.rows, mode_field)

    def iter_scored_runs(
        self, name: str, scores: ScoreBatch, start: int, stop: int, batch_indices: NDArray[np.intp]
    ) -> Iterator[tuple[int, int]]:
        """Yield each run to score, with its mode selected, and fill in `scores` for the others."""
        store = self._store
        entry = store.entries[name]
        for row_mode, first, last in self._modes.iter_runs(batch_indices[start:stop]):
            mode, run = row_mode or entry.mode, slice(start + first, start + last)
            try:
                if mode not in store.skipped_modes:
                    store.admit_mode(name, mode, self._admission)
            except AdmissionError as error:
                self._buffer.reject_batch_rows(batch_indices[run].tolist(), error.rejection)
                scores.mark_unscored(run, REJECTED_BY_ENGINE)
                continue
            if detector := entry.watcher.dynamic_detector:
                detector.select_mode(mode)
            if mode in store.skipped_modes:
                n_learned = 0 if entry.pinned_model else entry.scorer.n_learned
                scores.mark_unscored(run, ACCEPTED, n_learned)
            else:
                yield run.start, run.stop
