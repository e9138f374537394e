"""Collects each model's first rows, and applies the feature selection that they give."""

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.feature_schema import format_schema
from stream_pca.engine.models.feature_selection import (
    advance_selection,
    append_sample,
    get_sample_rows,
    revise_selection,
)
from stream_pca.engine.models.store import AdmissionError, ModelStore
from stream_pca.engine.scoring.row_aligner import RowAligner
from stream_pca.engine.scoring.score_buffer import ScoreBuffer
from stream_pca.engine.storage.journal import Admission
from stream_pca.engine.storage.snapshot import SelectionState
from stream_pca.model.options import get_sequence_options


class FeatureSampler:
    def __init__(
        self, store: ModelStore, buffer: ScoreBuffer, aligner: RowAligner, admission: Admission
    ) -> None:
        self._store, self._buffer, self._aligner = store, buffer, aligner
        self._admission = admission
        self._needs_single_source = bool(get_sequence_options(store.settings.model))

    def sample_rows(
        self, name: str, entry: ModelEntry, selection: SelectionState, start: int, stop: int
    ) -> int:
        """Sample the rows up to the next revision, and return the position at which they end.

        The caller must score those rows before it calls this again for the same model.
        """
        if selection.sample_count >= selection.revise_at:
            self._revise_features(name, entry, selection)
            if not selection.revise_at:
                return stop
        stop = min(stop, start + selection.revise_at - selection.sample_count)
        buffer, schema = self._buffer, self._aligner.batch_schema
        if schema is not None and not self._needs_single_source:
            rows = self._aligner.batch_matrix[start:stop]
            append_sample(selection, schema, rows, buffer.times_ms[start:stop])
            return stop
        partitions = buffer.rows.partitions[buffer.order[start:stop]].tolist()
        source = partitions[0] if entry.source_partition < 0 else entry.source_partition
        for position, partition in enumerate(partitions, start):
            if partition == source or not self._needs_single_source:
                schema, row = buffer.rows.get_row(buffer.order[position])
                times_ms = buffer.times_ms[position : position + 1]
                append_sample(selection, schema, row, times_ms)
        return stop

    def _revise_features(self, name: str, entry: ModelEntry, selection: SelectionState) -> None:
        schema = revise_selection(selection, entry.schema, self._store.settings.model)
        # A command or an alarm ends inference, and a shard's schema changes only by agreement.
        if schema != entry.schema and entry.inference is not None and not entry.open_alerts:
            try:
                sample = get_sample_rows(selection, schema)
                self._store.change_schema(name, schema, self._admission, sample)
                entry.restart_inference()
            except AdmissionError as error:
                self._store.log_once(
                    f"keeping the features {format_schema(entry.schema)}, although their values "
                    f"select {format_schema(schema) or 'none'}: {error}; give --fields"
                )
                for feature in entry.schema if isinstance(entry.schema, tuple) else ():
                    selection.excluded.pop(feature, None)
        advance_selection(selection)
