"""Decodes batches of Kafka messages into rows of numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca.decoding.document_decoder import DocumentDecoder, Observation
from stream_pca.decoding.errors import InvalidRecordError, check_message_size
from stream_pca.decoding.merging import build_decoded_rows, concatenate_rows, take_rows
from stream_pca.decoding.options import (
    BINARY_FORMATS,
    InputOptions,
    RegistrySettings,
    validate_input_options,
)
from stream_pca.decoding.parsers.binary import BinaryDecoder
from stream_pca.decoding.parsers.documents import parse_csv, parse_influx, parse_json, parse_msgpack
from stream_pca.decoding.parsers.format_detection import add_format_hint
from stream_pca.decoding.readings.reading_decoder import ReadingDecoder
from stream_pca.decoding.values import convert_column, format_model_id
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import DecodedRows, DecodeFailure
from stream_pca.records.record_batch import Headers

if TYPE_CHECKING:
    from stream_pca.decoding.vectorized.bulk import VectorizedDecoder
    from stream_pca.decoding.vectorized.transcoders.base import Transcoder

_PARSERS = {"json": parse_json, "msgpack": parse_msgpack, "csv": parse_csv, "influx": parse_influx}
# For a batch below both thresholds, the vectorized decoder's fixed cost exceeds its gain.
_MIN_VECTORIZED_MESSAGES, _MIN_VECTORIZED_BYTES = 12, 16_384


class Decoder:
    """Decodes the messages of one input partition. Not thread-safe.

    The result for a message depends only on the options and on that message.
    """

    def __init__(self, options: InputOptions, registry: RegistrySettings | None = None) -> None:
        validate_input_options(options)
        self._options = options
        self._documents = (ReadingDecoder if options.has_readings else DocumentDecoder)(options)
        self._binary = BinaryDecoder(options) if options.format in BINARY_FORMATS else None
        self._registry = None
        self._parse: Callable[[bytes], Any] = _PARSERS.get(options.format, parse_json)
        if options.format == "registry":
            from stream_pca.decoding.registry.reader import RegistryReader

            self._registry = RegistryReader(registry or RegistrySettings(), options)
            self._parse = self._registry.parse_message

    def decode(
        self,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None],
        headers: Sequence[Headers] | None = None,
    ) -> DecodedRows:
        """Decode a batch. `headers` are read only for Schema Registry ids.

        Raises only DecoderUnavailableError, after which the same batch may be retried.
        """
        if self._registry is not None:
            values = self._registry.prepare_messages(values, headers)
        values = ByteColumn.from_items(values)
        if self._binary is not None:
            rows, errors = self._binary.decode(values)
            rows.failures = [self._build_failure(i, values[i], errors[i]) for i in sorted(errors)]
            rows.n_skipped = values.count(None)
        else:
            rows = self._decode_documents(values)
        if self._options.has_readings:
            from stream_pca.decoding.readings.grouping import finish_readings

            rows = finish_readings(rows, self._options)
        return _assign_models_by_key(rows, keys) if self._options.model_by == "key" else rows

    @cached_property
    def _vectorized(self) -> VectorizedDecoder:
        from stream_pca.decoding.readings.vectorized import VectorizedReadingDecoder
        from stream_pca.decoding.vectorized.bulk import VectorizedDecoder

        has_readings = self._options.has_readings
        return (VectorizedReadingDecoder if has_readings else VectorizedDecoder)(self._documents)

    @cached_property
    def _transcoder(self) -> Transcoder:
        from stream_pca.decoding.vectorized.bulk import load_transcoder

        return load_transcoder(self._options.format)

    def _decode_vectorized(self, values: ByteColumn) -> Iterator[DecodedRows]:
        if self._registry is None:
            yield from self._vectorized.decode(values, np.arange(len(values)), self._transcoder)
            return
        for transcoder, bodies, indices in self._registry.group_bodies(values):
            yield from self._vectorized.decode(bodies, indices, transcoder)

    def _decode_documents(self, values: ByteColumn) -> DecodedRows:
        if len(values) < _MIN_VECTORIZED_MESSAGES and values.byte_count < _MIN_VECTORIZED_BYTES:
            return self._decode_individually(values, range(len(values)))
        parts = list(self._decode_vectorized(values))
        is_pending = np.ones(len(values), bool)
        for part in parts:
            is_pending[part.message_indices] = False
        if not is_pending.any():
            return concatenate_rows(parts)
        remainder = self._decode_individually(values, np.flatnonzero(is_pending).tolist())
        rows = concatenate_rows([*parts, remainder] if len(remainder) else parts)
        rows.failures, rows.n_skipped = remainder.failures, remainder.n_skipped
        return rows

    def _decode_individually(
        self, values: Sequence[bytes | None], indices: Iterable[int]
    ) -> DecodedRows:
        message_indices: list[int] = []
        observations: list[Observation] = []
        failures, n_skipped = [], 0
        for index in indices:
            if (value := values[index]) is None:
                n_skipped += 1
                continue
            try:
                check_message_size(len(value))
                decoded = self._documents.decode(self._parse(value))
            except InvalidRecordError as error:
                failures.append(self._build_failure(index, value, error))
                continue
            message_indices += [index] * len(decoded.observations)
            observations += decoded.observations
            n_skipped += decoded.n_skipped
            for row_index, row_error in decoded.row_errors:
                failures.append(DecodeFailure(index, row_index, row_error.kind, row_error.cause))
        rows = build_decoded_rows(message_indices, observations)
        rows.failures, rows.n_skipped = failures, n_skipped
        return rows

    def _build_failure(
        self, index: int, value: bytes | None, error: InvalidRecordError
    ) -> DecodeFailure:
        cause = add_format_hint(error.cause, value or b"", self._options.format)
        return DecodeFailure(index, -1, error.kind, cause)


def _assign_models_by_key(rows: DecodedRows, keys: Sequence[bytes | None]) -> DecodedRows:
    """Set each row's model id from its key. A message with an invalid key fails as a whole."""
    codes, distinct_keys = np.arange(len(keys)), keys
    if len(keys) >= _MIN_VECTORIZED_MESSAGES:
        from stream_pca.records.column_operations import factorize_column

        codes, distinct_keys = factorize_column(ByteColumn.from_items(keys))
    models, errors = convert_column(format_model_id, distinct_keys, "")
    row_codes = codes[rows.message_indices]
    rows.models = np.array(models, object)[row_codes].tolist()
    if not errors:
        return rows
    has_invalid_key = np.isin(row_codes, list(errors))
    rejected = {i: errors[codes[i]] for i in rows.message_indices[has_invalid_key].tolist()}
    valid_rows = take_rows(rows, np.flatnonzero(~has_invalid_key))
    valid_rows.failures = sorted(
        [failure for failure in rows.failures if failure.message_index not in rejected]
        + [DecodeFailure(i, -1, error.kind, error.cause) for i, error in rejected.items()]
    )
    valid_rows.n_skipped = rows.n_skipped
    return valid_rows
