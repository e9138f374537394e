"""Telegraf metrics as readings. Their names need the measurement, so --fields applies later."""

from typing import Any

from stream_pca.decoding.envelopes import UnwrappedRow
from stream_pca.decoding.errors import check_feature_count
from stream_pca.decoding.extractors.base import FieldExtractor, Selection
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.paths import Fields
from stream_pca.decoding.values import is_numeric


def find_metric(row: UnwrappedRow) -> Fields | None:
    """Return the Telegraf metric whose fields are `row.body`, if there is one."""
    return next((scope for scope in row.enclosing_scopes if scope.get("fields") is row.body), None)


class MetricFieldExtractor(FieldExtractor):
    """Extracts the numeric fields of a Telegraf metric, and leaves other rows to `fallback`."""

    def __init__(self, options: InputOptions, fallback: FieldExtractor) -> None:
        super().__init__(options)
        self._fallback = fallback

    def extract_values(self, row: UnwrappedRow) -> Selection:
        if find_metric(row) is None:
            return self._fallback.extract_values(row)
        numeric_names = tuple(name for name, value in row.body.items() if is_numeric(value))
        names = self._get_eligible_names(numeric_names)
        check_feature_count(len(names))
        return names, [row.body[name] for name in names]

    def name_positions(
        self, values: list[Any], row: UnwrappedRow
    ) -> tuple[Selection, UnwrappedRow]:
        return self._fallback.name_positions(values, row)

    def find_vector_items(self, body: Fields) -> list[Any] | None:
        return self._fallback.find_vector_items(body)
