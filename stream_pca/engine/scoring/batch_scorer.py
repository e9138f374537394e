"""Dispatches each row of a batch to its model, exactly once and in order."""

from collections.abc import Callable, Iterable
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.store import AdmissionError, ModelStore
from stream_pca.engine.outputs.alerts import record_transitions
from stream_pca.engine.scoring.alert_inputs import ArrivalRecorder, ModeSplitter
from stream_pca.engine.scoring.event_times import EventTimeTracker
from stream_pca.engine.scoring.feature_sampler import FeatureSampler
from stream_pca.engine.scoring.residuals import ResidualScorer
from stream_pca.engine.scoring.row_aligner import Matrix, RowAligner
from stream_pca.engine.scoring.score_buffer import ScoreBuffer
from stream_pca.engine.storage.journal import Admission
from stream_pca.model.inputs.feature_selection import NON_NUMERIC, describe_text_value
from stream_pca.model.options import get_sequence_options
from stream_pca.model.row_status import Rejection
from stream_pca.model.score_batch import ScoreBatch


class BatchScorer:
    """Fills one `ScoreBuffer`. It calls `publish_model` after each `publish_every` learned
    rows, and `record_history` before a model's first row of each period of `history_every`.
    """

    def __init__(
        self,
        store: ModelStore,
        buffer: ScoreBuffer,
        admission: Admission,
        publish_every: int,
        publish_model: Callable[[str], None],
        record_history: Callable[[str], None] | None = None,
    ) -> None:
        self._store, self._buffer, self._admission = store, buffer, admission
        self._publish_every, self._publish_model = publish_every, publish_model
        self._record_history, self._has_residuals = (
            record_history,
            store.settings.pipeline.residuals,
        )
        self._times = EventTimeTracker(admission.now_ms, store.settings.pipeline.history_period_ms)
        options = store.settings.input
        buffer.rows.outputs_time = bool(options.interval or options.time_field)
        self._aligner = RowAligner(store, buffer, admission)
        self._sampler = FeatureSampler(store, buffer, self._aligner, admission)
        mode_field = store.settings.input.mode_field
        self._modes = ModeSplitter(store, buffer, admission, mode_field) if mode_field else None

    def score_batch(self) -> None:
        buffer, entries, aligner = self._buffer, self._store.entries, self._aligner
        times_ms, now_ms, order = buffer.times_ms, self._admission.now_ms, buffer.order
        batch_schema, batch_matrix = aligner.batch_schema, aligner.batch_matrix
        settings = self._store.settings
        needs_single_source = get_sequence_options(settings.model) and not settings.uses_event_order
        arrivals = ArrivalRecorder(buffer, now_ms) if settings.pipeline.detects_silence else None
        # With thousands of models this loop runs once per row, so it avoids function calls.
        model_ranges = buffer.get_model_ranges()
        pending_ranges = model_ranges[::-1]
        needs_runs = (
            self._publish_every or self._modes or self._record_history or self._has_residuals
        )
        while pending_ranges:
            name, start, stop = pending_ranges.pop()
            entry = entries.get(name)
            if entry is None:
                entry, start = self._admit_model(name, start, stop)
                if entry is None:
                    continue
            selection = entry.selection
            if selection is not None and selection.revise_at:
                sample_stop = self._sampler.sample_rows(name, entry, selection, start, stop)
                if sample_stop < stop:
                    pending_ranges.append((name, sample_stop, stop))
                    stop = sample_stop
            if arrivals:
                arrivals.record_rows(entry, start, stop)
            entry.last_seen_ms = now_ms
            if needs_single_source and self._score_if_mixed_sources(name, entry, start, stop):
                continue
            is_aligned = entry.schema == batch_schema and not (selection and selection.unverified)
            matrix = batch_matrix if is_aligned else aligner.align_batch(entry)
            if matrix is None:
                self._score_unaligned(name, entry, start, stop)
                continue
            if entry.inference is not None:
                entry.inference.accepted_count += stop - start
            max_scores = (entry.pinned_model or entry.model).max_scores  # type: ignore[union-attr]
            if max_scores > buffer.max_scores:
                buffer.reserve_scores(max_scores)
            if entry.version_base or entry.pinned_model:
                buffer.version_bases[start:stop] = entry.score_version_base
            scores = buffer.scores
            if needs_runs:
                self._score_range(name, entry, matrix, times_ms, scores, start, stop, order)
            elif transitions := entry.score_and_learn(matrix, times_ms, scores, start, stop):
                buffer.alerts += record_transitions(
                    name, entry, transitions, scores, buffer.rows, order
                )
        self._times.advance_entries(entries, model_ranges, buffer)
        if buffer.scores.status.any():
            self._reject_non_numeric_rows()

    def _reject_non_numeric_rows(self) -> None:
        """Models reject NON_NUMERIC as too large. Replace that cause with the field's name."""
        buffer = self._buffer
        for position in np.flatnonzero(buffer.scores.status > 0).tolist():
            index = buffer.order[position]
            schema, row = buffer.rows.get_row(index)
            entry = self._store.entries[buffer.rows.models[buffer.rows.model_codes[index]]]
            if isinstance(schema, int) or isinstance(entry.schema, int):
                continue
            unverified = entry.selection.unverified if entry.selection else ()
            for column in np.flatnonzero(row == NON_NUMERIC).tolist():
                if (name := schema[column]) in entry.schema and name not in unverified:
                    rejection = Rejection("non-numeric", describe_text_value(name))
                    buffer.reject_rows([position], rejection)
                    break

    def _admit_model(self, name: str, start: int, stop: int) -> tuple[ModelEntry | None, int]:
        """Return the new entry, and the position of the first row that was not rejected."""
        buffer = self._buffer
        for position in range(start, stop):
            schema, row = buffer.rows.get_row(buffer.order[position])
            try:
                return self._store.admit_model(name, schema, self._admission, row), position
            except AdmissionError as error:
                buffer.reject_rows([position], error.rejection)
        return None, stop

    def _score_if_mixed_sources(self, name: str, entry: ModelEntry, start: int, stop: int) -> bool:
        """Differences and lags need a total order, which unmerged input partitions do not have."""
        partitions = self._buffer.rows.partitions[self._buffer.order[start:stop]].tolist()
        if entry.source_partition < 0:
            entry.source_partition = partitions[0]
        source = entry.source_partition
        if partitions.count(source) == len(partitions):
            return False
        message = (
            f"differences and lags need one partition, and partition {source} feeds this model"
        )
        for partition, run in groupby(partitions):
            stop = start + len(list(run))
            if partition == source:
                self._score_unaligned(name, entry, start, stop)
            else:
                self._buffer.reject_rows(range(start, stop), Rejection("other-partition", message))
            start = stop
        return True

    def _score_unaligned(self, name: str, entry: ModelEntry, start: int, stop: int) -> None:
        buffer = self._buffer
        for positions, matrix in self._aligner.iter_aligned_runs(name, entry, start, stop):
            buffer.reserve_scores(entry.scorer.max_scores)
            buffer.version_bases[positions] = entry.score_version_base
            scores = ScoreBatch.allocate(len(matrix), buffer.max_scores)
            times_ms, indices = buffer.times_ms[positions], buffer.order[positions]
            self._score_range(name, entry, matrix, times_ms, scores, 0, len(matrix), indices)
            buffer.scores[positions] = scores

    def _score_range(
        self,
        name: str,
        entry: ModelEntry,
        matrix: Matrix,
        times_ms: NDArray[np.int64],
        scores: ScoreBatch,
        start: int,
        stop: int,
        batch_indices: NDArray[np.intp],
    ) -> None:
        """`batch_indices` maps each row of `matrix` to its index in the `RowBatch`."""
        buffer, interval = self._buffer, self._publish_every
        model = entry.model if interval else None
        runs: Iterable[tuple[int, int]] = [(start, stop)]
        if self._modes:
            runs = self._modes.iter_scored_runs(name, scores, start, stop, batch_indices)
        if record_history := self._record_history:
            runs = self._times.split_runs(runs, entry, times_ms, lambda: record_history(name))
        scorer = (
            ResidualScorer(entry, batch_indices, buffer.residuals) if self._has_residuals else entry
        )
        for run_start, run_stop in runs:
            start = run_start
            while start < run_stop:
                end, previous_count = run_stop, 0
                if model is not None:
                    previous_count = model.n_learned
                    end = min(run_stop, start + interval - previous_count % interval)
                if transitions := scorer.score_and_learn(matrix, times_ms, scores, start, end):
                    buffer.alerts += record_transitions(
                        name, entry, transitions, scores, buffer.rows, batch_indices
                    )
                if interval or record_history:
                    self._times.advance_entry(entry, times_ms[start:end], scores[start:end])
                if model and previous_count < model.n_learned and not model.n_learned % interval:
                    self._publish_model(name)
                start = end
