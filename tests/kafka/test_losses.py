"""Deleted input, offsets and state are detected, and `repair` resumes the pipeline."""

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.pipelines import PipelineFixture

OPTIONS = ("-k", 2, "--journal-partitions", 1)


@pytest.fixture
def pipeline(bootstrap, topic):
    """A pipeline that has processed 100 rows and was stopped."""
    pipeline = PipelineFixture(bootstrap, topic)
    pipeline.send(make_correlated_rows(100, 4))
    with pipeline.run_worker(*OPTIONS):
        pipeline.read_records("scores", 100)
    return pipeline


def delete_topic(pipeline, name):
    pipeline.admin.delete_topics([name])[name].result()
    kafka.wait_until(lambda: name not in pipeline.admin.list_topics().topics)


@pytest.mark.parametrize("offset", [None, 0, 150], ids=["expired", "rewound", "skipped-ahead"])
def test_progress_topic_overrides_changed_group_offsets(pipeline, offset):
    pipeline.send(make_correlated_rows(100, 4, seed=1))
    if offset is None:
        pipeline.admin.delete_consumer_groups([pipeline.name])[pipeline.name].result()
    else:
        reset = [
            TopicPartition(pipeline.topic, 0, offset),
            TopicPartition(f"{pipeline.name}.journal", 0, 0),
        ]
        request = ConsumerGroupTopicPartitions(pipeline.name, reset)
        pipeline.admin.alter_consumer_group_offsets([request])[pipeline.name].result()
    with pipeline.run_worker() as worker:
        pipeline.assert_exactly_once()
    assert "expired or was reset; resuming from offset 100" in worker.log()


def test_unread_expired_input_stops_the_worker(pipeline):
    pipeline.send(make_correlated_rows(100, 4, seed=1))
    (deleted,) = pipeline.admin.delete_records([TopicPartition(pipeline.topic, 0, 130)]).values()
    deleted.result()
    line = pipeline.get_error_line("worker")
    assert "offsets 100 to 129" in line and "--skip-lost-input" in line
    assert (
        "data-loss: the committed offset 100" in pipeline.run_command("status", check=False).stdout
    )
    assert pipeline.run_command("repair", check=False).returncode == 1
    pipeline.run_command("repair", "--skip-lost-input")
    del pipeline.rows[100:130]
    with pipeline.run_worker():
        pipeline.assert_exactly_once()


def test_recreated_input_topic_stops_the_worker(pipeline):
    with pipeline.launch() as worker:
        worker.wait_for_log("ready")
        delete_topic(pipeline, pipeline.topic)
        kafka.create_topic(pipeline.bootstrap, pipeline.topic)
        pipeline.send(make_correlated_rows(150, 4, seed=1))
        assert worker.wait() == 1 and "was deleted" in worker.log()
    line = pipeline.get_error_line("worker")
    assert "deleted and created again" in line and "--skip-lost-input" in line
    pipeline.run_command("repair", "--skip-lost-input")
    with pipeline.run_worker():
        assert_is_batch_pca(pipeline.wait_for_components(250), pipeline.rows)
    assert len(pipeline.read_records("scores")) == 250


@pytest.mark.parametrize("damage", ["is corrupt", "has no checkpoint"])
def test_lost_checkpoint_requires_model_reset(pipeline, damage):
    changelog = f"{pipeline.name}.checkpoints"
    if damage == "is corrupt":
        (saved,) = pipeline.read_records("checkpoints")
        kafka.produce(
            pipeline.bootstrap, changelog, [saved.value()[:-9] + b"corrupted"], [saved.key()]
        )
    else:
        delete_topic(pipeline, changelog)
        assert f"missing-topic: {changelog}" in pipeline.run_command("status", check=False).stdout
    line = pipeline.get_error_line("worker")
    assert damage in line and "--reset-lost-models" in line
    pipeline.run_command("repair", "--reset-lost-models")
    pipeline.send(new_rows := make_correlated_rows(120, 4, seed=1))
    with pipeline.run_worker():
        assert_is_batch_pca(pipeline.wait_for_components(120), new_rows)
    assert len({score["version"] for score in pipeline.read("scores")}) == 220


def test_deleted_settings_do_not_create_a_new_pipeline(pipeline):
    delete_topic(pipeline, f"{pipeline.name}.settings")
    assert "has run before" in pipeline.get_error_line("worker", *OPTIONS)
