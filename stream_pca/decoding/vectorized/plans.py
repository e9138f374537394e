"""Extraction plans: the positions of the rows' values in every message of one template.

The template is filled with placeholder values that encode their own index, and is decoded by
`DocumentDecoder`. The positions at which the placeholders appear in the result are the plan, so
the rules for envelopes and fields are not duplicated here.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.document_decoder import DocumentDecoder, RawRow
from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.values import get_raw_value
from stream_pca.decoding.vectorized import tokenizer
from stream_pca.decoding.vectorized.scan import CONSTANT_TEXT
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.records.decoded_rows import FeatureSchema

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\x01-\x04\x07]|\x05....', re.DOTALL)
# Two digits, so that a placeholder string differs from the one-character strings of a template.
_FIRST_PLACEHOLDER = 10
_MAX_VALUES = 2**20
# The values that negative entries of `ExtractionPlan.number_indices` stand for.
CONSTANTS = np.array([NON_NUMERIC, np.nan])
_CONSTANT_INDICES = {NON_NUMERIC: -2, None: -1}

# One reference for each row of a message, as `Scan.get_column` takes them.
type References = NDArray[np.int64]


@dataclass(frozen=True)
class ExtractionPlan:
    schema: FeatureSchema
    row_indices: NDArray[np.int32]
    number_indices: NDArray[np.int64]  # into the message's numbers, or into CONSTANTS if negative
    models: list[References]  # for each field of --model-by
    times: References | None
    passed: dict[str, References] | None


class NoPlanError(Exception):
    """Messages of this template must be decoded individually."""


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> None:
    """The parsers of different formats resolve a duplicate key differently."""
    if len(dict(pairs)) < len(pairs):
        raise NoPlanError


class ProbeDocument:
    """A template parsed with a placeholder for each value."""

    def __init__(self, template: bytes) -> None:
        self._n_numbers = self._n_spans = 0
        self._span_by_placeholder: dict[int | str, int] = {}
        self._number_by_placeholder: dict[str, int] = {}
        text = _TOKEN.sub(self._build_placeholder, template)
        self.document = parse_json(text)
        json.loads(text.decode("utf-8-sig"), object_pairs_hook=_reject_duplicate_keys)

    def _build_placeholder(self, match: re.Match[bytes]) -> bytes:
        token, number = match[0], _FIRST_PLACEHOLDER + self._n_numbers
        if token[0] == tokenizer.VECTOR:
            count = int.from_bytes(token[1:], "little")
            self._n_numbers += count
            return str(list(range(number, number + count))).encode()
        if token[0] == tokenizer.CONSTANT_NULL:
            return b"null"
        if len(token) > 1:
            return token
        placeholder: int | str
        if token[0] == tokenizer.NUMBER:
            placeholder = number
        elif token[0] == tokenizer.QUOTED_NUMBER:
            placeholder = f"{number}.0"
            self._number_by_placeholder[placeholder] = self._n_numbers
        else:
            prefix = "#" if token[0] == tokenizer.TEXT else ""
            placeholder = f"{prefix}{_FIRST_PLACEHOLDER + self._n_spans}"
        self._span_by_placeholder[placeholder] = self._n_spans
        self._n_spans += 1
        self._n_numbers += token[0] in (tokenizer.NUMBER, tokenizer.QUOTED_NUMBER)
        return b" %b " % msgspec.json.encode(placeholder)

    def get_number_index(self, value: Any) -> int:
        value = get_raw_value(value)
        if type(value) is int:
            return value - _FIRST_PLACEHOLDER
        if type(value) is str and value in self._number_by_placeholder:
            return self._number_by_placeholder[value]
        if value is None or value is NON_NUMERIC:
            return _CONSTANT_INDICES[value]
        raise NoPlanError

    def get_references(self, values: Iterable[Any]) -> References:
        return np.array([self._get_reference(get_raw_value(value)) for value in values], np.int64)

    def _get_reference(self, value: Any) -> tuple[int, int, int]:
        if type(value) in (int, str) and value in self._span_by_placeholder:
            return self._span_by_placeholder[value], 0, 0
        if value is None or type(value) is bool or (type(value) is str and len(value) <= 1):
            text = msgspec.json.encode(value)
            start = CONSTANT_TEXT.index(text)
            return -1, start, start + len(text)
        raise NoPlanError


type PlanBuilder = Callable[[ProbeDocument, dict[int, RawRow], InputOptions], ExtractionPlan]


def build_plan(
    probe: ProbeDocument, rows: dict[int, RawRow], options: InputOptions
) -> ExtractionPlan:
    """`rows` are those of `probe`, by row index."""
    first_row, *other_rows = all_rows = list(rows.values())
    passed = first_row.passed
    if other_rows and (
        passed is not None or any(row.schema != first_row.schema for row in other_rows)
    ):
        raise NoPlanError
    has_times = options.time_field is not None or any(row.time is not None for row in all_rows)
    return ExtractionPlan(
        first_row.schema,
        np.array(list(rows), np.int32),
        np.array([probe.get_number_index(v) for row in all_rows for v in row.values], np.int64),
        list(map(probe.get_references, zip(*(row.model for row in all_rows), strict=True))),
        probe.get_references(row.time for row in all_rows) if has_times else None,
        None if passed is None else {k: probe.get_references([v]) for k, v in passed.items()},
    )


def create_plan(
    template: bytes,
    decoder: DocumentDecoder,
    convert_document: Callable[[Any], Any],
    builder: PlanBuilder = build_plan,
) -> ExtractionPlan | None:
    """Return None if the messages of this template must be decoded individually."""
    try:
        probe = ProbeDocument(template)
        return builder(
            probe, _find_rows(convert_document(probe.document), decoder), decoder.options
        )
    except InvalidRecordError, NoPlanError:
        return None


def _find_rows(document: Any, decoder: DocumentDecoder) -> dict[int, RawRow]:
    if type(document) not in (list, dict) or decoder.depends_on_values(document):
        raise NoPlanError
    rows, value_count = {}, 0
    for row_index, row in decoder.find_rows(document):
        if not isinstance(row, RawRow) or value_count > _MAX_VALUES:
            raise NoPlanError
        rows[row_index] = row
        value_count += len(row.values)
    return rows
