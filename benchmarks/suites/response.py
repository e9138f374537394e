"""Start-up, latency, idling and takeover."""

import threading
import time

import numpy as np
import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.data import make_messages, make_rows
from benchmarks.measurement import measure_seconds, print_table, read_cpu_seconds
from tests.kafka_client import build_client_config, wait_until
from tests.processes import run_cli

RATE = 1000


def measure_command_seconds(*arguments):
    return np.median([measure_seconds(lambda: run_cli(*arguments, check=True)) for _ in range(5)])


def measure_latencies_ms(harness, topic, scores, first, n):
    """From just before `produce` to the score's arrival at a read_committed consumer."""
    producer = Producer(
        build_client_config(harness.bootstrap) | {"linger.ms": 1, "socket.nagle.disable": 1}
    )
    consumer = Consumer(build_client_config(harness.bootstrap) | {"group.id": "latency"})
    consumer.assign([TopicPartition(scores, 0, OFFSET_BEGINNING)])
    producer.list_topics(topic)
    values, sent, latencies = list(make_messages(n, 16)), [], []

    def feed_rows():
        started = time.perf_counter()
        for index, value in enumerate(values):
            time.sleep(max(0, started + index / RATE - time.perf_counter()))
            sent.append(time.perf_counter())
            producer.produce(topic, value)
        producer.flush()

    threading.Thread(target=feed_rows).start()
    while len(latencies) < n:
        index = orjson.loads(consumer.poll(30).value())["offset"] - first
        if index >= 0:
            latencies.append(time.perf_counter() - sent[index])
    consumer.close()
    return np.array(latencies) * 1000


def generate_rows(harness):
    yield "`--help`", f"{measure_command_seconds('--help'):.2f} s"
    np.savetxt(small := harness.directory / "small.csv", make_rows(500, 16), delimiter=",")
    yield "`fit`, 500 rows", f"{measure_command_seconds('fit', small, '-k', 4):.2f} s"
    with harness.create_topic(make_messages(1000, 16)) as topic:
        name, started = f"{topic}.pca", time.perf_counter()
        scores = f"{name}.scores"
        with harness.launch_command(topic, "-k", 4, name=name) as worker:
            wait_until(lambda: harness.count_committed(scores))
            yield "A new worker's first score", f"{time.perf_counter() - started:.1f} s"
            measure_latencies_ms(harness, topic, scores, 1000, 10 * RATE)  # warms the broker's JIT
            latencies = measure_latencies_ms(harness, topic, scores, 1000 + 10 * RATE, 30 * RATE)[
                RATE:
            ]
            median, tail = np.percentile(latencies, [50, 99])
            yield "Latency at 1,000 messages a second", f"median {median:.0f} ms, p99 {tail:.0f} ms"
            time.sleep(3)
            before = read_cpu_seconds(worker)
            time.sleep(20)
            yield "An idle worker", f"{(read_cpu_seconds(worker) - before) / 20:.1%} of a core"
            with harness.launch_command(topic, name=name) as other:
                other.wait_for_log("ready")
                time.sleep(1)
                before = harness.count_committed(scores)
                owner = min(
                    worker, other, key=lambda each: "0 input" in each.log().splitlines()[-1]
                )
                owner.kill()
                harness.fill_topic(topic, make_messages(100, 16))
                seconds = measure_seconds(
                    lambda: wait_until(lambda: harness.count_committed(scores) > before)
                )
                yield "Takeover after `kill -9`", f"{seconds:.1f} s"
                survivor = other if owner is worker else worker
                yield "Exit on SIGTERM", f"{measure_seconds(survivor.terminate):.1f} s"
    with harness.create_topic(make_messages(n := harness.scale_count(600_000), 64)) as topic:
        yield (
            "A worker's peak at d=64, in a backlog",
            f"{harness.measure_command(topic, n, '-k', 10).peak_mb:.0f} MB",
        )


def run_suite(harness):
    print_table("Response", ("What", "Measured"), generate_rows(harness))
