"""End-to-end tests of the `worker` command."""

import json
import time
import urllib.error
import urllib.request

import numpy as np
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource, NewPartitions

from stream_pca import StreamingPCA, read_models
from stream_pca.local_broker.broker import find_free_ports
from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.pipelines import PipelineFixture
from tests.processes import run_cli
from tests.shared_data import get_shared_file


def get_topic_config(pipeline, suffix):
    resource = ConfigResource("topic", f"{pipeline.name}.{suffix}")
    entries = pipeline.admin.describe_configs([resource])[resource].result()
    return {name: entry.value for name, entry in entries.items()}


def test_tennessee_eastman_over_four_partitions_through_a_kill(bootstrap, topic, tmp_path):
    header, *lines = get_shared_file("tennessee-eastman/train.csv").read_text().splitlines()
    pipeline = PipelineFixture(bootstrap, topic, 4)
    pipeline.rows = np.loadtxt(lines, delimiter=",")

    def send_rows(part):
        (tmp_path / "half.csv").write_text("\n".join([header, *part]))
        sent = run_cli("send", tmp_path / "half.csv", "-b", bootstrap, "-t", topic, "--spread")
        assert sent.returncode == 0, sent.stderr

    send_rows(lines[:250])
    with pipeline.launch("-k", 9, "--standardize") as first:
        pipeline.read_records("scores", 250)
        send_rows(lines[250:])
        first.kill()
    with pipeline.run_worker():
        scores = pipeline.assert_exactly_once(standardize=True)
    assert {score["partition"] for score in scores} == {0, 1, 2, 3}
    assert pipeline.wait_for_components(500)["features"] == header.split(",")


def test_scores_equal_the_library_and_invalid_messages_become_dead_letters(bootstrap, topic):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(600, 3)
    encoders = (
        lambda r: r,
        lambda r: {"values": r, "id": 7},
        lambda r: dict(zip("abc", r, strict=True)),
    )
    error_kinds = {
        b"{not json": "unreadable",
        b'[1, "two", 3]': "non-numeric",
        b"[1, 2, Infinity]": "too-large",
        b"[1, 2, 1e200]": "too-large",
        b"[1, 2]": "wrong-length",
        b"[null, null, 1]": "mostly-missing",
    }
    valid_values = [
        json.dumps(encoders[i % 3](row)).encode() for i, row in enumerate(rows.tolist())
    ]
    values = [*valid_values[:300], *error_kinds, None, *valid_values[300:]]
    keys = [b"k%d" % index for index in range(len(values))]
    timestamps = [int(time.time() * 1000) - index for index in range(len(values))]
    headers = [[("traceparent", key), ("private", b"x")] for key in keys]
    pipeline.produce(values, keys=keys, timestamps=timestamps, headers=headers)

    (port,) = find_free_ports(1)
    with pipeline.run_worker("-k", 2, "--http", f"127.0.0.1:{port}"):
        records = pipeline.read_records("scores", 600)
        components = pipeline.wait_for_components(600)

        def get_page(path):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}").read().decode()

        assert (get_page("healthz"), get_page("readyz")) == ("ok\n", "ready\n")
        metrics = get_page("metrics").splitlines()
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get_page("table/checkpoints/")
    assert 'stream_pca_rows_total{outcome="scored"} 600.0' in metrics
    assert 'stream_pca_rows_total{outcome="dead_letter"} 6.0' in metrics
    assert "stream_pca_skipped_messages_total 1.0" in metrics

    scores = [json.loads(record.value()) for record in records]
    expected = StreamingPCA(n_components=2).update_many(rows)
    assert [score["scores"] for score in scores[:3]] == [None] * 3
    np.testing.assert_allclose([s["scores"] for s in scores[3:]], expected.scores[3:], atol=1e-9)
    np.testing.assert_allclose([s["spe"] for s in scores[3:]], expected.spe[3:], atol=1e-9)
    assert [s["outlier"] is None for s in scores] == [True] * 500 + [False] * 100
    for record, score in zip(records, scores, strict=True):
        offset = score["offset"]
        assert (record.key(), record.timestamp()[1]) == (keys[offset], timestamps[offset])
        assert record.headers() == [("traceparent", keys[offset])]
    assert_is_batch_pca(components, rows)
    assert components["features"] == ["a", "b", "c"]
    assert read_models(bootstrap, pipeline.name)["default"].version == 600

    dead_letters = pipeline.read_dead_letters()
    assert {
        m.value(): error_headers["exception.class.name"] for m, error_headers in dead_letters
    } == error_kinds
    for message, error_headers in dead_letters:
        offset = int(error_headers["offset"])
        assert (message.key(), message.timestamp()[1]) == (keys[offset], timestamps[offset])
        assert message.headers()[:2] == headers[offset]
        assert (error_headers["topic"], error_headers["partition"]) == (
            topic,
            "0",
        ) and error_headers["exception.message"]


def test_startup_errors_print_one_line_and_create_no_topics(bootstrap, topic):
    (port,) = find_free_ports(1)
    for server, expected in (f"127.0.0.1:{port}", str(port)), (bootstrap, "does not exist"):
        result = run_cli("worker", "-b", server, "-t", topic, "-k", 2)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1 and expected in line
    pipeline = PipelineFixture(bootstrap, topic)
    pipeline.send(make_correlated_rows(10, 3))
    assert "only 3 features" in pipeline.get_error_line("worker", "-k", 4)
    assert "needs -k" in pipeline.get_error_line("worker")
    assert not [
        name for name in pipeline.admin.list_topics().topics if name.startswith(pipeline.name)
    ]


def test_settings_are_stored_and_conflicts_are_rejected(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic, retention_ms=90 * 86_400_000)
    pipeline.send(make_correlated_rows(50, 4))
    with pipeline.run_worker("-k", 2, "--whiten") as first:
        assert "--n-components is 2, not 3" in pipeline.get_error_line("worker", "-k", 3)
        assert "--whiten is on, not off" in pipeline.get_error_line("worker", "--no-whiten")
        with pipeline.run_worker("--publish-every", 1):
            first.wait_for_log("applying the settings")
            pipeline.wait_for_components(50)
            pipeline.send(make_correlated_rows(20, 4, seed=1))
            pipeline.assert_exactly_once()
    versions = [message["version"] for message in pipeline.read("components")]
    assert versions[-20:] == list(range(51, 71))
    assert get_topic_config(pipeline, "scores")["retention.ms"] == str(90 * 86_400_000)
    assert get_topic_config(pipeline, "components")["cleanup.policy"] == "compact"


def test_misconfigured_existing_topic_is_named_in_the_error(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    kafka.create_topic(bootstrap, f"{pipeline.name}.journal", 8)
    assert f"{pipeline.name}.journal has retention.ms" in pipeline.get_error_line("worker", "-k", 2)


def test_codecs_aborted_transactions_and_added_partitions(bootstrap, topic):
    pipeline, rows = (
        PipelineFixture(bootstrap, topic),
        iter(np.split(make_correlated_rows(800, 4), 8)),
    )
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        pipeline.send(next(rows), compression_type=codec)
    upstream = Producer(kafka.build_client_config(bootstrap) | {"transactional.id": topic})
    upstream.init_transactions()
    for commit in (False, True, False, True, False):
        upstream.begin_transaction()
        sent = next(rows) if commit else np.full((30, 4), 1e6)
        for row in sent.tolist():
            upstream.produce(topic, json.dumps(row))
        upstream.flush()
        upstream.commit_transaction() if commit else upstream.abort_transaction()
        pipeline.rows += list(sent) * commit
    with pipeline.run_worker("-k", 2):
        pipeline.read_records("scores", 600)
        pipeline.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
        kafka.wait_until(
            lambda: len(pipeline.admin.list_topics(topic).topics[topic].partitions) == 3
        )
        pipeline.n_partitions = 3
        pipeline.send(next(rows))
        assert {score["partition"] for score in pipeline.assert_exactly_once()} == {0, 1, 2}


def test_compacted_input(bootstrap, topic):
    compacting = {"segment_ms": 100, "min_cleanable_dirty_ratio": 0.01}
    pipeline = PipelineFixture(bootstrap, topic, cleanup_policy="compact", **compacting)
    rows = iter(make_correlated_rows(2000, 4))
    pipeline.send([next(rows) for _ in range(300)], keys=[str(i % 40) for i in range(300)])

    def is_compacted():
        pipeline.send([next(rows)], keys=[f"new {len(pipeline.rows)}"])  # rolls the segment
        return len(kafka.read_all(bootstrap, topic)) == len(pipeline.rows) - 260

    kafka.wait_until(is_compacted)
    pipeline.rows = [json.loads(message.value()) for message in kafka.read_all(bootstrap, topic)]
    with pipeline.run_worker("-k", 2):
        pipeline.assert_exactly_once()
    assert get_topic_config(pipeline, "scores")["retention.ms"] == "-1"


def test_keyed_models_across_two_workers_then_expiry(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic, 2)
    machines = {f"pump-{i}": make_correlated_rows(40, 3 + i % 2, seed=i) for i in range(20)}

    def send_rows(part):
        pairs = [(name, row) for name, rows in machines.items() for row in rows[part].tolist()]
        pipeline.produce([json.dumps(row) for _, row in pairs], keys=[name for name, _ in pairs])

    send_rows(slice(20))
    with pipeline.run_worker("-k", 2, "--model-by", "key"), pipeline.run_worker() as second:
        assert "4 journal partitions" in second.log()
        send_rows(slice(20, 40))
        assert len(pipeline.read_records("scores", 800)) == 800
        pipeline.wait_for_components(40, "pump-19")
    models = read_models(bootstrap, pipeline.name)
    assert models.keys() == machines.keys()
    for name, rows in machines.items():
        assert_is_batch_pca(models[name].to_dict(), rows)

    with pipeline.run_worker("--expire-after", "1s"):
        kafka.wait_until(lambda: not read_models(bootstrap, pipeline.name))
        pipeline.produce(["[1, 2, 3]"], keys=["pump-0"])
        versions = [s["version"] for s in pipeline.read("scores", 801) if s["model"] == "pump-0"]
    assert len(set(versions)) == 41


def test_large_model_is_published_and_restored_in_parts(bootstrap, topic):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(300, 600)
    pipeline.send(rows[:200])
    with pipeline.run_worker("-k", 100):
        pipeline.read_records("scores", 200)
    pipeline.send(rows[200:])
    with pipeline.run_worker():
        pipeline.read_records("scores", 300)
    manifests = [m for m in pipeline.read_records("components") if m.key() == b"default"]
    assert json.loads(manifests[-1].value())["parts"] > 1
    assert len([m for m in pipeline.read_records("checkpoints") if m.value()]) > 2
    assert_is_batch_pca(read_models(bootstrap, pipeline.name)["default"].to_dict(), rows)


def test_alarm_names_the_sensor_and_survives_a_kill(bootstrap, topic):
    def read_messages(name):
        header, *rows = get_shared_file(f"tennessee-eastman/{name}.csv").read_text().splitlines()
        names = header.split(",")
        return [json.dumps(dict(zip(names, map(float, r.split(",")), strict=True))) for r in rows]

    pipeline, fault = PipelineFixture(bootstrap, topic), read_messages("fault_04")
    pipeline.produce(read_messages("train") + fault[:400])
    with pipeline.launch("-k", 0.9, "--alerts", "--detector", "pca"):
        pipeline.read_records("scores", 900)
    pipeline.produce(fault[400:] + read_messages("train")[:50])
    with pipeline.run_worker():
        pipeline.read_records("scores", 1510)
    raised, cleared = pipeline.read("alerts")
    assert (raised["state"], cleared["state"]) == ("raised", "cleared")
    assert raised["features"][0]["feature"] == "xmv_10"
    assert 660 < raised["offset"] <= 670 and cleared["offset"] >= 1469
    assert raised["features"][0]["observed"] > raised["features"][0]["expected"]
