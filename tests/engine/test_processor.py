"""Commands, limits and outputs of the engine."""

import json

import numpy as np
import pytest

from stream_pca import StreamingPCA
from stream_pca.engine.settings import create_settings, reconcile_settings
from stream_pca.errors import StreamPCAError
from stream_pca.records.chunking import MAX_RECORD_BYTES
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows, project_rows
from tests.engine.harness import Engine, name_rows

ROWS = make_correlated_rows(700, 5)
LATER_ROWS = make_correlated_rows(100, 5, seed=1)


def get_scores(engine, start=0):
    return [score["scores"] for score in engine.read_messages("scores")[start:]]


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0.9},
        {"n_components": 2, "standardize": True, "whiten": True},
        {"n_components": 2, "half_life": 50.0},
        {"n_components": 2, "window": 100},
        {"n_components": 2, "difference": True, "lags": 1},
        {"n_components": 2, "robust": True},
        {"n_components": 2, "stable_basis": True},
        {"n_components": 2, "sign_anchor": "1"},
        {"n_components": 2, "kernel": "rbf", "gamma": 0.01, "kernel_features": 32},
        {"n_components": 2, "learn": "normal", "baseline": 100},
    ],
    ids=str,
)
def test_scores_match_library_across_checkpoint(options):
    engine = Engine(**options).feed(ROWS[:333].tolist(), batch_size=50)
    engine.save_checkpoint().restart()
    engine.feed(ROWS[333:].tolist(), batch_size=77)
    expected = StreamingPCA(**options).update_many(ROWS).scores
    for scores, row in zip(get_scores(engine), expected, strict=True):
        np.testing.assert_allclose(scores or [], row[~np.isnan(row)], atol=1e-9)


def test_unmerged_difference_rejects_rows_from_second_partition():
    engine = Engine(n_components=2, difference=True, merge_partitions=False)
    engine.feed(ROWS[:300].tolist())
    engine.feed(LATER_ROWS[:2].tolist(), partition=1).feed(ROWS[300:].tolist())
    assert engine.get_rejections() == [(300, "other-partition"), (301, "other-partition")]
    assert_is_batch_pca(engine.get_components(), np.diff(ROWS, axis=0))


def test_frozen_model_scores_match_published_components():
    engine = Engine(n_components=2, whiten=True).feed(ROWS.tolist())
    assert engine.send_command("freeze").version == 701
    message = engine.feed(LATER_ROWS.tolist()).get_components()
    assert (message["version"], message["n_observations"], message["frozen"]) == (701, 700, True)
    np.testing.assert_allclose(
        get_scores(engine, 700), project_rows(message, LATER_ROWS), atol=1e-9
    )
    assert engine.send_command("resume").version == 702
    assert_is_batch_pca(
        engine.feed(LATER_ROWS.tolist()).get_components(), np.vstack([ROWS, LATER_ROWS])
    )


def test_load_resumes_state_and_pins_projection():
    fitted = StreamingPCA(n_components=2).fit(ROWS)
    engine = Engine(n_components=2).feed(LATER_ROWS.tolist())
    assert engine.send_command("load", payload=fitted.to_bytes()).version == 101
    assert_is_batch_pca(
        engine.feed(LATER_ROWS.tolist()).get_components(), np.vstack([ROWS, LATER_ROWS])
    )
    version = engine.send_command("load", payload=fitted.snapshot().to_json().encode()).version
    engine.feed(LATER_ROWS.tolist())
    np.testing.assert_allclose(get_scores(engine, 200), fitted.transform(LATER_ROWS), atol=1e-9)
    assert {score["version"] for score in engine.read_messages("scores")[200:]} == {version}
    assert engine.get_components()["n_observations"] == 900


def test_rejected_command_leaves_state_unchanged():
    engine = Engine(n_components=2).feed(ROWS[:2].tolist())
    before = engine.processors[0].create_snapshot().store.entries
    narrow = StreamingPCA(n_components=2).fit(ROWS[:, :3]).to_bytes()
    assert "warming up" in engine.send_command("pin").error
    assert "no model from before" in engine.send_command("undo-reset").error
    assert "does not fit" in engine.send_command("load", payload=narrow).error
    assert "not a model" in engine.send_command("load", payload=b"nonsense").error
    assert engine.processors[0].create_snapshot().store.entries == before


def test_chunked_state_round_trips_through_load_and_export():
    wide = StreamingPCA(n_components=2).fit(make_correlated_rows(20, 600))
    engine = Engine(n_components=2)
    engine.send_command("load", payload=wide.to_bytes())
    assert len(engine.journal[0]) > 1
    exported = StreamingPCA.from_bytes(engine.send_command("export").payload)
    np.testing.assert_array_equal(exported.components_, wide.components_)


def test_each_key_starts_from_initial_model():
    initial_model = StreamingPCA(n_components=2).fit(ROWS).to_bytes()
    engine = Engine(initial_model, model_by="key").feed(LATER_ROWS.tolist(), keys=["a", "b"] * 50)
    assert_is_batch_pca(engine.get_components("b"), np.vstack([ROWS, LATER_ROWS[1::2]]))
    with pytest.raises(StreamPCAError, match="its own --n-components"):
        Engine(initial_model, n_components=3)


def test_reset_clears_alarm():
    engine = Engine(n_components=2, alerts=True).feed([*ROWS.tolist(), *(LATER_ROWS + 50).tolist()])
    engine.send_command("reset")
    assert [alert["state"] for alert in engine.read_messages("alerts")] == ["raised", "cleared"]


@pytest.mark.parametrize("limit", [{"max_models": 3}, {"max_model_mb": 1}], ids=str)
def test_keys_over_model_limits_become_dead_letters(limit):
    engine = Engine(n_components=2, model_by="key", journal_partitions=1, **limit)
    engine.feed(ROWS.tolist() * 2, keys=[f"key {i}" for i in range(700)] * 2, batch_size=90)
    store = engine.processors[0].store
    admitted_count = len(store.entries)
    assert list(store.entries) == [f"key {i}" for i in range(admitted_count)]
    assert admitted_count == 3 if "max_models" in limit else 2**19 < store.n_bytes <= 2**20
    assert len(engine.read_messages("scores")) == 2 * admitted_count
    assert {kind for _, kind in engine.get_rejections()} == {"too-many-models"}
    assert len(engine.get_rejections()) == 1400 - 2 * admitted_count


def test_records_stay_under_max_record_bytes():
    engine = Engine(n_components=2, model_by=None)
    engine.feed([b"x" * 3_000_000, [1, 2, 3]], keys=["k", "k" * 600_000])
    engine.feed(ROWS[:50].tolist(), keys=["k" * 100_000] * 50)
    engine.feed([make_correlated_rows(30_000, 5).tolist()])
    assert [offset for offset, _ in engine.get_rejections()] == [0, 1]
    assert dict(engine.records["dead_letters"][0][2])["stream-pca.truncated"] == b"3000001"
    sizes = [len(k or b"") + len(v) for records in engine.records.values() for k, v, _ in records]
    assert max(sizes + [len(value) for value in engine.journal[0]]) <= MAX_RECORD_BYTES
    assert [score["row"] for score in engine.read_messages("scores")[50:]] == list(range(30_000))


def test_passthrough_fields_with_unit_length_scores():
    messages = [{"doc": f"d{i}", "embedding": row} for i, row in enumerate(LATER_ROWS.tolist())]
    engine = Engine(n_components=2, fields=("embedding",), pass_fields=("doc",), unit_length=True)
    scores = engine.feed(messages).read_messages("scores")
    assert [score["fields"] for score in scores] == [{"doc": f"d{i}"} for i in range(100)]
    np.testing.assert_allclose(np.linalg.norm(get_scores(engine, 3), axis=1), 1)


def test_dead_letter_is_reconstructed_without_original():
    engine = Engine(n_components=2).feed(LATER_ROWS.tolist())
    engine.feed([[1.5, 2.5]])
    engine.journal[0].append(engine.journal[0][-1])
    engine.apply_journal()
    _, value, headers = engine.records["dead_letters"][-1]
    assert json.loads(value) == [1.5, 2.5] and "stream-pca.rebuilt" in dict(headers)


def test_create_and_reconcile_settings():
    stored = create_settings("input", {"n_components": 2, "alerts": True})
    assert (stored.model.standardize, stored.model.learn) == (True, "normal")
    assert (
        create_settings("t", {"n_components": 2, "alerts": True, "learn": "all"}).model.learn
        == "all"
    )
    assert reconcile_settings(stored, None, {}, None) == stored
    assert reconcile_settings(stored, "input", {"max_models": 5}, None).pipeline.max_models == 5
    with pytest.raises(StreamPCAError, match="--fields is unset, not a,b; --topic is input"):
        reconcile_settings(stored, "other", {"fields": ("a", "b")}, None)
    with pytest.raises(StreamPCAError, match="--shards cannot be combined with --window"):
        create_settings("input", {"n_components": 2, "shards": 2, "window": 50})


def test_rejected_load_keeps_feature_names():
    engine = Engine(n_components=2, missing=(-9999.0,)).feed(name_rows(ROWS[:600]))
    payload = StreamingPCA(n_components=2, kernel="rbf", kernel_features=16).fit(ROWS).to_bytes()
    assert "missing" in engine.send_command("load", payload=payload).error
    engine.feed([dict(reversed(message.items())) for message in name_rows(ROWS[600:])])
    assert engine.get_components()["features"] == list("abcde")
    assert_is_batch_pca(engine.get_components(), ROWS)


def test_loaded_file_without_names_keeps_feature_names():
    engine = Engine(n_components=2).feed(name_rows(LATER_ROWS))
    engine.send_command("load", payload=StreamingPCA(n_components=2).fit(ROWS).to_bytes())
    engine.feed([dict(reversed(message.items())) for message in name_rows(LATER_ROWS)])
    assert_is_batch_pca(engine.get_components(), np.vstack([ROWS, LATER_ROWS]))


@pytest.mark.parametrize("actions", [["pin"], ["pin", "unpin"], ["pin", "pin", "unpin", "pin"]])
def test_alarm_survives_pin_and_unpin(actions):
    outliers = (LATER_ROWS + 50).tolist()
    engine = Engine(n_components=2, alerts=True, detector="pca")
    engine.feed([*ROWS.tolist(), *outliers])
    for action in actions:
        assert engine.send_command(action).error is None
        engine.save_checkpoint().restart().feed(outliers[:3])
    assert engine.feed(outliers * 5).get_components()["alarm"]
    assert [alert["state"] for alert in engine.read_messages("alerts")] == ["raised"]
    engine.feed(ROWS[:100].tolist()).feed(outliers)
    states = [alert["state"] for alert in engine.read_messages("alerts")]
    assert states == ["raised", "cleared", "raised"]


def test_state_exported_during_alarm_raises_new_alarm_after_load():
    outliers = (LATER_ROWS + 50).tolist()
    source = Engine(n_components=2, alerts=True).feed([*ROWS.tolist(), *outliers])
    state = source.send_command("export").payload
    loaded = Engine(n_components=2, alerts=True)
    loaded.send_command("load", payload=state)
    for engine in loaded, Engine(state, alerts=True):
        assert [a["state"] for a in engine.feed(outliers).read_messages("alerts")] == ["raised"]


def test_empty_state_cannot_be_a_fixed_model():
    engine = Engine(n_components=2).feed(LATER_ROWS.tolist())
    engine.send_command("reset")
    with pytest.raises(StreamPCAError, match="learned 0 rows"):
        create_settings("input", {}, engine.send_command("export").payload, is_fixed=True)
