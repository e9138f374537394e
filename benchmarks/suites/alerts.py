"""The cost of --alerts at d=16: one model's rate, and the memory of 10,000 models."""

from benchmarks.data import make_messages
from benchmarks.measurement import compare_rates, print_table, read_peak_mb

MODELS = 10_000
ROWS_PER_MODEL = 600  # past the default baseline


def compare_with_plain(harness):
    n = harness.scale_count(3_000_000)
    with harness.create_topic(make_messages(n, 16)) as topic:
        runs = {
            "With --alerts": lambda: harness.measure_command(topic, n, "-k", 4, "--alerts"),
            "Plain": lambda: harness.measure_command(topic, n, "-k", 4),
        }
        header = "Worker", "Messages a second", "Ratio of --alerts", "Peak MB"
        print_table("Alerts, one model", header, compare_rates(runs))


def measure_many_models(harness):
    n_models = harness.scale_count(MODELS)
    n, keys = n_models * ROWS_PER_MODEL, [f"machine-{index}" for index in range(n_models)]
    with harness.create_topic(make_messages(n, 16), keys=keys) as topic:
        options, name = ("-k", 4, "--alerts", "--model-by", "key"), f"{topic}.many"
        with harness.launch_command(topic, *options, name=name) as worker:
            rate = harness.measure_rate([worker], f"{name}.scores", n, 1800).per_second
            row = f"{n_models:,}", f"{rate:,.0f}", f"{read_peak_mb(worker.pid):.0f}"
        print_table("Alerts, many models", ("Models", "Messages a second", "Peak MB"), [row])


def run_suite(harness):
    for case, measure in ("one model", compare_with_plain), ("many models", measure_many_models):
        if harness.is_selected(case):
            measure(harness)
