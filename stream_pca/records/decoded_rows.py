"""The decoder's result for one batch of messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.records.sparse_layout import unpack_sparse_schema

MAX_ROWS_PER_MESSAGE = 65_535
# In `DecodedRows.times_ms`: the row has no event time, so the message timestamp applies.
NO_TIME = -(2**63)

# A row's feature names, or the number of features if they are unnamed. A batch can also hold
# the negative schemas of `sparse_layout`; a model never has one.
FeatureSchema = tuple[str, ...] | int


def count_features(schema: FeatureSchema) -> int:
    if not isinstance(schema, int):
        return len(schema)
    return schema if schema >= 0 else unpack_sparse_schema(schema)[0]


def count_values(schema: FeatureSchema) -> int:
    """Return the number of items that a row has in a batch's `values`."""
    if not isinstance(schema, int):
        return len(schema)
    return schema if schema >= 0 else 2 * unpack_sparse_schema(schema)[1]


def get_dense_schema(schema: FeatureSchema) -> FeatureSchema:
    return count_features(schema) if isinstance(schema, int) else schema


class DecodeFailure(NamedTuple):
    """A message, or one row of it, that could not be decoded."""

    message_index: int
    row_index: int  # -1 for the whole message
    kind: str  # the dead letter's error code, such as "unreadable" or "non-numeric"
    cause: str


class DecoderUnavailableError(Exception):
    """The Schema Registry is unavailable. The input may be valid, so retry the batch."""


@dataclass
class DecodedRows:
    """Rows in arrival order, stored by column."""

    message_indices: NDArray[np.int32]  # index of the row's message in the batch
    row_indices: NDArray[np.int32]  # index of the row in its message; -1 for single-row messages
    schema_codes: NDArray[np.int32]  # index into `schemas`
    schemas: list[FeatureSchema]
    values: NDArray[np.float64] | NDArray[np.float32]  # all rows concatenated; NaN is missing
    models: list[str] | None = None  # model ids, with --model-by
    times_ms: NDArray[np.int64] | None = None  # event times or NO_TIME; None if no row has one
    passed: Sequence[bytes] | None = None  # one JSON object for each row, with --pass-fields
    failures: list[DecodeFailure] = field(default_factory=list)
    n_skipped: int = 0  # tombstones and deletes

    def __len__(self) -> int:
        return len(self.message_indices)
