"""Runs the engine in process, with lists in place of topics."""

import json
from collections import defaultdict

import numpy as np

from stream_pca.decoding.decoder import Decoder
from stream_pca.engine.factory import EngineFactory
from stream_pca.engine.input_slices import split_input
from stream_pca.engine.outputs import dead_letters
from stream_pca.engine.router import Router, get_journal_partition
from stream_pca.engine.settings import create_settings, reconcile_settings
from stream_pca.engine.storage import checkpoint, journal
from stream_pca.records.record_batch import RecordBatch, RecordCollector


def make_batch(values, keys=None, first_offset=0, partition=0, timestamps=None):
    count = len(values)
    return RecordBatch(
        np.full(count, partition, np.int32),
        np.arange(first_offset, first_offset + count),
        np.array(timestamps if timestamps is not None else [1_700_000_000_000] * count, np.int64),
        [key and key.encode() for key in keys] if keys else [None] * count,
        [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values],
        [[] for _ in range(count)],
    )


def make_factory(initial_model=None, **options):
    return EngineFactory(create_settings("input", options, initial_model), initial_model)


def name_rows(rows, names="abcde"):
    return [dict(zip(names, row, strict=False)) for row in rows.tolist()]


def decode_slices(settings, batch):
    return split_input(batch, Decoder(settings.input).decode(batch.values, batch.keys), settings)


def route_batch(settings, batch, now_ms=0, partition_count=1):
    out = RecordCollector()
    for input_slice in decode_slices(settings, batch):
        Router(settings, partition_count).route_slice(input_slice, now_ms, out)
    return out


def iter_output_records(out):
    """Yield (stream, partition, key, value, headers)."""
    for (stream, partition), batches in out.sends.items():
        for batch in batches:
            for index, value in enumerate(batch.values):
                key, headers = (c[index] if c else None for c in (batch.keys, batch.headers))
                yield stream, partition, key, value, headers


class Engine:
    """Passes rows and commands through real journal records, and retains every output."""

    def __init__(self, initial_model=None, **options):
        self.factory = make_factory(initial_model, **options)
        self.n_partitions = self.factory.settings.pipeline.journal_partitions
        self.processors = [self.factory.create_processor(p) for p in range(self.n_partitions)]
        self.journal = defaultdict(list)
        self.records = defaultdict(list)
        self.offset = 0
        self._applied_counts = [0] * self.n_partitions
        self.checkpoints = {}

    @property
    def entries(self):
        return self.processors[0].store.entries

    def feed(self, values, keys=None, batch_size=None, now_ms=0, partition=0):
        batch_size = batch_size or len(values)
        for start in range(0, len(values), batch_size):
            indices = slice(start, start + batch_size)
            batch = make_batch(values[indices], keys and keys[indices], self.offset, partition)
            self.offset += len(batch)
            self._commit(route_batch(self.factory.settings, batch, now_ms), batch)
            self.apply_journal(batch)
        return self

    def report_progress(self, now_ms, partition=0, partition_count=1):
        out = RecordCollector()
        Router(self.factory.settings).report_progress(partition, partition_count, now_ms, out)
        self._commit(out)
        self.apply_journal()

    def send_command(self, action, model="default", payload=b"", time_ms=0):
        reply_count, chunks = len(self.records["replies"]), {}
        command = journal.Command(f"c{reply_count}", action, model, payload, time_ms)
        partition = get_journal_partition(model, self.n_partitions)
        self.journal[partition] += journal.encode_message(command, command.id)
        self.apply_journal()
        records = self.records["replies"][reply_count:]
        return [journal.decode_record(value, chunks) for _, value, _ in records][-1]

    def publish(self, rounds=1):
        for processor in self.processors * rounds:
            processor.publish(out := RecordCollector())
            self._commit(out)
            self.apply_journal()
        return self

    def save_checkpoint(self):
        for partition, processor in enumerate(self.processors):
            checkpoint_id = checkpoint.CheckpointId(self._applied_counts[partition], "test")
            snapshot = processor.create_snapshot()
            self.checkpoints |= checkpoint.encode_checkpoint(
                str(partition), checkpoint_id, snapshot
            )
        return self

    def restart(self, **options):
        """Restore the last checkpoint and silently reapply the journal after it."""
        settings = reconcile_settings(self.factory.settings, None, options, None)
        self.factory = EngineFactory(settings, self.factory.initial_model)
        for partition, count in enumerate(self._applied_counts):
            processor, offset = self.factory.restore_processor(
                partition, self.checkpoints, 0, count
            )
            for value in self.journal[partition][offset:count]:
                processor.apply(value, None)
            self.processors[partition] = processor
        return self

    def read_messages(self, stream):
        return [json.loads(value) for _, value, _ in self.records[stream] if value]

    def read_compacted_components(self):
        latest = {key: value for key, value, _ in self.records["components"]}
        return {key: value for key, value in latest.items() if value is not None}

    def get_components(self, model="default"):
        return json.loads(self.publish().read_compacted_components()[model.encode()])

    def get_rejections(self):
        """Return the (offset, kind) of each dead letter."""
        header_maps = [dict(headers) for _, _, headers in self.records["dead_letters"]]
        prefix = "__connect.errors."
        return sorted(
            (int(headers[prefix + "offset"]), headers[prefix + "exception.class.name"].decode())
            for headers in header_maps
        )

    def apply_journal(self, batch=None):
        """Apply records until none is pending. `batch` has the originals for dead letters."""
        counts = self._applied_counts
        while pending := [p for p, count in enumerate(counts) if count < len(self.journal[p])]:
            for partition in pending:
                value = self.journal[partition][counts[partition]]
                counts[partition] += 1
                self.processors[partition].apply(value, out := RecordCollector())
                self._commit(out, batch)

    def _commit(self, out, batch=None):
        originals = batch.find(dead_letters.get_required_offsets(out)) if batch else {}
        dead_letters.write_dead_letters(out, "input", originals)
        for stream, partition, key, value, headers in iter_output_records(out):
            if stream == "journal":
                self.journal[partition].append(value)
            else:
                self.records[stream].append((key, value, headers))
