"""Decoder for messages of raw little-endian floats."""

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.errors import (
    MAX_MESSAGE_BYTES,
    InvalidRecordError,
    build_length_error,
    check_feature_count,
    check_message_size,
    check_row_count,
)
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.parsers.floats import ITEM_BYTES, unpack_floats
from stream_pca.decoding.parsers.format_detection import detect_text_format
from stream_pca.records.columns import ByteColumn
from stream_pca.records.decoded_rows import DecodedRows, FeatureSchema

# Every byte sequence is a valid float array, so text messages must be detected explicitly.
_IS_TEXT_BYTE = np.isin(np.arange(256), [*range(32, 127), *b"\t\r\n"])
_MIN_TEXT_BYTES = 12  # shorter float arrays match the CSV pattern by chance too often


class BinaryDecoder:
    def __init__(self, options: InputOptions) -> None:
        self._float_type = options.format
        self._item_bytes = ITEM_BYTES[options.format]
        self._n_features = options.width
        self._names = options.fields

    def decode(self, values: ByteColumn) -> tuple[DecodedRows, dict[int, InvalidRecordError]]:
        """Return the rows, and the errors by message index. A tombstone appears in neither."""
        # Imported here because it loads Numba, which other formats need only for large batches.
        from stream_pca.records.column_operations import pack_column

        lengths, errors = values.lengths, {}
        for length in np.unique(lengths[lengths >= 0]).tolist():
            try:
                self._check_length(length)
            except InvalidRecordError as error:
                errors.update(dict.fromkeys(np.flatnonzero(lengths == length).tolist(), error))
        is_valid = lengths >= 0
        is_valid[list(errors)] = False
        errors |= self._find_text_messages(values, np.flatnonzero(is_valid))
        is_valid[list(errors)] = False
        indices = np.flatnonzero(is_valid).astype(np.int32)
        data = pack_column(values.take(indices)).buffer
        return self._build_rows(indices, lengths[indices] // self._item_bytes, data), errors

    def _check_length(self, length: int) -> None:
        check_message_size(length)
        n_values, remainder = divmod(length, self._item_bytes)
        if remainder:
            cause = f"{length:,} bytes is not a multiple of the size of {self._float_type}"
            raise InvalidRecordError("unreadable", cause)
        if self._n_features is not None:
            if n_values % self._n_features:
                cause = f"{n_values:,} values is not a multiple of --width {self._n_features}"
                raise InvalidRecordError("wrong-length", cause)
            check_row_count(n_values // self._n_features)
        elif self._names and n_values != len(self._names):
            raise build_length_error(n_values, len(self._names))
        else:
            try:
                check_feature_count(n_values)
            except InvalidRecordError as error:
                cause = f"{error.cause}: if the message holds many rows, give --width"
                raise InvalidRecordError(error.kind, cause) from None

    def _find_text_messages(
        self, values: ByteColumn, indices: NDArray[np.intp]
    ) -> dict[int, InvalidRecordError]:
        data, starts, lengths = values.arrays
        # Test low mantissa bytes, which are close to uniform, and the last byte.
        for offset in (0, 4, 8, 12, MAX_MESSAGE_BYTES):
            offsets = np.minimum(offset, lengths[indices] - 1)
            indices = indices[_IS_TEXT_BYTE[data[starts[indices] + offsets]]]
        error = InvalidRecordError("unreadable", f"the message is text, not {self._float_type}")
        return {index: error for index in indices.tolist() if _is_text(values[index] or b"")}

    def _build_rows(
        self, indices: NDArray[np.int32], value_counts: NDArray[np.int64], data: NDArray[np.uint8]
    ) -> DecodedRows:
        values = unpack_floats(data, self._float_type)
        schemas: list[FeatureSchema]
        if self._n_features is None:
            feature_counts, codes = np.unique(value_counts, return_inverse=True)
            schemas = [self._names or count for count in feature_counts.tolist()]
            row_indices = np.full(len(indices), -1, np.int32)
            return DecodedRows(indices, row_indices, codes.astype(np.int32), schemas, values)
        row_counts = value_counts // self._n_features
        # The last term gives the row of a single-row message the index -1.
        first_rows = np.cumsum(row_counts) - row_counts + (row_counts == 1)
        row_indices = (np.arange(row_counts.sum()) - first_rows.repeat(row_counts)).astype(np.int32)
        schemas = [self._names or self._n_features] if len(row_indices) else []
        schema_codes = np.zeros(len(row_indices), np.int32)
        return DecodedRows(indices.repeat(row_counts), row_indices, schema_codes, schemas, values)


def _is_text(message: bytes) -> bool:
    format_name = detect_text_format(message)
    return format_name == "json" or (format_name is not None and len(message) >= _MIN_TEXT_BYTES)
