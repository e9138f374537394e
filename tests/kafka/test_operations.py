"""`status`, `delete` and the library's readers, on the real broker."""

import asyncio
import json
import signal
import sys
from contextlib import closing

import numpy as np
import pytest
from confluent_kafka import Producer

from stream_pca import Alert, Score, read_alerts, read_scores
from stream_pca.errors import InvalidInputError, UnavailableError
from tests import kafka_client as kafka
from tests.batch_pca import make_correlated_rows
from tests.pipelines import PipelineFixture
from tests.processes import run_cli


def begin_transaction(bootstrap, topic, values):
    producer = Producer(
        kafka.build_client_config(bootstrap) | {"transactional.id": f"{topic}-upstream"}
    )
    producer.list_topics(topic, kafka.TIMEOUT)
    producer.init_transactions(kafka.TIMEOUT)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    producer.flush(kafka.TIMEOUT)
    return producer


def get_status(pipeline, timeout=1):
    result = pipeline.run_command("status", "--json", "--timeout", timeout, check=False)
    status = json.loads(result.stdout)
    assert result.returncode == (status["state"] == "blocked")
    return status, {problem["kind"]: problem["message"] for problem in status["problems"]}


def test_status_names_each_cause_and_delete_removes_a_stopped_pipeline(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    assert "no pipeline named" in pipeline.get_error_line("status")
    pipeline.send(make_correlated_rows(50, 4))
    with pipeline.run_worker("-k", 2, "--journal-partitions", 1, "--session-timeout", 60) as worker:
        pipeline.read_records("scores", 50)
        status, problems = get_status(pipeline, timeout=30)
        assert (status["workers"], problems) == (1, {})
        assert {partition["lag"] for partition in status["partitions"]} == {0}
        assert "stop its workers" in pipeline.get_error_line("delete", "--yes")

        producer = begin_transaction(bootstrap, topic, [b"[1, 2, 3, 4]"] * 300)
        message = get_status(pipeline)[1]["open-transaction"]
        assert f"'{topic}-upstream'" in message and f"offset 50 of {topic}[0]" in message

        worker.signal(signal.SIGSTOP)
        producer.abort_transaction(kafka.TIMEOUT)
        assert get_status(pipeline, timeout=30)[1] == {}  # aborted records are not pending
        pipeline.send(make_correlated_rows(7, 4))
        status, problems = get_status(pipeline)
        assert list(problems) == ["stalled"] and status["partitions"][0]["lag"] == 7
        worker.signal(signal.SIGCONT)
        pipeline.read_records("scores", 57)
    assert "no-worker: no worker is running" in pipeline.run_command("status", check=False).stdout

    def list_topics():
        return {name for name in pipeline.admin.list_topics().topics if name.startswith(topic)}

    assert pipeline.run_command("delete", check=False, input="n\n").returncode == 1
    assert len(list_topics()) == 9
    pipeline.run_command("delete", input="y\n")
    kafka.wait_until(lambda: list_topics() == {topic})
    groups = pipeline.admin.list_consumer_groups().result().valid
    assert pipeline.name not in [group.group_id for group in groups]

    kafka.create_topic(bootstrap, f"{pipeline.name}.scores")  # another application's
    assert "no pipeline named" in pipeline.get_error_line("delete", "--yes")


def encode_score(offset, scores):
    fields = {"partition": 0, "offset": offset, "model": "default", "version": offset}
    return json.dumps(fields | {"scores": scores, "t2": None, "spe": None, "outlier": None})


def test_read_scores_yields_only_committed_records_in_both_encodings(bootstrap, topic):
    scores_topic = f"{topic}.scores"
    with pytest.raises(UnavailableError, match="there is no topic"):
        next(read_scores(bootstrap, topic))
    kafka.create_topic(bootstrap, scores_topic, 2)
    begin_transaction(bootstrap, scores_topic, [encode_score(9, [9])]).abort_transaction()
    begin_transaction(bootstrap, scores_topic, [encode_score(0, [0.5])]).commit_transaction()
    headers = [[("stream-pca.score", encode_score(offset, None))] for offset in (1, 2)]
    values = [np.float32([1.5, 2]).tobytes(), b""]
    kafka.produce(bootstrap, scores_topic, values, partitions=[1, 1], headers=headers)
    open_producer = begin_transaction(bootstrap, scores_topic, [encode_score(3, [3])])

    async def read_inside_event_loop():
        return list(read_scores(bootstrap, topic))

    scores = asyncio.run(read_inside_event_loop())
    assert all(isinstance(score, Score) for score in scores)
    assert {score.offset: score.scores for score in scores} == {0: [0.5], 1: [1.5, 2], 2: None}

    with closing(read_scores(bootstrap, topic, follow=True)) as stream:
        assert {next(stream).offset for _ in range(3)} == {0, 1, 2}
        open_producer.commit_transaction()
        assert next(stream).offset == 3
        kafka.produce(bootstrap, scores_topic, [b"not JSON"], partitions=[1])
        with pytest.raises(InvalidInputError, match=rf"offset 2 of {scores_topic}\[1\]"):
            next(stream)


READER_SCRIPT = """
import sys
import aiokafka, aiokafka.admin

def snapshot():
    modules = [module for name, module in sys.modules.items() if name.startswith("aiokafka")]
    owners = modules + [v for m in modules for v in vars(m).values() if isinstance(v, type)]
    return {(id(owner), name): value for owner in owners for name, value in vars(owner).items()}

before = snapshot()
import stream_pca
assert list(stream_pca.read_models(*sys.argv[1:])) == ["default"]
unfinished = stream_pca.read_scores(*sys.argv[1:], follow=True)
next(unfinished)
after = snapshot()
print([name for (owner, name), value in before.items() if after[owner, name] is not value])
"""


def test_library_reads_a_pipeline_without_patching_aiokafka(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    rows = make_correlated_rows(400, 4)
    rows[350:, 0] += 100
    pipeline.send(rows)
    pipeline.run_command("replay", "-k", 2, "--alerts", "--baseline", 200)
    assert get_status(pipeline)[0]["state"] == "finished"

    alerts = list(read_alerts(bootstrap, pipeline.name))
    assert alerts and all(isinstance(alert, Alert) for alert in alerts)
    assert [a.offset for a in alerts] == [a["offset"] for a in pipeline.read("alerts")]
    expected = [score["scores"] for score in pipeline.read("scores")]
    assert [score.scores for score in read_scores(bootstrap, pipeline.name)] == expected

    result = run_cli("-c", READER_SCRIPT, bootstrap, pipeline.name, program=[sys.executable])
    assert (result.stdout, result.stderr) == ("[]\n", "")
