"""200 kills of three workers under load, then a check of every score and of the model."""

import random
import time
from contextlib import ExitStack

from benchmarks.measurement import print_table
from tests.kafka.load import produce_in_background
from tests.pipelines import PipelineFixture

WORKERS = 3


def run_suite(harness):
    rng, n_kills, started = random.Random(0), harness.scale_count(200), time.monotonic()
    pipeline = PipelineFixture(harness.bootstrap, f"kills-{time.time_ns()}", 4)
    with ExitStack() as stack:

        def start():
            return stack.enter_context(pipeline.launch("-k", 3, "--journal-partitions", WORKERS))

        workers = [start() for _ in range(WORKERS)]
        with produce_in_background(pipeline, max_batches=100 * n_kills):
            for kill in range(0, n_kills, WORKERS):
                # Wait until all are ready, so that no kill hits a process that is still starting.
                for worker in workers:
                    worker.wait_for_log("ready")
                victims = rng.sample(range(WORKERS), min(WORKERS, n_kills - kill))
                for index in victims:
                    time.sleep(rng.uniform(0, 1))
                    assert workers[index].process.poll() is None, workers[index].log()
                    workers[index].kill()
                    workers[index] = start()
        scores = pipeline.assert_exactly_once()
    line = (
        n_kills,
        f"{len(pipeline.rows):,}",
        f"{len(scores):,}",
        f"{time.monotonic() - started:.0f}",
    )
    header = "Kills", "Rows sent", "Scores, all distinct", "Seconds"
    print_table("Kills, after which the model equalled batch PCA", header, [line])
