"""Decodes one parsed message into rows. This is the reference for what any input means."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from stream_pca.decoding.envelopes import (
    MessageItems,
    UnwrappedRow,
    is_batch,
    split_message,
    unwrap_envelope,
    unwrapping_depends_on_values,
)
from stream_pca.decoding.errors import (
    MAX_INVALID_ROWS_PER_MESSAGE,
    MAX_MESSAGE_BYTES,
    MAX_VALUES_PER_MESSAGE,
    InvalidRecordError,
    build_limit_error,
    check_feature_count,
    check_row_count,
    format_value,
)
from stream_pca.decoding.extractors.base import FieldExtractor
from stream_pca.decoding.extractors.defaults import CandidateFieldExtractor, NameBasedFieldExtractor
from stream_pca.decoding.extractors.explicit import ExplicitFieldExtractor
from stream_pca.decoding.options import MAX_VALUES_PER_ROW, InputOptions
from stream_pca.decoding.paths import ABSENT, CONTAINERS, find_tag_list_keys
from stream_pca.decoding.values import (
    PLAIN_NUMBERS,
    build_missing_markers,
    convert_event_time,
    convert_model_id,
    convert_number,
    encode_passed_fields,
)
from stream_pca.decoding.vectors import SparseVector, is_sparse_vector, is_vector_name
from stream_pca.records.decoded_rows import NO_TIME, FeatureSchema


class RawRow(Struct, gc=False):
    """A row's values as they are in the message, before conversion."""

    schema: FeatureSchema
    values: list[Any]
    model: Sequence[Any]  # the value of each field of --model-by
    time: Any
    passed: dict[str, Any] | None


class Observation(Struct, gc=False):
    row_index: int
    schema: FeatureSchema
    values: array[float]
    model: str | None
    time_ms: int
    passed: bytes | None


class DecodedMessage(Struct, gc=False):
    observations: list[Observation]
    row_errors: list[tuple[int, InvalidRecordError]]
    n_skipped: int


def _create_extractor(options: InputOptions) -> FieldExtractor:
    if options.fields:
        return ExplicitFieldExtractor(options)
    if options.uses_legacy_rules:
        return NameBasedFieldExtractor(options)
    return CandidateFieldExtractor(options)


class DocumentDecoder:
    def __init__(self, options: InputOptions) -> None:
        self.options = options
        self._extractor = _create_extractor(options)
        self._model_fields, self._copied_fields = options.model_fields, options.copied_fields
        self._legacy = options.uses_legacy_rules
        self._has_candidates = options.selects_by_values
        self._missing_markers = build_missing_markers(options.missing_text, options.format == "csv")

    def decode(self, document: Any) -> DecodedMessage:
        """Raises InvalidRecordError if the message is rejected as a whole."""
        decoded = DecodedMessage([], [], 0)
        n_values = passed_bytes = 0
        for row_index, row in self.find_rows(document):
            if row is None:
                decoded.n_skipped += 1
                continue
            try:
                if isinstance(row, InvalidRecordError):
                    raise row
                observation = self._convert_row(row_index, row)
            except InvalidRecordError as error:
                if row_index < 0:
                    raise
                decoded.row_errors.append((row_index, error))
                if len(decoded.row_errors) > MAX_INVALID_ROWS_PER_MESSAGE:
                    reason = f"over {MAX_INVALID_ROWS_PER_MESSAGE:,} rows are invalid"
                    raise _build_message_error(decoded, reason) from None
                continue
            decoded.observations.append(observation)
            n_values += len(observation.values)
            passed_bytes += len(observation.passed or b"")
            if n_values > MAX_VALUES_PER_MESSAGE:
                raise build_limit_error("too-large", "the number of values", MAX_VALUES_PER_MESSAGE)
            if passed_bytes > MAX_MESSAGE_BYTES:
                subject = "the size of all passed fields"
                raise build_limit_error("too-large", subject, MAX_MESSAGE_BYTES)
        if decoded.row_errors and not decoded.observations:
            raise _build_message_error(decoded, "no row is valid")
        return decoded

    def split_message(self, document: Any) -> MessageItems:
        message = split_message(document, self._legacy)
        if message.is_batch or not message.items or type(body := message.items[0]) is not dict:
            return message
        if (items := self._extractor.find_vector_items(body)) is None:
            return message
        check_row_count(len(items))
        return MessageItems(items, True, (body, *message.enclosing_scopes))

    def find_rows(self, document: Any) -> Iterator[tuple[int, RawRow | InvalidRecordError | None]]:
        """Yield each row's index with its values, its error, or None for a delete."""
        message = self.split_message(document)
        if not message.items:
            yield -1, None
        for row_index, item in enumerate(message.items, 0 if message.is_batch else -1):
            try:
                row = unwrap_envelope(item, message.enclosing_scopes, self._legacy)
                if row is None:
                    yield row_index, None
                    continue
                is_array = type(row.body) is list
                names, values = (
                    (None, row.body) if is_array else self._extractor.extract_values(row)
                )
                if names is None and not message.is_batch and is_batch(values):
                    yield from self._iter_vectors(values, row)
                else:
                    yield row_index, self._build_raw_row(names, values, row)
            except InvalidRecordError as error:
                yield row_index, error

    def depends_on_values(self, document: Any) -> bool:
        """Whether messages with the keys and types of `document` may differ in their row layout."""
        return any(map(unwrapping_depends_on_values, _iter_objects(document))) or any(
            self._extraction_depends_on_values(node)
            for item in self.split_message(document).items
            for node in _iter_objects(item)
        )

    def _extraction_depends_on_values(self, node: dict[str, Any]) -> bool:
        for name, value in node.items():
            if type(value) is list and find_tag_list_keys(value):
                return True
            # The text may be an encoded vector or a marker of a missing value.
            is_candidate_text = type(value) is str and self._has_candidates
            if is_candidate_text and (is_vector_name(name) or self.options.missing_text):
                return True
        return is_sparse_vector(node)

    def convert_time(self, value: Any) -> int:
        if self.options.time_field is not None:
            return convert_event_time(value, self.options.date_order)
        try:
            return NO_TIME if value is None else convert_event_time(value, self.options.date_order)
        except InvalidRecordError:  # an envelope's timestamp is optional, so the row is valid
            return NO_TIME

    def _iter_vectors(
        self, vectors: list[Any], row: UnwrappedRow
    ) -> Iterator[tuple[int, RawRow | InvalidRecordError]]:
        check_row_count(len(vectors))
        for row_index, vector in enumerate(vectors):
            try:
                if type(vector) is not list:
                    cause = f"a row is an array, not {format_value(vector)}"
                    raise InvalidRecordError("unreadable", cause)
                yield row_index, self._build_raw_row(None, vector, row)
            except InvalidRecordError as error:
                yield row_index, error

    def _build_raw_row(
        self, names: tuple[str, ...] | None, values: list[Any], row: UnwrappedRow
    ) -> RawRow:
        schema: FeatureSchema
        if isinstance(values, SparseVector):
            schema = values.schema
        else:
            if names is None:
                (names, values), row = self._extractor.name_positions(values, row)
            if names is None and not (self._legacy or self.options.interval):
                check_feature_count(len(values), MAX_VALUES_PER_ROW)
            elif names is None or not self._has_candidates:  # the limit applies after selection
                check_feature_count(len(values))
            schema = names or len(values)
        raw_row = RawRow(schema, values, (), row.time, None)
        if self._model_fields:
            raw_row.model = [_replace_absent(row.find_value(path)) for path in self._model_fields]
        if self.options.time_field is not None:
            raw_row.time = _replace_absent(row.find_value(self.options.time_field))
        if self._copied_fields:
            raw_row.passed = self._find_passed_fields(row)
        return raw_row

    def _find_passed_fields(self, row: UnwrappedRow) -> dict[str, Any]:
        pairs = ((path, row.find_value(path)) for path in self._copied_fields)
        return {path: value for path, value in pairs if value is not ABSENT}

    def _convert_row(self, row_index: int, row: RawRow) -> Observation:
        return Observation(
            row_index,
            row.schema,
            self._convert_numbers(row),
            convert_model_id(row.model) if row.model else None,
            self.convert_time(row.time),
            None if row.passed is None else encode_passed_fields(row.passed),
        )

    def _convert_numbers(self, row: RawRow) -> array[float]:
        if PLAIN_NUMBERS.issuperset(map(type, row.values)):
            try:
                return array("d", row.values)
            except OverflowError:
                pass  # an integer outside float64's range, which convert_number maps to infinity
        numbers = array("d")
        for index, value in enumerate(row.values):
            number = value if type(value) is float else convert_number(value, self._missing_markers)
            if number is None:
                raise self._build_non_numeric_error(row, index)
            numbers.append(number)
        return numbers

    def _build_non_numeric_error(self, row: RawRow, index: int) -> InvalidRecordError:
        schema, row_values, value = row.schema, row.values, row.values[index]
        name = None if isinstance(schema, int) else schema[index]
        if isinstance(row_values, SparseVector):
            index = row_values[index - len(row_values) // 2]
        location = f"position {index}" if name is None else f"field {format_value(name)}"
        cause = f"{location} holds {format_value(value)}, not a number"
        if isinstance(value, list | dict) and name is not None:
            cause += f": for its items, put {format_value(name + '.*')} in --fields"
        elif self.options.format == "csv" and isinstance(value, str):
            if ";" in value or "\t" in value:
                cause += ": a CSV message's values are separated by commas"
            elif name is None:
                cause += ": name the columns with --fields, and write _ for one to ignore"
        elif isinstance(value, str) and value.endswith("="):
            cause += ": if it is a Debezium decimal, set decimal.handling.mode=double"
        return InvalidRecordError("non-numeric", cause)


def _iter_objects(node: Any) -> Iterator[dict[str, Any]]:
    if type(node) is dict:
        yield node
    if type(node) in CONTAINERS:
        for child in node.values() if type(node) is dict else node:
            if type(child) in CONTAINERS:
                yield from _iter_objects(child)


def _replace_absent(value: Any) -> Any:
    return None if value is ABSENT else value


def _build_message_error(decoded: DecodedMessage, reason: str) -> InvalidRecordError:
    row_index, error = decoded.row_errors[0]
    return InvalidRecordError(error.kind, f"{reason}; in row {row_index}, {error.cause}")
