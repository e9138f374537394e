"""Row assembly and the merge of partitions, on the real broker."""

import json
import random
import signal

import numpy as np
from confluent_kafka.admin import NewPartitions

from tests.assembly.readings import START_MS, make_readings, pivot_readings
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.kafka.fault_injection_worker import PROGRAM
from tests.kafka.fault_proxy import FaultProxy, RandomFaults
from tests.kafka_client import wait_until
from tests.pipelines import PipelineFixture

TAG_FLAGS = "-k", 2, "--interval", "1s", "--tag-field", "tag", "--time-field", "ts"


def produce_unevenly(pipeline, messages):
    """Fill partitions 0 and 1, one after the other. Any further partition stays empty."""
    rng = random.Random(0)
    pairs = sorted(((int(rng.random() < 0.2), m) for m in messages), key=lambda pair: pair[0])
    pipeline.produce([json.dumps(m) for _, m in pairs], partitions=[p for p, _ in pairs])


def test_replay_hands_open_intervals_to_a_worker_under_faults(bootstrap, topic):
    pipeline, machines = PipelineFixture(bootstrap, topic, 3), ("m0", "m1")
    readings = make_readings(0, 600, machines, jitter_ms=900)
    produce_unevenly(pipeline, readings[:1001])
    flags = *TAG_FLAGS, "--aggregate", "mean", "--model-by", "machine", "--idle-timeout", "1s"
    assert (
        "Open intervals: "
        in pipeline.run_command("replay", *flags, "--journal-partitions", 1).stdout
    )
    produce_unevenly(pipeline, [*readings[1001:], readings[0]])
    env = {"KILL_AT_STEP": "learn.0:all-sent", "KILL_AT_COUNT": 2}
    with pipeline.launch(program=PROGRAM, env=env) as worker:
        assert worker.wait(120) == -signal.SIGKILL
    with FaultProxy(bootstrap) as proxy:
        faults, env = RandomFaults(proxy, 0, late_duplicates=True), {"SILENCE_TIMEOUT_SECONDS": 2}
        with pipeline.launch("-b", proxy.bootstrap, program=PROGRAM, env=env) as worker:
            worker.wait_for_log("ready")
            faults.schedule(14)
            wait_until(lambda: faults.injected.total() >= 3, 120)
    frames = {
        m: pivot_readings([r for r in readings if r["machine"] == m], "mean") for m in machines
    }
    with pipeline.run_worker():
        for machine, frame in frames.items():
            assert_is_batch_pca(pipeline.wait_for_components(len(frame), machine), frame.to_numpy())
    scores = sorted(pipeline.read("scores"), key=lambda score: score["version"])
    for machine, frame in frames.items():
        assert [s["time"] for s in scores if s["model"] == machine] == frame.index.tolist()
    assert [headers["exception.class.name"] for _, headers in pipeline.read_dead_letters()] == [
        "late"
    ]


def test_two_workers_assemble_exactly_once_through_a_rebalance_and_a_kill(bootstrap, topic):
    pipeline, machines = PipelineFixture(bootstrap, topic, 3), ("m0", "m1", "m2", "m3")
    readings, rng = make_readings(1, 300, machines, jitter_ms=900), random.Random(0)
    # These close the earlier intervals by event time, because --idle-timeout never elapses.
    end_readings = [
        readings[0] | {"machine": machine, "ts": START_MS + 303_000} for machine in machines
    ]
    flags = *TAG_FLAGS, "--model-by", "machine", "--journal-partitions", 2, "--idle-timeout", "1h"

    def produce_quarter(index):
        part = readings[index * len(readings) // 4 : (index + 1) * len(readings) // 4]
        pipeline.produce(list(map(json.dumps, part)), partitions=[rng.randrange(3) for _ in part])

    produce_quarter(0)
    with pipeline.launch(*flags) as first_worker:
        pipeline.read_records("scores", 200)
        with pipeline.run_worker(*flags):
            produce_quarter(1)
            pipeline.read_records("scores", 500)
            produce_quarter(2)
            first_worker.kill()
            produce_quarter(3)
            for partition in range(3):
                pipeline.produce(list(map(json.dumps, end_readings)), partitions=[partition] * 4)
            frames = {
                m: pivot_readings([r for r in readings if r["machine"] == m]) for m in machines
            }
            for machine, frame in frames.items():
                assert_is_batch_pca(
                    pipeline.wait_for_components(len(frame), machine), frame.to_numpy()
                )
    scores = sorted(pipeline.read("scores"), key=lambda score: score["version"])
    for machine, frame in frames.items():
        assert [s["time"] for s in scores if s["model"] == machine] == frame.index.tolist()
    assert not pipeline.read_dead_letters()


def test_differences_over_partitions_are_equal_in_worker_and_replay(bootstrap, topic):
    pipeline, rows = PipelineFixture(bootstrap, topic, 3), make_correlated_rows(2000, 4)
    messages = [{"ts": START_MS + index, "values": row} for index, row in enumerate(rows.tolist())]
    produce_unevenly(pipeline, messages)
    flags, replay_name = ("-k", 2, "--difference", "--time-field", "ts"), f"{topic}.replay"
    with pipeline.run_worker(*flags):
        assert_is_batch_pca(pipeline.wait_for_components(len(rows) - 1), np.diff(rows, axis=0))
    pipeline.run_command("replay", *flags, name=replay_name)
    live, replayed = (
        sorted(pipeline.read("scores", len(rows), name=name), key=lambda score: score["time"])
        for name in (None, replay_name)
    )
    assert live == replayed


def test_merge_begins_when_the_topic_gains_a_partition(bootstrap, topic):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(200, 4)
    with pipeline.run_worker("-k", 2, "--window", 1000, "--idle-timeout", "1s"):
        pipeline.send(rows[:100])
        pipeline.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
        wait_until(lambda: len(pipeline.admin.list_topics(topic).topics[topic].partitions) == 3)
        pipeline.send(rows[100:], partitions=[1] * 100)
        pipeline.assert_exactly_once()
