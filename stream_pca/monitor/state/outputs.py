"""Bounded-memory aggregation of a pipeline's output topics."""

import time
from collections.abc import Callable

import msgspec

from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.monitor.state.alarms import AlarmEvent, AlarmTracker
from stream_pca.monitor.state.dead_letters import DeadLetterCounter
from stream_pca.monitor.state.models import ModelRegistry, ModelStatus
from stream_pca.monitor.state.records import DECODE_ERRORS, warn_invalid_record
from stream_pca.monitor.state.scores import decode_scores
from stream_pca.records.chunking import ChunkReassembler, is_history, is_latest
from stream_pca.records.record_batch import RecordBatch


class _ComponentsHeader(msgspec.Struct):
    model: str
    version: int
    alarm: bool = False


class OutputAggregator:
    def __init__(self, names: TopicNames) -> None:
        self.n_scores = 0
        self.on_alert: Callable[[AlarmEvent], None] = lambda event: None
        self.on_components: Callable[[str, ModelStatus], None] = lambda name, model: None
        self._names = names
        self.reset()

    def reset(self) -> None:
        self.models = ModelRegistry()
        self.alarms = AlarmTracker()
        self.dead_letters = DeadLetterCounter()
        self.latest_timestamp: int | None = None  # of the input record that was scored last
        self._reassembler = ChunkReassembler()

    def add_batches(self, topic: str, batches: list[RecordBatch]) -> None:
        if topic == self._names.scores:
            self._handle_scores(batches)
            return
        for batch in batches:
            if topic == self._names.dead_letters:
                self.dead_letters.add_batch(batch)
            elif topic == self._names.alarm_actions:
                self.alarms.apply_actions(topic, batch)
            elif topic == self._names.alerts:
                for event in self.alarms.apply_alerts(topic, batch):
                    self.models[event.alarm.model].alert_version = event.alert.version
                    self.on_alert(event)
            else:
                for key, value in zip(batch.keys, batch.values, strict=True):
                    try:
                        self._handle_components(key or b"", value)
                    except DECODE_ERRORS:
                        warn_invalid_record(topic)

    def _handle_scores(self, batches: list[RecordBatch]) -> None:
        models, now = self.models, time.monotonic()
        scores = decode_scores(self._names.scores, batches)
        for score in scores:
            models[score.model].add_score(score, now)
        if scores:
            self.latest_timestamp = max(self.latest_timestamp or 0, scores[-1].timestamp)
        self.n_scores += sum(map(len, batches))

    def _handle_components(self, key: bytes, value: bytes | None) -> None:
        if is_history(key):
            return
        message = self._reassembler.add(key, value)
        if value is None and is_latest(key):
            self._remove_model(key.decode())
        if message is None:
            return
        header = msgspec.json.decode(message, type=_ComponentsHeader)
        model = self.models[header.model]
        model.set_components(message, is_pinned_version=not is_latest(key))
        if is_latest(key):
            self.on_components(header.model, model)
            # Topics have no common order, so an alert outranks a message that is not newer.
            if header.version > model.alert_version:
                self.alarms.set_fallback_state(header.model, header.alarm)

    def _remove_model(self, name: str) -> None:
        self.alarms.set_fallback_state(name, False)
        # An open alarm may belong to a recreated model.
        if name not in self.alarms.active_by_model:
            self.models.pop(name, None)
