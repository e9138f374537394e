"""Each row is scored and learned exactly once through worker kills, pauses and rebalances."""

import itertools
import random
import signal
import sys
import time
from contextlib import ExitStack

import pytest

from tests import kafka_client as kafka
from tests.batch_pca import make_correlated_rows
from tests.kafka.fault_injection_worker import PROGRAM
from tests.kafka.load import WORKER_OPTIONS, produce_in_background, wait_for_new_score
from tests.pipelines import PipelineFixture

COMMIT_STEPS = ("begun", "partly-sent", "offsets-sent", "all-sent", "committed")


@pytest.mark.parametrize(
    "steps",
    [
        [f"route.0:{step}" for step in COMMIT_STEPS],
        [f"learn.0:{step}" for step in COMMIT_STEPS],
        ["partly-saved", "saved", "trimmed", "obsolete-deleted"],
    ],
    ids=["route", "learn", "checkpoint"],
)
def test_kill_after_each_step(bootstrap, topic, steps):
    pipeline = PipelineFixture(bootstrap, topic, 2)
    with produce_in_background(pipeline, 20):
        for step in steps:
            env = {"KILL_AT_STEP": step, "KILL_AT_COUNT": 3}
            with pipeline.launch(*WORKER_OPTIONS, program=PROGRAM, env=env) as worker:
                assert worker.wait(120) == -signal.SIGKILL
    with pipeline.run_worker():
        pipeline.assert_exactly_once()


def test_random_kills_while_scaling_out_and_in(bootstrap, topic):
    pipeline, rng = PipelineFixture(bootstrap, topic, 3), random.Random(1)
    with ExitStack() as stack:
        start_worker = lambda: stack.enter_context(pipeline.launch(*WORKER_OPTIONS))  # noqa: E731
        # Starting two workers together causes a rebalance before the first commit.
        workers = [start_worker(), start_worker()]
        with produce_in_background(pipeline):
            wait_for_new_score(pipeline)
            assert workers.pop().terminate() == 0
            wait_for_new_score(pipeline)
            workers += [start_worker(), start_worker()]
            for index in itertools.islice(itertools.cycle(range(3)), 3):
                workers[index - 1].wait_for_log("ready")
                time.sleep(rng.random())
                workers[index].kill()
                workers[index] = start_worker()
            for worker in workers[1:]:
                worker.wait_for_log("ready")
                assert worker.terminate() == 0
            wait_for_new_score(pipeline)
        pipeline.assert_exactly_once()


def test_zombie_worker_resumes_after_its_partitions_moved(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic, 2)
    with pipeline.run_worker(*WORKER_OPTIONS) as zombie:
        with produce_in_background(pipeline):
            wait_for_new_score(pipeline)
            zombie.signal(signal.SIGSTOP)
            with pipeline.run_worker() as successor:
                assert "2 input and 2 journal partitions" in successor.log()
                wait_for_new_score(pipeline)
                zombie.signal(signal.SIGCONT)
                zombie.wait_for_log("ready", count=2)
                wait_for_new_score(pipeline)
            wait_for_new_score(pipeline)
        pipeline.assert_exactly_once()


def test_sigterm_checkpoints_and_trims_the_journal(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    for seed in range(2):
        pipeline.send(make_correlated_rows(200, 8, seed))
        with pipeline.run_worker(*WORKER_OPTIONS):
            pipeline.read_records("scores", len(pipeline.rows))
        assert not pipeline.read_records("journal")
    latest_values = {
        m.key(): m.value() for m in kafka.read_all(bootstrap, f"{pipeline.name}.checkpoints")
    }
    assert [bool(value) for value in latest_values.values()] == [False, True]
    pipeline.assert_exactly_once()


def test_restore_under_another_engine_revision_reuses_no_version(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    pipeline.send(make_correlated_rows(200, 8))
    with pipeline.launch(*WORKER_OPTIONS):
        pipeline.read_records("scores", 200)
    pipeline.send(make_correlated_rows(200, 8, seed=1))
    script = "import stream_pca.engine.factory as r; r.REVISION += 1; import stream_pca.__main__"
    with pipeline.run_worker(program=(sys.executable, "-c", script)) as worker:
        scores = pipeline.assert_exactly_once(one_order=False)
    assert "engine revision" in worker.log()
    assert scores[200]["version"] > 200
