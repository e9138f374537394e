"""Compiled loops that merge each model's input partitions by event time, one row at a time.

`tables` is (counters, queues, nodes, read_through_ms). `queues[model, partition]` is a linked list
of `nodes`, whose index 0 is the null reference.
"""

from typing import Any, cast

import numba

from stream_pca.engine.assembly.layout import build_record_type
from stream_pca.jit.compiler import entry_point, kernel, types

# A row that is this far ahead of the next in its queue has a wrong time. It takes the next row's,
# so that it does not block the queue.
_MAX_DISORDER_MS = 3_600_000

COUNTERS = build_record_type(
    pending_count="<i8", pending_bytes="<i8", max_bytes="<i8", released_count="<i8"
)
QUEUE = build_record_type(head="<i4", tail="<i4", is_awaited="?", has_rows="?")
NODE = build_record_type(
    time_ms="<i8",
    release_ms="<i8",  # a partition that is read through this worker time has no earlier row
    n_bytes="<i4",
    model="<i4",  # -1 for a row that is never held
    partition="<i4",
    next="<i4",
    is_released="?",
)

_from_dtype: Any = cast(Any, numba).from_dtype
_INTEGERS = types.int64[::1]
_TABLES = types.Tuple(
    [_from_dtype(COUNTERS)[::1], _from_dtype(QUEUE)[:, ::1], _from_dtype(NODE)[::1], _INTEGERS]
)


@kernel
def _release_node(tables: Any, position: int, released: Any) -> None:
    counters, node = tables[0][0], tables[2][position]
    node.is_released = True
    released[counters.released_count] = position
    counters.released_count += 1
    counters.pending_count -= 1
    counters.pending_bytes -= node.n_bytes


@kernel
def _release_rows(tables: Any, model: int, released: Any) -> None:
    """Release the oldest head row for as long as no empty queue can still get an older one."""
    counters, queues, nodes, read_through_ms = tables
    while True:
        oldest, watermark_ms = 0, 2**63 - 1
        for partition in range(queues.shape[1]):
            queue = queues[model, partition]
            if not queue.head:
                if queue.is_awaited:
                    watermark_ms = min(watermark_ms, read_through_ms[partition])
            elif not oldest or nodes[queue.head].time_ms < nodes[oldest].time_ms:
                oldest = queue.head
        if not oldest:
            return
        if nodes[oldest].release_ms > watermark_ms:
            if counters[0].pending_bytes <= counters[0].max_bytes:
                return
            for partition in range(queues.shape[1]):
                queues[model, partition].is_awaited = queues[model, partition].has_rows
        queues[model, nodes[oldest].partition].head = nodes[oldest].next
        _release_node(tables, oldest, released)


@entry_point((_TABLES, types.int64, types.int64, _INTEGERS))
def add_nodes(tables: Any, start: int, stop: int, released: Any) -> None:
    """Enqueue the nodes from `start` to `stop`, and append the released ones to `released`."""
    counters, queues, nodes, _ = tables
    for position in range(start, stop):
        node = nodes[position]
        counters[0].pending_count += 1
        counters[0].pending_bytes += node.n_bytes
        if node.model < 0:
            _release_node(tables, position, released)
            continue
        queue = queues[node.model, node.partition]
        if queue.head:
            tail = nodes[queue.tail]
            tail.next = position
            if tail.time_ms > node.time_ms + _MAX_DISORDER_MS:
                tail.time_ms = node.time_ms
        else:
            queue.head = position
        queue.tail, queue.is_awaited, queue.has_rows = position, True, True
        _release_rows(tables, node.model, released)


@entry_point((_TABLES, _INTEGERS))
def release_models(tables: Any, released: Any) -> None:
    for model in range(len(tables[1])):
        _release_rows(tables, model, released)
