"""Routing and scoring with no journal between them.

The journal exists to fix one order. A replay fixes its own, and a fixed model needs none.
"""

from stream_pca.engine.factory import EngineFactory
from stream_pca.engine.input_slices import InputSlice
from stream_pca.engine.model_processor import ScoreCallback
from stream_pca.engine.processor import PartitionProcessor
from stream_pca.engine.router import Router
from stream_pca.engine.storage.snapshot import PartitionSnapshot
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import RecordCollector


class InlinePipeline:
    def __init__(
        self,
        factory: EngineFactory,
        on_scored: ScoreCallback | None = None,
        partition_count: int = 1,
    ) -> None:
        self._factory, self._on_scored = factory, on_scored
        self._router = Router(factory.settings, partition_count)
        # By the journal partition that a worker would use.
        self.processors: dict[int, PartitionProcessor] = {}
        if factory.settings.stateless:
            # Its components are published before the first row.
            self._get_processor(0).open_model(DEFAULT_MODEL, self._router.create_admission(0))

    def route_slice(self, input_slice: InputSlice, now_ms: int, out: RecordCollector) -> None:
        admission = self._router.create_admission(now_ms)
        for partition, rows in self._router.partition_rows(input_slice, out):
            self._get_processor(partition).process_rows(rows, admission, out)

    def finish(self, now_ms: int, out: RecordCollector, *, flush: bool = False) -> None:
        """Score the rows that only await other partitions; with `flush`, open intervals too."""
        for _, processor in sorted(self.processors.items()):
            processor.finish(self._router.create_admission(now_ms), out, flush=flush)

    def publish(self, out: RecordCollector) -> None:
        for processor in self.processors.values():
            processor.publish(out)

    def create_snapshots(self) -> dict[int, PartitionSnapshot]:
        return {index: processor.create_snapshot() for index, processor in self.processors.items()}

    def restore(self, snapshots: dict[int, PartitionSnapshot]) -> None:
        for partition, snapshot in snapshots.items():
            self._get_processor(partition).restore(snapshot)

    def _get_processor(self, partition: int) -> PartitionProcessor:
        if partition not in self.processors:
            self.processors[partition] = self._factory.create_processor(partition, self._on_scored)
        return self.processors[partition]
