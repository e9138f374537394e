"""A manifold model in the engine, in `fit`, and on a broker."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from benchmarks.manifold_data import compute_rank_correlation, make_shape
from stream_pca import InvalidOptionsError, Projection, StreamingManifold, read_models
from stream_pca.cli.main import main
from tests.engine.harness import Engine
from tests.pipelines import PipelineFixture

ROWS, POSITIONS = make_shape("S-curve", 1200, 0)
OPTIONS = {"manifold": "laplacian", "n_landmarks": 120}


def get_scores(messages):
    return np.array([message["scores"] or [np.nan] * 2 for message in messages])


def test_engine_matches_the_library_across_a_restart_and_pins():
    engine = Engine(**OPTIONS).feed(ROWS[:400].tolist(), batch_size=70).save_checkpoint()
    engine.feed(ROWS[400:700].tolist()).publish().restart().feed(ROWS[700:1000].tolist())
    model = StreamingManifold(n_landmarks=120)
    expected, messages = model.update_many(ROWS[:1000]), engine.read_messages("scores")
    assert_allclose(get_scores(messages), expected.scores, atol=1e-12)
    assert [message["version"] for message in messages] == expected.version.tolist()
    published = engine.get_components()
    assert published["manifold"] == {"method": "laplacian", "n_graph_components": 1}
    assert (published["exact"], published["components"]) == (False, [])
    assert_allclose(Projection.from_dict(published).transform(ROWS), model.transform(ROWS))

    version = engine.send_command("pin").version
    engine.save_checkpoint().restart().feed(ROWS[1000:].tolist())
    messages = engine.read_messages("scores")[1000:]
    assert_allclose(get_scores(messages), model.transform(ROWS[1000:]), atol=1e-12)
    assert {message["version"] for message in messages} == {version}
    assert engine.get_components()["pinned"] == {"version": version, "variance_lost": None}
    assert engine.get_components()["n_observations"] == 1200


def test_engine_starts_from_an_exported_model_or_loads_one():
    model = StreamingManifold(n_landmarks=120).fit(ROWS)
    exported = model.snapshot().to_npz()
    loaded = Engine(**OPTIONS).feed(ROWS[:50].tolist())
    assert loaded.send_command("load", payload=exported).error is None
    for engine in Engine(exported), loaded:
        messages = engine.feed(ROWS[:50].tolist()).read_messages("scores")[-50:]
        assert_allclose(get_scores(messages), model.transform(ROWS[:50]), atol=1e-12)


def test_alerts_use_the_distance_from_the_manifold():
    engine = Engine(**OPTIONS, alerts=True).feed([*ROWS.tolist(), *[[0.0, 1.0, 1.0]] * 12])
    assert [alert["state"] for alert in engine.read_messages("alerts")] == ["raised"]


def test_shards_are_rejected():
    with pytest.raises(InvalidOptionsError, match="--shards cannot be combined with --manifold"):
        Engine(**OPTIONS, shards=2)


def test_fit_writes_scores_a_model_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS, columns=list("xyz")).to_csv("rows.csv", index=False)

    def run_fit(arguments):
        return CliRunner().invoke(main, ["fit", "rows.csv", *arguments.split()])

    result = run_fit("--manifold isomap --scores first.csv --save model --report report.html")
    assert "isomap embedding of 500 landmarks, k = 2" in result.stdout, result.output
    scores = pd.read_csv("first.csv")
    assert compute_rank_correlation(scores[["pc1"]].to_numpy(), POSITIONS) > 0.98
    assert (tmp_path / "report.html").exists()
    assert run_fit("--model model --scores second.csv").exit_code == 0
    assert pd.read_csv("second.csv").equals(scores)
    for flag in "--whiten", "--factors 1", "--subset s=x,y":
        result = run_fit(f"--manifold lle {flag}")
        assert result.exit_code != 0
        assert flag.split()[0].lstrip("-") in result.output and "manifold" in result.output


def test_worker_and_replay(bootstrap, topic):
    pipeline, model = PipelineFixture(bootstrap, topic), StreamingManifold(n_landmarks=120)
    flags = "--manifold", "laplacian", "--n-landmarks", 120
    pipeline.send(ROWS)
    expected = model.update_many(ROWS).scores
    with pipeline.run_worker(*flags):
        pipeline.wait_for_components(len(ROWS))
        pipeline.run_command("model", "pin")
        assert "laplacian" in pipeline.run_command("model", "show").stdout
        exported = Projection.from_dict(json.loads(pipeline.run_command("model", "export").stdout))
    assert_allclose(get_scores(pipeline.read("scores")), expected, atol=1e-6)
    pipeline.run_command("replay", *flags, name=f"{topic}.replay")
    for projection in exported, read_models(bootstrap, f"{topic}.replay")["default"]:
        assert_allclose(projection.transform(ROWS), model.transform(ROWS), atol=1e-6)
