"""The input's progress as one journal partition sees it, and the stage that can depend on it."""

from collections.abc import Iterator
from typing import Protocol

from stream_pca.engine.storage.journal import Admission, InputProgress
from stream_pca.engine.storage.snapshot import ProgressState
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch

# Records that producers send together can reach different partitions this far apart.
ARRIVAL_SKEW_MS = 1000


def advance_watermark(state: ProgressState, report: InputProgress) -> int | None:
    """Add `report` to `state` and return the watermark, or None until all partitions reported.

    Every record that the input held at the watermark has been applied. It is a time on the
    workers' clocks, so a producer's timestamps cannot move it. A partition with a backlog holds it
    back, and an idle partition does not, because its reports continue.
    """
    state.partition_count = max(state.partition_count, report.partition_count)
    state.read_through_ms[report.partition] = report.admission.now_ms
    if len(state.read_through_ms) < state.partition_count:
        return None
    return min(state.read_through_ms.values())


class RowStage(Protocol):
    """A stateful transformation between the journal and scoring. Its state is checkpointed.

    Its output must depend only on the sequence of rows and reports, not on batch boundaries. It
    adds the rows that it rejects to `out`.
    """

    @property
    def pending_count(self) -> int:
        """The number of rows, complete or not, that the stage holds."""

    def process_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector
    ) -> Iterator[RowBatch]:
        """Consume `rows`, and yield the rows that are ready for scoring, in bounded batches."""

    def handle_progress(
        self, report: InputProgress, watermark_ms: int | None
    ) -> Iterator[RowBatch]:
        """Yield the rows that `report` releases. They are scored before any model expires."""

    def finish(self, *, flush: bool) -> Iterator[RowBatch]:
        """Yield the complete rows at the end of a bounded input; with `flush`, all rows."""

    def serialize_state(self) -> bytes: ...

    def restore_state(self, state: bytes) -> None: ...
