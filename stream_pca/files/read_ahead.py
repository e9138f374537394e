"""Prefetches a table's blocks on a background thread."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from stream_pca.files.table import Block

_MAX_BUFFERED_BYTES = 72 << 20
_MAX_BLOCKS = 48


class ReadAhead:
    """Starts reading when constructed. It must be closed before the source."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks, self._thread = blocks, ThreadPoolExecutor(1, "read")
        first = self._thread.submit(next, blocks, None)
        self._pending = deque([first])
        # An error is raised during iteration, in order with the blocks.
        block = None if first.exception() else first.result()
        depth = _MAX_BUFFERED_BYTES // block.values.nbytes if block else 0
        for _ in range(min(depth, _MAX_BLOCKS)):
            self._submit_read()

    def _submit_read(self) -> None:
        self._pending.append(self._thread.submit(next, self._blocks, None))

    def __iter__(self) -> Iterator[Block]:
        while (block := self._pending.popleft().result()) is not None:
            self._submit_read()
            yield block

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
