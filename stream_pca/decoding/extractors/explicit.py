"""The field extractor for --fields."""

from typing import Any

from stream_pca.decoding.envelopes import UnwrappedRow, is_batch
from stream_pca.decoding.errors import (
    InvalidRecordError,
    build_length_error,
    format_field_names,
    format_value,
)
from stream_pca.decoding.extractors.base import FieldExtractor, Selection
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.paths import ABSENT, Fields, find_value, flatten_fields
from stream_pca.decoding.vectors import (
    is_embedding_name,
    is_encoded_vector,
    is_sparse_vector,
    is_vector_name,
    read_vector,
)
from stream_pca.model.inputs.field_names import is_pattern, match_patterns

_MIN_BASE64_LENGTH = 16


class ExplicitFieldExtractor(FieldExtractor):
    def __init__(self, options: InputOptions) -> None:
        super().__init__(options)
        self._fields = options.feature_fields
        self._names = None if any(map(is_pattern, self._fields)) else self._fields
        # A single entry may name a vector. `data.*.embedding` names one in each item of a list.
        self._list_path = self._vector_path = ""
        if len(options.fields) == 1:
            self._list_path, _, self._vector_path = options.fields[0].rpartition(".*.")

    def extract_values(self, row: UnwrappedRow) -> Selection:
        if (value := self._find_vector(row)) is not None:
            return None, read_vector(value, self.options) or []
        names, values = self._match_fields(row)
        if values.count(ABSENT) == len(values):
            is_sparse = is_sparse_vector(row.body) and not self.options.uses_legacy_rules
            if type(row.body.get("values")) is list and not is_sparse:
                return None, row.body["values"]
            cause = f"none of --fields is present; the row has {format_field_names(row.body)}"
            raise InvalidRecordError("no-features", cause)
        if ABSENT in values:
            for index, value in enumerate(values):
                if value is ABSENT:
                    self._log_once(names[index], "is absent from a row, so its value is missing")
                    values[index] = None
        return names, values

    def name_positions(
        self, values: list[Any], row: UnwrappedRow
    ) -> tuple[Selection, UnwrappedRow]:
        if type(row.body) is dict and self._find_vector(row) is not None:
            return (None, values), row
        if not self._names:
            cause = "the row's values have no names for the patterns of --fields to match"
            raise InvalidRecordError("no-features", cause)
        if len(values) != len(self.options.fields):
            raise build_length_error(len(values), len(self.options.fields))
        fields = dict(zip(self.options.fields, values, strict=True))
        scopes = (
            (row.body, *row.enclosing_scopes) if type(row.body) is dict else row.enclosing_scopes
        )
        return (self._names, [fields[n] for n in self._names]), UnwrappedRow(
            fields, scopes, row.time
        )

    def find_vector_items(self, body: Fields) -> list[Any] | None:
        if not self._vector_path or self.options.uses_legacy_rules:
            return None
        if not self._list_path:
            self._reject_unselected_embeddings(body)
            return None
        items = find_value(body, self._list_path)
        if is_batch(items) and self._is_vector(find_value(items[0], self._vector_path)):
            return list(items)
        return None

    def _reject_unselected_embeddings(self, body: Fields) -> None:
        """Raise if `data.0.embedding` would drop the other rows of a response."""
        list_path, separator, item_path = self._vector_path.partition(".0.")
        if separator and is_embedding_name(item_path):
            items = find_value(body, list_path)
            if type(items) is list and len(items) > 1:
                pattern = format_value(f"{list_path}.*.{item_path}")
                raise InvalidRecordError(
                    "ambiguous",
                    f"{format_value(self._vector_path)} is one of {len(items):,} embeddings: "
                    f"give --fields {pattern} for one row for each",
                )

    def _find_vector(self, row: UnwrappedRow) -> Any:
        """Return the undecoded vector that a single entry of --fields names, or None."""
        if not self._vector_path or (self._list_path and self.options.uses_legacy_rules):
            return None
        value = row.find_value(self._vector_path)
        return value if self._is_vector(value) else None

    def _is_vector(self, value: Any) -> bool:
        if type(value) is list or self.options.uses_legacy_rules:
            return type(value) is list
        if type(value) is str and not is_vector_name(self._vector_path):
            # A long integer and a Debezium decimal are also valid base64.
            is_scalar = value.isdigit() or (len(value) < _MIN_BASE64_LENGTH and "[" not in value)
            return not is_scalar and is_encoded_vector(value)
        return is_encoded_vector(value) or is_sparse_vector(value)

    def _match_fields(self, row: UnwrappedRow) -> tuple[tuple[str, ...], list[Any]]:
        if self._names is not None:
            try:
                return self._names, list(map(row.body.__getitem__, self._names))
            except KeyError:
                return self._names, list(map(row.find_value, self._names))
        by_tag = not self.options.uses_legacy_rules
        for scope in (row.body, *row.enclosing_scopes):
            leaves = flatten_fields(scope, open_arrays=True, by_tag=by_tag)
            if names := self._get_eligible_names(tuple(leaves)):
                return names, [leaves[name] for name in names]
        return (), []

    def _select_names(self, names: list[str]) -> tuple[str, ...]:
        return tuple(match_patterns(names, self._fields))
