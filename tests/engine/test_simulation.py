"""Seeded schedules that crash the engine at any step, compared with an uninterrupted run.

Logs are lists and a transaction is an append to several at once; the engine, its records and its
checkpoints are the real ones.
"""

import json
import random
from collections import Counter, defaultdict

import pytest

from stream_pca.engine.outputs import dead_letters
from stream_pca.engine.router import Router, get_journal_partition
from stream_pca.engine.storage import checkpoint, journal
from stream_pca.records.record_batch import RecordCollector
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import iter_output_records, make_batch, make_factory, route_batch

N_PARTITIONS = 2
OPTION_SETS = (
    {},
    {"model_by": "key"},
    {"shards": 2},
    {"alerts": True, "baseline": 20, "alarm_run": 2, "confidence": 0.7},
    {"half_life": 30.0, "robust": True},
)


class CrashError(Exception):
    pass


class Simulation:
    def __init__(self, seed, options):
        self.rng, self.options = random.Random(seed), options
        self.factory = make_factory(n_components=2, journal_partitions=N_PARTITIONS, **options)
        self.rows = make_correlated_rows(120, 4, seed).tolist()
        self.inputs = [self.rows[partition::N_PARTITIONS] for partition in range(N_PARTITIONS)]
        for messages in self.inputs:
            for invalid_message in (b"junk", [1, 2], [1e200] * 4):
                messages.insert(self.rng.randrange(5, len(messages)), invalid_message)
        self.now_ms = 0
        # Durable state, in the cluster.
        self.logs, self.table = defaultdict(list), {}
        self.routed, self.learned, self.trimmed = Counter(), Counter(), Counter()
        # Volatile state, in a worker.
        self.processors, self.n_crashes, self.may_crash = {}, 0, True

    def maybe_crash(self):
        if self.may_crash and self.rng.random() < 0.08:
            raise CrashError

    def commit(self, out, offsets=None, partition=None, offset=None):
        record_ids = dead_letters.get_required_offsets(out)
        originals = {(p, o): make_batch([self.inputs[p][o]]).get_record(0) for p, o in record_ids}
        dead_letters.write_dead_letters(out, "input", originals)
        self.maybe_crash()
        for stream, target_partition, key, value, headers in iter_output_records(out):
            self.logs[stream, target_partition].append((key, value, headers))
        if offsets is not None:
            offsets[partition] = offset
        self.maybe_crash()

    def route_input(self, partition):
        start = self.routed[partition]
        values = self.inputs[partition][start : start + self.rng.randint(1, 15)]
        keys = [f"machine {(start + index) % 3}" for index in range(len(values))]
        batch = make_batch(values, keys, start, partition)
        out = route_batch(self.factory.settings, batch, self.now_ms, N_PARTITIONS)
        self.commit(out, self.routed, partition, start + len(values))

    def report_progress(self, partition):
        """The whole input exists from the start, so only a fully routed partition reports."""
        self.now_ms += 2000
        router, out = Router(self.factory.settings, N_PARTITIONS), RecordCollector()
        is_routed = self.routed[partition] == len(self.inputs[partition])
        if is_routed and router.progress_interval_seconds:
            router.report_progress(partition, N_PARTITIONS, self.now_ms, out)
            self.commit(out)

    def get_processor(self, partition):
        if partition not in self.processors:
            first, committed = self.trimmed[partition], self.learned[partition]
            processor, offset = self.factory.restore_processor(
                partition, self.table, first, committed
            )
            assert offset >= first
            for _, value, _ in self.logs["journal", partition][offset:committed]:
                processor.apply(value, None)
            self.processors[partition] = processor
        return self.processors[partition]

    def apply_journal(self, partition):
        processor, start, out = (
            self.get_processor(partition),
            self.learned[partition],
            RecordCollector(),
        )
        records = self.logs["journal", partition][start : start + self.rng.randint(1, 3)]
        for _, value, _ in records:
            processor.apply(value, out)
        self.commit(out, self.learned, partition, start + len(records))

    def publish(self, partition):
        self.get_processor(partition).publish(out := RecordCollector())
        self.commit(out)

    def save_checkpoint(self, partition):
        checkpoint_id = checkpoint.CheckpointId(
            self.learned[partition], f"{self.rng.getrandbits(64)}"
        )
        older_checkpoints = checkpoint.list_checkpoints(str(partition), self.table)
        for key, value in checkpoint.encode_checkpoint(
            str(partition), checkpoint_id, self.get_processor(partition).create_snapshot()
        ):
            self.maybe_crash()
            self.table[key] = value
        self.maybe_crash()
        self.trimmed[partition] = checkpoint_id.offset
        for key in (key for keys in older_checkpoints.values() for key in keys.values()):
            self.maybe_crash()
            del self.table[key]

    def send_command(self, partition):
        """Send a command that does not affect which rows are learned."""
        model = "machine 0" if "model_by" in self.options else "default"
        command = journal.Command("id", self.rng.choice(["pin", "unpin", "export"]), model)
        (value,) = journal.encode_message(command, "id")
        self.logs["journal", get_journal_partition(model, N_PARTITIONS)].append((None, value, None))

    def run(self):
        steps = [
            self.route_input,
            self.apply_journal,
            self.publish,
            self.save_checkpoint,
            self.send_command,
            self.report_progress,
        ]
        while any(self.routed[p] < len(messages) for p, messages in enumerate(self.inputs)):
            (step,) = self.rng.choices(steps, [6, 6, 2, 2, 1, 2])
            try:
                step(self.rng.randrange(N_PARTITIONS))
            except CrashError:
                self.processors.clear()
                self.n_crashes += 1
        self.may_crash = False
        for partition in [*range(N_PARTITIONS)] * 6:
            self.report_progress(partition)
            while self.learned[partition] < len(self.logs["journal", partition]):
                self.apply_journal(partition)
            self.publish(partition)

    def get_records(self, stream):
        return [r for (name, _), records in self.logs.items() if name == stream for r in records]


@pytest.mark.parametrize("seed", range(400))
def test_outputs_are_independent_of_crashes(seed, monkeypatch):
    monkeypatch.setattr(checkpoint, "_PART_BYTES", 2000)
    options = OPTION_SETS[seed % len(OPTION_SETS)]
    simulation = Simulation(seed, options)
    simulation.run()

    scores = [json.loads(value) for _, value, _ in simulation.get_records("scores")]
    header_maps = [dict(headers) for _, _, headers in simulation.get_records("dead_letters")]
    record_ids = [(score["partition"], score["offset"]) for score in scores] + [
        (int(headers["__connect.errors.partition"]), int(headers["__connect.errors.offset"]))
        for headers in header_maps
    ]
    assert sorted(record_ids) == [(p, offset) for p in range(N_PARTITIONS) for offset in range(63)]
    assert len(scores) == 120

    uninterrupted = RecordCollector()
    for partition in range(N_PARTITIONS):
        processor = simulation.factory.create_processor(partition)
        for _, value, _ in simulation.logs["journal", partition]:
            processor.apply(value, uninterrupted)
    for stream in ("scores", "alerts"):
        expected = sorted(
            value for name, _, _, value, _ in iter_output_records(uninterrupted) if name == stream
        )
        assert sorted(value for _, value, _ in simulation.get_records(stream)) == expected

    if not options.keys() - {"model_by", "shards"}:
        latest = {key: value for key, value, _ in simulation.get_records("components")}
        for model in {score["model"] for score in scores}:
            model_scores = [s for s in scores if s["model"] == model]
            rows = [simulation.inputs[s["partition"]][s["offset"]] for s in model_scores]
            assert_is_batch_pca(json.loads(latest[model.encode()]), rows)


def test_schedules_include_crashes():
    simulations = [Simulation(seed, {}) for seed in range(10)]
    for simulation in simulations:
        simulation.run()
    assert sum(simulation.n_crashes for simulation in simulations) > 30
