"""Decodes readings by batch: each distinct tag and quality is converted once."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.assembly_options import UNSELECTED_TAG
from stream_pca.decoding.document_decoder import RawRow
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.readings.reading_decoder import (
    BAD_QUALITY_VALUE,
    RawReading,
    ReadingDecoder,
)
from stream_pca.decoding.values import is_numeric
from stream_pca.decoding.vectorized.bulk import VectorizedDecoder
from stream_pca.decoding.vectorized.metadata import convert_distinct
from stream_pca.decoding.vectorized.plans import (
    ExtractionPlan,
    ProbeDocument,
    References,
    build_plan,
)
from stream_pca.decoding.vectorized.scan import Scan
from stream_pca.decoding.vectorized.tokenizer import Ints
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.records.decoded_rows import DecodedRows, FeatureSchema


class _RowGroup(NamedTuple):
    """The rows of a message that have one `RawReading.schema` and as many name parts."""

    schema: FeatureSchema
    positions: list[int]
    name_parts: list[References]


@dataclass(frozen=True)
class _ReadingPlan(ExtractionPlan):
    groups: list[_RowGroup]
    value_counts: NDArray[np.int64]  # by row
    qualities: References | None
    booleans: dict[int, float]  # by position: the values that are constants of the template


def _build_reading_plan(
    probe: ProbeDocument, rows: dict[int, RawRow], options: InputOptions
) -> ExtractionPlan:
    readings = cast(list[RawReading], list(rows.values()))
    positions_by_layout, booleans = defaultdict(list), {}
    for position, reading in enumerate(readings):
        positions_by_layout[reading.schema, len(reading.name_parts)].append(position)
        reading.schema = 0
        if options.tag_field and not is_numeric(value := reading.values[0]):
            reading.values = [NON_NUMERIC]
            if type(value) is bool:
                booleans[position] = float(value)
    groups = []
    for (schema, _), positions in positions_by_layout.items():
        parts = zip(*(readings[position].name_parts for position in positions), strict=True)
        groups.append(_RowGroup(schema, positions, list(map(probe.get_references, parts))))
    return _ReadingPlan(
        **vars(build_plan(probe, rows, options)),
        groups=groups,
        value_counts=np.array([len(reading.values) for reading in readings]),
        qualities=probe.get_references(r.quality for r in readings)
        if options.quality_field
        else None,
        booleans=booleans,
    )


class VectorizedReadingDecoder(VectorizedDecoder):
    _build_plan = staticmethod(_build_reading_plan)
    _documents: ReadingDecoder

    def _extract_rows(
        self, plan: ExtractionPlan, scan: Scan, indices: Ints, message_indices: Ints
    ) -> tuple[DecodedRows, list[int]]:
        assert isinstance(plan, _ReadingPlan)
        rows, invalid_rows = super()._extract_rows(plan, scan, indices, message_indices)
        invalid_rows += self._assign_schemas(rows, plan, scan, indices)
        values, has_tags = rows.values, self._documents.options.tag_field is not None
        if plan.booleans:
            values.reshape(len(indices), -1)[:, list(plan.booleans)] = list(plan.booleans.values())
        if plan.qualities is not None:
            column = scan.get_column(indices, plan.qualities)
            is_good_quality = self._documents.is_good_quality
            codes, is_good, _ = convert_distinct([column], lambda q: is_good_quality(q[0]), True)
            if not all(is_good):
                is_bad = ~np.array(is_good)[codes].repeat(np.tile(plan.value_counts, len(indices)))
                values[is_bad & (has_tags | (values != NON_NUMERIC))] = BAD_QUALITY_VALUE
        if has_tags:
            if (UNSELECTED_TAG,) in rows.schemas:
                values[rows.schema_codes == rows.schemas.index((UNSELECTED_TAG,))] = np.nan
            invalid_rows += np.flatnonzero(values == NON_NUMERIC).tolist()
        return rows, invalid_rows

    def _assign_schemas(
        self, rows: DecodedRows, plan: _ReadingPlan, scan: Scan, indices: Ints
    ) -> list[int]:
        """Return the rows whose names are invalid. Such a row's schema has the right length."""
        code_by_schema: dict[FeatureSchema, int] = {}
        schema_codes, invalid_rows = rows.schema_codes.reshape(len(indices), -1), []
        for schema, positions, name_parts in plan.groups:
            if not name_parts:
                schema_codes[:, positions] = code_by_schema.setdefault(schema, len(code_by_schema))
                continue
            codes, schemas, invalid = convert_distinct(
                [scan.get_column(indices, references) for references in name_parts],
                partial(self._documents.get_schema, schema),
                cast(FeatureSchema, int(plan.value_counts[positions[0]])),
            )
            code_map = np.array(
                [code_by_schema.setdefault(s, len(code_by_schema)) for s in schemas]
            )
            schema_codes[:, positions] = code_map[codes].reshape(len(indices), -1)
            # Any row of a message stands for the message.
            invalid_rows += [index // len(positions) * len(plan.row_indices) for index in invalid]
        rows.schemas = list(code_by_schema)
        return invalid_rows
