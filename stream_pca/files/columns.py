"""Selects a file's feature columns, and records why each other column is a label."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.vectors import (
    choose_vector,
    is_array_text,
    is_encoded_vector,
    is_vector_name,
)
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.cells import is_missing, quote_truncated, resembles_number
from stream_pca.model.inputs import feature_selection
from stream_pca.model.inputs.field_names import match_patterns, suggests_metadata
from stream_pca.model.inputs.missing_values import mask_missing_values

MAX_COLUMNS = 100_000  # exceeds a model's limit, because --fields may select a subset
SAMPLE_ROWS = 1000
UNNAMED_PREFIX = "unnamed_"  # followed by the index, for a column whose header cell is empty
# A column with this fraction of numbers is a feature, and its other cells are errors.
MIN_NUMERIC_FRACTION = 0.1
_ZERO_PADDED = re.compile(r"0\d+")
_MAX_NAMES_SHOWN = 12


class ColumnKind(StrEnum):
    """The content of a column. The value is the reason given if it is not a feature."""

    NUMBERS = "not in --fields"
    VECTOR = "another vector"
    TEXT = feature_selection.TEXT
    EMPTY = "empty"
    CODES = "codes with leading zeros"
    ENVELOPE = "in the envelope"
    INDEX = "the table's index"
    BESIDE_VECTOR = "next to the vector"
    DECLARED = "named by an option"


@dataclass(frozen=True)
class ColumnSelection:
    """The options that affect which columns are read, and how."""

    input: InputOptions = field(default_factory=InputOptions)
    label_options: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names by flag
    # A stored model's features, which replace --fields if the file has column names.
    model_features: tuple[str, ...] = ()
    missing: tuple[float, ...] = ()
    keep_cumulative: bool = False  # see find_non_features

    def resolve_labels(self, names: Sequence[str]) -> list[str]:
        """Return the columns among `names` that options declare to be labels."""
        options = self.label_options.items()
        return [name for flag, patterns in options for name in resolve_names(names, patterns, flag)]


class ColumnSample(NamedTuple):
    """The first rows of one column."""

    name: str
    kind: ColumnKind
    numbers: NDArray[np.float64] | None = None  # for NUMBERS; NaN where a cell is not a number
    cells: Sequence[Any] = ()  # for TEXT
    vector_length: int = 0  # for VECTOR


@dataclass(frozen=True)
class Columns:
    features: tuple[str, ...]
    labels: dict[str, str]  # the reason why each other column is not a feature
    has_names: bool  # if not, the features are x0, x1, ... and the model has no feature names
    is_automatic: bool  # selected here, and not by the user
    vector: str | None = None  # the column whose items are the features

    def resolve_label(self, name: str, flag: str) -> str:
        return resolve_names(list(self.labels), [name], flag)[0]

    @property
    def passthrough_labels(self) -> list[str]:
        """The labels that are copied to the output with each row."""
        return [name for name, reason in self.labels.items() if not is_blank_column(name, reason)]

    def format_summary(self) -> str:
        source = f" in {format_names([self.vector])}" if self.vector else ""
        features = f"{len(self.features)} features{source}: {format_names(self.features)}"
        return "; ".join([features, *_format_labels(self.labels)])


def _format_labels(labels: Mapping[str, str]) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in labels.items():
        names_by_reason.setdefault(reason, []).append(name)
    return [f"not used ({key}): {format_names(names)}" for key, names in names_by_reason.items()]


def is_blank_column(name: str, kind: str) -> bool:
    """Whether a column has neither a name nor values."""
    return kind == ColumnKind.EMPTY and name.startswith(UNNAMED_PREFIX)


def format_names(names: Sequence[str]) -> str:
    texts = [
        name if name.isprintable() and len(name) <= 40 else quote_truncated(name) for name in names
    ]
    if len(texts) > _MAX_NAMES_SHOWN:
        texts[_MAX_NAMES_SHOWN - 1 : -1] = [f"({len(texts) - _MAX_NAMES_SHOWN} more)"]
    return ", ".join(texts)


def get_positional_names(n_columns: int) -> list[str]:
    return [f"x{index}" for index in range(n_columns)]


def match_names(names: Sequence[str], pattern: str) -> list[str]:
    """Return the names that match `pattern`, ignoring letter case if none matches exactly."""
    if exact_matches := match_patterns(names, [pattern]):
        return exact_matches
    folded = set(match_patterns(map(str.casefold, names), [pattern.casefold()]))
    return [name for name in names if name.casefold() in folded]


def resolve_names(
    names: Sequence[str], patterns: Iterable[str], option_name: str, noun: str = "column"
) -> list[str]:
    """Return the names that match `patterns`. Raises if a pattern matches none."""
    available = set(names)
    selected = []
    for pattern in patterns:
        matches = [pattern] if pattern in available else match_names(names, pattern)
        if not matches:
            raise InvalidOptionsError(
                f"{option_name}: {noun} {quote_truncated(pattern)} not found in the file; "
                f"available {noun}s: {format_names(names) or 'none with names'}"
            )
        selected += matches
    return list(dict.fromkeys(selected))


def classify_cells(cells: Iterable[str], name: str = "") -> ColumnKind:
    """Return the kind of a column of text from a sample of its cells."""
    values = [cell.strip() for cell in cells if not is_missing(cell)]
    if not values:
        return ColumnKind.EMPTY
    if all(map(str.isdecimal, values)):
        is_code = any(map(_ZERO_PADDED.fullmatch, values))
        return ColumnKind.CODES if is_code else ColumnKind.NUMBERS
    n_numbers = 0
    for value in values:
        n_numbers += resembles_number(value)
        if n_numbers >= MIN_NUMERIC_FRACTION * len(values):
            return ColumnKind.NUMBERS
    n_vectors = sum(map(is_encoded_vector if is_vector_name(name) else is_array_text, values))
    return ColumnKind.VECTOR if 2 * n_vectors > len(values) else ColumnKind.TEXT


def select_columns(
    source_name: str, samples: Sequence[ColumnSample], has_names: bool, selection: ColumnSelection
) -> Columns:
    names = [sample.name for sample in samples]
    if len(set(names)) < len(names):
        [(duplicate, _)] = Counter(names).most_common(1)
        raise InvalidInputError(
            f"{source_name} has two columns named {quote_truncated(duplicate)}: rename one, or "
            "give --header-rows N if the names span several lines"
        )
    reasons: dict[str, str] = {sample.name: sample.kind for sample in samples}
    reasons |= dict.fromkeys(selection.resolve_labels(names), ColumnKind.DECLARED)
    if has_names and selection.model_features:
        requested = resolve_names(names, selection.model_features, "--model")
    else:
        requested = resolve_names(names, selection.input.fields, "--fields")
    candidates = [sample for sample in samples if reasons[sample.name] != ColumnKind.DECLARED]
    reasons |= _find_metadata_columns(candidates, selection)
    lengths = {s.name: s.vector_length for s in candidates if s.kind is ColumnKind.VECTOR}
    if requested:
        features = [name for name in requested if reasons[name] != ColumnKind.DECLARED]
        vector = next((name for name in features if name in lengths), None)
        if vector is not None and len(features) > 1:
            raise InvalidOptionsError(
                f"{quote_truncated(vector)} is a vector column, so --fields must name it alone"
            )
    else:
        features = [name for name in names if reasons[name] == ColumnKind.NUMBERS]
        vector = _choose_vector_column(source_name, lengths, features)
    if vector is not None:
        reasons |= dict.fromkeys(() if requested else features, ColumnKind.BESIDE_VECTOR)
        del reasons[vector]
        return Columns(tuple(get_positional_names(lengths[vector])), reasons, False, False, vector)
    for name in features:
        del reasons[name]
    if not features:
        raise InvalidInputError(
            "; ".join(
                [
                    f"{source_name} has no features: name them with --fields",
                    *_format_labels(reasons),
                ]
            )
        )
    return Columns(tuple(features), reasons, has_names, is_automatic=not requested)


def _find_metadata_columns(
    samples: Sequence[ColumnSample], selection: ColumnSelection
) -> dict[str, str]:
    reasons: dict[str, str] = {}
    columns_by_length: dict[int, dict[str, NDArray[np.float64]]] = {}
    for name, kind, numbers, *_ in samples:
        if numbers is not None:
            columns_by_length.setdefault(len(numbers), {})[name] = numbers
        elif (
            kind is ColumnKind.EMPTY and not is_blank_column(name, kind) and suggests_metadata(name)
        ):
            reasons[name] = feature_selection.METADATA_NAME
    for columns in columns_by_length.values():
        matrix = mask_missing_values(np.column_stack(list(columns.values())), selection.missing)
        reasons |= feature_selection.find_non_features(
            list(columns), matrix, selection.keep_cumulative
        )
    return reasons


def _choose_vector_column(
    source_name: str, lengths: Mapping[str, int], scalar_names: Sequence[str]
) -> str | None:
    lengths = {name: length for name, length in lengths.items() if not suggests_metadata(name)}
    try:
        vector = choose_vector(lengths, scalar_names)
    except InvalidRecordError as error:
        raise InvalidInputError(f"{source_name}: {error.cause}") from None
    if vector is None and lengths:
        raise InvalidInputError(
            f"{source_name}: the features may be the vectors in {format_names(list(lengths))} or "
            "other columns: name one in --fields, or list the number columns there"
        )
    return vector
