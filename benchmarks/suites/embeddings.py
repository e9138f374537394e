"""A fixed model on 768-wide float32 messages, against bare loops with one matrix product."""

import itertools

from benchmarks.data import make_rows
from benchmarks.measurement import compare_rates, print_table
from stream_pca import StreamingPCA

SCORES_ALONE = {"confluent-kafka + one float32 product, scores alone": "bare_product"}
WHOLE_RECORD = {
    "confluent-kafka + one float64 product, the worker's whole record": "bare_same_record"
}
PEERS_BY_ROWS_IN_A_MESSAGE = {1: SCORES_ALONE | WHOLE_RECORD, 32: SCORES_ALONE}


def compare_programs(harness, model, rows, peers):
    count = harness.scale_count(1_000_000) // rows
    distinct = make_rows(16_384, 768).astype("<f4").reshape(-1, rows * 768)
    messages = itertools.islice(itertools.cycle([block.tobytes() for block in distinct]), count)
    options = "--model", model, "--format", "float32", "--width", 768, "--output", "float32"
    n = count * rows
    with harness.create_topic(messages) as topic:
        runs = {"**stream-pca worker**": lambda: harness.measure_command(topic, n, *options)}
        for name, module in peers.items():
            runs[name] = lambda module=module: harness.measure_peer(module, topic, n, 32, rows)
        runs["stream-pca replay"] = lambda: harness.measure_command(
            topic, n, *options, command="replay"
        )
        yield from ((rows, *line) for line in compare_rates(runs))


def generate_rows(harness):
    model = harness.directory / "fixed.npz"
    model.write_bytes(StreamingPCA(n_components=32).fit(make_rows(9000, 768)).snapshot().to_npz())
    for rows, peers in PEERS_BY_ROWS_IN_A_MESSAGE.items():
        yield from compare_programs(harness, model, rows, peers)


def run_suite(harness):
    header = "Rows in a message", "Program", "Rows a second", "Worker's ratio", "Peak MB"
    print_table("Embeddings, 768 to 32", header, generate_rows(harness))
