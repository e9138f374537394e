"""Reads a file of tags or ticks as readings. Their offsets are line numbers."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.readings.reading_decoder import BAD_QUALITY_VALUE, ReadingDecoder
from stream_pca.decoding.values import convert_column
from stream_pca.engine.assembly.bounded import build_readings
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.arrow import to_list
from stream_pca.files.columns import ColumnSelection
from stream_pca.files.input_file import InputFile
from stream_pca.files.long_format import reject_tag_column
from stream_pca.files.options import FileOptions
from stream_pca.files.reader import detect_file_format, open_table
from stream_pca.files.readers.json_document import open_json_lines
from stream_pca.files.readers.json_lines import get_line_fields
from stream_pca.files.table import Block
from stream_pca.files.time_order import TimeColumn
from stream_pca.model.inputs.field_names import split_words
from stream_pca.records.decoded_rows import NO_TIME, DecodedRows, FeatureSchema
from stream_pca.records.row_batch import RowBatch

logger = logging.getLogger(__name__)

_TIME_WORDS = frozenset({"timestamp", "ts", "time", "datetime", "date"})


def read_readings(
    source: InputFile, file_options: FileOptions, selection: ColumnSelection
) -> Iterator[RowBatch]:
    if detect_file_format(source, file_options) == "jsonl":
        return _read_messages(source, file_options, selection.input)
    return _read_table(source, file_options, selection)


def _find_time_field(source: InputFile, names: Iterable[str]) -> str:
    """A file has no message timestamps, so its only field with a time's name is the default."""
    candidates = [name for name in names if _TIME_WORDS.intersection(split_words(name))]
    if len(candidates) != 1:
        raise InvalidOptionsError(
            f"--interval needs the event time of each reading in {source.name}: add --time-field"
        )
    logger.info("%s: the event time is %r", source.name, candidates[0][:60])
    return candidates[0]


def _read_messages(
    source: InputFile, file_options: FileOptions, options: InputOptions
) -> Iterator[RowBatch]:
    decoder = Decoder(options)
    for chunk in open_json_lines(source, file_options.encoding, live=False):
        line_numbers, lines = chunk.get_nonblank_lines()
        keys = [None] * len(lines)
        rows = decoder.decode(lines, keys)
        if len(rows) and rows.times_ms is None:
            time_field = _find_time_field(source, get_line_fields(lines[rows.message_indices[0]]))
            decoder = Decoder(replace(options, time_field=time_field))
            rows = decoder.decode(lines, keys)
        for failure in rows.failures[:1]:
            raise source.build_error(line_numbers[failure.message_index], failure.cause)
        if rows.times_ms is not None and len(rows):
            offsets = np.array(line_numbers, np.int64)[rows.message_indices]
            for offset in offsets[rows.times_ms == NO_TIME][:1].tolist():
                raise source.build_error(offset, "the reading has no event time: add --time-field")
            yield build_readings(rows, offsets, rows.times_ms)


def _read_table(
    source: InputFile, file_options: FileOptions, selection: ColumnSelection
) -> Iterator[RowBatch]:
    options = selection.input
    roles = {
        "--tag-field": options.tag_field,
        "--quality-field": options.quality_field,
        "--time-field": options.time_field,
    }
    label_options = {flag: [name] for flag, name in roles.items() if name}
    selection = replace(selection, label_options={"--labels": file_options.labels} | label_options)
    if options.tag_field:  # --fields and a stored model name tags, not columns
        value_options = replace(options, fields=(options.value_field,), mode_field=None)
        selection = replace(selection, input=value_options, model_features=())
    table = open_table(source, file_options, selection)
    if not options.tag_field:
        reject_tag_column(table, combines_rows=True)
    labels = {flag: table.columns.resolve_label(name, flag) for flag, name in roles.items() if name}
    time_name = labels.get("--time-field") or _find_time_field(source, table.columns.labels)
    time_column, decoder = TimeColumn(table, time_name), ReadingDecoder(options)
    for block in table.iter_blocks([time_name, *labels.values()]):
        values, count = block.values, len(block.values)
        codes, schemas = np.zeros(count, np.int32), list[FeatureSchema]([table.columns.features])
        if tag_column := labels.get("--tag-field"):
            codes, tags = _factorize_label(block, tag_column)
            name_parts = [[tag] for tag in tags]
            schemas, errors = convert_column(
                partial(decoder.get_schema, ()), name_parts, schemas[0]
            )
            _raise_first_error(source, block, codes, errors)
        if quality_column := labels.get("--quality-field"):
            quality_codes, qualities = _factorize_label(block, quality_column)
            is_good = np.array([decoder.is_good_quality(quality) for quality in qualities])
            values = np.where(is_good[quality_codes, None], values, BAD_QUALITY_VALUE)
        indices = np.arange(count, dtype=np.int32)
        rows = DecodedRows(
            indices, np.full(count, -1, np.int32), codes, schemas, values.reshape(-1)
        )
        offsets = np.array(block.line_numbers, np.int64)
        yield build_readings(rows, offsets, time_column.get_times_ms(block))


def _factorize_label(block: Block, name: str) -> tuple[NDArray[np.int32], list[Any]]:
    cells = to_list(block.labels[name])
    try:
        code_by_cell = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:
        raise InvalidInputError(f"column {name[:60]!r} holds lists or structs, not text") from None
    return np.fromiter(map(code_by_cell.__getitem__, cells), np.int32), list(code_by_cell)


def _raise_first_error(
    source: InputFile, block: Block, codes: NDArray[np.int32], errors: dict[int, InvalidRecordError]
) -> None:
    for code, error in errors.items():
        raise source.build_error(block.line_numbers[int((codes == code).argmax())], error.cause)
