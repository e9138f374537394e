"""The field extractors that apply without --fields, one for each `feature_selection`."""

from datetime import datetime
from typing import Any

from stream_pca.decoding.envelopes import UnwrappedRow, is_batch
from stream_pca.decoding.errors import InvalidRecordError, format_field_names, format_value
from stream_pca.decoding.extractors.base import FieldExtractor, Selection
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.paths import Fields, find_tag_list_keys, find_value, flatten_fields
from stream_pca.decoding.values import PLAIN_NUMBERS, build_missing_markers, is_numeric
from stream_pca.decoding.vectors import (
    MIN_VECTOR_LENGTH,
    choose_vector,
    is_encoded_vector,
    is_sparse_vector,
    is_vector_name,
    read_vector,
)
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.model.inputs.field_names import (
    describe_symbol_input,
    describe_tag_input,
    get_measurement_names,
    is_instrument_name,
    is_metadata_name,
    is_specific_tag_name,
    is_tag_name,
    is_value_name,
    suggests_metadata,
)

_TOP_LEVEL_VECTORS = ("values", "embedding")
_MAX_READING_FIELDS = 16  # a record with more fields is not checked for being a single reading


class CandidateFieldExtractor(FieldExtractor):
    """Extracts a record's vector, or else all its scalar fields with NON_NUMERIC for text.

    One record cannot show which scalars are measurements, so `find_non_features` decides that
    later from a sample of rows.
    """

    def __init__(self, options: InputOptions) -> None:
        super().__init__(options)
        self._missing_markers = build_missing_markers(options.missing_text, is_csv=False)

    def extract_values(self, row: UnwrappedRow) -> Selection:
        body = row.body
        if is_sparse_vector(body):
            return None, read_vector(body, self.options) or []
        for name in _TOP_LEVEL_VECTORS:
            if type(value := body.get(name)) is list and not _is_object_list(value):
                return None, value
        leaves = flatten_fields(body, open_arrays=False)
        names = self._get_eligible_names(tuple(leaves))
        values = list(map(leaves.__getitem__, names))
        if not values or not PLAIN_NUMBERS.issuperset(map(type, values)):
            fields = self._convert_fields(body, dict(zip(names, values, strict=True)))
            if isinstance(fields, list):
                return None, fields
            if all(value is NON_NUMERIC for value in fields.values()):
                cause = f"the row has no number in {format_field_names(leaves)}"
                raise InvalidRecordError("no-features", cause)
            names, values = tuple(fields), list(fields.values())
        if len(names) <= _MAX_READING_FIELDS:
            self._reject_single_reading(names, values, row)
        if self.options.interval and NON_NUMERIC in values:
            self._reject_symbol_field(names, values)
        return names, values

    def find_vector_items(self, body: Fields) -> list[Any] | None:
        if list not in map(type, body.values()):
            return None
        lists = [
            value for value in body.values() if _is_object_list(value) and _has_vector(value[0])
        ]
        return lists[0] if len(lists) == 1 else None

    def _reject_single_reading(
        self, names: tuple[str, ...], values: list[Any], row: UnwrappedRow
    ) -> None:
        """Raise for a record like `{"tag": "temp", "value": 1.5, "quality": 192}`."""
        if not (value_field := next(filter(is_value_name, names), None)):
            return
        measurements = get_measurement_names(
            name for name, value in zip(names, values, strict=True) if value is not NON_NUMERIC
        )
        if len(measurements) > 1 or not all(map(is_value_name, measurements)):
            return
        outer_names = (n for scope in row.enclosing_scopes for n in scope if type(n) is str)
        # A name like `id` is weak evidence if the value is text, or if each tag may have a model.
        is_tag = is_specific_tag_name if self.options.model_by or not measurements else is_tag_name
        model_names = {path.rpartition(".")[2] for path in self.options.model_fields}
        for name in (*names, *outer_names):
            if is_tag(name) and name not in model_names:
                message = describe_tag_input(name, measurements[0] if measurements else value_field)
                raise InvalidRecordError("ambiguous", message)

    def _reject_symbol_field(self, names: tuple[str, ...], values: list[Any]) -> None:
        """Raise if --interval would aggregate the quotes of different symbols into one row."""
        if self.options.has_model_per_symbol:
            return
        for name, value in zip(names, values, strict=True):
            if value is NON_NUMERIC and is_instrument_name(name):
                raise InvalidRecordError("ambiguous", describe_symbol_input(name))

    def _convert_fields(self, body: Fields, leaves: Fields) -> Fields | list[Any]:
        """Return the record's vector, or its scalars with the items of short arrays."""
        fields: Fields = {}
        arrays: dict[str, list[Any]] = {}
        object_lists: dict[str, list[Any]] = {}
        for name, value in leaves.items():
            if type(value) is list and name.endswith(".indices"):
                if is_sparse_vector(parent := find_value(body, name.removesuffix(".indices"))):
                    return read_vector(parent, self.options) or []
            elif is_vector_name(name) and is_encoded_vector(value):
                value = read_vector(value, self.options)
            if type(value) is list:
                if _is_object_list(value):
                    object_lists[name] = value
                elif _contains_numbers(value) and not suggests_metadata(name):
                    arrays[name] = fields[name] = value
            elif type(value) is str:
                if value.strip():
                    fields[name] = self._convert_text(name, value)
            elif type(value) in (bool, datetime):
                fields[name] = NON_NUMERIC
            elif is_numeric(value):
                fields[name] = value
        if not arrays and not object_lists:
            return fields
        scalar_names = [
            name
            for name, value in fields.items()
            if name not in arrays and value is not NON_NUMERIC and not suggests_metadata(name)
        ]
        if not arrays and len(scalar_names) < 2:
            _reject_object_lists(object_lists)
        lengths = {name: _get_vector_length(array) for name, array in arrays.items()}
        if (vector_name := choose_vector(lengths, scalar_names)) is not None:
            return arrays[vector_name]
        return flatten_fields(fields, open_arrays=True)

    def _convert_text(self, name: str, text: str) -> Any:
        # An id or a date in a string is text even if it consists of digits.
        if suggests_metadata(name):
            return NON_NUMERIC
        if is_numeric(text):
            return text
        return None if text.strip().lower() in self._missing_markers else NON_NUMERIC


def _is_object_list(value: Any) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is dict


def _has_vector(item: Fields) -> bool:
    return any(
        is_vector_name(str(name)) and (is_encoded_vector(value) or _contains_numbers(value))
        for name, value in flatten_fields(item, open_arrays=False).items()
    )


def _contains_numbers(value: Any) -> bool:
    if type(value) is not list:
        return False
    row = value[0] if is_batch(value) else value
    return type(row) is list and any(map(is_numeric, row))


def _get_vector_length(array: list[Any]) -> int:
    return len(array[0] if is_batch(array) else array)


def _reject_object_lists(object_lists: dict[str, list[Any]]) -> None:
    """Raise if the record's measurements are in a list of objects."""
    for name, items in object_lists.items():
        if keys := find_tag_list_keys(items):
            tag_path, value_path = (format_value(f"{name}.*.{key}") for key in keys)
            raise InvalidRecordError(
                "ambiguous",
                f"{format_value(name)} is a list of tags: give --tag-field {tag_path} "
                f"--value-field {value_path}, with --interval if a message has only some tags",
            )
        if type(items[0].get("Payload")) is dict:
            path = f"{name[:40]}.*.Payload.*"
            raise InvalidRecordError(
                "ambiguous",
                f"this is OPC UA PubSub: give --interval DURATION --tag-field {path!r} "
                f"--value-field {path + '.Value'!r}",
            )
        if not PLAIN_NUMBERS.isdisjoint(map(type, items[0].values())):
            raise InvalidRecordError(
                "ambiguous",
                f"the numbers are in {format_value(name)}, a list of objects: name them in "
                f"--fields, as in {format_value(name + '.*.FIELD')}",
            )


class NameBasedFieldExtractor(FieldExtractor):
    """Selects features by their names, from each record alone. Stored pipelines depend on this."""

    def extract_values(self, row: UnwrappedRow) -> Selection:
        for name in _TOP_LEVEL_VECTORS:
            if type(row.body.get(name)) is list:
                return None, row.body[name]
        leaves = flatten_fields(row.body, open_arrays=False)
        names = self._get_eligible_names(tuple(leaves))
        values = list(map(leaves.__getitem__, names))
        if values and PLAIN_NUMBERS.issuperset(map(type, values)):
            return names, values
        fields = {}
        for name, value in zip(names, values, strict=True):
            if is_numeric(value) or _contains_numbers(value):
                fields[name] = value
            else:
                self._log_once(name, "is not a number in a message, and is ignored in that row")
        if vectors := [name for name, value in fields.items() if type(value) is list]:
            if len(fields) > 1:
                vectors = [n for n in vectors if _get_vector_length(fields[n]) >= MIN_VECTOR_LENGTH]
            if len(vectors) > 1:
                cause = f"{format_field_names(vectors)} could each be the vector"
                raise InvalidRecordError("ambiguous", f"{cause}: name one in --fields")
            if vectors:
                return None, fields[vectors[0]]
            fields = flatten_fields(fields, open_arrays=True)
        if not fields:
            raise InvalidRecordError(
                "no-features",
                f"the row has no number except ids, times and labels, in "
                f"{format_field_names(leaves)}: name the features with --fields",
            )
        return tuple(fields), list(fields.values())

    def _select_names(self, names: list[str]) -> tuple[str, ...]:
        return super()._select_names([name for name in names if not is_metadata_name(name)])
