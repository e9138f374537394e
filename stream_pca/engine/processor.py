"""The state of one journal partition: a pure function of the records applied to it."""

from stream_pca.engine.model_processor import ModelProcessor, ScoreCallback
from stream_pca.engine.models.store import ModelStore
from stream_pca.engine.progress import RowStage, advance_watermark
from stream_pca.engine.sharding.shard import Shard
from stream_pca.engine.storage import journal
from stream_pca.engine.storage.journal import Admission, Command, InputProgress, Reply
from stream_pca.engine.storage.snapshot import PartitionSnapshot, ProgressState
from stream_pca.errors import StreamPCAError
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch


class PartitionProcessor:
    """Dispatches journal records: rows pass through `stage` to a `ModelProcessor` or a `Shard`."""

    def __init__(
        self,
        store: ModelStore,
        partition: int,
        on_scored: ScoreCallback | None = None,
        stage: RowStage | None = None,
    ) -> None:
        self.store, self._stage = store, stage
        options = store.settings.pipeline
        # A shard's own model is partial, so only the coordinator publishes.
        publish_every = options.publish_every if options.shards == 1 else 0
        self._models = ModelProcessor(store, partition, publish_every, on_scored)
        self._shard = Shard(self._models) if options.shards > 1 else None
        self._handler = self._shard or self._models
        self._chunks: dict[str, list[bytes]] = {}
        self._progress = ProgressState(0, {})

    @property
    def version_high_watermark(self) -> int:
        return self.store.version_high_watermark

    @version_high_watermark.setter
    def version_high_watermark(self, version: int) -> None:
        self.store.version_high_watermark = version

    @property
    def has_unpublished_changes(self) -> bool:
        return self._handler.has_unpublished_changes

    @property
    def pending_row_count(self) -> int:
        return self._stage.pending_count if self._stage else 0

    def apply(self, value: bytes, out: RecordCollector | None) -> bool:
        """Apply one journal record. With `out=None`, reach the same state without outputs.

        Return False for a progress report, which is no sign of activity in the input.
        """
        match message := journal.decode_record(value, self._chunks):
            case journal.Rows():
                self.process_rows(journal.decode_rows(message), message.admission, out)
            case InputProgress():
                self._handle_progress(message, out)
            case Command():
                self._handle_command(message, out or RecordCollector())
            case None | Reply():
                pass
            case _:
                assert self._shard is not None
                self._shard.handle_message(message, out)
        if out is None:
            self._models.forget_published()
        return not isinstance(message, InputProgress)

    def process_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector | None
    ) -> None:
        if self._stage is None:
            self._handler.process_rows(rows, admission, out)
            return
        for ready_rows in self._stage.process_rows(rows, admission, out or RecordCollector()):
            self._handler.process_rows(ready_rows, admission, out)

    def finish(self, admission: Admission, out: RecordCollector, *, flush: bool) -> None:
        """Score the rows that the stage releases at the end of a bounded input."""
        for rows in self._stage.finish(flush=flush) if self._stage else ():
            self._handler.process_rows(rows, admission, out)

    def open_model(self, name: str, admission: Admission) -> None:
        """Create a model from the pipeline's initial model, before its first row."""
        self.store.admit_model(name, 0, admission)
        self._models.mark_unpublished()

    def publish(self, out: RecordCollector) -> None:
        """Publish each model that has changed since it was last published."""
        self._handler.publish(out)

    def assume_published(self) -> None:
        """Record that an earlier process published the current state."""
        self._handler.assume_published()

    def skip_versions(self, min_version: int) -> None:
        """Continue from `min_version`, for a state that may differ from the published versions."""
        self._models.forget_published()
        self._handler.skip_versions(min_version)

    def create_snapshot(self) -> PartitionSnapshot:
        """Return the state. It shares mutable parts, so encode it before the next record."""
        return PartitionSnapshot(
            self.store.create_snapshot(),
            self._chunks,
            self._progress,
            self._stage.serialize_state() if self._stage else None,
            self._shard.state if self._shard else None,
            self._shard.coordinator.state if self._shard else None,
        )

    def restore(self, snapshot: PartitionSnapshot) -> None:
        self.store.restore(snapshot.store)
        self._chunks, self._progress = snapshot.chunks, snapshot.progress
        self._models.mark_unpublished()
        self._models.forget_published()
        if self._stage and snapshot.stage is not None:
            self._stage.restore_state(snapshot.stage)
        if self._shard and snapshot.shard and snapshot.coordinator:
            self._shard.restore(snapshot.shard, snapshot.coordinator)

    def _handle_progress(self, report: InputProgress, out: RecordCollector | None) -> None:
        collector = out or RecordCollector()
        watermark_ms = advance_watermark(self._progress, report)
        for rows in self._stage.handle_progress(report, watermark_ms) if self._stage else ():
            self._handler.process_rows(rows, report.admission, out)
        if watermark_ms is not None and self.store.settings.pipeline.detects_silence:
            self._models.raise_silent_alarms(watermark_ms, collector)
        if watermark_ms is not None and report.expire_after_ms is not None:
            self._models.expire_models(watermark_ms - report.expire_after_ms, collector)

    def _handle_command(self, command: Command, out: RecordCollector) -> None:
        if command.action == "expire":
            self._models.expire_models(command.number, out)
            return
        try:
            reply = self._handler.execute_command(command, out)
        except StreamPCAError as error:
            reply = Reply(0, str(error))
        self.store.record_version(reply.version)
        values = journal.encode_message(reply, command.id)
        out.add_keyed("replies", 0, [(command.id.encode(), value) for value in values])
