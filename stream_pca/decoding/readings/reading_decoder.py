"""Decodes one parsed message into readings. This is the reference for what they mean.

With --tag-field, a reading is a row of one feature. Without it, a row holds several readings.
"""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from stream_pca.decoding.assembly_options import UNSELECTED_TAG, get_list_paths, split_path
from stream_pca.decoding.document_decoder import DocumentDecoder, Observation, RawRow
from stream_pca.decoding.envelopes import MessageItems, UnwrappedRow, unwrap_envelope
from stream_pca.decoding.errors import (
    InvalidRecordError,
    build_length_error,
    check_row_count,
    format_value,
)
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.paths import ABSENT, check_field_name
from stream_pca.decoding.readings.metrics import MetricFieldExtractor, find_metric
from stream_pca.decoding.readings.paths import ReadingScope, iter_scopes
from stream_pca.decoding.values import get_raw_value, is_numeric
from stream_pca.decoding.vectors import SparseVector
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.model.inputs.field_names import match_patterns
from stream_pca.records.decoded_rows import FeatureSchema

BAD_QUALITY_VALUE = math.inf


class RawReading(RawRow, gc=False):
    """`schema` has the names that are keys in the message, and `name_parts` the other names."""

    name_parts: list[Any]  # the tag, or a Telegraf metric's measurement and tags
    quality: Any


def _format_text(value: Any) -> str:
    """Return the same text for a number or boolean and for its usual forms as text."""
    value = get_raw_value(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    text = format_value(value) if value is None or type(value) is bool else str(value)
    return unicodedata.normalize("NFC", text.strip())  # a historian's CHAR columns are padded


def _format_quality(quality: Any) -> str:
    text = _format_text(quality).lower()
    return _format_text(float(text)) if is_numeric(text) else text


class ReadingDecoder(DocumentDecoder):
    def __init__(self, options: InputOptions) -> None:
        super().__init__(options)
        self._list_paths = get_list_paths(options)
        self._good_qualities = set(map(_format_quality, options.good_quality))
        self._tag_patterns = () if options.names_reading_positions else options.feature_fields
        self._extractor = MetricFieldExtractor(options, self._extractor)
        self._get_schema = lru_cache(2**17, typed=True)(self._build_schema)

    def find_rows(self, document: Any) -> Iterator[tuple[int, RawRow | InvalidRecordError | None]]:
        if self.options.tag_field is None:
            yield from super().find_rows(document)
            return
        message = self.split_message(document)
        scopes: list[ReadingScope | InvalidRecordError | None] = []
        for item in message.items:
            try:
                row = self._unwrap_item(item, message)
                scopes += iter_scopes(ReadingScope(row), self._list_paths) if row else [None]
            except InvalidRecordError as error:
                scopes.append(error)
        if not scopes and message.items:
            cause = f"the message has no readings at --tag-field {self.options.tag_field!r}"
            raise InvalidRecordError("no-features", cause)
        check_row_count(len(scopes) or 1)
        first_index = 0 if message.is_batch or self._list_paths else -1
        for row_index, scope in enumerate(scopes or [None], first_index):
            yield row_index, self._find_reading(scope) if isinstance(scope, ReadingScope) else scope

    def split_message(self, document: Any) -> MessageItems:
        if self._list_paths[:1] in ([""], ["metrics"]):  # the batch is the list of readings
            return MessageItems([document], False)
        return super().split_message(document)

    def get_schema(self, schema: FeatureSchema, name_parts: Sequence[Any]) -> FeatureSchema:
        """Return the feature names of a `RawReading`."""
        try:
            return self._get_schema(schema, *name_parts)
        except TypeError:  # a list or an object cannot be a cache key
            return self._build_schema(schema, *name_parts)

    def is_good_quality(self, quality: Any) -> bool:
        """OPC UA omits a good status, so a reading without a quality is good."""
        is_absent = get_raw_value(quality) in (None, "")
        return is_absent or _format_quality(quality) in self._good_qualities

    def _build_schema(self, schema: FeatureSchema, *name_parts: Any) -> FeatureSchema:
        if isinstance(schema, int) or not name_parts:
            return schema
        parts = list(map(_format_text, name_parts))
        if self.options.tag_field:
            tag = get_raw_value(name_parts[0])
            if tag is None or not parts[0] or type(tag) in (dict, list):
                cause = f"--tag-field {self.options.tag_field!r} holds {format_value(tag)}"
                raise InvalidRecordError("no-features", f"{cause}, not a name")
            return (self._select_name(parts[0]),)
        # A tag such as OPC UA's node id can repeat the field's name.
        prefixes = ([parts[0], *(p for p in parts[1:] if not p.endswith(name))] for name in schema)
        return tuple(
            self._select_name(".".join([*prefix, name])) or self._select_name(name)
            for prefix, name in zip(prefixes, schema, strict=True)
        )

    def _select_name(self, name: str) -> str:
        check_field_name(name)
        is_selected = not self._tag_patterns or match_patterns([name], self._tag_patterns)
        return name if is_selected else UNSELECTED_TAG

    def _extraction_depends_on_values(self, node: dict[str, Any]) -> bool:
        return not self.options.tag_field and super()._extraction_depends_on_values(node)

    def _unwrap_item(self, item: Any, message: MessageItems) -> UnwrappedRow | None:
        row = unwrap_envelope(item, message.enclosing_scopes, self._legacy)
        if row is None or type(row.body) is not list or not self.options.names_reading_positions:
            return row
        if len(row.body) != len(self.options.fields):
            raise build_length_error(len(row.body), len(self.options.fields))
        return UnwrappedRow(dict(zip(self.options.fields, row.body, strict=True)))

    def _find_reading(self, scope: ReadingScope) -> RawReading | InvalidRecordError:
        options = self.options
        tag_path = split_path(options.tag_field or "")
        is_keyed = scope.key is not None and not tag_path[-1]
        value = scope.find_own_field(split_path(options.value_field))
        quality = (
            scope.find_metadata(split_path(options.quality_field))
            if options.quality_field
            else None
        )
        # Sparkplug omits a null value, and OPC UA a value with a bad status.
        if value is ABSENT and quality is None and not scope.find_metadata(["*", "is_null"]):
            return InvalidRecordError(
                "no-features", f"the reading has no --value-field {options.value_field!r}"
            )
        tag = None if is_keyed else scope.find_own_field(tag_path)
        models = [scope.find_metadata(split_path(path)) for path in options.model_fields]
        time = scope.row.time
        if options.time_field:
            time = scope.find_metadata(split_path(options.time_field))
        values = [None if value is ABSENT else value]
        passed = self._find_passed_fields(scope.row) if self._copied_fields else None
        if is_keyed:
            schema = self.get_schema((), [scope.key])
            return RawReading(schema, values, models, time, passed, [], quality)
        return RawReading(
            (), values, models, time, passed, [None if tag is ABSENT else tag], quality
        )

    def _build_raw_row(
        self, names: tuple[str, ...] | None, values: list[Any], row: UnwrappedRow
    ) -> RawRow:
        if isinstance(values, SparseVector):
            cause = f"--interval cannot assemble a sparse vector of {values.n_features:,} features"
            raise InvalidRecordError("too-wide", cause)
        raw, quality_field = super()._build_raw_row(names, values, row), self.options.quality_field
        quality = ReadingScope(row).find_metadata([quality_field]) if quality_field else None
        name_parts = self._get_series_parts(row)
        return RawReading(raw.schema, raw.values, raw.model, raw.time, None, name_parts, quality)

    def _get_series_parts(self, row: UnwrappedRow) -> list[Any]:
        """Return a Telegraf metric's measurement, and the tags that no option reads."""
        if (metric := find_metric(row)) is None:
            return []
        tags = metric["tags"] if type(metric.get("tags")) is dict else {}
        reserved = {path.removeprefix("tags.") for path in self.options.metadata_fields}
        return [
            metric["name"],
            *(tags[key] for key in sorted(tags, key=str) if key not in reserved),
        ]

    def _convert_row(self, row_index: int, row: RawRow) -> Observation:
        assert isinstance(row, RawReading)
        row.schema = self.get_schema(row.schema, row.name_parts)
        if row.schema == (UNSELECTED_TAG,):
            row.values = [None]
        elif not self.is_good_quality(row.quality):
            row.values = [v if v is NON_NUMERIC else BAD_QUALITY_VALUE for v in row.values]
        elif self.options.tag_field and type(row.values[0]) is bool:
            row.values = [float(row.values[0])]
        return super()._convert_row(row_index, row)
