"""Maps rows of any schema onto their model's schema, and runs schema inference."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.feature_schema import align_rows, find_mismatch
from stream_pca.engine.models.feature_selection import (
    mask_unverified_text,
)
from stream_pca.engine.models.store import AdmissionError, ModelStore
from stream_pca.engine.scoring.score_buffer import ScoreBuffer
from stream_pca.engine.storage.journal import Admission
from stream_pca.model.inputs.sparse_rows import SparseRows, concatenate_rows
from stream_pca.records.decoded_rows import FeatureSchema, count_features, get_dense_schema
from stream_pca.records.row_batch import group_indices
from stream_pca.records.sparse_layout import is_sparse_schema

_MAX_ROWS_BEFORE_TAG = 1000  # so that a stream of ever new tags cannot keep restarting a model

Matrix = Any  # a float64 array, or SparseRows
AlignedRun = tuple[NDArray[np.intp], Matrix]  # positions in the buffer, and their rows


@dataclass(slots=True)
class _AlignedBatch:
    matrix: Matrix
    is_superset: bool  # the batch has every feature by name
    extra_names: frozenset[str]
    are_extra_names_logged: bool = False


class RowAligner:
    def __init__(self, store: ModelStore, buffer: ScoreBuffer, admission: Admission) -> None:
        self._store, self._buffer, self._admission = store, buffer, admission
        rows = buffer.rows
        # The schema and the sorted matrix of a batch that has only one schema.
        self.batch_schema: FeatureSchema | None = None
        self.batch_matrix: Matrix = np.empty((0, 0))
        if len(rows.schemas) == 1 and not is_sparse_schema(rows.schemas[0]):
            matrix = rows.values.reshape(len(rows), -1)
            matrix = matrix if buffer.has_one_model else matrix[buffer.order]
            self.batch_schema = rows.schemas[0]
            self.batch_matrix = np.ascontiguousarray(matrix, np.float64)
        self._dense_codes: NDArray[np.int32] | None = None
        self._aligned_batches: dict[tuple[tuple[str, ...], tuple[str, ...]], _AlignedBatch] = {}

    def align_batch(self, entry: ModelEntry) -> Matrix | None:
        """Return the whole batch in the entry's schema, or None if that needs `iter_aligned_runs`.

        Models that share a schema share the result. The cache is bounded, because each result
        has the size of the batch.
        """
        schema, batch_schema, selection = entry.schema, self.batch_schema, entry.selection
        if batch_schema is None or isinstance(schema, int):
            return None
        key = schema, selection.unverified if selection else ()
        if (aligned := self._aligned_batches.get(key)) is None:
            if len(self._aligned_batches) >= 4 or find_mismatch(schema, batch_schema):
                return None
            aligned = self._aligned_batches[key] = self._align_batch_matrix(batch_schema, *key)
        if aligned.is_superset and selection and selection.excluded.keys() >= aligned.extra_names:
            return aligned.matrix
        if entry.inference is not None or entry.accepts_new_features:  # the schema may change
            return None
        if not aligned.are_extra_names_logged:
            aligned.are_extra_names_logged = True
            self._log_late_fields(entry, batch_schema)
        return aligned.matrix

    def _align_batch_matrix(
        self, batch_schema: FeatureSchema, schema: tuple[str, ...], unverified: tuple[str, ...]
    ) -> _AlignedBatch:
        matrix = np.ascontiguousarray(
            align_rows(schema, batch_schema, self.batch_matrix), np.float64
        )
        names = frozenset(() if isinstance(batch_schema, int) else batch_schema)
        matrix = mask_unverified_text(matrix, schema, unverified)
        return _AlignedBatch(matrix, names.issuperset(schema), names.difference(schema))

    def iter_aligned_runs(
        self, name: str, entry: ModelEntry, start: int, stop: int
    ) -> Iterator[AlignedRun]:
        """Yield the rows that fit the model and reject the others.

        The caller must score each run before it takes the next: inference ends with the baseline.
        """
        rows, order = self._buffer.rows, self._buffer.order
        for _, run in groupby(self._get_dense_codes()[order[start:stop]].tolist()):
            run_stop = start + len(list(run))
            while start < run_stop and entry.inference is not None:
                row_schema = self._store.select_row_features(entry, *rows.get_row(order[start]))
                if row_schema == entry.schema or self._is_reordered(entry, row_schema):
                    entry.inference.accepted_count += run_stop - start
                    yield self._align_range(entry, start, run_stop)
                    start = run_stop
                elif not entry.end_inference_if_due():
                    if self._update_schema(name, entry, row_schema, start):
                        yield self._align_range(entry, start, start + 1)
                    start += 1
            if entry.inference is None:
                break
        if entry.accepts_new_features:
            for position, new_names in self._find_new_names(entry, start, stop):
                if start < position:
                    yield self._align_range(entry, start, start := position)
                self._add_features(name, entry, position, new_names)
        if start < stop:
            yield self._align_range(entry, start, stop)

    def _find_new_names(
        self, entry: ModelEntry, start: int, stop: int
    ) -> list[tuple[int, tuple[str, ...]]]:
        """Return each position at which fields that are not features first have a value."""
        assert isinstance(entry.schema, tuple)
        rows, indices = self._buffer.rows, self._buffer.order[start:stop]
        known = {*entry.schema, *(entry.selection.excluded if entry.selection else ())}
        first_values = []
        for code, members in group_indices(rows.schema_codes[indices]):
            schema = rows.schemas[code]
            if isinstance(schema, int) or is_sparse_schema(schema) or known.issuperset(schema):
                continue
            has_value = ~np.isnan(np.asarray(rows.get_matrix(indices[members], len(schema))))
            positions = np.arange(start, stop)[members][has_value.argmax(axis=0)].tolist()
            first_values += [
                (positions[column], column, schema[column])
                for column in np.flatnonzero(has_value.any(axis=0)).tolist()
                if schema[column] not in known
            ]
        by_position = groupby(sorted(first_values), key=lambda item: item[0])
        return [(position, tuple(item[2] for item in items)) for position, items in by_position]

    def _add_features(
        self, name: str, entry: ModelEntry, position: int, new_names: tuple[str, ...]
    ) -> None:
        row_schema, row = self._buffer.rows.get_row(self._buffer.order[position])
        assert isinstance(entry.schema, tuple) and isinstance(row_schema, tuple)
        values = align_rows(new_names, row_schema, row[None])[0]
        selected = self._store.select_row_features(entry, new_names, values)
        assert isinstance(selected, tuple)
        if added := tuple(field for field in selected if field not in entry.schema):
            self._store.add_features(name, added, self._admission)

    def _get_dense_codes(self) -> NDArray[np.int32]:
        """Return schema codes that do not distinguish sparse rows by their number of entries."""
        if self._dense_codes is None:
            rows = self._buffer.rows
            code_by_schema: dict[FeatureSchema, int] = {}
            schemas = enumerate(map(get_dense_schema, rows.schemas))
            codes = [code_by_schema.setdefault(schema, code) for code, schema in schemas]
            self._dense_codes = np.array(codes, np.int32)[rows.schema_codes]
        return self._dense_codes

    @staticmethod
    def _is_reordered(entry: ModelEntry, row_schema: FeatureSchema) -> bool:
        """Whether `align_batch` would also take such a row without a vote."""
        if entry.selection is None or isinstance(row_schema, int) or isinstance(entry.schema, int):
            return False
        return set(row_schema) == set(entry.schema)

    def _update_schema(
        self, name: str, entry: ModelEntry, row_schema: FeatureSchema, position: int
    ) -> bool:
        """Count one row. Return False, and reject it, if the inferred schema is not admitted."""
        inferred_schema = entry.infer_schema(row_schema)
        settings = self._store.settings
        if settings.input.interval and settings.model.add_features:
            assert isinstance(entry.schema, tuple) and isinstance(row_schema, tuple)
            features = set(entry.schema)
            if new_tags := tuple(tag for tag in row_schema if tag not in features):
                self._store.add_features(name, new_tags, self._admission)
            return True
        # A tag holds its value, so it is in every later row, and a vote would only delay it.
        is_early = entry.inference and entry.inference.accepted_count < _MAX_ROWS_BEFORE_TAG
        if is_early and settings.input.interval and row_schema:
            inferred_schema = row_schema
        if inferred_schema != entry.schema:
            try:
                self._store.change_schema(name, inferred_schema, self._admission)
            except AdmissionError as error:
                entry.restart_inference()
                self._buffer.reject_rows([position], error.rejection)
                return False
        return True

    def _align_range(self, entry: ModelEntry, start: int, stop: int) -> AlignedRun:
        rows, positions = self._buffer.rows, np.arange(start, stop)
        indices = self._buffer.order[start:stop]
        n_features = count_features(entry.schema)
        is_compatible = np.ones(len(positions), bool)
        parts: list[tuple[NDArray[np.intp], Matrix]] = []
        groups = group_indices(self._get_dense_codes()[indices])
        # In order of arrival, because the first named row names an unnamed model's columns.
        for code, members in sorted(groups, key=lambda group: positions[group[1]][0]):
            row_schema = selected_schema = get_dense_schema(rows.schemas[code])
            if isinstance(entry.schema, int) and not isinstance(row_schema, int):
                first_row = rows.get_row(indices[members][0])
                selected_schema = self._store.select_row_features(entry, *first_row)
            # After inference the model decides, because it knows which features have ended.
            allow_partial = entry.inference is None
            if mismatch := find_mismatch(entry.schema, selected_schema, allow_partial):
                is_compatible[members] = False
                self._buffer.reject_rows(positions[members].tolist(), mismatch)
                continue
            entry.assign_feature_names(selected_schema)
            self._log_late_fields(entry, row_schema)
            values: Matrix = rows.get_matrix(indices[members], count_features(row_schema))
            parts.append((positions[members] - start, align_rows(entry.schema, row_schema, values)))
        if any(isinstance(part, SparseRows) for _, part in parts):
            order = np.argsort(np.concatenate([members for members, _ in parts]))
            return positions[is_compatible], concatenate_rows([part for _, part in parts])[order]
        matrix = np.empty((len(positions) if parts else 0, n_features))
        for part_indices, part in parts:
            matrix[part_indices] = part
        unverified = entry.selection.unverified if entry.selection else ()
        matrix = matrix[is_compatible] if parts else matrix
        return positions[is_compatible], mask_unverified_text(matrix, entry.schema, unverified)

    def _log_late_fields(self, entry: ModelEntry, row_schema: FeatureSchema) -> None:
        if not isinstance(entry.schema, int) and not isinstance(row_schema, int):
            excluded = entry.selection.excluded if entry.selection else ()
            reason = "it is not a model feature"
            if entry.inference is None and not self._store.settings.model.add_features:
                reason += "; a pipeline created with --add-features adds new fields"
            for field in sorted(set(row_schema).difference(entry.schema, excluded)):
                self._store.log_once(f"ignoring field {field[:100]!r}: {reason}")
