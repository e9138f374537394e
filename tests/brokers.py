"""Real brokers for the tests, all with one set of properties."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from stream_pca.errors import StreamPCAError
from stream_pca.local_broker.broker import HOST, ONE_NODE, QUICK_JVM, LocalBroker, find_free_ports
from stream_pca.local_broker.distribution import KAFKA_VERSION

PROPERTIES = ONE_NODE | {
    "auto.create.topics.enable": "false",
    # Retention, compaction and the abort of stale transactions happen while a test waits.
    "log.initial.task.delay.ms": "500",
    "log.retention.check.interval.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    # A restarted node waits until its last session has expired.
    "broker.session.timeout.ms": "4000",
}


def skip_unless(available, what):
    """Skip a test that lacks something, except in CI, where it must be there."""
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)
    return available


def create_local_broker(data_dir, properties=None, java_options=(), **keywords):
    """A broker of a test's own, on a free port, not yet started."""
    properties = PROPERTIES | (properties or {})
    return LocalBroker(0, data_dir, properties, java_options=QUICK_JVM + java_options, **keywords)


class Cluster(list):
    """Brokers in the order of their node ids, which count from 1."""

    @property
    def bootstrap(self):
        return ",".join(broker.bootstrap for broker in self)


@contextmanager
def local_cluster(n, data_dir, properties=None):
    """`n` running nodes that each hold every partition. Writes need a majority."""
    majority = n // 2 + 1
    replication = {
        "default.replication.factor": n,
        "offsets.topic.replication.factor": n,
        "transaction.state.log.replication.factor": n,
        "min.insync.replicas": majority,
        "transaction.state.log.min.isr": majority,
    } | (properties or {})
    ports = find_free_ports(n)
    cluster = Cluster(
        create_local_broker(
            Path(data_dir, f"node-{i}"), replication, node_id=i, controller_ports=ports
        )
        for i in range(1, n + 1)
    )
    with ExitStack() as running:
        for broker in cluster:
            running.callback(broker.kill)  # the last nodes have no quorum to stop cleanly with
        with ThreadPoolExecutor(n) as pool:
            list(pool.map(LocalBroker.launch, cluster))
        for broker in cluster:
            broker.wait_ready()
        yield cluster


def _is_docker_available():
    if "DOCKER_HOST" not in os.environ and not Path("/var/run/docker.sock").exists():
        return False
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


def build_container_variables(port):
    """The apache/kafka image takes each property as a KAFKA_* variable."""
    properties = PROPERTIES | {
        "node.id": "1",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
        "controller.quorum.voters": "1@localhost:9093",
    }
    return {"KAFKA_" + key.upper().replace(".", "_"): value for key, value in properties.items()}


@contextmanager
def _run_container_broker():
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    (port,) = find_free_ports(1)
    container = DockerContainer(
        f"apache/kafka:{KAFKA_VERSION}", env=build_container_variables(port)
    )
    container.with_bind_ports(port, (HOST, port))
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"{HOST}:{port}"


@contextmanager
def shared_broker():
    """The address of an existing cluster, else of a container, else of a local broker.

    STREAM_PCA_TEST_BROKER=container or local selects one kind.
    """
    kind = os.environ.get("STREAM_PCA_TEST_BROKER")
    if existing := os.environ.get("STREAM_PCA_TEST_BOOTSTRAP"):
        yield existing
    elif kind == "container" or (kind != "local" and _is_docker_available()):
        with _run_container_broker() as address:
            yield address
    else:
        with tempfile.TemporaryDirectory(prefix="stream-pca-kafka-") as data_dir:
            broker = create_local_broker(data_dir)
            try:
                broker.start()
            except StreamPCAError as error:
                skip_unless(False, f"no broker: {error}")
            try:
                yield broker.bootstrap
            finally:
                broker.kill()
