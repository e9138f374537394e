"""Processor time for each message as one model is spread over more workers."""

from contextlib import ExitStack

from benchmarks.data import make_messages
from benchmarks.measurement import print_table, read_cpu_seconds
from tests.kafka_client import wait_until


def generate_rows(harness):
    n = harness.scale_count(3_000_000)
    values = list(make_messages(n, 16))
    for n_workers in (1, 2, 4):
        with harness.create_topic(partitions=4) as topic, ExitStack() as stack:
            name, options = f"{topic}.pca", ("-k", 4, "--shards", 4, "--journal-partitions", 4)
            workers = [
                stack.enter_context(harness.launch_command(topic, *options, name=name))
                for _ in range(n_workers)
            ]
            for worker in workers:
                worker.wait_for_log(f"ready, with {4 // n_workers} input")
            # A backlog, as the rates elsewhere are measured on: the input is one transaction.
            with harness.produce_transaction(topic, values, 4):
                before = read_cpu_seconds(*workers)
            rate = harness.measure_rate(workers, scores := f"{name}.scores", n, 600)
            wait_until(lambda scores=scores: harness.count_committed(scores) >= n)
            cpu_us = (read_cpu_seconds(*workers) - before) / n * 1e6
            yield n_workers, f"{cpu_us:.2f}", f"{rate.per_second:,.0f}"


def run_suite(harness):
    header = "Workers", "Processor µs a message, all workers", "Messages a second"
    print_table("One model in four shards, d=16", header, generate_rows(harness))
