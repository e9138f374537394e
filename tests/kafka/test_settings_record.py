"""Settings records of every released version decode completely."""

import json

import pytest

from stream_pca.engine.settings import compute_digest
from stream_pca.errors import StreamPCAError
from stream_pca.kafka.pipeline.settings_store import (
    FORMAT_VERSION,
    ReplayRange,
    decode_settings_record,
    encode_settings_record,
)
from tests.project import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


def read_fixture(name):
    return (FIXTURES / "settings-1" / f"{name}.json").read_bytes()


def test_version_1_replay_range():
    record = decode_settings_record(read_fixture("replay"))
    topic_id = "fedcba9876543210" * 2
    assert record.replay == ReplayRange([5, 0], [900, 40], topic_id, "scores.parquet", True)
    assert (record.id, record.revision) == ("replay", 1)
    assert record.progress_topic_id == "0123456789abcdef" * 2
    assert record.settings.model.baseline == 500 and record.settings.pipeline.alerts


@pytest.mark.parametrize(
    ("name", "model_file", "is_stateless"),
    [("initial-model", "plain.state", False), ("fixed-model", "plain.json", True)],
)
def test_version_1_initial_model(name, model_file, is_stateless):
    settings = decode_settings_record(read_fixture(name)).settings
    model = (FIXTURES / "model-1" / model_file).read_bytes()
    assert settings.initial_model_digest == compute_digest(model)
    assert settings.stateless == is_stateless


@pytest.mark.parametrize("name", ["replay", "initial-model", "fixed-model"])
def test_version_1_record_survives_a_revision(name):
    record = decode_settings_record(read_fixture(name))
    encoded = encode_settings_record(record)
    assert decode_settings_record(encoded) == record
    assert json.loads(encoded).keys() == json.loads(read_fixture(name)).keys()


@pytest.mark.parametrize(
    ("original", "replacement", "expected"),
    [
        ('"format":1', f'"format":{FORMAT_VERSION + 1}', "upgrade"),
        ('"revision":1,', "", "revision"),
        ('"replay":{', '"replay_range":{', "replay_range"),
        ('"finished"', '"done"', "done"),
        ('"baseline"', '"baseline_rows"', "baseline"),
        ('"seed_digest"', '"digest"', "digest"),
    ],
)
def test_unknown_or_missing_key_is_an_error(original, replacement, expected):
    value = read_fixture("replay").replace(original.encode(), replacement.encode())
    with pytest.raises(StreamPCAError, match=expected):
        decode_settings_record(value)
