"""Expiry of idle models by the input's watermark."""

from dataclasses import fields

import pytest

from stream_pca.engine.factory import EngineFactory
from stream_pca.engine.models.store import ModelStore
from stream_pca.engine.options import PipelineOptions
from stream_pca.engine.processor import PartitionProcessor
from stream_pca.engine.storage import journal
from stream_pca.records import chunking
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import Engine

ROWS = make_correlated_rows(100, 5)


def make_engine(**options):
    defaults = {"n_components": 2, "model_by": "key", "journal_partitions": 1}
    return Engine(**defaults | options, expire_after="10s")


def test_idle_model_expires_unless_pinned():
    engine = make_engine().feed(ROWS.tolist(), keys=["idle", "pinned"] * 50, now_ms=1000)
    engine.send_command("pin", "pinned")
    engine.feed(ROWS[:1].tolist(), keys=["busy"], now_ms=5000)
    engine.report_progress(11_000)
    assert list(engine.entries) == ["idle", "pinned", "busy"]
    engine.report_progress(11_001)
    assert list(engine.entries) == ["pinned", "busy"]
    assert engine.records["components"][-1][:2] == (b"idle", None)


@pytest.mark.parametrize("has_earlier_report", [False, True])
def test_partition_with_backlog_holds_back_expiry(has_earlier_report):
    engine = make_engine()
    engine.feed(ROWS[:50].tolist(), keys=["active", "idle"] * 25, now_ms=1000, partition=1)
    if has_earlier_report:
        engine.report_progress(2000, partition=1, partition_count=2)
    engine.save_checkpoint().restart()
    engine.report_progress(60_000, partition=0, partition_count=2)
    assert list(engine.entries) == ["active", "idle"]
    engine.feed(ROWS[50::2].tolist(), keys=["active"] * 25, now_ms=61_000, partition=1)
    engine.save_checkpoint().restart()
    engine.report_progress(60_000, partition=1, partition_count=2)
    assert list(engine.entries) == ["active"]
    assert_is_batch_pca(engine.get_components("active"), ROWS[::2])


def test_event_time_does_not_expire_models():
    engine = make_engine(time_field="ts")
    for key, time in ("past", "2001-01-01T00:00:00Z"), ("future", "2090-01-01T00:00:00Z"):
        engine.feed([{"a": 1.5, "b": 2.5, "ts": time}], keys=[key], now_ms=1000)
    engine.report_progress(2000)
    assert list(engine.entries) == ["past", "future"]


@pytest.mark.parametrize("has_checkpoint", [False, True])
@pytest.mark.parametrize("action", ["expire", "reset"])
def test_chunks_are_deleted_after_restart(monkeypatch, has_checkpoint, action):
    monkeypatch.setattr(chunking, "MAX_RECORD_BYTES", 2000)
    monkeypatch.setattr(chunking, "_CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(chunking, "_NON_ASCII_CHUNK_CHARACTERS", 500)
    engine = make_engine(n_components=20).feed(
        make_correlated_rows(50, 20).tolist(), keys=["a"] * 50
    )
    assert len(engine.publish().read_compacted_components()) > 5
    if has_checkpoint:
        engine.save_checkpoint()
    engine.restart().processors[0].assume_published()
    if action == "expire":
        engine.report_progress(60_000)
    else:
        engine.send_command("reset", "a")
    assert not engine.read_compacted_components()


def test_zero_expiry_is_rejected():
    (field,) = (field for field in fields(PipelineOptions) if field.name == "expire_after")
    (spec,) = field.metadata.values()
    assert spec.parse("1s") == "1s"
    with pytest.raises(ValueError, match="at least 1ms, or 'never'"):
        spec.parse("0s")


class DelayStage:
    """Buffers one batch until the next progress report."""

    record = b""

    def process_rows(self, rows, admission, out):
        (self.record,) = journal.encode_rows(rows, admission)
        return []

    def handle_progress(self, report, watermark_ms):
        record, self.record = self.record, b""
        return [journal.decode_rows(journal.decode_record(record, {}))] if record else []

    def serialize_state(self):
        return self.record

    def restore_state(self, state):
        self.record = state


def test_row_stage_is_checkpointed_and_releases_rows_before_expiry(monkeypatch):
    def create_processor(factory, partition):
        return PartitionProcessor(ModelStore(factory.settings, None), partition, stage=DelayStage())

    monkeypatch.setattr(EngineFactory, "create_processor", create_processor)
    engine = make_engine().feed(ROWS[:50].tolist(), keys=["a"] * 50)
    engine.report_progress(1000)
    engine.feed(ROWS[50:].tolist(), keys=["a"] * 50)
    assert len(engine.read_messages("scores")) == 50
    engine.save_checkpoint().restart().report_progress(60_000)
    assert_is_batch_pca(engine.get_components("a"), ROWS)
