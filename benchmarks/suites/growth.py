"""Memory, the journal and the changelog over ten million messages, and with a stalling broker."""

import os
import signal
import time

import psutil

from benchmarks.data import make_messages
from benchmarks.measurement import print_table
from stream_pca.local_broker.broker import LocalBroker


def format_log_size(directory, pattern):
    logs = directory.rglob(f"{pattern}-*/*.log")
    return f"{sum(log.stat().st_size for log in logs if log.exists()) / 1e6:.2f}"


def generate_rows(harness):
    n, directory = harness.scale_count(10_000_000), harness.directory / "kafka"
    with harness.create_topic(make_messages(n, 16)) as topic:
        name, broker = f"{topic}.pca", harness.broker
        with harness.launch_command(topic, "-k", 4, name=name) as worker:
            process = psutil.Process(worker.pid)
            for decile in range(1, 11):
                stalling = decile in (6, 7)
                while harness.count_committed(f"{name}.scores") < n * decile // 10:
                    if stalling:
                        os.kill(broker.pid, signal.SIGSTOP)
                        time.sleep(1.5)
                        os.kill(broker.pid, signal.SIGCONT)
                    time.sleep(0.3)
                sizes = (
                    format_log_size(directory, f"{name}.{suffix}")
                    for suffix in ("journal", "checkpoints")
                )
                note = " (broker stopped 1.5 s in every 1.8)" * stalling
                yield (
                    f"{n * decile // 10:,}{note}",
                    f"{process.memory_info().rss / 1e6:.0f}",
                    *sizes,
                )


def run_suite(harness):
    if not isinstance(harness.broker, LocalBroker):
        raise SystemExit("this suite looks at the broker's files: leave out -b")
    header = "Messages", "Worker's MB", "Journal's MB on disk", "Changelog's MB on disk"
    print_table("Growth", header, generate_rows(harness))
