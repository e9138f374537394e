"""2,000 network faults with kills, followed by a check of every score and of the model."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measurement import print_table
from tests.kafka.fault_campaign import run_fault_campaign
from tests.pipelines import PipelineFixture


def run_suite(harness):
    bootstrap = harness.bootstrap  # starts the broker once, before the threads need it

    def run_campaign(transaction_version):
        pipeline = PipelineFixture(
            bootstrap, f"network-faults-{transaction_version}-{time.time_ns()}", 3
        )
        counts, scores, recovery_seconds = run_fault_campaign(
            pipeline,
            transaction_version,
            harness.scale_count(1000),
            worker_count=2,
            transaction_version=transaction_version,
        )
        kill_count = counts.pop("kill", 0)
        print(dict(sorted(counts.items())), flush=True)
        figures = (
            counts.total(),
            kill_count,
            len(pipeline.rows),
            len(scores),
            round(recovery_seconds),
        )
        return transaction_version, *(f"{figure:,}" for figure in figures)

    with ThreadPoolExecutor() as executor:
        rows = list(executor.map(run_campaign, (2, 1)))
    header = (
        "Transaction version", "Network faults", "Kills", "Rows sent", "Scores, all distinct",
        "Longest recovery (s)",
    )  # fmt: skip
    print_table("Network faults, after which the model equalled batch PCA", header, rows)
