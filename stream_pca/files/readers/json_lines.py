"""Reader for JSON Lines. Each line is decoded like a message, by the worker's decoder."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.document_decoder import DocumentDecoder
from stream_pca.decoding.envelopes import is_batch, unwrap_envelope
from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.paths import flatten_fields
from stream_pca.decoding.sampling import build_named_matrix, get_field_names, iter_schema_groups
from stream_pca.decoding.values import get_raw_value
from stream_pca.decoding.vectors import is_encoded_vector, is_vector_name
from stream_pca.errors import InvalidInputError
from stream_pca.files.columns import (
    MIN_NUMERIC_FRACTION,
    SAMPLE_ROWS,
    ColumnKind,
    Columns,
    ColumnSample,
    ColumnSelection,
    get_positional_names,
    match_names,
)
from stream_pca.files.input_file import InputFile
from stream_pca.files.line_reader import Chunk
from stream_pca.files.options import FileOptions
from stream_pca.files.readers.json_document import open_json_lines
from stream_pca.files.table import Block, Table
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.model.inputs.sparse_rows import RowMatrix
from stream_pca.records.decoded_rows import DecodedRows, count_features, get_dense_schema
from stream_pca.records.row_batch import count_row_values, find_sparse_rows
from stream_pca.records.sparse_layout import gather_rows

_DEFAULT_DECODER = DocumentDecoder(InputOptions())


def get_line_fields(line: bytes) -> dict[str, Any]:
    """Return the leaves of a line's first row by path, with the scalars of its envelopes."""
    message = _DEFAULT_DECODER.split_message(parse_json(line))
    scopes = message.enclosing_scopes
    row = unwrap_envelope(message.items[0], scopes, legacy=False) if message.items else None
    if row is None or type(row.body) is not dict:
        return {}
    outer_fields = {
        name: value
        for scope in row.enclosing_scopes
        for name, value in scope.items()
        if type(value) in (str, int)
    }
    return outer_fields | flatten_fields(row.body, open_arrays=False)


class JsonLinesTable(Table):
    def __init__(
        self, source: InputFile, options: FileOptions, selection: ColumnSelection, live: bool
    ) -> None:
        super().__init__(source, selection)
        self._lines = open_json_lines(source, options.encoding, live)
        line_numbers, lines = self._lines.head.get_nonblank_lines()
        line_numbers, lines = line_numbers[:SAMPLE_ROWS], lines[:SAMPLE_ROWS]
        cells: dict[str, list[Any]] = {}
        for line_number, line in zip(line_numbers, lines, strict=True):
            try:
                for name, value in get_line_fields(line).items():
                    cells.setdefault(name, []).append(get_raw_value(value))
            except InvalidRecordError as error:
                raise source.build_error(line_number, error.cause) from error
        patterns = selection.model_features or selection.input.fields
        self._fields = tuple(n for p in patterns for n in match_names(list(cells), p) or [p])
        self._declared_labels = selection.resolve_labels(list(cells))
        rows = self._decode(self._create_decoder(self._fields), line_numbers, lines)
        if not len(rows):
            raise InvalidInputError(f"{source.name} has no rows in its first {SAMPLE_ROWS:,} lines")
        schemas = list(map(get_dense_schema, rows.schemas))
        [(schema, _)] = Counter(schemas[code] for code in rows.schema_codes.tolist()).most_common(1)
        if isinstance(schema, int):
            self._select_vector(schema, cells)
        else:
            self._select_columns(self._build_samples(rows, cells), has_names=True)

    def _create_decoder(self, fields: tuple[str, ...], labels: Sequence[str] = ()) -> Decoder:
        passed = tuple(dict.fromkeys([*labels, *self._declared_labels]))
        options = replace(self.selection.input, feature_selection="values", time_field=None)
        return Decoder(replace(options, format="json", fields=fields, pass_fields=passed))

    def _select_vector(self, n_features: int, cells: dict[str, list[Any]]) -> None:
        labels: dict[str, str] = {}
        for name, values in cells.items():
            is_vector = any(
                (type(value) is list and (len(value) == n_features or is_batch(value)))
                or (is_vector_name(name) and (type(value) is list or is_encoded_vector(value)))
                for value in values
            )
            if not is_vector and name.rpartition(".")[2] != "indices":
                labels[name] = ColumnKind.BESIDE_VECTOR
                self.samples[name] = ColumnSample(name, ColumnKind.TEXT, cells=values)
        self.columns = Columns(tuple(get_positional_names(n_features)), labels, False, False)

    def _build_samples(self, rows: DecodedRows, cells: dict[str, list[Any]]) -> list[ColumnSample]:
        names = get_field_names(rows)
        samples = {}
        for name, column in zip(names, build_named_matrix(rows, names).T, strict=True):
            is_text = column == NON_NUMERIC
            n_values = np.count_nonzero(~np.isnan(column))
            if n_values - is_text.sum() >= max(MIN_NUMERIC_FRACTION * n_values, 1):
                numbers = np.where(is_text, np.nan, column)
                samples[name] = ColumnSample(name, ColumnKind.NUMBERS, numbers)
        # A field that is null in one row and an object or an array in another is not a label.
        parents = {name[:i] for name in samples for i, letter in enumerate(name) if letter == "."}
        for name, values in cells.items():
            if name not in samples and name not in parents:
                kind = ColumnKind.TEXT
                if all(value in (None, "") or value != value for value in values):
                    kind = ColumnKind.EMPTY
                elif all(type(value) in (int, float) for value in values):
                    kind = ColumnKind.NUMBERS if self._fields else ColumnKind.ENVELOPE
                samples[name] = ColumnSample(name, kind, cells=values)
        order = dict.fromkeys([*cells, *names] if cells.keys() >= set(names) else [*names, *cells])
        return [samples[name] for name in order if name in samples]

    def _decode(
        self, decoder: Decoder, line_numbers: Sequence[int], lines: list[bytes]
    ) -> DecodedRows:
        rows = decoder.decode(lines, [None] * len(lines))
        if rows.failures:
            failure = min(rows.failures)
            raise self.source.build_error(line_numbers[failure.message_index], failure.cause)
        return rows

    def _read_blocks(self, labels: Sequence[str]) -> Generator[Block]:
        decoder = self._create_decoder(self._fields, labels)
        for chunk in self._lines:
            yield self._read_chunk(chunk, decoder, labels)

    def _read_chunk(self, chunk: Chunk, decoder: Decoder, labels: Sequence[str]) -> Block:
        message_lines, lines = chunk.get_nonblank_lines()
        rows = self._decode(decoder, message_lines, lines)
        line_numbers = [message_lines[index] for index in rows.message_indices.tolist()]
        values = self._build_matrix(rows, line_numbers)
        if isinstance(values, np.ndarray) and (has_text := values == NON_NUMERIC).any():
            row, column = np.argwhere(has_text)[0]
            # Under --fields, the decoder's error quotes the text.
            name, line = self.columns.features[column], lines[rows.message_indices[row]]
            self._decode(self._create_decoder((name,)), [line_numbers[row]], [line])
            raise self.source.build_error(line_numbers[row], f"field {name!r} is not a number")
        passed = list(map(msgspec.json.decode, rows.passed or ())) if labels else []
        return Block(
            values, line_numbers, {n: [fields.get(n) for fields in passed] for n in labels}
        )

    def _build_matrix(self, rows: DecodedRows, line_numbers: list[int]) -> RowMatrix:
        features, has_names = self.columns.features, self.columns.has_names
        expected_names = {*features, *self.columns.labels}
        if has_names:
            is_expected = all(type(s) is tuple and expected_names >= set(s) for s in rows.schemas)
        else:
            is_expected = set(map(get_dense_schema, rows.schemas)) == {len(features)}
        if not is_expected:
            self._check_schemas(rows, line_numbers, expected_names)
        if has_names and rows.schemas != [features]:
            return build_named_matrix(rows, features)
        if (is_sparse := find_sparse_rows(rows.schema_codes, rows.schemas)).any():
            lengths = count_row_values(rows.schema_codes, rows.schemas)
            starts = lengths.cumsum() - lengths
            return gather_rows(rows.values, starts, lengths, is_sparse, len(features))
        return np.ascontiguousarray(rows.values, np.float64).reshape(-1, len(features))

    def _check_schemas(
        self, rows: DecodedRows, line_numbers: list[int], expected_names: set[str]
    ) -> None:
        n_features, has_names = len(self.columns.features), self.columns.has_names
        for schema, indices, values in iter_schema_groups(rows):
            if has_names and not isinstance(schema, int):
                is_number = ~np.isnan(values) & (values != NON_NUMERIC)
                is_number &= [self.columns.is_automatic and n not in expected_names for n in schema]
                for row, column in np.argwhere(is_number)[:1]:
                    raise self._build_late_column_error(line_numbers[indices[row]], schema[column])
            elif has_names or get_dense_schema(schema) != n_features:
                actual = "values" if isinstance(schema, int) else "named fields"
                expected = f"{n_features} {'named fields' if has_names else 'values'}"
                message = f"{count_features(schema)} {actual} where the other rows have {expected}"
                raise self.source.build_error(line_numbers[indices[0]], message)
