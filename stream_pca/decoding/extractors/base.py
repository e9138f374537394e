"""Extracts the feature values, or the candidates for features, from one record."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from stream_pca.decoding.envelopes import UnwrappedRow
from stream_pca.decoding.errors import (
    format_value,
)
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.paths import Fields, check_field_name

logger = logging.getLogger(__name__)

_MAX_LOGGED_FIELDS = 100

# Names with their values; or None, with an array that is one row or a batch of rows.
Selection = tuple[tuple[str, ...] | None, list[Any]]


class FieldExtractor(ABC):
    """Base class of the rules that turn an object into a `Selection`."""

    def __init__(self, options: InputOptions) -> None:
        self.options = options
        self._reserved = options.metadata_fields.keys()
        self._logged_fields: set[str] = set()
        # Most streams repeat a few sets of names.
        self._get_eligible_names: Callable[[tuple[str, ...]], tuple[str, ...]] = lru_cache(256)(
            self._filter_names
        )

    @abstractmethod
    def extract_values(self, row: UnwrappedRow) -> Selection:
        """Select from `row.body`, which is an object."""

    def name_positions(
        self, values: list[Any], row: UnwrappedRow
    ) -> tuple[Selection, UnwrappedRow]:
        """Name the positions of an unnamed row, if the options give names."""
        return (None, values), row

    def find_vector_items(self, body: Fields) -> list[Any] | None:
        """Return the items of a response like `{"data": [{"embedding": ...}, ...]}`, or None."""
        return None

    def _filter_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            check_field_name(name)
        return self._select_names([name for name in names if name not in self._reserved])

    def _select_names(self, names: list[str]) -> tuple[str, ...]:
        passed = tuple(f"{path}." for path in self.options.pass_fields)
        return tuple(name for name in names if not f"{name}.".startswith(passed))

    def _log_once(self, name: str, message: str) -> None:
        if name not in self._logged_fields and len(self._logged_fields) < _MAX_LOGGED_FIELDS:
            self._logged_fields.add(name)
            logger.info("The field %s %s", format_value(name), message)
