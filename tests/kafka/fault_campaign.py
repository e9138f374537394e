"""Runs workers through rounds of seeded network faults and kills, and checks exactly-once."""

import random
import time
from collections import Counter
from contextlib import ExitStack, closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests import kafka_client as kafka
from tests.kafka.fault_injection_worker import PROGRAM
from tests.kafka.fault_proxy import FaultProxy, RandomFaults
from tests.kafka.load import WORKER_OPTIONS, produce_in_background

_BURSTS_PER_ROUND, _FAULTS_PER_BURST, _MAX_BURST_SECONDS = 4, 14, 1.2
_SILENCE_TIMEOUT_SECONDS = 2


def run_fault_campaign(pipeline, seed, min_fault_count, *, worker_count, transaction_version):
    """Return the number of faults of each kind, the scores and the longest recovery in seconds.

    After each round, a row sent after that round must be scored without restarting any worker.
    """
    print(f"fault seed {seed}, transaction version {transaction_version}")
    rng, kill_count, max_recovery_seconds = random.Random(seed), 0, 0
    max_end_txn_version = None if transaction_version == 2 else 4
    with ExitStack() as stack:
        proxy = stack.enter_context(FaultProxy(pipeline.bootstrap, max_end_txn_version))
        # Under version 1, no client can detect a late copy of a request that was answered.
        faults = RandomFaults(proxy, seed, late_duplicates=transaction_version == 2)

        def start_worker():
            options = *WORKER_OPTIONS, "-b", proxy.bootstrap
            env = {"SILENCE_TIMEOUT_SECONDS": _SILENCE_TIMEOUT_SECONDS}
            return stack.enter_context(pipeline.launch(*options, program=PROGRAM, env=env))

        workers = [start_worker() for _ in range(worker_count)]
        for worker in workers:
            worker.wait_for_log("ready")
        config = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        consumer = stack.enter_context(
            closing(Consumer(kafka.build_client_config(pipeline.bootstrap) | config))
        )
        topic, indices = f"{pipeline.name}.scores", range(pipeline.n_partitions)
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in indices])
        score_count = 0

        def has_scored(row_count):
            nonlocal score_count
            for worker in workers:
                assert worker.process.poll() is None, worker.log()[-3000:]
            score_count += sum(not message.error() for message in consumer.consume(100_000, 0.02))
            return score_count >= row_count

        with produce_in_background(pipeline, 20, max_batches=100 * min_fault_count):
            round_index = 0
            while faults.injected.total() < min_fault_count:
                for _ in range(_BURSTS_PER_ROUND):
                    faults.schedule(_FAULTS_PER_BURST)
                    time.sleep(rng.uniform(0.5, 1) * _MAX_BURST_SECONDS)
                faults.is_enabled = False
                if round_index % 6 == 0:
                    index = rng.randrange(worker_count)
                    workers[index].kill()
                    workers[index], kill_count = start_worker(), kill_count + 1
                ended_at, row_count = time.monotonic(), len(pipeline.rows) + 1
                kafka.wait_until(lambda count=row_count: has_scored(count), 120)
                max_recovery_seconds = max(max_recovery_seconds, time.monotonic() - ended_at)
                for worker in workers:
                    worker.wait_for_log("ready")
                faults.is_enabled, round_index = True, round_index + 1
                if round_index % 6 == 0:
                    print(f"seed {seed}: {faults.injected.total()} faults", flush=True)
            faults.is_enabled = False
        scores = pipeline.assert_exactly_once()
    counts = Counter(kind for kind, _ in faults.injected.elements())
    return counts + Counter(kill=kill_count), scores, max_recovery_seconds
