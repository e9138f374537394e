"""The rows that --interval builds from a file's readings."""

import logging
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np
import orjson

from stream_pca.decoding.readings.grouping import is_selected_schema
from stream_pca.decoding.sampling import build_named_matrix
from stream_pca.engine.assembly.assembler import get_tag_names
from stream_pca.engine.assembly.bounded import assemble_all
from stream_pca.engine.assembly.concatenation import concatenate_row_batches
from stream_pca.errors import InvalidInputError
from stream_pca.files.columns import SAMPLE_ROWS, ColumnKind, ColumnSample, ColumnSelection
from stream_pca.files.input_file import InputFile
from stream_pca.files.options import FileOptions
from stream_pca.files.table import Block, Table
from stream_pca.fit.readings import read_readings
from stream_pca.records.decoded_rows import DecodedRows
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch

logger = logging.getLogger(__name__)


class AssembledTable(Table):
    """Holds the readings in memory, and assembles them again in each pass.

    Without --lateness the readings are sorted first, so that none is late.
    """

    def __init__(self, source: InputFile, options: FileOptions, selection: ColumnSelection) -> None:
        super().__init__(source, selection)
        parts = list(read_readings(source, options, selection))
        readings = concatenate_row_batches(parts) if parts else None
        if readings:
            indices = np.flatnonzero(
                np.array(list(map(is_selected_schema, readings.schemas)))[readings.schema_codes]
            )
            if selection.input.lateness is None:
                indices = indices[np.argsort(readings.times_ms[indices], kind="stable")]
            self._readings = readings.take(indices)
        if not (readings and len(self._readings) and (tags := self._find_tags())):
            raise InvalidInputError(f"{source.name} has no readings of the selected features")
        self.time_label = "time"
        while self.time_label in tags:
            self.time_label += "_"
        sample = _build_matrix(next(self._assemble()).take(slice(SAMPLE_ROWS)), tags)
        labels = [self.time_label, *filter(None, [self._require_mode_tag()])]
        samples = [ColumnSample(label, ColumnKind.TEXT) for label in labels]
        samples += [
            ColumnSample(t, ColumnKind.NUMBERS, c) for t, c in zip(tags, sample.T, strict=True)
        ]
        self.selection = replace(selection, label_options={"--interval": labels})
        self._select_columns(samples, has_names=True)
        self.columns = replace(self.columns, labels=dict.fromkeys(labels, ColumnKind.DECLARED))
        excluded = [tag for tag in tags if tag not in self.columns.features]
        summary = replace(
            self.columns, labels=dict.fromkeys(excluded, "not a measurement, or not selected")
        ).format_summary()
        logger.info("%s: %s", source.name, summary)

    def _require_mode_tag(self) -> str | None:
        tag = self.selection.input.mode_tag
        if tag and not any(tag in get_tag_names(schema) for schema in self._readings.schemas):
            raise InvalidInputError(
                f"--mode-field {tag!r} has no numeric reading in {self.source.name}: with "
                "--interval, name a tag, or a numeric column that is also in --fields"
            )
        return tag

    def _assemble(self, out: RecordCollector | None = None) -> Iterator[RowBatch]:
        selection = self.selection
        return assemble_all(
            self._readings, selection.input, selection.missing, out or RecordCollector()
        )

    def _find_tags(self) -> list[str]:
        """Also report the readings that are in no row."""
        out = RecordCollector()
        schemas = [rows.schemas[rows.schema_codes[-1]] for rows in self._assemble(out)]
        for rejected in out.rejected_rows:
            if rejected.error_code != "late":
                raise self.source.build_error(rejected.offset, rejected.message)
        if out.rejected_rows:
            logger.warning(
                "%s: %s readings exceed --lateness, and were skipped (the first is %s %d)",
                self.source.name,
                f"{len(out.rejected_rows):,}",
                self.source.unit,
                out.rejected_rows[0].offset,
            )
        return list(get_tag_names(schemas[-1])) if schemas else []

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        for rows in self._assemble():
            values = _build_matrix(rows, self.columns.features)
            columns = {self.time_label: rows.times_ms.tolist()}
            if tag := self.selection.input.mode_tag:
                objects = rows.passthrough_fields or ()
                columns[tag] = [orjson.loads(text or b"{}").get(tag) for text in objects]
            yield Block(values, rows.offsets.tolist(), columns)


def _build_matrix(rows: RowBatch, tags: Sequence[str]) -> np.ndarray:
    decoded = DecodedRows(
        rows.partitions, rows.row_indices, rows.schema_codes, rows.schemas, rows.values
    )
    return build_named_matrix(decoded, tags)
