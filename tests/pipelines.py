"""A pipeline on the real broker, fed and checked through confluent-kafka."""

import json
from collections import Counter
from contextlib import contextmanager

import numpy as np
from confluent_kafka.admin import AdminClient

from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca
from tests.processes import BackgroundProcess, run_cli

ERRORS = "__connect.errors."


class PipelineFixture:
    def __init__(self, bootstrap, topic, partitions=1, **config):
        self.bootstrap, self.topic, self.name = bootstrap, topic, f"{topic}.pca"
        self.n_partitions = partitions
        self.rows = []
        self.admin = AdminClient(kafka.build_client_config(bootstrap))
        kafka.create_topic(bootstrap, topic, partitions, **config)

    def send(self, rows, **options):
        """Produce `rows` as JSON arrays, round-robin over the partitions."""
        first = len(self.rows)
        self.rows += list(rows)
        partitions = [index % self.n_partitions for index in range(first, len(self.rows))]
        values = [json.dumps(row) for row in np.asarray(rows).tolist()]
        self.produce(values, **{"partitions": partitions} | options)

    def produce(self, values, **options):
        kafka.produce(self.bootstrap, self.topic, values, **options)

    def get_cli_arguments(self, name=None):
        return "-b", self.bootstrap, "-t", self.topic, "--name", name or self.name

    def launch(self, *options, name=None, **keywords):
        arguments = "worker", *self.get_cli_arguments(name), "--session-timeout", 2, *options
        return BackgroundProcess(*arguments, **keywords)

    @contextmanager
    def run_worker(self, *options, **keywords):
        """Run a worker, and assert that it exits with 0 on SIGTERM at the end."""
        with self.launch(*options, **keywords) as worker:
            worker.wait_for_log("ready")
            yield worker
            assert worker.terminate() == 0

    def run_command(self, *words, name=None, check=True, **keywords):
        result = run_cli(*words, *self.get_cli_arguments(name), **keywords)
        assert not check or result.returncode == 0, result.stderr
        return result

    def get_error_line(self, *words, **keywords):
        """Return the single error line of a command that must fail."""
        result = self.run_command(*words, check=False, **keywords)
        assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
        (line,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
        return line

    def read_records(self, stream, count=0, name=None, timeout=120):
        return kafka.wait_for(self.bootstrap, f"{name or self.name}.{stream}", count, timeout)

    def read(self, stream, count=0, **keywords):
        return [
            json.loads(m.value()) for m in self.read_records(stream, count, **keywords) if m.value()
        ]

    def read_dead_letters(self, count=0, **keywords):
        """Return each dead letter with its error headers."""
        return [
            (m, {k.removeprefix(ERRORS): v.decode() for k, v in m.headers()})
            for m in self.read_records("dead-letters", count, **keywords)
        ]

    def wait_for_components(self, n_observations, model="default", name=None):
        """A model's last message, once it has learned that many rows."""

        def get_last_message():
            messages = self.read_records("components", name=name)
            values = [m.value() for m in messages if m.key() == model.encode()]
            last = json.loads(values[-1]) if values and values[-1] else {"n_observations": -1}
            return last["n_observations"] >= n_observations and last

        return kafka.wait_until(get_last_message, 120)

    def assert_exactly_once(self, standardize=False, name=None, one_order=True):
        """Each row that `send` sent has one score, and the model is batch PCA of them all."""
        self.read_records("scores", len(self.rows), name=name)
        assert_is_batch_pca(
            self.wait_for_components(len(self.rows), name=name), self.rows, standardize
        )
        scores = self.read("scores", name=name)
        record_ids = Counter((score["partition"], score["offset"]) for score in scores)
        assert len(record_ids) == len(scores) == len(self.rows)
        if one_order:
            assert sorted(score["version"] for score in scores) == list(range(len(scores)))
        for partition in {score["partition"] for score in scores}:
            offsets = [score["offset"] for score in scores if score["partition"] == partition]
            assert offsets == sorted(offsets)
        assert not self.read_dead_letters(name=name)
        return scores
