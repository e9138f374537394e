"""Whether `watch` and `dashboard` keep up with a worker at full speed."""

import time

from benchmarks.data import make_messages
from benchmarks.measurement import print_table, read_cpu_seconds, read_peak_mb
from stream_pca.local_broker.broker import find_free_ports
from tests.kafka_client import wait_until


def measure_seconds_until_idle(program):
    started = time.perf_counter()
    while True:
        before, ended = read_cpu_seconds(program), time.perf_counter()
        time.sleep(0.5)
        if read_cpu_seconds(program) - before < 0.15:
            return ended - started


def generate_rows(harness):
    n = harness.scale_count(3_000_000)
    views = {"watch": (), "dashboard": ("--http", f"127.0.0.1:{find_free_ports(1)[0]}")}
    for command, options in views.items():
        with harness.create_topic(make_messages(1000, 16)) as topic:
            name = f"{topic}.pca"
            with harness.launch_command(topic, "-k", 4, "--alerts", name=name) as worker:
                wait_until(lambda name=name: harness.count_committed(f"{name}.scores"))
                with harness.launch_command(topic, *options, name=name, command=command) as view:
                    with harness.produce_transaction(topic, make_messages(n, 16), 1):
                        before = read_cpu_seconds(view)
                    rate = harness.measure_rate([worker], f"{name}.scores", n, 600).per_second
                    behind = measure_seconds_until_idle(view)
                    capacity = n / (read_cpu_seconds(view) - before)
                    figures = f"{rate:,.0f}", f"{capacity:,.0f}", f"{behind:.1f}"
                    yield f"`{command}`", *figures, f"{read_peak_mb(view.pid):.0f}"


def run_suite(harness):
    header = "View", "Worker's messages a second", "View's, on a whole core", "Seconds behind"
    print_table("Views, d=16", (*header, "Peak MB"), generate_rows(harness))
