"""Runs programs against a real broker and measures their output rate."""

import itertools
import re
import sys
import tempfile
import time
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from benchmarks.measurement import Rate, read_cpu_seconds, read_peak_mb
from stream_pca.local_broker.broker import LocalBroker
from tests import kafka_client
from tests.processes import BackgroundProcess

SHAPES = ((16, 4), (64, 10), (768, 32))
# By default a broker takes minutes to free what was trimmed, which is longer than a suite.
_PROMPT_DELETION = {
    "log.initial.task.delay.ms": "1000",
    "log.retention.check.interval.ms": "1000",
    "log.segment.delete.delay.ms": "0",
    "log.cleaner.backoff.ms": "2000",
}


class Harness(ExitStack):
    def __init__(self, bootstrap, shapes, size, only, other_python):
        super().__init__()
        self._bootstrap, self.shapes, self._size, self._only = bootstrap, shapes, size, only
        self.other_python = other_python
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def scale_count(self, n):
        return max(1, int(n * self._size))

    def is_selected(self, case):
        return re.search(self._only, case) is not None

    @cached_property
    def broker(self):
        if self._bootstrap:
            return None
        return self.enter_context(LocalBroker(0, self.directory / "kafka", _PROMPT_DELETION))

    @property
    def bootstrap(self):
        return self._bootstrap or self.broker.bootstrap

    @cached_property
    def admin(self):
        return AdminClient(kafka_client.build_client_config(self.bootstrap))

    @contextmanager
    def create_topic(self, values=(), partitions=1, **fill_options):
        """A filled topic. It and every topic named after it are deleted afterwards."""
        name = f"bench-{uuid.uuid4().hex[:8]}"
        kafka_client.create_topic(self.bootstrap, name, partitions)
        self.fill_topic(name, values, partitions, **fill_options)
        try:
            yield name
        finally:
            self.delete_topics(name)

    def fill_topic(self, topic, values, partitions=1, keys=None, headers=None, config=None):
        config = {"linger.ms": 50, "queue.buffering.max.kbytes": 2**21} | (config or {})
        producer = Producer(kafka_client.build_client_config(self.bootstrap) | config)
        producer.list_topics(topic)
        if "transactional.id" in config:
            producer.init_transactions()
            producer.begin_transaction()
        keys = itertools.cycle(keys or [None])
        for index, (value, key) in enumerate(zip(values, keys, strict=False)):
            producer.produce(topic, value, key, index % partitions, headers=headers or [])
            if index % 20_000 == 19_999:
                producer.flush()
        producer.flush()
        return producer

    @contextmanager
    def produce_transaction(self, topic, values, partitions):
        """Messages that all become readable at once, when the block ends."""
        config = {"transactional.id": topic, "transaction.timeout.ms": 600_000}
        producer = self.fill_topic(topic, values, partitions, config=config)
        yield
        producer.commit_transaction()

    def delete_topics(self, prefix):
        names = [name for name in self.admin.list_topics().topics if name.startswith(prefix)]
        for deleted in self.admin.delete_topics(names).values() if names else ():
            error = deleted.exception()
            # A topic that was just deleted can still be listed.
            if error and error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise error

    def count_committed(self, topic):
        """Sum the last stable offsets. They include transaction markers, one in thousands."""
        metadata = self.admin.list_topics(timeout=30).topics.get(topic)
        if metadata is None or not metadata.partitions:
            return 0
        ends = {TopicPartition(topic, index): OffsetSpec.latest() for index in metadata.partitions}
        responses = self.admin.list_offsets(ends, isolation_level=IsolationLevel.READ_COMMITTED)
        try:
            return sum(response.result().offset for response in responses.values())
        except KafkaException:
            return 0  # no leader yet

    def measure_rate(self, programs, output, n, max_seconds=20, warmup_count=0):
        """Measure from the first output after `warmup_count` to the last, excluding start-up."""
        first = None
        for _ in range(100_000):
            count, now = self.count_committed(output), time.perf_counter()
            finished = [p for p in programs if p.process.poll() is not None]
            assert count >= n or not finished, finished[0].log()
            if not finished:
                cpu, peak = read_cpu_seconds(*programs), max(read_peak_mb(p.pid) for p in programs)
            if count > warmup_count and first is None:
                first = count, now, cpu
            elif first and count > first[0] and (count >= n or now - first[1] > max_seconds):
                rows = count - first[0]
                return Rate(rows / (now - first[1]), (cpu - first[2]) / rows * 1e6, peak)
            assert count < n, "too few rows to measure: raise --size"
            time.sleep(0.05)
        raise TimeoutError(output)

    def read_metrics(self, port):
        page = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        samples = (line.rpartition(" ") for line in page.splitlines() if line[0] != "#")
        return {name.removeprefix("stream_pca_"): float(value) for name, _, value in samples}

    def launch_command(self, topic, *options, name, command="worker", python=sys.executable):
        arguments = command, "-b", self.bootstrap, "-t", topic, "--name", name, *options
        # -P keeps the working directory's package from shadowing that interpreter's own.
        return BackgroundProcess(*arguments, program=(python, "-P", "-m", "stream_pca"))

    def measure_command(self, topic, n, *options, max_seconds=60, **launch_options):
        name = f"{topic}.{uuid.uuid4().hex[:6]}"
        with self.launch_command(topic, *options, name=name, **launch_options) as program:
            rate = self.measure_rate([program], f"{name}.scores", n, max_seconds)
        self.delete_topics(name)
        return rate

    def measure_peer(self, module, topic, n, *arguments, max_seconds=6, threads=1):
        output = f"{topic}.{uuid.uuid4().hex[:6]}"
        kafka_client.create_topic(self.bootstrap, output)
        program = sys.executable, "-m", f"benchmarks.peers.{module}"
        env = {"OPENBLAS_NUM_THREADS": threads, "TMPDIR": self.directory}
        arguments = self.bootstrap, topic, output, *arguments
        with BackgroundProcess(*arguments, program=program, env=env) as running:
            rate = self.measure_rate([running], output, n, max_seconds)
        self.delete_topics(output)
        return rate
