"""Transcoders for JSON, which is copied, and for a CSV line, which becomes an array."""

import csv
from typing import Any

import numpy as np

from stream_pca.decoding.vectorized.transcoders.base import (
    SIGNATURE,
    Transcoder,
    transcode_group,
    write_byte,
)
from stream_pca.jit.compiler import entry_point, inlined_kernel
from stream_pca.records import wire

_OPEN, _CLOSE, _NEWLINE, _RETURN = b"[]\n\r"


@inlined_kernel
def _copy_message(data: Any, start: int, end: int, state: Any, text: Any, position: int) -> int:
    """`state` is empty for JSON, and holds the csv module's field size limit for CSV."""
    if not len(state):
        wire.copy_bytes(text, position, data, start, end - start)
        return position + end - start
    if end - start >= state[0]:
        return -1
    while end > start and data[end - 1] in (_NEWLINE, _RETURN):
        end -= 1
    position = write_byte(text, position, _OPEN)
    wire.copy_bytes(text, position, data, start, end - start)
    return write_byte(text, position + end - start, _CLOSE)


@entry_point(SIGNATURE)
def _transcode_text(messages: Any, state: Any, text: Any, bounds: Any) -> Any:
    return transcode_group(_copy_message, messages, state, text, bounds)


def create_transcoder(format_name: str) -> Transcoder:
    state = [csv.field_size_limit()] if format_name == "csv" else []
    return Transcoder(_transcode_text, np.array(state, np.int64))
