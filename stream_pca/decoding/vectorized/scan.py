"""A group of messages as their distinct templates and one array of all their numbers."""

import threading
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.vectorized import tokenizer
from stream_pca.decoding.vectorized.tokenizer import Ints
from stream_pca.decoding.vectorized.transcoders.base import TEXT_BYTES, Transcoder
from stream_pca.records.columns import ByteColumn

# Every value that can stay in a template. It precedes the messages, so that a span can refer to it.
CONSTANT_TEXT = msgspec.json.encode([None, True, False, "", *map(chr, range(32, 128))])


class _Workspace(threading.local):
    """Buffers sized for the worst case, and reused. Pages take memory only once written."""

    def __init__(self) -> None:
        self.text = np.empty(TEXT_BYTES, np.uint8)
        self.text[: len(CONSTANT_TEXT)] = np.frombuffer(CONSTANT_TEXT, np.uint8)
        self.words = np.empty(TEXT_BYTES, np.int64)  # a one-byte message takes a whole word
        self.numbers = np.empty(TEXT_BYTES, np.float64)
        self.spans = np.zeros((TEXT_BYTES, 2), np.int32)


_workspace = _Workspace()


class Scan:
    """Tokenizes as many leading `messages` as fit the workspace.

    A Scan and its columns are valid until the same thread creates another.
    """

    def __init__(self, messages: ByteColumn, transcoder: Transcoder) -> None:
        bounds = np.empty(len(messages) + 1, np.int64)
        bounds[0] = len(CONSTANT_TEXT)
        count = transcoder.transcode(messages.arrays, transcoder.state, _workspace.text, bounds)
        self._totals = np.zeros((2, count + 1), np.int64)
        self._template_starts = np.zeros(count + 1, np.int64)
        self.template_ids = np.empty(count, np.int64)  # -1 for an unsupported message
        tokenizer.tokenize_messages(
            _workspace.text,
            bounds,
            transcoder.is_binary,
            _workspace.words.view(np.uint8),
            _workspace.words,
            _workspace.numbers.view(np.uint64),
            _workspace.spans,
            np.full(2 << count.bit_length(), -1, np.int64),
            self._totals,
            self._template_starts,
            self.template_ids,
        )

    def get_template(self, template_id: int) -> bytes:
        start, stop = self._template_starts[template_id : template_id + 2]
        return _workspace.words[start:stop].tobytes()

    def get_numbers(
        self, indices: Ints, number_indices: Ints, constants: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the selected numbers of the messages at `indices`, concatenated."""
        out = np.empty((len(indices), len(number_indices)))
        first_numbers = self._totals[tokenizer.NUMBERS][indices]
        tokenizer.gather_numbers(_workspace.numbers, first_numbers, number_indices, constants, out)
        return out.reshape(-1)

    def get_column(self, indices: Ints, references: NDArray[Any]) -> ByteColumn:
        """Return the JSON text of each reference, for each of the messages at `indices`.

        A row of `references` is a span index, or -1 and a start and stop in CONSTANT_TEXT.
        """
        span_indices = references[:, 0]
        first_spans = self._totals[tokenizer.SPANS][indices]
        spans = _workspace.spans.take(np.add.outer(first_spans, span_indices), axis=0)
        spans[:, span_indices < 0] = references[span_indices < 0, 1:]
        starts, stops = spans.reshape(-1, 2).T.astype(np.int64)
        return ByteColumn(_workspace.text, starts, stops - starts)
