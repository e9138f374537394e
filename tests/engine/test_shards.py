"""Schema agreement and publishing with --shards."""

import random
from dataclasses import replace

import numpy as np
import pytest

from stream_pca.engine.factory import EngineFactory
from stream_pca.engine.storage import journal
from stream_pca.errors import InvalidOptionsError
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import Engine, name_rows

ROWS = make_correlated_rows(2000, 4)
ODD_MESSAGES = make_correlated_rows(5, 7).tolist()


def make_engine():
    return Engine(n_components=2, shards=2, journal_partitions=2)


def reverse_keys(messages):
    return [dict(reversed(message.items())) for message in messages]


def assert_each_row_has_one_output(engine):
    offsets = [score["offset"] for score in engine.read_messages("scores")]
    offsets += [offset for offset, _ in engine.get_rejections()]
    assert sorted(offsets) == list(range(engine.offset))


def assert_versions_never_decrease(engine):
    versions = [message["version"] for message in engine.read_messages("components")]
    assert versions == sorted(versions)


@pytest.mark.parametrize("option", [{"publish_every": 50}, {"expire_after": "1h"}], ids=str)
def test_restart_rejects_options_that_shards_do_not_support(option):
    with pytest.raises(InvalidOptionsError, match="--shards cannot be combined"):
        make_engine().restart(**option)


def test_stored_publish_every_does_not_publish_partial_models():
    engine = make_engine()
    settings = engine.factory.settings
    pipeline = replace(settings.pipeline, publish_every=50)
    engine.factory = EngineFactory(replace(settings, pipeline=pipeline))
    engine.restart().feed(ROWS[:10].tolist()).publish(3)
    message_count = len(engine.records["components"])
    engine.feed(ROWS[10:500].tolist()).feed(ROWS[500:].tolist(), partition=1)
    assert len(engine.records["components"]) == message_count
    assert_is_batch_pca(engine.publish(2).get_components(), ROWS)


@pytest.mark.parametrize("array_count", [20, 1000])
def test_arrays_then_objects_in_two_key_orders(array_count):
    engine = make_engine().feed(ROWS[:array_count].tolist()).publish(3)
    engine.feed(name_rows(ROWS[array_count:1500]))
    engine.feed(reverse_keys(name_rows(ROWS[1500:])), partition=1).publish(2).restart()
    assert engine.get_components()["features"] == list("abcd")
    assert_is_batch_pca(engine.get_components(), ROWS)
    assert_each_row_has_one_output(engine)


def test_conflicting_names_from_version_1_rows_do_not_stop_the_merge(monkeypatch, caplog):
    engine = make_engine().feed(ROWS[:20].tolist()).publish(3)
    with monkeypatch.context() as patch:
        admission = journal.Admission(0, 10, 2**30, has_shard_voting=False)
        patch.setattr(journal, "Admission", lambda *_, **__: admission)
        engine.feed(name_rows(ROWS[20:100]))
        engine.feed(reverse_keys(name_rows(ROWS[100:200])), partition=1).publish(3)
    assert "discarding the partial model of shard 1" in caplog.text
    engine.feed(reverse_keys(name_rows(ROWS[200:])), partition=1).publish(2)
    assert_is_batch_pca(engine.get_components(), np.vstack([ROWS[:100], ROWS[200:]]))
    assert_versions_never_decrease(engine)


@pytest.mark.parametrize("batch_size", [7, None])
def test_majority_schema_replaces_schema_of_first_messages(batch_size):
    engine = make_engine().feed(ODD_MESSAGES).publish(3)
    engine.feed(ROWS[:1000].tolist(), batch_size=batch_size)
    engine.feed(ROWS[1000:].tolist(), batch_size=batch_size, partition=1).publish(3)
    assert engine.get_rejections() == [(offset, "wrong-length") for offset in range(5, 10)]
    assert_is_batch_pca(engine.get_components(), ROWS[5:])
    assert_each_row_has_one_output(engine)
    assert_versions_never_decrease(engine)


def test_unreported_rows_outvote_a_minority_schema():
    engine = make_engine().feed(ROWS[:4].tolist()).publish(3).feed(ROWS[4:300].tolist())
    engine.feed(ODD_MESSAGES, partition=1).publish(3)
    assert len(engine.get_rejections()) == 5
    assert_is_batch_pca(engine.get_components(), ROWS[:300])


def test_schema_is_final_after_baseline():
    engine = make_engine().feed(ROWS[:600].tolist()).publish(3)
    engine.feed(ODD_MESSAGES * 200, partition=1).publish(3)
    assert len(engine.get_rejections()) == 1000
    assert_is_batch_pca(engine.get_components(), ROWS[:600])


@pytest.mark.parametrize("seed", range(40))
def test_random_schemas_converge_to_majority(seed):
    rng, engine = random.Random(seed), Engine(n_components=2, shards=3, journal_partitions=3)
    for _ in range(14):
        rows = make_correlated_rows(
            rng.randint(1, 9), rng.choice([1, 3, 4, 4, 5]), rng.randrange(999)
        )
        messages = rng.choice([rows.tolist(), name_rows(rows), reverse_keys(name_rows(rows))])
        engine.feed(messages, batch_size=rng.choice([2, None]), partition=rng.randrange(3))
        rng.choice([engine.publish, engine.publish, engine.save_checkpoint, engine.restart])()
    for start in range(0, 420, 70):
        rows = make_correlated_rows(70, 6, start).tolist()
        engine.feed(rows, partition=start % 3).publish(2)
    assert len(engine.publish(3).get_components()["mean"]) == 6
    assert_each_row_has_one_output(engine)
    assert_versions_never_decrease(engine)


def test_shard_requests_decision_again_if_its_proposal_is_lost(monkeypatch):
    engine = make_engine().feed(ROWS[:20].tolist()).publish(3)
    with monkeypatch.context() as patch:
        patch.setattr(journal, "append_message", lambda *_: None)
        engine.feed(name_rows(ROWS[20:100]), partition=1)
    assert len(engine.read_messages("scores")) == 20
    assert_is_batch_pca(engine.restart().publish(3).get_components(), ROWS[:100])
    assert_each_row_has_one_output(engine)
