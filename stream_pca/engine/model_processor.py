"""Applies rows, commands and expiry to the models of one journal partition."""

from collections.abc import Callable

import orjson

from stream_pca.engine.alarms.silence import get_timeout_ms
from stream_pca.engine.models.commands import apply_command
from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.store import ModelStore
from stream_pca.engine.outputs.alerts import (
    close_all_alerts,
    close_ended_alerts,
    raise_silent_alarm,
    write_alerts,
)
from stream_pca.engine.outputs.components import ComponentsWriter
from stream_pca.engine.outputs.score_messages import ScoredRows, write_scores
from stream_pca.engine.scoring.batch_scorer import BatchScorer
from stream_pca.engine.scoring.score_buffer import ScoreBuffer
from stream_pca.engine.storage.journal import Admission, Command, Reply
from stream_pca.errors import InvalidInputError
from stream_pca.model.detection.events import SILENT
from stream_pca.records.messages import Alert
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch

ScoreCallback = Callable[[ScoredRows], None]


class ModelProcessor:
    """Methods add their outputs to `out`. With `out=None` they reach the same state silently.

    `on_scored`, if given, replaces the scores topic.
    """

    def __init__(
        self,
        store: ModelStore,
        partition: int,
        publish_every: int,
        on_scored: ScoreCallback | None = None,
    ) -> None:
        self.store, self.partition = store, partition
        self.components = ComponentsWriter(partition, store.settings.pipeline.unit_length)
        self._publish_every, self._on_scored = publish_every, on_scored
        self._options = store.settings.pipeline
        # These concern only publishing, so they are not checkpointed.
        self._dirty_models: dict[str, None] = {}
        self._published: dict[str, object] = {}  # see _get_publish_status

    def process_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector | None
    ) -> None:
        scored = self.score_rows(rows, admission, out)
        if out is None or scored is None:
            return
        out.counts["scores"] += len(scored.rows)
        out.counts["outliers"] += int(scored.scores.is_outlier.sum())
        if self._on_scored is not None:
            self._on_scored(scored)
        else:
            write_scores(scored, self._options, self.store.entries, out)

    def score_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector | None
    ) -> ScoredRows | None:
        """Score and learn `rows`, and write all outputs except the scores."""
        buffer = ScoreBuffer(rows)
        publish_every = 0 if out is None else self._publish_every

        def publish_model(name: str) -> None:
            assert out is not None
            self._publish_model(name, out)

        def write_history(name: str) -> None:
            assert out is not None
            self.components.write_history(name, self.store.entries[name], out)

        record_history = write_history if out is not None and self._options.history_every else None
        BatchScorer(
            self.store, buffer, admission, publish_every, publish_model, record_history
        ).score_batch()
        scored = buffer.collect_scored_rows()
        self._dirty_models.update(dict.fromkeys(rows.models))
        if out is not None:
            out.rejected_rows += buffer.rejected_rows
            self._write_alerts(buffer.alerts, out)
        if scored is not None:
            self.store.record_version(int(scored.versions.max()))
        return scored

    def execute_command(self, command: Command, out: RecordCollector) -> Reply:
        store, name = self.store, command.model
        if command.action == "configure":
            return self._configure(orjson.loads(command.payload))
        if name not in store.entries and command.action != "load":
            raise InvalidInputError(f"the pipeline has no model {name!r}: see `model list`")
        entry = store.entries.get(name) or ModelEntry(0, None, store.first_version)
        if command.action == "export":
            return Reply(entry.version, payload=entry.require_learning_model().to_bytes())
        previous_pinned_model = entry.pinned_model
        apply_command(store, entry, command)
        store.put_entry(name, entry)
        entry.last_seen_ms = max(entry.last_seen_ms, command.number)
        self._write_alerts(close_ended_alerts(entry), out)
        is_newly_pinned = entry.pinned_model not in (None, previous_pinned_model)
        if is_newly_pinned:
            self.components.write_pinned(name, entry, out)
        self._publish_model(name, out)
        return Reply(entry.pinned_version if is_newly_pinned else entry.version)

    def _configure(self, changes: dict[str, int | float | None]) -> Reply:
        """Apply `changes` to all models, and reply with every threshold that was ever set."""
        if changes:
            self.store.set_thresholds(changes)
            self.mark_unpublished()
        return Reply(0, payload=orjson.dumps(self.store.thresholds))

    def raise_silent_alarms(self, watermark_ms: int, out: RecordCollector) -> None:
        """Raise `silent` for each model that is overdue at `watermark_ms` and is not stopped."""
        for name, entry in self.store.entries.items():
            if entry.arrivals is None or SILENT in entry.open_alerts:
                continue
            timeout_ms = self._options.silence_ms or get_timeout_ms(
                entry.arrivals, entry.last_seen_ms
            )
            silence_ms = watermark_ms - entry.last_seen_ms
            is_overdue = timeout_ms is not None and silence_ms > timeout_ms
            if is_overdue and entry.mode not in self.store.skipped_modes:
                self._write_alerts(raise_silent_alarm(name, entry, silence_ms), out)
                self._dirty_models[name] = None

    def expire_models(self, cutoff_ms: int, out: RecordCollector) -> None:
        """Remove each model that is not pinned and was last seen before `cutoff_ms`."""
        for name, entry in list(self.store.entries.items()):
            if entry.last_seen_ms < cutoff_ms and entry.pinned_model is None:
                self._write_alerts(close_all_alerts(entry), out)
                self.components.write_tombstone(name, entry, out)
                self.store.remove_entry(name)
                self._dirty_models.pop(name, None)
                self._published.pop(name, None)

    @property
    def has_unpublished_changes(self) -> bool:
        return bool(self._dirty_models)

    def mark_unpublished(self) -> None:
        self._dirty_models = dict.fromkeys(self.store.entries)

    def publish(self, out: RecordCollector) -> None:
        """Publish each model that has changed since it was last published."""
        for name in list(self._dirty_models):
            self._publish_model(name, out)

    def assume_published(self) -> None:
        self._dirty_models.clear()
        for name, entry in self.store.entries.items():
            self._published[name] = _get_publish_status(entry)

    def forget_published(self) -> None:
        """Publishing follows the clock, so a restored state does not say what was published."""
        self._published.clear()
        self.components.forget_chunk_counts()

    def skip_versions(self, min_version: int) -> None:
        store = self.store
        store.first_version = max(store.first_version, min_version)
        store.record_version(min_version - 1)
        for name, entry in store.entries.items():
            if entry.model is not None:
                entry.skip_versions(min_version)
                self._dirty_models[name] = None

    def _publish_model(self, name: str, out: RecordCollector) -> None:
        self._dirty_models.pop(name, None)
        if (entry := self.store.entries.get(name)) is None:
            return
        status = _get_publish_status(entry)
        if self._published.get(name) != status:
            self.store.record_version(entry.version)
            projection = (entry.model and entry.model.snapshot()) or entry.scorer.snapshot()
            self.components.write_latest(name, entry, projection, out)
            self._published[name] = status

    def _write_alerts(self, alerts: list[Alert], out: RecordCollector) -> None:
        if self._options.alerts:
            write_alerts(alerts, self.partition, out)


def _get_publish_status(entry: ModelEntry) -> object:
    """Return a value that changes whenever the entry's components message does."""
    return entry.version, entry.is_in_alarm, entry.schema, entry.watcher.baseline_warnings
