"""The worker against what users would otherwise assemble: JSON in and out, on a real broker."""

from functools import partial

from benchmarks.data import make_messages
from benchmarks.measurement import compare_rates, print_table
from benchmarks.peers.kafka_streams import launch_kafka_streams

ROWS = {16: 4_000_000, 64: 1_600_000, 768: 150_000}
PEERS = {
    "Quix Streams + IncrementalPCA, exactly once": "quix_sklearn",
    "confluent-kafka + IncrementalPCA, no guarantee": "bare_sklearn",
    "Plain Faust + Hall's update in NumPy": "plain_faust",
    "confluent-kafka, only moving the messages": "move_only",
}


def measure_peer_rate(harness, module, topic, n, d, k):
    threads = (1, 2) if d > 100 and "sklearn" in module else (1,)
    return max(harness.measure_peer(module, topic, n, k, threads=count) for count in threads)


def measure_kafka_streams(harness, topic, n, d, k):
    """Exclude the first third of the rows, during which the JVM compiles its code."""
    with launch_kafka_streams(harness, topic, d, k) as (program, output):
        return harness.measure_rate([program], output, n, warmup_count=n // 3)


def generate_rows(harness):
    for d, k in harness.shapes:
        n = harness.scale_count(ROWS[d])
        with harness.create_topic(make_messages(n, d)) as topic:
            measure_worker = partial(harness.measure_command, topic, n, "-k", k)
            runs = {"**stream-pca worker**": measure_worker}
            if harness.other_python:
                runs["Another version of stream-pca"] = partial(
                    measure_worker, python=harness.other_python
                )
            if harness.is_selected(name := "Kafka Streams, exactly once, warm"):
                runs[name] = partial(measure_kafka_streams, harness, topic, n, d, k)
            for name in filter(harness.is_selected, PEERS):
                runs[name] = partial(measure_peer_rate, harness, PEERS[name], topic, n, d, k)
            if harness.is_selected("replay"):
                runs["stream-pca replay"] = partial(measure_worker, command="replay")
            for index, line in enumerate(compare_rates(runs)):
                yield "" if index else f"{d}, {k}", *line


def run_suite(harness):
    print_table(
        "The worker",
        ("d, k", "Program", "Messages a second", "Worker's ratio", "Peak MB"),
        generate_rows(harness),
    )
