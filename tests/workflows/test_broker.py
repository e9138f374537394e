"""`--preprocess`, `--residuals` and `ModelTable` on the real broker."""

import json
import re
import struct
import sys

import numpy as np
import pandas as pd

from stream_pca import StreamingPCA
from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.pipelines import PipelineFixture
from tests.processes import BackgroundProcess
from tests.project import read_doc


def read_example(marker):
    blocks = re.findall(r"^```python\n(.*?)^```", read_doc("own-code.md"), re.MULTILINE | re.DOTALL)
    return next(code for code in blocks if marker in code)


def test_preprocess_is_required_at_every_start(bootstrap, topic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cleaning.py").write_text(read_example("def to_decibels"))
    pipeline, rows = PipelineFixture(bootstrap, topic), np.exp(make_correlated_rows(100, 3) / 20)
    pipeline.send([*rows[:30], [1, -1, 1], *rows[30:60]])
    option = "--preprocess", "cleaning:to_decibels"
    pipeline.run_command("replay", "-k", 2, *option, "--residuals", "--scores", "s.csv")
    scores = pd.read_csv("s.csv")
    np.testing.assert_allclose(
        (scores.filter(like="residual_")[5:] ** 2).sum(axis=1), scores.spe[5:]
    )
    assert "give the option at every start" in pipeline.get_error_line("worker")
    pipeline.send(rows[60:])
    with pipeline.run_worker(*option):
        assert_is_batch_pca(pipeline.wait_for_components(100), 10 * np.log10(rows))
    ((_, headers),) = pipeline.read_dead_letters(1)
    assert (headers["offset"], headers["exception.class.name"]) == ("30", "preprocess-failed")


def test_model_table_learns_each_row_once_across_a_crash(bootstrap, topic, tmp_path):
    code = (
        read_example("ModelTable(").replace("localhost:9092", bootstrap).replace("sensors", topic)
    )
    # Offsets are committed rarely, so the restart also redelivers rows that are already stored.
    settings = "broker_session_timeout=6, broker_heartbeat_interval=1, broker_commit_interval=600"
    settings += ", producer_max_request_size=2500, producer_max_batch_size=1000"  # forces parts
    (tmp_path / "app.py").write_text(code.replace(f'{bootstrap}")', f'{bootstrap}", {settings})'))
    kafka.create_topic(bootstrap, topic, 2)
    kafka.create_topic(bootstrap, f"{topic}.t2", 2)
    rows, changelog = make_correlated_rows(900, 4), f"{topic}-app-models-changelog"

    def send_rows(start, stop):
        indices = range(start, stop)
        values = [json.dumps(rows[index].tolist()) for index in indices]
        keys, partitions = (
            [f"m{index % 3}" for index in indices],
            [index % 3 % 2 for index in indices],
        )
        kafka.produce(bootstrap, topic, values, keys=keys, partitions=partitions)

    def wait_for_stored_models(row_count):
        def read_models():
            values = {
                record.key(): record.value() for record in kafka.read_all(bootstrap, changelog)
            }
            models = {}
            for key in [key for key in values if not key.startswith(b"part")]:
                _, _, slot, count = struct.unpack_from("<BqBI", values[key])
                assert count > 0
                parts = [values[b"part:%d:%d:%b" % (slot, index, key)] for index in range(count)]
                models[key[2:]] = StreamingPCA.from_bytes(b"".join([values[key][14:], *parts]))
            return sum(model.n_samples_seen_ for model in models.values()) >= row_count and models

        return kafka.wait_until(read_models, 120)

    command = {"program": (sys.executable, "-m", "faust"), "cwd": tmp_path}
    send_rows(0, 300)
    with BackgroundProcess("-A", "app", "worker", "--without-web", **command):
        kafka.wait_for(bootstrap, f"{topic}.t2", 300)
        wait_for_stored_models(300)
        send_rows(300, 600)  # killed with some of these unsaved
    send_rows(600, 900)
    with BackgroundProcess("-A", "app", "worker", "--without-web", **command) as worker:
        models = wait_for_stored_models(900)
        assert worker.terminate() == 0
    for index in range(3):
        expected = StreamingPCA(2)
        for row in rows[index::3]:
            expected.update(row)
        assert models[b"m%d" % index].n_samples_seen_ == 300
        np.testing.assert_array_equal(models[b"m%d" % index].components_, expected.components_)
    outputs = [json.loads(record.value()) for record in kafka.read_all(bootstrap, f"{topic}.t2")]
    assert len({(output["partition"], output["offset"]) for output in outputs}) == 900
