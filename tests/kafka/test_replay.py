"""`replay`: a bounded range, exactly once."""

import json
import signal
import time
from datetime import UTC, datetime

import numpy as np
import pandas
import pytest
from confluent_kafka import TopicPartition

from stream_pca import StreamingPCA
from stream_pca.errors import InvalidOptionsError
from stream_pca.kafka.replay.bounds import parse_bound
from tests.batch_pca import make_correlated_rows
from tests.kafka.fault_injection_worker import PROGRAM
from tests.pipelines import PipelineFixture

HOUR_MS = 3_600_000


def read_scores_by_version(pipeline, name):
    ordered = sorted(pipeline.read("scores", name=name), key=lambda score: score["version"])
    return np.array([score["scores"] or [np.nan] * 2 for score in ordered])


def test_replay_equals_the_live_run_and_does_not_modify_it(bootstrap, topic):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(700, 5)
    pipeline.send(rows)
    with pipeline.run_worker("-k", 2):
        pipeline.read_records("scores", 700)
    assert "a worker has used" in pipeline.get_error_line("replay", "-k", 2)
    replay_name = f"{topic}.replay"
    assert "700 scores" in pipeline.run_command("replay", "-k", 2, name=replay_name).stdout
    assert pipeline.read("scores", name=replay_name) == pipeline.assert_exactly_once()
    expected = StreamingPCA(n_components=2).update_many(rows).scores
    np.testing.assert_allclose(read_scores_by_version(pipeline, replay_name), expected, atol=1e-9)
    assert "finished already" in pipeline.run_command("replay", name=replay_name).stdout


def test_replay_merges_by_timestamp_resumes_after_kills_and_hands_over_to_a_worker(
    bootstrap, topic
):
    pipeline, rows = (
        PipelineFixture(bootstrap, topic, 3, retention_ms=-1),
        make_correlated_rows(60_000, 16),
    )
    month_ago = int(time.time() * 1000) - 30 * 24 * HOUR_MS
    partitions = np.random.default_rng(0).integers(3, size=len(rows)).tolist()
    pipeline.send(rows, partitions=partitions, timestamps=range(month_ago, month_ago + len(rows)))
    for step, kill_count in ("replay:committed", 1), ("replay:all-sent", 2):
        env = {"KILL_AT_STEP": step, "KILL_AT_COUNT": kill_count}
        killed = pipeline.run_command("replay", "-k", 2, check=False, program=PROGRAM, env=env)
        assert killed.returncode == -signal.SIGKILL
    assert "has not finished" in pipeline.get_error_line("worker")
    pipeline.send(make_correlated_rows(300, 16, seed=1))  # after the end of the stored range
    assert "60,000 scores" in pipeline.run_command("replay").stdout
    expected = StreamingPCA(n_components=2).update_many(rows).scores
    np.testing.assert_allclose(read_scores_by_version(pipeline, pipeline.name), expected, atol=1e-9)
    with pipeline.run_worker():
        pipeline.assert_exactly_once()
    assert "a worker has used" in pipeline.get_error_line("replay")


def test_replay_of_a_time_range_to_a_file(bootstrap, topic, tmp_path):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(100, 4)
    now = int(time.time() * 1000)
    pipeline.send(rows, timestamps=[now - (100 - i) * HOUR_MS + HOUR_MS // 2 for i in range(100)])
    pipeline.produce(["broken"])
    model = StreamingPCA(n_components=2).fit(rows)
    (tmp_path / "model.state").write_bytes(model.to_bytes())
    options = "--model", tmp_path / "model.state", "--from", "30h ago", "--scores"

    env = {"KILL_AT_STEP": "replay:committed"}
    pipeline.run_command(
        "replay", *options, tmp_path / "out.parquet", check=False, program=PROGRAM, env=env
    )
    assert not (tmp_path / "out.parquet").exists()
    pipeline.run_command("replay", *options, tmp_path / "out.parquet")
    table = pandas.read_parquet(tmp_path / "out.parquet")
    assert table["offset"].tolist() == list(range(70, 100))
    np.testing.assert_allclose(table[["pc1", "pc2"]], model.transform(rows[70:]), atol=1e-9)
    assert [m.value() for m, _ in pipeline.read_dead_letters()] == [b"broken"]
    assert not pipeline.read_records("scores")

    pipeline.run_command("replay", *options, tmp_path / "out.csv", "--to", 80, name=f"{topic}.csv")
    assert pandas.read_csv(tmp_path / "out.csv")["offset"].tolist() == list(range(70, 80))

    (deleted,) = pipeline.admin.delete_records([TopicPartition(topic, 0, 90)]).values()
    deleted.result()
    for start in ("89", "20h ago"):
        line = pipeline.get_error_line("replay", "-k", 2, "--from", start, name=f"{topic}.late")
        assert "retention has removed" in line and "offset 90" in line


def test_embeddings_from_fit_to_pin_to_backfill_to_live(bootstrap, topic, tmp_path):
    pipeline, vectors = (
        PipelineFixture(bootstrap, topic, 2),
        make_correlated_rows(1200, 768).astype("<f4"),
    )

    def send_vectors(first, last):
        starts = range(first, last, 4)
        keys = [f"doc-{start}" for start in starts]
        pipeline.produce([vectors[start : start + 4].tobytes() for start in starts], keys=keys)

    binary = "--format", "float32", "--width", 768
    send_vectors(0, 1000)
    with pipeline.run_worker("-k", 32, *binary):
        assert "version 1001" in pipeline.run_command("model", "pin").stdout
        pipeline.run_command("model", "export", tmp_path / "v1.npz")
    options = "--model", tmp_path / "v1.npz", *binary, "--output", "float32", "--unit-length"
    pipeline.run_command("replay", *options, name=(index := f"{topic}.v1"))
    send_vectors(1000, 1200)
    with pipeline.run_worker(name=index):
        records = pipeline.read_records("scores", 1200, name=index)

    exported = np.load(tmp_path / "v1.npz")
    expected = vectors @ exported["A"].T + exported["b"]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    score_headers = [json.loads(dict(record.headers())["stream-pca.score"]) for record in records]
    row_indices = [
        int(r.key()[4:]) + header["row"] for r, header in zip(records, score_headers, strict=True)
    ]
    assert sorted(row_indices) == list(range(1200))
    assert {header["version"] for header in score_headers} == {1001}
    scores = [np.frombuffer(record.value(), "<f4") for record in records]
    np.testing.assert_allclose(scores, expected[row_indices], atol=1e-6)
    assert "one fixed model" in pipeline.get_error_line("model", "unpin", name=index)


def test_parse_bound():
    assert parse_bound("1000", "--from") == 1000
    assert parse_bound("0:100, 2:90", "--from") == {0: 100, 2: 90}
    assert parse_bound("2026-03-01", "--from") == datetime(2026, 3, 1, tzinfo=UTC)
    assert parse_bound("2026-03-01T01:00+01:00", "--from") == datetime(2026, 3, 1, tzinfo=UTC)
    assert parse_bound("2h ago", "--from").timestamp() == pytest.approx(time.time() - 7200, abs=600)
    with pytest.raises(InvalidOptionsError, match="--from must be an offset"):
        parse_bound("03/01/2026", "--from")
