"""Expiry and output limits of the engine, in a worker on the real broker."""

import json
import time

from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.pipelines import PipelineFixture


def test_restart_does_not_expire_models_ahead_of_their_backlog(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic, 2)
    rows_by_key = {f"pump-{index}": make_correlated_rows(60, 3, seed=index) for index in range(4)}

    def send_rows(indices):
        pairs = [(key, row) for key, rows in rows_by_key.items() for row in rows[indices].tolist()]
        pipeline.produce([json.dumps(row) for _, row in pairs], keys=[key for key, _ in pairs])

    def get_tombstone_keys():
        return {m.key().decode() for m in pipeline.read_records("components") if m.value() is None}

    send_rows(slice(30))
    with pipeline.run_worker("-k", 2, "--model-by", "key"):
        pipeline.read_records("scores", 120)
    send_rows(slice(30, None))
    time.sleep(3)  # every model is now older than --expire-after
    with pipeline.run_worker("--expire-after", "3s", "--publish-every", 60):
        kafka.wait_until(lambda: get_tombstone_keys() == rows_by_key.keys())
    latest = {message["model"]: message for message in pipeline.read("components")}
    for key, rows in rows_by_key.items():
        assert_is_batch_pca(latest[key], rows)


def test_worker_continues_after_message_with_large_key_and_many_rows(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    pipeline.produce([json.dumps([[1, 2, 3]] * 65_535)], keys=["k" * 100_000])
    pipeline.send(make_correlated_rows(50, 3))
    with pipeline.run_worker("-k", 2):
        assert_is_batch_pca(pipeline.wait_for_components(50), pipeline.rows)
    ((_, headers),) = pipeline.read_dead_letters(1)
    assert headers["exception.class.name"] == "too-large"
