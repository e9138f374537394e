"""Encodes a file's rows as the messages that `send` produces."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.options import BINARY_FORMATS
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.parsers.floats import pack_floats, unpack_floats
from stream_pca.decoding.paths import ABSENT, find_value
from stream_pca.decoding.values import convert_event_time, get_raw_value
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.arrow import to_json, to_list, to_text
from stream_pca.files.cells import quote_truncated
from stream_pca.files.columns import ColumnKind, ColumnSelection, format_names
from stream_pca.files.input_file import InputFile
from stream_pca.files.line_reader import LineReader
from stream_pca.files.options import FileOptions
from stream_pca.files.reader import detect_file_format, open_table
from stream_pca.files.readers.json_document import open_json_lines
from stream_pca.files.readers.json_lines import get_line_fields
from stream_pca.files.table import Block, Table
from stream_pca.files.time_order import TimeColumn, find_descending_time_column, sort_by_time
from stream_pca.model.inputs.feature_selection import PIPELINE_SAMPLE_ROWS, find_non_features
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.inputs.sparse_rows import SparseRows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncodingOptions:
    format: str = "json"
    key: str | None = None
    time_field: str | None = None
    rows_per_message: int = 1


class MessageBatch(NamedTuple):
    values: list[bytes]
    keys: list[bytes] | None
    timestamps: list[int] | None
    line_numbers: Sequence[int]  # of each message's first row
    n_rows: int


class MessageEncoder:
    """Iterates over a file's messages in batches. Raises InvalidInputError for an invalid row."""

    def __init__(
        self,
        source: InputFile,
        file_options: FileOptions,
        selection: ColumnSelection,
        options: EncodingOptions,
    ) -> None:
        _validate_options(options)
        self.source, self._selection, self._options = source, selection, options
        self._table: Table | None = None
        self.n_binary_features: int | None = None
        if options.format == "influx":
            self._lines = LineReader(source, file_options.encoding, live=True)
        elif options.format == "json" and detect_file_format(source, file_options) == "jsonl":
            self._lines = open_json_lines(source, file_options.encoding, live=True)
        else:
            self._open_table(file_options)
            return
        if (
            selection.input.fields
            or selection.missing
            or selection.input.missing_text
            or file_options.labels
        ):
            logger.info("Lines are sent unchanged: give --fields and --missing to the worker")

    def _open_table(self, file_options: FileOptions) -> None:
        key, time_field = self._options.key, self._options.time_field
        roles = {"--key": [key] if key else [], "--time-field": [time_field] if time_field else []}
        selection = replace(
            self._selection, label_options={"--labels": file_options.labels} | roles
        )
        table = open_table(self.source, file_options, selection, live=True)
        # A worker learns rows in the order in which they are sent.
        if descending_column := find_descending_time_column(table):
            table = sort_by_time(table, descending_column)
        self._table, columns = table, table.columns
        self._key = key and columns.resolve_label(key, "--key")
        self._time = None
        if time_field:
            self._time = TimeColumn(table, columns.resolve_label(time_field, "--time-field"))
        omitted_kinds = (ColumnKind.NUMBERS, ColumnKind.VECTOR)
        self._labels = [
            name for name in columns.passthrough_labels if columns.labels[name] not in omitted_kinds
        ]
        if self._options.format in BINARY_FORMATS:
            self.n_binary_features, self._labels = len(columns.features), []
            logger.info(
                "Messages hold only the features: read them with --width %d", len(columns.features)
            )
        elif columns.has_names:
            self._warn_of_numeric_labels(table)

    def _warn_of_numeric_labels(self, table: Table) -> None:
        """A worker selects features from its own first rows, and does not know --labels."""
        names = [
            name
            for name in self._labels
            if (numbers := table.samples[name].numbers) is not None
            and not find_non_features([name], numbers[:PIPELINE_SAMPLE_ROWS, None])
            and not (self._time and name == self._time.name)
        ]
        if names:
            logger.warning(
                "A worker needs --fields to ignore the numbers in %s", format_names(names)
            )

    def __iter__(self) -> Iterator[MessageBatch]:
        batches = self._encode_lines() if self._table is None else self._encode_table(self._table)
        return batches if self._options.rows_per_message == 1 else self._group_rows(batches)

    def _encode_lines(self) -> Iterator[MessageBatch]:
        """Yield lines unchanged. Only their JSON syntax is checked; the worker checks the rest."""
        key, time_field = self._options.key, self._options.time_field
        n_rows = 0
        for chunk in self._lines:
            line_numbers, lines = chunk.get_nonblank_lines()
            keys, times = [], []
            for line_number, line in zip(line_numbers, lines, strict=True):
                try:
                    document = parse_json(line) if self._options.format == "json" else None
                    if key:
                        keys.append(self._encode_key(_find_field(document, line, key), line_number))
                    if time_field:
                        value = _find_field(document, line, time_field)
                        times.append(convert_event_time(value, self._selection.input.date_order))
                except InvalidRecordError as error:
                    raise self.source.build_error(line_number, error.cause) from error
            if lines:
                n_rows += len(lines)
                yield MessageBatch(lines, keys or None, times or None, line_numbers, len(lines))
        if not n_rows:
            raise InvalidInputError(f"{self.source.name} has no rows")

    def _encode_table(self, table: Table) -> Iterator[MessageBatch]:
        role_columns = [name for name in (self._key, self._time and self._time.name) if name]
        for block in table.iter_blocks([*self._labels, *role_columns]):
            keys = times = None
            if self._key:
                cells = to_list(block.labels[self._key])
                keys = list(map(self._encode_key, cells, block.line_numbers, strict=True))
            if self._time:
                times = self._time.get_times_ms(block).tolist()
            values = self._encode_block(table, block)
            yield MessageBatch(values, keys, times, block.line_numbers, len(values))

    def _encode_key(self, value: Any, line_number: int) -> bytes:
        if value is None or value == "":
            message = f"no value for --key {quote_truncated(self._options.key or '')}"
            raise self.source.build_error(line_number, message)
        return value if isinstance(value, bytes) else to_text(value).encode(errors="surrogatepass")

    def _encode_block(self, table: Table, block: Block) -> list[bytes]:
        if isinstance(block.values, SparseRows):
            return self._encode_sparse_block(block)
        float_type = self._options.format if self.n_binary_features else "float64"
        packed = pack_floats(mask_missing_values(block.values, self._selection.missing), float_type)
        values = unpack_floats(packed.data, float_type).reshape(packed.shape)
        features = table.columns.features
        for row, column in np.argwhere(np.isinf(values))[:1]:  # JSON would encode it as null
            raise self.source.build_error(
                block.line_numbers[row],
                f"{block.values[row, column]} in column {quote_truncated(features[column])} is not "
                f"a finite {float_type}: fix it or leave it empty",
            )
        if self.n_binary_features:
            return [row.tobytes() for row in packed]
        rows = values.tolist()
        if not table.columns.has_names:
            if not self._labels:
                return list(map(to_json, rows))
            features, rows = ("values",), [[row] for row in rows]
        return self._encode_objects(block, features, rows)

    def _encode_sparse_block(self, block: Block) -> list[bytes]:
        if self.n_binary_features:
            raise InvalidOptionsError(
                f"--format {self._options.format} would make the sparse rows of "
                f"{self.source.name} dense: use --format json"
            )
        rows: SparseRows = block.values
        for row in np.flatnonzero(rows.count_by_row(np.isinf(rows.data)))[:1]:
            message = "a value is not a finite float64: fix it or leave it out"
            raise self.source.build_error(block.line_numbers[row], message)
        indices = rows.indices.tolist()
        values = mask_missing_values(rows.data, self._selection.missing).tolist()
        vectors = [
            [rows.n_features, indices[start:stop], values[start:stop]]
            for start, stop in pairwise(rows.indptr.tolist())
        ]
        return self._encode_objects(block, ("size", "indices", "values"), vectors)

    def _encode_objects(
        self, block: Block, features: Sequence[str], rows: list[list[Any]]
    ) -> list[bytes]:
        labels = [to_list(block.labels[name]) for name in self._labels]
        names = (*self._labels, *features)
        objects = [
            dict(zip(names, (*cells, *row), strict=True))
            for *cells, row in zip(*labels, rows, strict=True)
        ]
        for name, column in zip(self._labels, labels, strict=True):
            for fields in compress(objects, (value is None for value in column)):
                del fields[name]  # a worker would read null as a feature's missing value
        return list(map(to_json, objects))

    def _group_rows(self, batches: Iterator[MessageBatch]) -> Iterator[MessageBatch]:
        size = self._options.rows_per_message
        rows: list[bytes] = []
        line_numbers: list[int] = []
        for batch in batches:
            rows += batch.values
            line_numbers += batch.line_numbers
            if n_complete := len(rows) - len(rows) % size:
                yield self._join_rows(rows[:n_complete], line_numbers[:n_complete])
                del rows[:n_complete], line_numbers[:n_complete]
        if rows:
            yield self._join_rows(rows, line_numbers)

    def _join_rows(self, rows: list[bytes], line_numbers: list[int]) -> MessageBatch:
        size = self._options.rows_per_message
        groups = (rows[start : start + size] for start in range(0, len(rows), size))
        if self.n_binary_features:
            values = [b"".join(group) for group in groups]
        else:
            values = [b"[%b]" % b",".join(group) for group in groups]
        return MessageBatch(values, None, None, line_numbers[::size], len(rows))


def _validate_options(options: EncodingOptions) -> None:
    if options.format not in ("json", "influx", *BINARY_FORMATS):
        raise InvalidOptionsError(
            f"send writes --format json, influx, {', '.join(BINARY_FORMATS)}, not {options.format}"
        )
    if options.rows_per_message > 1 and (options.key or options.time_field):
        raise InvalidOptionsError(
            "a message has one key and one timestamp, so --key and --time-field need "
            "--rows-per-message 1"
        )
    if options.format == "influx" and options != EncodingOptions("influx"):
        raise InvalidOptionsError(
            "lines of --format influx are sent unchanged: omit --key, --time-field and "
            "--rows-per-message"
        )


def _find_field(document: Any, line: bytes, path: str) -> Any:
    """Resolve `path` from the top of the message, or else inside its envelope."""
    value = find_value(document, path)
    if value is ABSENT or type(value) is dict:
        return get_raw_value(get_line_fields(line).get(path))
    return value
