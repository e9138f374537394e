"""`model` commands and shards, on a running pipeline."""

import json

import numpy as np

from stream_pca import StreamingPCA
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows, project_rows
from tests.kafka.load import produce_in_background, wait_for_new_score
from tests.pipelines import PipelineFixture


def test_commands_are_ordered_with_rows_and_survive_a_kill(bootstrap, topic, tmp_path):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(600, 5)
    later = make_correlated_rows(300, 5, seed=9)
    pipeline.send(rows)
    with pipeline.launch("-k", 2) as worker:
        worker.wait_for_log("ready")
        assert (
            pipeline.run_command("model", "pin").stdout
            == "Pinned model 'default' at version 601.\n"
        )
    assert "command is stored" in pipeline.get_error_line("model", "freeze", "--timeout", 2)
    with pipeline.run_worker():
        assert "version 603" in pipeline.run_command("model", "resume").stdout
        pipeline.send(later)
        current = pipeline.wait_for_components(900)
        assert_is_batch_pca(current, pipeline.rows)
        assert current["pinned"]["version"] == 601 and current["pinned"]["variance_lost"] > 0.01
        exported = json.loads(pipeline.run_command("model", "export").stdout)
        assert_is_batch_pca(exported, rows)
        scores = pipeline.read("scores")[600:]
        assert {score["version"] for score in scores} == {601}
        expected = later @ np.array(exported["A"]).T + exported["b"]
        np.testing.assert_allclose([score["scores"] for score in scores], expected, atol=1e-9)
        assert "pinned at 601" in pipeline.run_command("model", "list").stdout
        assert "pinned version loses" in pipeline.run_command("model", "show").stdout

        pipeline.run_command("model", "export", "--state", tmp_path / "full.state")
        restored = StreamingPCA.from_bytes((tmp_path / "full.state").read_bytes())
        assert restored.n_samples_seen_ == 900
        pipeline.run_command("model", "unpin")
        assert pipeline.run_command("model", "reset", check=False, input="n\n").returncode == 1
        pipeline.run_command("model", "reset", input="y\n")
        pipeline.send(later[:50])
        assert_is_batch_pca(pipeline.wait_for_components(50), later[:50])
        pipeline.run_command("model", "reset", "--undo")
        assert pipeline.wait_for_components(0)["n_observations"] == 900
        pipeline.run_command("model", "load", tmp_path / "full.state", "--id", "default")
        assert "no model 'nobody'" in pipeline.get_error_line("model", "pin", "--id", "nobody")
    assert json.loads(pipeline.run_command("model", "export", "--version", 601).stdout) == exported


def test_shards_merge_exactly_through_a_kill_and_rebalances(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic, 3)
    assert "--half-life" in pipeline.get_error_line(
        "worker", "-k", 3, "--shards", 3, "--half-life", 50
    )
    with pipeline.run_worker("-k", 3, "--shards", 3, "--journal-partitions", 3):
        with produce_in_background(pipeline), pipeline.launch() as second:
            second.wait_for_log("ready")
            wait_for_new_score(pipeline)
            second.kill()
            wait_for_new_score(pipeline)
        scores = pipeline.assert_exactly_once(one_order=False)
    versions = {message["version"]: message for message in pipeline.read("components")}
    assert len({score["version"] for score in scores}) > 1
    for score in scores[::7]:
        row = pipeline.rows[3 * score["offset"] + score["partition"]]
        expected = project_rows(versions[score["version"]], row)
        np.testing.assert_allclose(score["scores"], expected, atol=1e-9)
