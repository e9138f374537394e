"""A sparse matrix through `send`, a worker that is killed, `model export` and `replay`."""

import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca import Projection, StreamingPCA, read_models
from tests.kafka_client import wait_until
from tests.pipelines import PipelineFixture
from tests.sparse_samples import make_documents, shuffle_rows


def test_sparse_pipeline(bootstrap, topic, tmp_path):
    pipeline, rows = PipelineFixture(bootstrap, topic), shuffle_rows(make_documents(900, 20_000))
    for name, part in ("first.npz", rows[:600]), ("second.npz", rows[600:]):
        scipy.sparse.save_npz(tmp_path / name, part)
    model = StreamingPCA(4)
    expected = model.update_many(rows).scores[5:]
    pipeline.run_command("send", tmp_path / "first.npz")
    with pipeline.launch("-k", 4) as worker:
        pipeline.read_records("scores", 600)
        worker.kill()
    pipeline.run_command("send", tmp_path / "second.npz")
    with pipeline.run_worker():
        assert_array_equal([s["scores"] for s in pipeline.read("scores", 900)[5:]], expected)
        wait_until(
            lambda: any(m.version == 900 for m in read_models(bootstrap, pipeline.name).values()),
            120,
        )
        exported = Projection.from_json(pipeline.run_command("model", "export").stdout)
        assert "not exact" in pipeline.run_command("model", "show").stdout
    assert exported.is_low_rank
    assert_allclose(exported.components, model.components_)
    pipeline.run_command("replay", "-k", 4, name=f"{topic}.replay")
    replayed = pipeline.read("scores", 900, name=f"{topic}.replay")
    assert_array_equal([score["scores"] for score in replayed[5:]], expected)
