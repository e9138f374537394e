"""Scored rows as records of the scores topic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.options import PipelineOptions
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.model.serialization.score_encoding import (
    INT8_MAX,
    compute_int8_scale,
    normalize_rows,
    quantize_scores,
)
from stream_pca.records.column_operations import join_columns, prepend_header, split_text
from stream_pca.records.columns import ByteColumn, concatenate_columns
from stream_pca.records.messages import SCORE_HEADER
from stream_pca.records.record_batch import ProducerBatch, RecordCollector
from stream_pca.records.row_batch import RowBatch, group_indices

_NUMPY_OPTION = orjson.OPT_SERIALIZE_NUMPY
_OUTLIER_TEXTS = [b"false", b"true", b"null"]  # indexed by outlier_flag: 0, 1 or -1


class ResidualBlock(NamedTuple):
    """The residuals of some rows of one model."""

    indices: NDArray[np.intp]
    values: F64
    model: PCAModel


@dataclass
class ScoredRows:
    """The rows that their models accepted, with each row's scores and model version."""

    rows: RowBatch
    scores: ScoreBatch
    versions: NDArray[np.int64]
    residuals: Sequence[ResidualBlock] = ()

    def get_score_matrix(self, unit_length: bool) -> NDArray[np.float64]:
        """Return the scores, padded with NaN to the length of the longest row."""
        matrix = self.scores.get_padded_scores()
        return normalize_rows(matrix) if unit_length else matrix


# A field's JSON text for each row, or a single text if it is the same for all rows.
_Column = ByteColumn | bytes


def _encode_numbers(column: NDArray[Any]) -> _Column:
    """orjson encodes an array three times as fast as any library encodes single floats."""
    if np.isnan(column[0]) and np.isnan(column).all():
        return b"null"
    if column[0] == column[-1] and (column == column[0]).all():
        return orjson.dumps(column[0].item())
    text = orjson.dumps(np.ascontiguousarray(column), option=_NUMPY_OPTION)
    return split_text(text[1:-1], b",", len(column))


def _encode_categories(texts: list[bytes], codes: NDArray[np.integer]) -> _Column:
    if (codes == codes[0]).all():
        return bytes(texts[codes[0]])
    return ByteColumn.from_items(texts).take(codes)


def _encode_optional_field(name: bytes, column: NDArray[np.integer], absent_value: int) -> _Column:
    if (column == absent_value).all():
        return b""
    values, codes = np.unique(column, return_inverse=True)
    texts = [b',"%b":%d' % (name, value) * (value != absent_value) for value in values.tolist()]
    return _encode_categories(texts, codes)


def _encode_messages(
    scored: ScoredRows, score_arrays: _Column, extra_fields: list[_Column]
) -> ByteColumn:
    """Encode `messages.Score`, with null for NaN."""
    rows, scores = scored.rows, scored.scores
    model_texts = list(map(orjson.dumps, rows.models))
    columns: list[_Column] = [
        *(b'{"partition":', _encode_numbers(rows.partitions)),
        *(b',"offset":', _encode_numbers(rows.offsets)),
        *(b',"model":', _encode_categories(model_texts, rows.model_codes)),
        *(b',"version":', _encode_numbers(scored.versions), b',"scores":', score_arrays),
        *(b',"t2":', _encode_numbers(scores.t2), b',"spe":', _encode_numbers(scores.spe)),
        *(b',"outlier":', _encode_categories(_OUTLIER_TEXTS, scores.outlier_flag.astype(np.intp))),
        *(b',"anomaly_score":', _encode_numbers(scores.anomaly_score)),
        *((b',"time":', _encode_numbers(rows.times_ms)) if rows.outputs_time else ()),
        _encode_optional_field(b"row", rows.row_indices, -1),
        _encode_optional_field(b"filled", scores.n_imputed.astype(np.intp), 0),
        *((b',"fields":', rows.passthrough_fields) if rows.passthrough_fields else ()),
        *extra_fields,
        b"}",
    ]
    return join_columns(columns, len(rows))


def _encode_arrays(matrix: NDArray[np.float64]) -> ByteColumn:
    # Splitting "[[1,2],[3,4]]" gives "[[1,2", ",[3,4" and two empty items. Shift each by one.
    text = orjson.dumps(np.ascontiguousarray(matrix), option=_NUMPY_OPTION)
    arrays = split_text(text, b"]", len(matrix) + 2)
    return ByteColumn(arrays.buffer, arrays.starts[:-2] + 1, arrays.lengths[:-2])


def _encode_score_arrays(matrix: NDArray[np.float64], counts: NDArray[np.int64]) -> _Column:
    """Encode the first `counts[i]` scores of row i as an array, or as null if that is 0."""
    if counts.min() == matrix.shape[1] > 0:
        return _encode_arrays(matrix)
    groups = [
        _encode_arrays(matrix[indices, :count])
        if count
        else ByteColumn.from_items([b"null"]).take(counts[indices])
        for count, indices in group_indices(counts)
    ]
    return concatenate_columns(groups)[0].take(counts.argsort(kind="stable").argsort())


def _encode_residuals(scored: ScoredRows) -> _Column:
    groups = [ByteColumn.from_items([b"null"])]
    codes, code_count = np.zeros(len(scored.rows), np.intp), 1
    for width in {block.values.shape[1] for block in scored.residuals if len(block.indices)}:
        blocks = [block for block in scored.residuals if block.values.shape[1] == width]
        indices = np.concatenate([block.indices for block in blocks])
        groups.append(_encode_arrays(np.concatenate([block.values for block in blocks])))
        codes[indices] = code_count + np.arange(len(indices))
        code_count += len(indices)
    return concatenate_columns(groups)[0].take(codes)


def _get_int8_scales(
    rows: RowBatch, matrix: F64, entries: Mapping[str, ModelEntry], unit_length: bool
) -> F64:
    """Return each row's scale: that of its pinned version, or else one that fits the row."""
    model_scales = np.zeros(len(rows.models))
    for code, name in enumerate(rows.models):
        pinned_model = entries[name].pinned_model
        if pinned_model and (projection := pinned_model.snapshot()):
            model_scales[code] = compute_int8_scale(projection.score_variances, unit_length)
    scales: F64 = model_scales[rows.model_codes]
    if not scales.all():
        row_scales = np.nan_to_num(np.abs(matrix)).max(axis=1, initial=0) / INT8_MAX
        scales = np.where(scales > 0, scales, np.where(row_scales > 0, row_scales, 1))
    return scales


def write_scores(
    scored: ScoredRows,
    options: PipelineOptions,
    entries: Mapping[str, ModelEntry],
    out: RecordCollector,
) -> None:
    rows, counts = scored.rows, scored.scores.n_scores.astype(np.int64)
    matrix = scored.get_score_matrix(options.unit_length)
    headers = rows.tracing_headers
    extra_fields = [b',"residuals":', _encode_residuals(scored)] if options.residuals else []
    if options.output == "json":
        values = _encode_messages(scored, _encode_score_arrays(matrix, counts), extra_fields)
    else:
        packed: NDArray[Any]
        if options.output == "int8":
            scales = _get_int8_scales(rows, matrix, entries, options.unit_length)
            packed = quantize_scores(matrix, scales[:, None])
            extra_fields += [b',"int8_scale":', _encode_numbers(scales)]
        else:
            packed = matrix.astype("<f4", order="C")
        buffer, size = packed.reshape(-1).view(np.uint8), packed.itemsize
        values = ByteColumn(buffer, np.arange(len(rows)) * size * matrix.shape[1], size * counts)
        headers = prepend_header(
            headers, SCORE_HEADER, _encode_messages(scored, b"null", extra_fields)
        )
    for partition, indices in group_indices(rows.partitions):
        batch = ProducerBatch(
            values.take(indices),
            rows.keys and rows.keys.take(indices),
            rows.timestamps[indices],
            headers and headers.take(indices),
        )
        out.add("scores", partition, batch)
