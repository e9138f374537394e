"""Data that a release stored opens in every later release."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_pca.engine.factory import EngineFactory, StateLostError
from stream_pca.engine.storage import checkpoint, journal, settings_format, snapshot
from stream_pca.engine.storage.settings_format import decode_settings, encode_settings
from stream_pca.errors import InvalidInputError
from stream_pca.records.record_batch import RecordCollector
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import Engine, iter_output_records, make_factory
from tests.project import ROOT

FIXTURES = ROOT / "tests/fixtures"
ROWS = make_correlated_rows(80, 3).round(3)

# Changing a stored key requires a new format version, a migration and a fixture.
STORED_KEYS = {
    journal.Admission: "now_ms max_models max_bytes has_shard_voting partition_count",
    journal.EncodedColumn: "codes lengths data",
    journal.Rows: "rows: admission partitions offsets row_indices timestamps times_ms schema_codes "
    "schemas model_codes models value_size values keys tracing_headers passthrough_fields",
    journal.InputProgress: "progress: admission partition partition_count expire_after_ms",
    journal.Command: "command: id action model payload number keeps_alarm",
    journal.Reply: "reply: version error payload",
    journal.PartialModel: "partial: shard model is_warm_up",
    journal.MergedModel: "merged: version projection",
    journal.SchemaProposal: "proposal: shard current_schema schema row_count",
    journal.SchemaDecision: "decision: schema row_count is_final",
    journal.Chunk: "chunk: id count data",
    snapshot.PartitionSnapshot: "store chunks progress stage shard coordinator",
    snapshot.StoreSnapshot: "entries first_version version_high_watermark logged_messages "
    "thresholds",
    snapshot.EntrySnapshot: "schema model version_base inference pinned_model pinned_version "
    "previous_model open_alerts last_seen_ms n_bytes source_partition peak_model_bytes "
    "selection arrivals time_ms recent_rows",
    snapshot.SelectionState: "excluded unverified sample sample_count revise_at",
    snapshot.SampleRun: "schema values times_ms",
    snapshot.ArrivalState: "n_rows window_end_ms interval_ms last_pause_ms last_pause_end_ms "
    "regular_pause_ms partition offset time_ms",
    snapshot.SchemaCounts: "accepted_count absent_counts extra_counts candidate_schemas",
    snapshot.ProgressState: "partition_count read_through_ms",
    snapshot.ShardState: "buffered_records inference has_agreed_schema is_schema_final "
    "is_awaiting_decision",
    snapshot.CoordinatorState: "parts part_row_counts schema schema_votes is_schema_final "
    "is_initialized version_base is_pinned",
    settings_format.StoredSettings: "topic model input pipeline seed_digest fixed",
}


def read_version_1_settings():
    return json.loads((FIXTURES / "pipeline-1/settings.json").read_bytes())["settings"]


def assert_json_close(actual, expected):
    """Later releases may add keys, and floats may differ in their last digits between CPUs."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_json_close(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_json_close(actual_item, expected_item)
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)
    else:
        assert actual == expected


def test_stored_keys_are_unchanged():
    actual = {}
    for struct in snapshot.StoredStruct.__subclasses__():
        tag = struct.__struct_config__.tag
        actual[struct] = " ".join([f"{tag}:"] * bool(tag) + [*struct.__struct_encode_fields__])
    assert actual == STORED_KEYS


def test_restore_from_version_1_fixtures():
    files = {path.stem: path.read_bytes() for path in (FIXTURES / "pipeline-1").iterdir()}
    factory = EngineFactory(decode_settings(read_version_1_settings(), 1))
    table = msgspec.msgpack.decode(files["checkpoints"])
    processor, offset = factory.restore_processor(0, table, 2, 4)
    assert offset == 2
    for value in msgspec.msgpack.decode(files["journal"]):
        processor.apply(value, None)
    pump, fan = processor.store.entries["pump"], processor.store.entries["fan"]
    assert (pump.version, pump.model.frozen, fan.version, fan.pinned_version) == (41, True, 41, 31)
    assert_is_batch_pca(pump.model.snapshot().to_dict(), ROWS[::2])
    assert_is_batch_pca(fan.model.snapshot().to_dict(), ROWS[1::2])
    assert_is_batch_pca(fan.pinned_model.snapshot().to_dict(), ROWS[1:60:2])


@pytest.mark.parametrize(
    ("version", "scenario"),
    [(1, name) for name in ("shards", "alarm", "pinned", "fixed", "commands")]
    + [(2, name) for name in ("shards", "alarm", "low-rank", "manifold", "assembly")],
)
def test_stored_pipeline_resumes_with_same_outputs(version, scenario):
    path = FIXTURES / f"pipeline-{version}-scenarios" / f"{scenario}.msgpack"
    fixture = msgspec.msgpack.decode(path.read_bytes())
    settings = decode_settings(json.loads(fixture["settings"]), version)
    factory, out = EngineFactory(settings, fixture["initial_model"]), RecordCollector()
    for partition, offset in enumerate(fixture["offsets"]):
        processor, _ = factory.restore_processor(partition, fixture["checkpoints"], offset, offset)
        # The migrated state must also survive being written in the current format.
        checkpoint_id = checkpoint.CheckpointId(offset, "a")
        state = processor.create_snapshot()
        table = dict(checkpoint.encode_checkpoint(str(partition), checkpoint_id, state))
        processor, _ = factory.restore_processor(partition, table, offset, offset)
        for value in fixture["journal"][partition][offset:]:
            processor.apply(value, out)

    def summarize(stream, values):
        if stream == "replies":
            replies = [journal.decode_record(value, {}) for value in values]
            return [(reply.version, reply.error) for reply in replies]
        return sorted(map(json.loads, values), key=lambda message: message["offset"])

    assert fixture["outputs"]["scores"]
    for stream, expected in fixture["outputs"].items():
        actual = [value for name, _, _, value, _ in iter_output_records(out) if name == stream]
        assert_json_close(summarize(stream, actual), summarize(stream, expected))


@pytest.mark.parametrize(("version", "message"), [(3, "upgrade"), (0, "invalid format version 0")])
def test_only_newer_format_asks_for_upgrade(monkeypatch, version, message):
    state = Engine(n_components=2).processors[0].create_snapshot()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", version)
        patch.setattr(journal, "FORMAT_VERSION", version)
        table = dict(checkpoint.encode_checkpoint("0", checkpoint.CheckpointId(0, "a"), state))
        (record,) = journal.encode_message(journal.Command("", "pin", "default"), "")
    with pytest.raises(InvalidInputError, match=message):
        checkpoint.read_checkpoint(dict(enumerate(table)), table, snapshot.PartitionSnapshot)
    with pytest.raises(InvalidInputError, match=message):
        journal.decode_record(record, {})


def test_unknown_checkpoint_key_is_error():
    state = msgspec.msgpack.encode(Engine(n_components=2).processors[0].create_snapshot())
    document = msgspec.msgpack.decode(state) | {"renamed": 1}
    table = dict(checkpoint.encode_checkpoint("0", checkpoint.CheckpointId(0, "a"), document))
    with pytest.raises(InvalidInputError, match="unknown field `renamed`"):
        make_factory(n_components=2).restore_processor(0, table, 0, 0)


def test_corrupt_checkpoint_falls_back_to_previous_or_raises(monkeypatch, caplog):
    monkeypatch.setattr(checkpoint, "_PART_BYTES", 500)
    engine, table = Engine(n_components=2), {}
    for offset in (1, 2):
        state = engine.feed(ROWS.tolist()).processors[0].create_snapshot()
        table |= checkpoint.encode_checkpoint("0", checkpoint.CheckpointId(offset, "a"), state)
    del table[b"0/2/a/1"]
    assert engine.factory.restore_processor(0, table, 1, 2)[1] == 1
    assert "parts; skipping it" in caplog.text
    with pytest.raises(StateLostError, match=r"offset 2 has \d+ of its \d+ parts"):
        engine.factory.restore_processor(0, table, 2, 2)


def test_settings_round_trip():
    options = {"n_components": 0.8, "half_life": "2h", "missing": (-1.0,), "fields": ("a", "b")}
    settings = replace(make_factory(**options).settings, fixed=True)
    assert decode_settings(json.loads(json.dumps(encode_settings(settings))), 2) == settings


def test_version_1_settings_keep_every_value():
    stored = read_version_1_settings()
    decoded = json.loads(json.dumps(encode_settings(decode_settings(stored, 1))))
    for section in "model", "input", "pipeline":
        added = decoded[section].keys() - stored[section].keys()
        assert added <= settings_format.LEGACY_OPTION_VALUES.keys()
        assert stored[section].items() <= decoded[section].items()


def test_unknown_or_missing_setting_is_error(monkeypatch):
    stored = read_version_1_settings()
    with pytest.raises(InvalidInputError, match="unknown option 'future'"):
        decode_settings(stored | {"model": stored["model"] | {"future": 1}}, 1)
    with pytest.raises(InvalidInputError, match="unknown field `future`"):
        decode_settings(stored | {"future": 1}, 1)
    del stored["model"]["alarm_run"]
    with pytest.raises(InvalidInputError, match="option 'alarm_run' is missing"):
        decode_settings(stored, 1)
    monkeypatch.setitem(settings_format.LEGACY_OPTION_VALUES, "alarm_run", 77)
    assert decode_settings(stored, 1).model.alarm_run == 77


def test_version_1_expiry_of_zero_still_means_never():
    stored = read_version_1_settings()
    stored["pipeline"]["expire_after"] = "0s"
    assert decode_settings(stored, 1).pipeline.expiry_ms is None
