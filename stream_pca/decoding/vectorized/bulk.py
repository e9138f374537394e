"""Decodes messages by batch, with no Python object for a message or a value.

A transcoder rewrites the messages as JSON, the tokenizer splits them into templates and values,
and each template's plan selects the values. It handles only the messages for which its result
equals that of `DocumentDecoder`.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, cast

import numpy as np

from stream_pca.decoding.document_decoder import DocumentDecoder
from stream_pca.decoding.merging import take_rows
from stream_pca.decoding.vectorized import metadata
from stream_pca.decoding.vectorized.plans import (
    CONSTANTS,
    ExtractionPlan,
    PlanBuilder,
    build_plan,
    create_plan,
)
from stream_pca.decoding.vectorized.scan import Scan
from stream_pca.decoding.vectorized.tokenizer import VECTOR, Ints
from stream_pca.decoding.vectorized.transcoders.base import Transcoder
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import DecodedRows

# Below both thresholds, the messages of a template are decoded faster individually.
_MIN_MESSAGES, _MIN_BYTES = 4, 2048
_MAX_PLAN_CACHE_BYTES = 2**23
_PLAN_OVERHEAD_BYTES = 1024


def load_transcoder(format_name: str) -> Transcoder:
    """Import only this format's module, because importing a kernel compiles it."""
    module_name = "text" if format_name in ("json", "csv") else format_name
    module = import_module(f"{__package__}.transcoders.{module_name}")
    transcoder: Transcoder = module.create_transcoder(format_name)
    return transcoder


class VectorizedDecoder:
    _build_plan: PlanBuilder = staticmethod(build_plan)

    def __init__(self, documents: DocumentDecoder) -> None:
        self._documents = documents
        self._is_csv = documents.options.format == "csv"
        # By the transcoder's `convert_document`, which identifies a schema, and the template.
        self._plans: dict[tuple[object, bytes], ExtractionPlan | None] = {}
        self._plan_cache_bytes = 0

    def decode(
        self, messages: ByteColumn, message_indices: Ints, transcoder: Transcoder
    ) -> list[DecodedRows]:
        """Return the rows of each template. Messages that appear in none were not decoded."""
        parts = []
        while len(messages):
            scan = Scan(messages, transcoder)
            count = len(scan.template_ids)
            for template_id, indices in _group_by_template(scan, messages.lengths[:count]):
                if plan := self._get_plan(scan.get_template(template_id), transcoder):
                    parts.append(self._execute_plan(plan, scan, indices, message_indices[indices]))
            messages, message_indices = messages[count:], message_indices[count:]
        return list(filter(None, parts))

    def _get_plan(self, template: bytes, transcoder: Transcoder) -> ExtractionPlan | None:
        # A CSV line equals the JSON array of its text only if it consists of plain numbers.
        if self._is_csv and not (template[:1] == bytes([VECTOR]) and template[5:] == b"   "):
            return None
        key = transcoder.convert_document, template
        if key not in self._plans:
            if self._plan_cache_bytes > _MAX_PLAN_CACHE_BYTES:
                self._plans, self._plan_cache_bytes = {}, 0
            plan = create_plan(
                template, self._documents, transcoder.convert_document, self._build_plan
            )
            self._plans[key] = plan
            self._plan_cache_bytes += _PLAN_OVERHEAD_BYTES + 8 * len(template)
            self._plan_cache_bytes += plan.number_indices.nbytes if plan else 0
        return self._plans[key]

    def _execute_plan(
        self, plan: ExtractionPlan, scan: Scan, indices: Ints, message_indices: Ints
    ) -> DecodedRows:
        rows, invalid_rows = self._extract_rows(plan, scan, indices, message_indices)
        if not invalid_rows:
            return rows
        is_invalid = np.isin(rows.message_indices, rows.message_indices[invalid_rows])
        return take_rows(rows, np.flatnonzero(~is_invalid))

    def _extract_rows(
        self, plan: ExtractionPlan, scan: Scan, indices: Ints, message_indices: Ints
    ) -> tuple[DecodedRows, list[int]]:
        """Also return the rows whose messages the reference decoder must handle."""
        rows_per_message = len(plan.row_indices)
        rows = DecodedRows(
            message_indices.astype(np.int32).repeat(rows_per_message),
            plan.row_indices[None].repeat(len(indices), axis=0).reshape(-1),
            np.zeros(len(indices) * rows_per_message, np.int32),
            [plan.schema],
            scan.get_numbers(indices, plan.number_indices, CONSTANTS),
        )
        invalid_rows: list[int] = []
        if plan.models:
            model_columns = [scan.get_column(indices, references) for references in plan.models]
            rows.models, invalid = metadata.convert_model_ids(model_columns)
            invalid_rows += invalid
        if plan.times is not None:
            column = scan.get_column(indices, plan.times)
            rows.times_ms, invalid = metadata.convert_times(column, self._documents.convert_time)
            invalid_rows += invalid
        if plan.passed is not None:
            columns = {path: scan.get_column(indices, item) for path, item in plan.passed.items()}
            objects, invalid = metadata.encode_objects(columns, len(indices))
            rows.passed = cast(Any, objects)
            invalid_rows += invalid
        return rows, invalid_rows


def _group_by_template(scan: Scan, lengths: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each template that meets the size thresholds, with the indices of its messages."""
    if len(lengths) >= _MIN_MESSAGES and not scan.template_ids.any():
        yield 0, np.arange(len(lengths))
        return
    codes = scan.template_ids + 1  # 0 for unsupported messages
    counts = np.bincount(codes)
    meets_min_size = counts >= _MIN_MESSAGES
    meets_min_size[codes[lengths >= _MIN_BYTES]] = True
    order, ends = np.argsort(codes, kind="stable"), np.cumsum(counts)
    for template_id in np.flatnonzero(meets_min_size[1:]).tolist():
        yield template_id, order[ends[template_id] : ends[template_id + 1]]
