"""Inference of a model's feature schema, and handling of rows with another schema."""

import logging

import numpy as np
import pytest

from stream_pca import StreamingPCA
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import Engine

ROWS = make_correlated_rows(1000, 4)
NAMED_ROWS = [dict(zip("abcd", row, strict=True)) for row in ROWS.tolist()]
BATCH_SIZES = pytest.mark.parametrize("batch_size", [1, 7, None])


@BATCH_SIZES
@pytest.mark.parametrize("first", [[1, 2], [1] * 9, {"x": 1, "y": 2}])
def test_majority_schema_replaces_first_schema(first, batch_size):
    engine = Engine(n_components=2).feed([first, *ROWS.tolist()], batch_size=batch_size)
    assert engine.get_rejections() == [(1, "wrong-length")]
    assert_is_batch_pca(engine.get_components(), ROWS[1:])
    versions = [score["version"] for score in engine.read_messages("scores")]
    assert versions == sorted(set(versions))


@BATCH_SIZES
def test_field_absent_from_first_message_is_added(batch_size):
    engine = Engine(n_components=2).feed(
        [{"a": 1, "c": 2, "d": 3}, *NAMED_ROWS], batch_size=batch_size
    )
    assert not engine.get_rejections()
    assert engine.get_components()["features"] == list("abcd")
    assert_is_batch_pca(engine.get_components(), ROWS[1:])


@BATCH_SIZES
def test_field_only_in_first_message_is_removed(batch_size):
    engine = Engine(n_components=2).feed(
        [NAMED_ROWS[0] | {"stray": 5}, *NAMED_ROWS], batch_size=batch_size
    )
    assert not engine.get_rejections()
    assert_is_batch_pca(engine.get_components(), ROWS[11:])


def test_fields_absent_at_random_all_become_features():
    rng, names = np.random.default_rng(0), [f"s{index}" for index in range(40)]
    rows = make_correlated_rows(600, 40).tolist()
    messages = [{n: v for n, v in zip(names, r, strict=True) if rng.random() > 0.1} for r in rows]
    engines = [
        Engine(n_components=3).feed(messages, batch_size=batch_size) for batch_size in (1, 64)
    ]
    assert sorted(engines[0].get_components()["features"]) == sorted(names)
    assert engines[0].get_components()["n_observations"] > 580
    assert engines[0].read_messages("scores") == engines[1].read_messages("scores")
    assert [s.get("filled", 0) for s in engines[0].read_messages("scores")][50:] == [
        40 - len(message) for message in messages[50:]
    ]


def test_schema_is_final_after_baseline():
    engine = Engine(n_components=2, baseline=20).feed(ROWS[:20].tolist() + [[1, 2, 3]] * 100)
    assert engine.get_rejections() == [(offset, "wrong-length") for offset in range(20, 120)]


def test_fields_match_by_name_and_late_field_is_logged_once(caplog):
    caplog.set_level(logging.INFO)
    shuffled = [dict(reversed(row.items())) | {"late": 1.5} for row in NAMED_ROWS[600:]]
    labelled = [
        {"id": i, "ts": 1700000000 + i} | row for i, row in enumerate(NAMED_ROWS[:600] + shuffled)
    ]
    engine = Engine(n_components=2).feed(labelled, batch_size=100)
    assert_is_batch_pca(engine.get_components(), ROWS)
    assert caplog.text.count("'late'") == caplog.text.count("features: 'a', 'b', 'c', 'd'") == 1


def test_absent_field_is_imputed_as_in_library():
    incomplete_rows = ROWS.copy()
    incomplete_rows[600::5, 1] = np.nan
    messages = [
        {k: v for k, v in zip("abcd", r, strict=True) if v == v} for r in incomplete_rows.tolist()
    ]
    scores = Engine(n_components=2).feed(messages).read_messages("scores")
    expected = StreamingPCA(n_components=2).update_many(incomplete_rows).scores
    np.testing.assert_allclose([s["scores"] for s in scores[3:]], expected[3:], atol=1e-9)


def test_rows_with_fewer_features_than_components_are_dead_letters():
    engine = Engine(n_components=3).feed([[1, 2]] * 5 + ROWS.tolist())
    assert engine.get_rejections() == [(offset, "wrong-length") for offset in range(5)]
    assert_is_batch_pca(engine.get_components(), ROWS)
