"""The record batch codec against aiokafka's."""

import random
import struct
import subprocess
import sys

import cramjam
import numpy as np
import pytest
from aiokafka.record.memory_records import MemoryRecords

from stream_pca.records.codec import compression, reader
from stream_pca.records.codec.framing import CorruptBatchError
from stream_pca.records.codec.reader import BatchReader
from stream_pca.records.codec.writer import encode_batches
from stream_pca.records.record_batch import ProducerBatch, RecordBatch
from tests.records.samples import (
    CODEC_NAMES,
    add_attributes,
    add_offsets,
    build_batch,
    build_legacy_message,
    build_legacy_set,
    build_marker,
    iter_batches,
    make_records,
    read_records,
    repair_header,
    to_records,
)

each_codec = pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)


def build_values(values, base_offset=0, **options):
    return build_batch([(5, None, value, []) for value in values], base_offset, **options)


@each_codec
def test_reads_aiokafka_batches_from_any_offset(codec, loop_mode):
    rng, data, expected = random.Random(codec), b"", []
    for base_offset, count, batch_codec in [(10, 40, codec), (200, 1, 0), (300, 70, codec)]:
        records = make_records(rng, count)
        data += build_batch(records, base_offset, batch_codec, offset_step=3)
        expected += add_offsets(records, base_offset, step=3)
    data += build_values([b"incomplete"], 900)[:-1]
    for position in (0, 11, 200, 330):
        for max_bytes in (1, 2**20):
            actual = read_records(data, position=position, max_bytes=max_bytes)
            assert actual == [record for record in expected if record[0] >= position]


def test_reads_unframed_snappy():
    records = make_records(random.Random(0), 20)
    batch = build_batch(records)
    batch = add_attributes(batch[:61] + bytes(cramjam.snappy.compress_raw(batch[61:])), 2)
    assert read_records(batch) == add_offsets(records)


@each_codec
def test_aiokafka_reads_written_batches(codec, loop_mode):
    records = make_records(random.Random(codec), 300)
    records[7] = (2**63 - 1, None, b"x" * 30_000, [])
    records[8] = (-1, b"k", None, [])
    sends = []
    for part in (records[:1], records[1:200], records[200:]):
        timestamps, keys, values, headers = zip(*part, strict=True)
        sends.append(ProducerBatch(values, keys, timestamps, headers))
    actual = []
    for encoded in encode_batches([*sends, ProducerBatch([b"now"])], 20_000, 99, codec | 0x10):
        data = encoded.frame(7, 1, 5)
        batch = MemoryRecords(data).next_batch()
        assert batch.validate_crc() and batch.is_transactional
        assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (7, 1, 5)
        assert len(data) <= 20_000 or encoded.record_count == 1
        decoded = [(r.offset, r.timestamp, r.key, r.value, r.headers) for r in batch]
        assert [record[0] for record in decoded] == list(range(batch.next_offset))
        assert batch.max_timestamp == max(record[1] for record in decoded)
        assert batch.compression_type == codec or len(data) < 200
        assert read_records(data) == decoded
        actual += [record[1:] for record in decoded]
    assert actual == [*records, (99, None, b"now", [])]


def test_writer_rejects_columns_of_unequal_length():
    with pytest.raises(ValueError, match="equal lengths"):
        list(encode_batches([ProducerBatch([b"a", b"b"], [b"k"])], 1000, 0))


@pytest.mark.parametrize("magic", [0, 1])
@pytest.mark.parametrize("codec", range(4), ids=CODEC_NAMES[:4])
def test_reads_legacy_formats_followed_by_v2(magic, codec):
    records = make_records(random.Random(1), 30)
    data = b"".join(build_legacy_set(records, magic, base, codec) for base in (100, 130))
    legacy = [(timestamp if magic else -1, key, value, []) for timestamp, key, value, _ in records]
    expected = add_offsets(legacy * 2 + records, 100)
    assert read_records(data + build_batch(records, 160), position=105) == expected[5:]


def test_log_append_time_replaces_record_timestamps(loop_mode):
    records = [(5, None, b"a", []), (9, None, b"b", []), (7, None, b"c", [])]
    data = add_attributes(build_batch(records), 0x08) + build_batch(records, 3)
    data += build_legacy_set(records, 1, 6, codec=1, attributes=0x08)
    assert [record[1] for record in read_records(data)] == [9, 9, 9, 5, 9, 7, 77, 77, 77]


def test_skips_aborted_transactions_and_markers():
    data = b"".join(
        [
            build_values([b"aborted"], 0, producer_id=1),
            build_values([b"committed"], 1, producer_id=2),
            build_values([b"aborted"], 2, producer_id=1),
            build_marker(3, 2, is_commit=True),
            build_marker(4, 1, is_commit=False),
            build_values([b"committed"], 5, producer_id=1),
            build_marker(6, 1, is_commit=True),
            build_values([b"aborted"], 7, producer_id=2),
            build_marker(8, 2, is_commit=False),
        ]
    )
    batch_reader = BatchReader(data, 0, 0, [(2, 7), (1, 0)])
    assert batch_reader.read().offsets.tolist() == [1, 5]
    assert batch_reader.is_exhausted and batch_reader.position == 9
    batch_reader = BatchReader(data, 0, 6, [(2, 7), (1, 0)])
    assert len(batch_reader.read()) == 0 and batch_reader.position == 9


def test_position_passes_records_removed_by_compaction():
    batch = build_values([b"a"])
    batch = repair_header(batch[:23] + struct.pack(">i", 9) + batch[27:])
    emptied = repair_header(struct.pack(">q", 10) + batch[8:57] + bytes(4))
    for position, count in [(0, 1), (4, 0)]:
        batch_reader = BatchReader(batch + emptied, 0, position)
        assert (len(batch_reader.read()), batch_reader.position) == (count, 20)


@pytest.mark.parametrize("magic", [0, 1, 2])
def test_wrong_checksum_raises(magic):
    records = [(5, None, b"[1, 2]", [])]
    data = build_batch(records) if magic == 2 else build_legacy_set(records, magic)
    with pytest.raises(CorruptBatchError, match="wrong checksum"):
        BatchReader(data + data.replace(b"[1", b"[7"), 0, 0)


def test_header_name_with_invalid_utf8_is_readable():
    batch = build_batch([(5, None, b"v", [("name", b"1")])]).replace(b"name", b"n\xff\xfee")
    assert read_records(repair_header(batch)) == [(0, 5, None, b"v", [("n\ufffd\ufffde", b"1")])]


@pytest.mark.parametrize("codec", range(1, 5), ids=CODEC_NAMES[1:])
def test_batch_over_size_limit_becomes_one_error_record(codec, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BATCH_BYTES", 100_000)
    data = build_values([bytes(1000)] * 90, 0, codec=codec)
    data += build_values([bytes(1000)] * 110, 90, codec=codec)
    data += build_values([bytes(500)], 200, codec=codec)
    batch = RecordBatch.join(list(iter_batches(data)))
    assert batch.offsets.tolist() == [*range(91), 200]
    ((record_id, (kind, message)),) = batch.errors.items()
    assert (record_id, kind) == ((3, 90), "too-large") and "offsets 90 to 199" in message
    assert batch.values[90:] == [b"", bytes(500)]
    assert not batch.take(slice(90)).errors


def test_large_batches_are_read_in_bounded_parts(set_loop_mode):
    set_loop_mode("compiled")
    data = build_values([bytes(10_000)] * 1500, codec=4) + build_values([b""] * 90_000, 1500)
    batches = list(iter_batches(data))
    assert max(len(batch.values.buffer) for batch in batches) < 6 * 2**20
    assert max(map(len, batches)) == reader.MAX_READ_RECORDS
    batch = RecordBatch.join(batches)
    assert np.array_equal(batch.offsets, np.arange(91_500))
    assert batch.values.lengths.tolist() == [10_000] * 1500 + [0] * 90_000


def mutate(rng, data, start):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        index = rng.randrange(start, len(data))
        replacement = rng.choice(
            [b"", b"\0", b"\1", b"\xff" * 9, b"\xfe\xff\x7f", rng.randbytes(1)]
        )
        data[index : index + rng.choice([0, 1, 1, 1])] = replacement
    return bytes(data.ljust(61, b"\0"))


def test_fuzzed_batches_give_records_or_errors_in_both_modes(set_loop_mode):
    """Interpreted, an access outside a buffer raises. The compiled form must agree with it."""
    rng, error_count = random.Random(0), 0
    sentinel = build_values([b"last"], 2**40)
    for trial in range(1200):
        records = [(5, b"k", rng.randbytes(2) * 4, [("h", b"v")] * (i % 3)) for i in range(4)]
        batch = repair_header(
            mutate(rng, build_batch(records, codec=trial % 10 // 2 * (trial % 2)), 23)
        )
        results = []
        for mode in ("interpreted", "compiled"):
            set_loop_mode(mode)
            batches = list(iter_batches(batch + sentinel))
            results.append([(to_records(batch), batch.errors) for batch in batches])
        assert results[0] == results[1]
        assert batches[-1].values[-1] == b"last"
        error_count += bool(batches[0].errors)
        for batch in batches:
            for column in (batch.keys, batch.values, batch.headers.encoded):
                is_inside = (column.starts >= 0) & (
                    column.starts + column.lengths <= len(column.buffer)
                )
                assert is_inside[column.lengths > 0].all()
    assert 300 < error_count < 1150


def test_fuzzed_legacy_messages_give_records_or_errors():
    rng, error_count = random.Random(0), 0
    for trial in range(400):
        magic = trial % 2
        messages = mutate(rng, build_legacy_set([(5, b"k", b"value")] * 3, magic), 0)
        data = build_legacy_message(magic, 2, 5, None, bytes(cramjam.gzip.compress(messages)), 1)
        batches = list(iter_batches(data + build_values([b"last"], 3)))
        assert [record for batch in batches for record in to_records(batch)][-1][3] == b"last"
        error_count += bool(batches[0].errors)
    assert 100 < error_count < 400


def test_small_jobs_neither_load_numba_nor_patch_aiokafka():
    script = """
import sys
import aiokafka.conn, aiokafka.consumer.fetcher
modules = aiokafka.conn, aiokafka.consumer.fetcher, aiokafka.consumer.fetcher.Fetcher
before = [dict(vars(module)) for module in modules]
from stream_pca.kafka.adapters.batches import BatchReader, ProducerBatch, encode_batches
(batch,) = encode_batches([ProducerBatch([b"a"] * 1000)], 10**6, 0)
assert BatchReader(batch.frame(), 0, 0).read().values == [b"a"] * 1000
assert "numba" not in sys.modules
assert before == [dict(vars(module)) for module in modules]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
