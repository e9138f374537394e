"""Topic creation on a real broker with a managed service's restrictions."""

import asyncio
import os
import shutil
import subprocess

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from stream_pca.errors import UnavailableError
from stream_pca.kafka.adapters.protocol import CreateTopicsRequest, MetadataRequest
from stream_pca.kafka.client import topic_creation
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.requests import UNKNOWN_TOPIC_ID, is_same_topic
from stream_pca.kafka.client.topic_creation import TopicSpec, create_topics
from stream_pca.local_broker.distribution import download_kafka
from tests import kafka_client as kafka
from tests.batch_pca import make_correlated_rows
from tests.brokers import create_local_broker, local_cluster, skip_unless
from tests.pipelines import PipelineFixture
from tests.processes import run_cli
from tests.project import ROOT


@pytest.fixture(scope="module")
def managed_broker(tmp_path_factory):
    """A broker with ManagedTopicPolicy, and min.insync.replicas=2 by default."""
    directory = tmp_path_factory.mktemp("managed")
    javac = skip_unless(shutil.which("javac"), "javac is not installed")
    class_path = os.pathsep.join(map(str, download_kafka()))
    source = ROOT / "tests" / "kafka" / "ManagedTopicPolicy.java"
    command = [javac, "--release", "17", "-proc:none", "-cp", class_path, "-d", directory, source]
    subprocess.run(command, check=True)
    properties = {"create.topic.policy.class.name": "ManagedTopicPolicy", "min.insync.replicas": 2}
    broker = create_local_broker(directory / "data", properties, class_path=[directory])
    broker.start()
    yield broker.bootstrap
    broker.kill()


def get_topic_config(bootstrap, topic):
    admin = AdminClient(kafka.build_client_config(bootstrap))
    (future,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {key: entry.value for key, entry in future.result(kafka.TIMEOUT).items()}


def test_worker_omits_rejected_tuning_and_applies_topic_config(managed_broker, topic):
    pipeline = PipelineFixture(managed_broker, topic)
    options = "-k", 2
    line = pipeline.get_error_line("worker", *options, "--topic-config", "segment.bytes=2000000")
    assert "segment.bytes must be at least" in line and "--topic-config" in line

    pipeline.send(make_correlated_rows(100, 4))
    with pipeline.run_worker(*options, "--topic-config", "retention.ms=86400000") as worker:
        pipeline.assert_exactly_once()
    assert "the cluster rejects min.cleanable.dirty.ratio, segment.bytes" in worker.log()
    scores, journal, checkpoints = (
        get_topic_config(managed_broker, f"{pipeline.name}.{suffix}")
        for suffix in ("scores", "journal", "checkpoints")
    )
    assert (scores["retention.ms"], journal["retention.ms"]) == ("86400000", "-1")
    assert (checkpoints["cleanup.policy"], checkpoints["segment.ms"]) == ("compact", "3600000")


def test_send_omits_rejected_timestamp_limits(managed_broker, topic, tmp_path):
    (path := tmp_path / "rows.csv").write_text("time,a\n2001-09-09T01:46:40Z,1\n")
    arguments = "-b", managed_broker, "-t", topic, "--topic-config", "segment.ms=7200000"
    result = run_cli("send", path, *arguments, "--time-field", "time")
    assert result.returncode == 0, result.stderr
    assert "rejects message.timestamp.after.max.ms" in result.stderr
    assert [m.timestamp()[1] for m in kafka.read_all(managed_broker, topic)] == [10**12]
    assert get_topic_config(managed_broker, topic)["segment.ms"] == "7200000"


async def create_topic(bootstrap, topic):
    async with Cluster.open(Connection.parse(bootstrap)) as cluster:
        return (await create_topics(cluster, {topic: TopicSpec(2, {})}))[topic]


def test_replication_factor_is_raised_to_meet_min_insync_replicas(tmp_path, topic):
    properties = {"default.replication.factor": 1, "min.insync.replicas": 2}
    with local_cluster(2, tmp_path, properties) as brokers:
        assert asyncio.run(create_topic(brokers.bootstrap, topic)).replication_factor == 2
        kafka.produce(brokers.bootstrap, topic, [b"accepted"], acks="all")


def test_unmet_min_insync_replicas_is_an_error_before_kafka_3_7(managed_broker, topic, monkeypatch):
    monkeypatch.setattr(topic_creation, "_CAPPED_ISR_PRODUCE_VERSION", 1000)
    with pytest.raises(UnavailableError, match="replicas=2 exceeds its replication factor of 1"):
        asyncio.run(create_topic(managed_broker, topic))


def test_requests_fall_back_to_versions_without_topic_ids(bootstrap, topic, monkeypatch):
    with monkeypatch.context() as patch:
        for request in (MetadataRequest, CreateTopicsRequest):
            patch.setattr(request, "_CLASSES", request._CLASSES[:-1])
        before_upgrade = asyncio.run(create_topic(bootstrap, topic))
    after_upgrade = asyncio.run(create_topic(bootstrap, topic))
    other = asyncio.run(create_topic(bootstrap, f"{topic}-other"))
    assert before_upgrade == (UNKNOWN_TOPIC_ID, 2, 1) and after_upgrade.id != UNKNOWN_TOPIC_ID
    assert is_same_topic(before_upgrade.id, after_upgrade.id)
    assert not is_same_topic(other.id, after_upgrade.id)
