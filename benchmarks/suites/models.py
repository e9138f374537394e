"""10,000 models at d=16, against one."""

import random
import time

from benchmarks.data import make_messages
from benchmarks.measurement import measure_seconds, print_table, read_peak_mb
from stream_pca.local_broker.broker import find_free_ports
from tests.kafka_client import wait_until

MODELS = 10_000


def measure_overhead_ratio(harness, port, seconds):
    """Return the fraction of `seconds` spent on checkpoints and publishing."""
    metrics = harness.read_metrics(port)
    return (metrics["checkpoint_seconds_sum"] + metrics["publish_seconds_total"]) / seconds


def measure_restart(harness, topic, name):
    """Seconds from the start of a worker until it has restored everything."""
    with harness.launch_command(topic, name=name) as worker:
        seconds = measure_seconds(lambda: worker.wait_for_log("ready", timeout=600))
        worker.terminate()
    return seconds


def generate_rows(harness):
    n, (port,) = harness.scale_count(3_000_000), find_free_ports(1)
    keys = random.Random(0).choices([f"machine-{index}" for index in range(MODELS)], k=500_000)
    with harness.create_topic(make_messages(n, 16), keys=keys) as topic:
        one, name = harness.measure_command(topic, n, "-k", 4).per_second, f"{topic}.many"
        yield "One model", f"{one:,.0f} messages a second"
        options = "-k", 4, "--model-by", "key", "--http", f"127.0.0.1:{port}"
        with harness.launch_command(topic, *options, name=name) as worker:
            many = harness.measure_rate([worker], f"{name}.scores", n, 600).per_second
            yield "10,000 models", f"{many:,.0f} messages a second ({many / one:.2f}x)"
            yield (
                "Checkpoints and publishing",
                f"{measure_overhead_ratio(harness, port, n / many):.1%} of the time",
            )
            wait_until(lambda: harness.read_metrics(port)["models"] == MODELS)
            yield "Peak memory", f"{read_peak_mb(worker.pid):.0f} MB"
        time.sleep(9)  # until the killed worker's session has timed out
        yield "Start and restore after `kill -9`", f"{measure_restart(harness, topic, name):.1f} s"
        yield "Start and restore after SIGTERM", f"{measure_restart(harness, topic, name):.1f} s"


def run_suite(harness):
    print_table("Many models", ("What", "Measured"), generate_rows(harness))
