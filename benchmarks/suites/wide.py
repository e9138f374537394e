"""The widest models, on a broker with the default 1 MB limit: learned, restored and read back."""

import time

import numpy as np

from benchmarks.data import make_rows
from benchmarks.measurement import print_table
from benchmarks.suites.models import measure_overhead_ratio, measure_restart
from stream_pca import read_models
from stream_pca.local_broker.broker import find_free_ports
from tests.batch_pca import assert_is_batch_pca
from tests.kafka_client import wait_until


def generate_rows(harness):
    for d, k, n in (1536, 256, 30_000), (4096, 32, 100_000):
        if not harness.is_selected(str(d)):
            continue
        rows, (port,) = make_rows(n := harness.scale_count(n), d).astype("<f4"), find_free_ports(1)
        with harness.create_topic(map(np.ndarray.tobytes, rows)) as topic:
            name = f"{topic}.pca"
            options = "-k", k, "--format", "float32", "--http", f"127.0.0.1:{port}"

            def read_final_model(name=name, n=n):
                time.sleep(3)
                model = read_models(harness.bootstrap, name).get("default")
                return model and model.n_observations == n and model

            with harness.launch_command(topic, *options, name=name) as worker:
                rate = harness.measure_rate([worker], f"{name}.scores", n, 3600)
                share = measure_overhead_ratio(harness, port, n / rate.per_second)
                model = wait_until(read_final_model, 600)
                rejoins = harness.read_metrics(port)["rebalances_total"] - 1
                assert worker.terminate() == 0
            restored = measure_restart(harness, topic, name)
        assert_is_batch_pca(model.to_dict(), rows)
        figures = f"{rate.per_second:,.0f}", f"{rate.peak_mb:.0f}", f"{share:.1%}"
        yield f"{d}, {k}", *figures, f"{rejoins:.0f}", f"{restored:.1f} s"


def run_suite(harness):
    header = "d, k", "Rows a second", "Peak MB", "Checkpoints and publishing", "Rejoins", "Restore"
    print_table("Wide vectors, each checked against batch PCA", header, generate_rows(harness))
