"""Decoding of output records. Another program may have written to the same topics."""

import logging
from collections.abc import Callable, Iterator
from functools import cache

import msgspec

from stream_pca.records.record_batch import RecordBatch

logger = logging.getLogger(__name__)

# Raised when a record in an output topic is not a stream-pca message.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)


@cache
def warn_invalid_record(topic: str) -> None:
    """Log once for each topic."""
    logger.warning("skipping records in topic %s that are not valid stream-pca messages", topic)


def iter_decoded[T](
    topic: str, batch: RecordBatch, decode: Callable[[bytes], T]
) -> Iterator[tuple[int, T]]:
    """Yield the index and the decoded value of each valid record."""
    for index, value in enumerate(batch.values):
        try:
            message = decode(value or b"")
        except DECODE_ERRORS:
            warn_invalid_record(topic)
        else:
            yield index, message
