"""Residuals, int8, the re-index signal and history, in the engine."""

import json

import numpy as np
import pytest
from sklearn.decomposition import PCA

from stream_pca import Projection, StreamingPCA
from stream_pca.errors import InvalidOptionsError
from stream_pca.kafka.operations.output_reader import _decode_score
from stream_pca.monitor.state.scores import _decode_record
from tests.batch_pca import make_correlated_rows
from tests.engine.harness import Engine, make_batch, make_factory, route_batch
from tests.shared_data import get_shared_file

DAY_MS = 86_400_000


def feed_timed_rows(engine, rows, times_ms, batch_size):
    for start in range(0, len(rows), batch_size):
        part = slice(start, start + batch_size)
        batch = make_batch(rows[part], None, start, timestamps=times_ms[part])
        engine._commit(route_batch(engine.factory.settings, batch, now_ms=1000 * DAY_MS), batch)
        engine.apply_journal(batch)
    return engine


def get_history(engine):
    records = engine.publish().read_compacted_components()
    return [json.loads(value) for key, value in records.items() if b"\x1fhistory" in key]


@pytest.mark.parametrize("options", [{}, {"difference": True}, {"publish_every": 7}])
def test_residuals_match_library_for_models_of_different_widths(options):
    tables = {"a": make_correlated_rows(60, 3), "b": make_correlated_rows(60, 6)}
    values = [table[index].tolist() for index in range(60) for table in tables.values()]
    keys = ["a", "b"] * 60
    values.insert(50, [1e300, 0, 0])
    keys.insert(50, "a")
    engine = Engine(n_components=2, model_by="key", journal_partitions=1, residuals=True, **options)
    scores = engine.feed(values, keys, batch_size=41).read_messages("scores")
    assert engine.get_rejections() == [(50, "too-large")]
    for name, table in tables.items():
        model = StreamingPCA(2, difference="difference" in options)
        expected = model.update_many(table, residuals=True).residuals
        own = [score for score in scores if score["model"] == name]
        assert own[0]["residuals"] is None
        actual = [score["residuals"] or [np.nan] * table.shape[1] for score in own]
        np.testing.assert_allclose(actual, expected, atol=1e-9)
        assert np.square(actual[-1]).sum() == pytest.approx(own[-1]["spe"])


@pytest.mark.parametrize("unit_length", [False, True])
def test_exported_file_reproduces_int8_scores(unit_length):
    rows = make_correlated_rows(300, 8)
    engine = Engine(n_components=3, output="int8", unit_length=unit_length)
    version = engine.feed(rows[:200].tolist()).send_command("pin").version
    records = engine.feed(rows[200:].tolist()).records["scores"]
    pinned = engine.read_compacted_components()[b"default\x1fpinned\x1f%d" % version]
    projection = Projection.from_npz(Projection.from_json(pinned).to_npz())
    exported = projection.to_export_dict()
    expected = rows[200:] @ exported["A"].T + exported["b"]
    if unit_length:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(projection.transform(rows[200:]), expected, atol=1e-12)
    integers = [np.frombuffer(value, np.int8) for _, value, _ in records[200:]]
    np.testing.assert_array_equal(integers, np.rint(expected / exported["int8_scale"]))
    assert make_factory(projection.to_npz()).settings.pipeline.unit_length == unit_length

    streamed = StreamingPCA(3).update_many(rows[:200]).scores[-1]
    streamed = streamed / (np.linalg.norm(streamed) if unit_length else 1)
    for index, row in (199, streamed), (299, expected[-1]):
        score, displayed = (
            decode(*records[index][1:]) for decode in (_decode_score, _decode_record)
        )
        np.testing.assert_allclose(score.scores, row, atol=0.501 * score.int8_scale)
        assert [displayed.scores.x, displayed.scores.y] == score.scores[:2]
    assert _decode_score(*records[0][1:]).scores is None


@pytest.mark.parametrize("whiten", [False, True])
def test_recent_variance_ignores_long_history_batching_and_restarts(whiten):
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(20_000, 4)) * [3, 2, 1, 1], rng.normal(size=(700, 4)) * [1, 1, 3, 2]
    statuses = []
    for batch_size in 700, 33:
        engine = Engine(n_components=2, whiten=whiten).feed(old.tolist())
        engine.send_command("pin")
        engine.feed(new[:400].tolist(), batch_size=batch_size).save_checkpoint().restart()
        statuses.append(engine.feed(new[400:].tolist()).get_components()["pinned"])
    pca = PCA(2).fit(old)
    kept = np.square(pca.transform(new[-500:])).sum() / np.square(new[-500:] - pca.mean_).sum()
    assert statuses[0] == statuses[1] and statuses[0]["variance_kept"] == pytest.approx(kept)
    assert statuses[0]["variance_lost"] == pytest.approx(pca.explained_variance_ratio_.sum() - kept)
    engine.send_command("pin")
    assert "variance_kept" not in engine.get_components()["pinned"]


def test_change_of_subject_shows_in_real_embeddings():
    glosses, quotations = (
        np.load(get_shared_file(f"embeddings/{n}.npy")) for n in ("glosses", "quotations")
    )
    engine = Engine(n_components=32, format="float32", width=384)
    engine.feed([row.astype("<f4").tobytes() for row in glosses]).send_command("pin")
    engine.feed([row.astype("<f4").tobytes() for row in quotations])
    assert engine.get_components()["pinned"]["variance_lost"] > 0.1


def test_history_has_no_look_ahead_and_ignores_batching_and_bad_rows():
    rng, rows = np.random.default_rng(1), make_correlated_rows(200, 4)
    times_ms = np.arange(200) * DAY_MS // 10 + rng.integers(0, DAY_MS // 3, 200)
    values, message_times = rows.tolist(), times_ms.tolist()
    values[100:100], message_times[100:100] = [[1e300] * 4], [500 * DAY_MS]  # rejected
    histories = []
    for batch_size in 1000, 7:
        engine = Engine(n_components=2, history_every="1d")
        histories.append(get_history(feed_timed_rows(engine, values, message_times, batch_size)))
    assert histories[0] == histories[1] and len(histories[0]) >= 19
    for message in histories[0]:
        count = message["n_observations"]
        assert message["time"] == times_ms[:count].max()
        np.testing.assert_allclose(
            message["explained_variance"], PCA(2).fit(rows[:count]).explained_variance_
        )
    assert engine.save_checkpoint().restart().get_components()["time"] == times_ms.max()


def test_time_far_in_the_future_does_not_end_history():
    times_ms = [day * DAY_MS for day in range(30)]
    times_ms[10] = 10**14
    engine = Engine(n_components=1, history_every="1d")
    feed_timed_rows(engine, make_correlated_rows(30, 3).tolist(), times_ms, 30)
    assert get_history(engine)[-1]["time"] == 28 * DAY_MS


@pytest.mark.parametrize(
    "options", [{"history_every": "1d", "shards": 2}, {"preprocess": "a:b", "interval": "1s"}]
)
def test_conflicting_options_are_rejected(options):
    with pytest.raises(InvalidOptionsError, match=next(iter(options)).replace("_", "-")):
        make_factory(n_components=2, **options)
