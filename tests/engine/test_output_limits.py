"""No input makes one slice or one journal record produce unbounded output."""

import pytest

from stream_pca.engine.input_slices import MAX_OUTPUT_BYTES, estimate_output_bytes
from stream_pca.engine.router import Router
from stream_pca.records.record_batch import RecordCollector
from tests.batch_pca import make_correlated_rows
from tests.engine.harness import (
    Engine,
    decode_slices,
    iter_output_records,
    make_batch,
    make_factory,
)

ROWS = make_correlated_rows(600, 4).tolist()
LARGE_KEY = "k" * 100_000


def test_large_key_on_many_rows_is_one_dead_letter():
    engine = Engine(n_components=2)
    engine.feed([ROWS[0], [[1, 2, 3, 4]] * 65_535, ROWS[1]], keys=["k", LARGE_KEY, "k"])
    assert engine.get_rejections() == [(1, "too-large")]
    assert [score["offset"] for score in engine.read_messages("scores")] == [0, 2]


def test_dead_letters_of_one_message_do_not_repeat_it():
    engine = Engine(n_components=2).feed(ROWS)
    engine.feed([[[1, 2, 3]] * 5000], keys=["k" * 300])
    records = engine.records["dead_letters"]
    assert [int(dict(headers)["stream-pca.row"]) for _, _, headers in records] == [*range(5000)]
    assert records[0][1].count(b"[1, 2, 3]") == 5000
    assert all("stream-pca.truncated" in dict(headers) for _, _, headers in records[1:100])
    assert sum(len(key) + len(value) for key, value, _ in records) < 200 * 5000


@pytest.mark.parametrize(
    ("options", "messages", "key"),
    [
        ({}, [b"invalid", ROWS[:50]] * 6, LARGE_KEY),
        ({"publish_every": 1, "n_components": 30}, [make_correlated_rows(700, 60).tolist()], "k"),
    ],
    ids=["large-key", "publish-every-1"],
)
def test_slices_and_journal_records_have_bounded_output(options, messages, key):
    factory = make_factory(**{"n_components": 2} | options)
    processor, batch = factory.create_processor(0), make_batch(messages, [key] * len(messages))
    offsets, output_sizes, score_count, rejected_count = [], [], 0, 0
    for input_slice in decode_slices(factory.settings, batch):
        offsets += input_slice.records.offsets.tolist()
        Router(factory.settings).route_slice(input_slice, 0, routed := RecordCollector())
        output_sizes.append(estimate_output_bytes(routed))
        rejected_count += len(routed.rejected_rows)
        for _, _, _, value, _ in iter_output_records(routed):
            processor.apply(value, out := RecordCollector())
            output_sizes.append(estimate_output_bytes(out))
            score_count += out.counts["scores"]
    assert offsets == list(range(len(messages)))
    assert score_count == sum(len(message) for message in messages if message != b"invalid")
    assert rejected_count == messages.count(b"invalid")
    assert max(output_sizes) < 1.5 * MAX_OUTPUT_BYTES < sum(output_sizes) / 2
