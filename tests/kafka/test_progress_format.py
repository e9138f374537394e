"""The stored formats of progress and of a replay's checkpoint."""

import json

import msgspec
import numpy as np
import pytest
from confluent_kafka import TopicPartition

from stream_pca import StreamingPCA
from stream_pca.errors import InvalidInputError
from stream_pca.kafka.pipeline.progress import Progress, decode_progress, encode_progress
from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.pipelines import PipelineFixture
from tests.project import ROOT

FIXTURES = ROOT / "tests/fixtures"
VERSION_1 = json.loads((FIXTURES / "pipeline-1/progress.json").read_text())


def test_version_1_progress_round_trips():
    progress = decode_progress(json.dumps(VERSION_1), "progress")
    assert progress == Progress("fixture", "", 4, 42, False, 1)
    assert json.loads(encode_progress(progress)) == VERSION_1


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        (VERSION_1 | {"format": 99}, "upgrade stream-pca"),
        (VERSION_1 | {"format": 0}, "invalid format version"),
        (VERSION_1 | {"offset": "4"}, "unreadable"),
        (VERSION_1 | {"extra": 1}, "extra"),
        ([], "unreadable"),
        *(({k: v for k, v in VERSION_1.items() if k != key}, "unreadable") for key in VERSION_1),
    ],
)
def test_invalid_progress_is_an_error(fields, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        decode_progress(json.dumps(fields), "progress")


def test_replay_resumes_from_version_1_fixture(bootstrap, topic):
    """Release 0.1.0 wrote it: a range of 200 rows, checkpointed at 100 and committed to 120."""
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(200, 4)
    pipeline.send(rows)
    (deletion,) = pipeline.admin.delete_records([TopicPartition(topic, 0, 100)]).values()
    deletion.result(kafka.TIMEOUT)
    retained = {"retention_ms": -1, "retention_bytes": -1}
    kafka.create_topic(bootstrap, f"{pipeline.name}.settings", **retained)
    kafka.create_topic(bootstrap, f"{pipeline.name}.progress", cleanup_policy="compact")

    def read_fixture(name):
        text = (FIXTURES / "replay-1" / name).read_text().replace("INPUT_TOPIC", topic)
        return text.replace("INPUT_ID", "0" * 32).replace("PROGRESS_ID", "0" * 32)

    def write_records(suffix, records):
        values, keys = list(records.values()), list(records)
        kafka.produce(bootstrap, f"{pipeline.name}.{suffix}", values, keys, [0] * len(keys))

    settings = read_fixture("settings.json")
    partition_count = json.loads(settings)["settings"]["pipeline"]["journal_partitions"]
    checkpoints_topic = f"{pipeline.name}.checkpoints"
    kafka.create_topic(bootstrap, checkpoints_topic, partition_count, cleanup_policy="compact")
    write_records("settings", {"settings": settings})
    checkpoints = (FIXTURES / "replay-1/checkpoints.msgpack").read_bytes()
    write_records("checkpoints", msgspec.msgpack.decode(checkpoints))

    write_records("progress", {f"{topic}/0": read_fixture("progress.json")[:-5]})
    assert f"{pipeline.name}.progress for partition 0" in pipeline.get_error_line("replay")

    write_records("progress", {f"{topic}/0": read_fixture("progress.json")})
    assert "200 scores" in pipeline.run_command("replay").stdout
    scores = pipeline.read("scores")
    assert [score["offset"] for score in scores] == list(range(120, 200))
    expected = StreamingPCA(n_components=2).update_many(rows).scores[120:]
    np.testing.assert_allclose([score["scores"] for score in scores], expected, atol=1e-9)
    assert_is_batch_pca(pipeline.wait_for_components(200), rows)
