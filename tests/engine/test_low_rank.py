"""Sparse and wide messages through the decoder, the journal, scoring and model commands."""

import json

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca import Projection, StreamingPCA
from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.preview import format_preview
from stream_pca.records.chunking import ChunkReassembler
from tests.engine.harness import Engine
from tests.sparse_samples import (
    compute_captured_fraction,
    encode_sparse_messages,
    make_documents,
    shuffle_rows,
)

WIDTH = 5000
ROWS = shuffle_rows(make_documents(700, WIDTH))
MESSAGES = encode_sparse_messages(ROWS)


def read_latest_components(engine):
    reassembler = ChunkReassembler()
    messages = [reassembler.add(key, value) for key, value, _ in engine.records["components"]]
    return json.loads([message for message in messages if message][-1])


@pytest.mark.parametrize("batch_size", [7, 300])
def test_scores_equal_the_library_across_a_restart(batch_size):
    messages = [*MESSAGES[:50], *ROWS[50:53].toarray().tolist(), *MESSAGES[53:]]
    engine = Engine(n_components=5).feed(messages[:200], batch_size=batch_size).save_checkpoint()
    engine.feed(messages[200:400], batch_size=batch_size).restart().feed(messages[400:])
    model = StreamingPCA(5)
    expected, scores = model.update_many(ROWS), engine.read_messages("scores")
    assert_array_equal([score["scores"] for score in scores[6:]], expected.scores[6:])
    assert_array_equal([score["spe"] for score in scores[6:]], expected.spe[6:])
    components = read_latest_components(engine.publish())
    assert (components["exact"], components["estimated_loss"]) == (False, model.estimated_loss_)
    assert_array_equal(components["components"], model.components_)
    journal_bytes = sum(map(len, engine.journal[0]))
    assert journal_bytes < 3 * 8 * WIDTH + 400 * len(messages)


def test_pin_export_and_fixed_pipeline():
    engine = Engine(n_components=5).feed(MESSAGES[:600])
    assert engine.send_command("pin").error is None
    projection = StreamingPCA.from_bytes(engine.send_command("export").payload).snapshot()
    engine.save_checkpoint().restart().feed(MESSAGES[600:])
    fixed = Engine(projection.to_npz()).feed(MESSAGES[600:])
    for scores in engine.read_messages("scores")[600:], fixed.read_messages("scores"):
        actual = [score["scores"] for score in scores]
        assert_allclose(actual, projection.transform(ROWS[600:]), atol=1e-12)
    components = read_latest_components(engine.publish())
    assert components["n_observations"] == 700
    loss = projection.compute_variance_loss(Projection.from_dict(components), None)
    assert 0 < loss < 0.01
    assert components["pinned"]["variance_lost"] >= loss  # the loss on recent rows can exceed it


def test_shards():
    engine = Engine(n_components=5, shards=2, journal_partitions=2)
    engine.feed(MESSAGES[:50]).publish(3).feed(MESSAGES[50:300]).feed(MESSAGES[300:], partition=1)
    projection = Projection.from_dict(read_latest_components(engine.publish(3)))
    assert projection.n_observations == len(engine.read_messages("scores")) == 700
    assert compute_captured_fraction(ROWS, projection.components) > 0.995


def test_invalid_messages_are_dead_letters():
    invalid = {
        "wrong-length": MESSAGES[0] | {"size": WIDTH + 1},
        "non-numeric": {"size": WIDTH, "indices": [9, 4], "values": ["a", 1]},
        "too-large": {"size": WIDTH, "indices": [9], "values": [1e200]},
        "too-wide": {"size": 2**20 + 1, "indices": [], "values": []},
        "ambiguous": {"size": WIDTH, "indices": [9, 9], "values": [1, 1]},
    }
    empty = {"indices": [], "values": []}
    engine = Engine(n_components=2, width=WIDTH)
    engine.feed([*MESSAGES[:20], *invalid.values(), {"features": empty}]).feed([empty])
    assert engine.get_rejections() == list(enumerate(invalid, 20))
    assert [score["offset"] for score in engine.read_messages("scores")] == [*range(20), 25, 26]
    assert "position 9 holds 'a'" in str(engine.records["dead_letters"])


@pytest.mark.parametrize("options", [{"standardize": True}, {"solver": "covariance"}], ids=str)
def test_options_that_cannot_take_wide_rows(options):
    engine = Engine(n_components=2, **options).feed(MESSAGES[:2])
    assert engine.get_rejections() == [(0, "too-wide"), (1, "too-wide")]


def test_alerts_with_a_model_for_each_key():
    fault = {"size": WIDTH, "indices": [77], "values": [50.0]}
    engine = Engine(n_components=3, solver="low_rank", alerts=True, model_by="key", baseline=200)
    engine.feed(MESSAGES + [fault] * 12, keys=["a", "b"] * 350 + ["a"] * 12)
    alert = engine.read_messages("alerts")[-1]
    assert (alert["model"], alert["state"], alert["features"][0]["feature"]) == (
        "a",
        "raised",
        "x77",
    )


def test_wide_binary_rows():
    rows = ROWS[:30].toarray().astype("<f4")
    engine = Engine(n_components=2, format="float32", width=WIDTH).feed([r.tobytes() for r in rows])
    expected = StreamingPCA(2).update_many(rows).t2[3:]
    assert_array_equal([score["t2"] for score in engine.read_messages("scores")[3:]], expected)


def test_preview_names_the_stored_entries():
    message = json.dumps({"size": WIDTH, "indices": [9, 4], "values": [1, 2]}).encode()
    lines = list(format_preview(Decoder(InputOptions()).decode([message] * 2, [None] * 2), 2))
    assert lines[0].startswith("5000 unnamed features")
    assert lines[2] == "message 1: x4=2.0, x9=1.0"
