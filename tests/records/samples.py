"""Record batches built by aiokafka, or field by field from Kafka's message format documentation."""

import struct
import zlib

import cramjam
from aiokafka import codec as aiokafka_codec
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from crc32c import crc32c

from stream_pca.records.codec.reader import BatchReader

CODEC_NAMES = ["none", "gzip", "snappy", "lz4", "zstd"]
BASE_TIMESTAMP_MS = 1_700_000_000_000


def make_records(rng, count):
    """Return (timestamp, key, value, headers), with null, empty and long fields."""

    def make_field():
        length = rng.choice([None, 0, 1, 5, 63, 64, 200, 9000 if rng.random() < 0.1 else 7])
        return None if length is None else (rng.randbytes(3) * length)[:length]

    return [
        (
            BASE_TIMESTAMP_MS + rng.choice([0, 1, -70, 10**6, -(10**11)]),
            make_field(),
            make_field(),
            [(rng.choice(["a", "é", "traceparent"]), make_field()) for _ in range(index % 3)],
        )
        for index in range(count)
    ]


def build_batch(records, base_offset=0, codec=0, producer_id=-1, offset_step=1):
    builder = DefaultRecordBatchBuilder(2, codec, producer_id >= 0, producer_id, 0, 0, 2**30)
    for index, record in enumerate(records):
        builder.append(index * offset_step, *record)
    return struct.pack(">q", base_offset) + bytes(builder.build())[8:]


def repair_header(batch):
    """Recompute the length and checksum of a modified v2 batch."""
    length, checksum = struct.pack(">i", len(batch) - 12), struct.pack(">I", crc32c(batch[21:]))
    return bytes(batch[:8] + length + batch[12:17] + checksum + batch[21:])


def add_attributes(batch, bits):
    return repair_header(batch[:22] + bytes([batch[22] | bits]) + batch[23:])


def build_marker(offset, producer_id, is_commit):
    marker = (0, struct.pack(">hh", 0, is_commit), bytes(6), [])
    return add_attributes(build_batch([marker], offset, producer_id=producer_id), 0x20)


def build_legacy_message(magic, offset, timestamp, key, value, attributes=0):
    body = struct.pack(">bb", magic, attributes) + struct.pack(">q", timestamp) * magic
    for field in (key, value):
        body += struct.pack(">i", -1 if field is None else len(field)) + (field or b"")
    return struct.pack(">qiI", offset, len(body) + 4, zlib.crc32(body)) + body


def build_legacy_set(records, magic, base_offset=0, codec=0, attributes=0):
    first_offset = 0 if codec and magic else base_offset
    messages = b"".join(
        build_legacy_message(magic, first_offset + index, *record[:3])
        for index, record in enumerate(records)
    )
    if not codec:
        return messages
    payload = bytes(getattr(aiokafka_codec, f"{CODEC_NAMES[codec]}_encode")(messages))
    if (magic, CODEC_NAMES[codec]) == (0, "lz4"):
        # The frame that v0 producers wrote, with their incorrect header checksum.
        block = bytes(cramjam.lz4.compress_block(messages, store_size=False))
        payload = bytes.fromhex("04224d1860401a") + struct.pack("<i", len(block)) + block + bytes(4)
    last_offset = base_offset + len(records) - 1
    return build_legacy_message(magic, last_offset, 77, None, payload, codec | attributes)


def iter_batches(data, position=0, aborted=(), max_bytes=2**20):
    reader = BatchReader(data, 3, position, aborted)
    while not reader.is_exhausted:
        previous_position = reader.position
        batch = reader.read(max_bytes)
        assert reader.position > previous_position
        assert ((batch.offsets >= previous_position) & (batch.offsets < reader.position)).all()
        yield batch


def to_records(batch):
    """Return (offset, timestamp, key, value, headers)."""
    columns = batch.offsets.tolist(), batch.timestamps.tolist(), batch.keys, batch.values
    return list(zip(*columns, map(list, batch.headers), strict=True))


def read_records(data, **options):
    return [record for batch in iter_batches(data, **options) for record in to_records(batch)]


def add_offsets(records, base_offset=0, step=1):
    return [(base_offset + index * step, *record) for index, record in enumerate(records)]
