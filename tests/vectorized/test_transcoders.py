"""The vectorized decoder of each format against the reference decoder, and Python's float()."""

import io
import json
import random
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import fastavro
import msgspec
import numpy as np
import pytest

from stream_pca.decoding import decoder as decoder_module
from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions, RegistrySettings
from stream_pca.decoding.registry.reader import RegistryReader
from tests.decoding.helpers import decode_batch

OPTIONS = [
    {},
    {"feature_selection": "names"},
    {"fields": ("a", "b"), "pass_fields": ("id", "ts", "a", "on", "absent")},
    {"fields": ("v",), "model_by": "id", "time_field": "ts"},
    {"fields": ("a*", "b"), "model_by": "b", "time_field": "a"},
]
AVRO_FIELDS = {
    "a": "double",
    "b": ["null", "float"],
    "a1": "long",
    "id": ["string", "null"],
    "on": "boolean",
    "ts": ["null", {"type": "long", "logicalType": "timestamp-micros"}],
    "state": {"type": "enum", "name": "State", "symbols": ["RUN", "S"]},
    "nested": {
        "type": "record",
        "name": "Nested",
        "fields": [
            {"name": "t", "type": {"type": "long", "connect.name": "io.debezium.time.Timestamp"}}
        ],
    },
    "v": {"type": "array", "items": "float"},
}
AVRO_SCHEMA = {
    "type": "record",
    "name": "Reading",
    "fields": [{"name": name, "type": kind} for name, kind in AVRO_FIELDS.items()],
}


def compare_with_reference(monkeypatch, values, **options):
    """Assert equal results. Return the number of messages that were decoded individually."""
    decoder = Decoder(InputOptions(**options), RegistrySettings("http://127.0.0.1:1"))
    keys, individual_counts = [None] * len(values), [0]
    decode_individually = decoder._decode_individually
    with monkeypatch.context() as patch:
        patch.setattr(decoder_module, "_MIN_VECTORIZED_MESSAGES", 2**40)
        patch.setattr(decoder_module, "_MIN_VECTORIZED_BYTES", 2**40)
        expected = decode_batch(decoder, values, keys)

    def count_and_decode(values, indices):
        individual_counts.append(len(indices))
        return decode_individually(values, indices)

    decoder._decode_individually = count_and_decode
    assert decode_batch(decoder, values, keys) == expected
    return sum(individual_counts)


def mutate_messages(rng, messages, pieces, start=0):
    """Repeat each mutation, because the vectorized decoder skips a template that is rare."""
    mutated = []
    for message in messages:
        index = rng.randrange(start, len(message) + 1)
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(pieces), rng.choice(pieces)])
        mutated += [message[:index] + piece + message[index + rng.choice([0, 1, 1, 1, 999]) :]] * 4
    return mutated


def make_document(rng):
    return {
        "a": rng.choice([rng.random() * 1e9, 1700000000.123, 5.0]),
        "b": rng.choice([None, 0.5, -3.25, 7.0]),
        "a1": rng.choice([0, -5, 200, -200, 70_000, 2**40, -(2**63), 2**63 - 1]),
        "id": rng.choice(["pump-é", "pump 2", "x" * 40]),
        "on": True,
        "ts": rng.randrange(9 * 10**15) // (step := rng.choice([1, 10**6])) * step,
        "state": "RUN",
        "nested": {"t": rng.randrange(10**12)},
        "v": [0.5, rng.randrange(100) / 4],
    }


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_msgpack(options, monkeypatch):
    rng = random.Random(0)
    values = [msgspec.msgpack.encode(make_document(rng)) for _ in range(300)]
    valid = [value for value in values if b"\xa1b\xc0" not in value]
    assert compare_with_reference(monkeypatch, valid, format="msgpack", **options) == 0
    values += [b"\x93\xca" + struct.pack(">f", 0.1) + b"\xcf" + b"\xff" * 8 + b"\xd0\x80"] * 4
    values += [b"\x92\xca" + struct.pack(">f", 0.1) + b"\xd1\x80\0", b"\x91" * 40 + b"\1"] * 4
    pieces = [b'"', b"\\", b"\6", b"\xc0", b"\x80", b"\x90", b"\xa0", b"\xdd\xff\xff\xff\xff"]
    values += mutate_messages(rng, values, pieces)
    compare_with_reference(monkeypatch, values, format="msgpack", **options)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_avro(options, monkeypatch):
    schema = SimpleNamespace(schema_type="AVRO", schema_str=json.dumps(AVRO_SCHEMA), references=[])
    monkeypatch.setattr(RegistryReader, "_fetch_schema", lambda *_: schema)
    rng, parsed_schema = random.Random(0), fastavro.parse_schema(AVRO_SCHEMA)

    def encode(**changes):
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, parsed_schema, make_document(rng) | changes)
        return b"\0\0\0\0" + bytes([rng.choice([1, 2])]) + stream.getvalue()

    values = [encode(b=1.5) for _ in range(300)]
    assert compare_with_reference(monkeypatch, values, format="registry", **options) == 0
    for changes in [{}, {"id": None}, {"ts": None}, {"ts": -1}, {"v": []}, {"state": "S"}]:
        values += [encode(**changes) for _ in range(16)]
    values += mutate_messages(rng, values, [b'"', b"\\", b"\0", b"\1", b"\2", b"\xff" * 9], start=5)
    compare_with_reference(monkeypatch, [*values, None, b""], format="registry", **options)


@pytest.mark.parametrize("options", [*OPTIONS[:3], OPTIONS[4], {"model_by": "id"}], ids=str)
def test_influx(options, monkeypatch):
    rng = random.Random(0)

    def make_line():
        number = rng.choice(["3", "-2i", "4u", "1e-3"])
        fields = f'a={rng.random() * 1e9},b={number},a1=5,on=true,s="x y"'
        timestamp = rng.choice(["", f" {rng.randrange(2 * 10**18)}"])
        return f"pump,id=é{rng.randrange(3)},site=north {fields}{timestamp}".encode()

    values = [make_line() + rng.choice([b"", b"\n"]) for _ in range(400)]
    assert compare_with_reference(monkeypatch, values, format="influx", **options) == 0
    values += [make_line() + b"\n" + make_line() for _ in range(100)]
    values += [b"m a=1,b=2,a=3", b"m,t=1,t=2 a=1", b"m,a1=1,a2=2 c=1", b"m a=1 " + b"9" * 19] * 4
    pieces = [bytes([byte]) for byte in b'"\\,= \n\r#iue.-+0:[}\0']
    values += mutate_messages(rng, values * 2, pieces)
    compare_with_reference(monkeypatch, values, format="influx", **options)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_json_with_quoted_numbers(options, monkeypatch):
    rng = random.Random(0)
    documents = [make_document(rng) for _ in range(300)]
    for document in documents:
        document |= {"a": str(document["a"]), "b": str(rng.randrange(20)), "v": ["1", "-2.5e3"]}
    values = [json.dumps(item, ensure_ascii=rng.random() < 0.5).encode() for item in documents]
    assert compare_with_reference(monkeypatch, values, **options) == 0
    pieces = [b"0", b" ", b"\\u00", b"\\ud800", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf0\x9f\x98\x80"]
    compare_with_reference(monkeypatch, mutate_messages(rng, values * 2, pieces), **options)


def test_event_times(monkeypatch):
    rng, values = random.Random(0), []
    for _ in range(1000):
        instant = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.random() * 9e9)
        text = instant.strftime(
            rng.choice(["%FT%T", "%F %T", "%FT%T.%f", "%FT%T.5", "%FT%T.%f789"])
        )
        text += rng.choice(["", "Z", "+05:30", "-11:00"])
        number = rng.random() * 10 ** rng.randrange(21)
        time = rng.choice([text, text, number, int(number), str(int(number)), -number])
        values.append(json.dumps({"a": 1, "ts": time}).encode())
    values += mutate_messages(rng, values, [bytes([byte]) for byte in b"0123469.:-+Z"], start=15)
    compare_with_reference(monkeypatch, values, time_field="ts")


def test_numbers_are_rounded_like_python_floats(monkeypatch):
    rng = random.Random(0)
    floats = np.random.default_rng(0).integers(2**53, 2046 << 52, 3000).view(np.float64).tolist()
    texts = [f"{value:.{rng.randrange(18)}e}" for value in floats]
    texts += [repr(rng.gauss() * 10 ** rng.randrange(-6, 17)) for _ in range(3000)]
    texts += [f"{rng.gauss() * 1000:.{rng.randrange(1, 12)}f}" for _ in range(3000)]
    # Exact ties between two floats, and their neighbours.
    for _ in range(3000):
        tie = Decimal(2 * rng.randrange(2**52, 2**53) + 1) * Decimal(2) ** rng.randrange(-3, 9)
        texts.append(str(tie + rng.choice([0, 0, 1, -1])))
    texts += [
        "0",
        "0.0",
        "-0.0",
        "0e99",
        "1e23",
        "1.7976931348623157e308",
        "2.2250738585072014e-308",
    ]
    supported_count = len(texts)
    texts += [f"{rng.random():.{rng.randrange(19, 60)}f}" for _ in range(1000)]
    texts += ["5e-324", "1.7976931348623159e308", "1e-400", "9007199254740993.00000000000000001"]
    values = [f"[{text}]".encode() for text in texts]
    rows = Decoder(InputOptions()).decode(values, [None] * len(values))
    assert rows.values.tobytes() == np.array(list(map(float, texts))).tobytes()
    assert compare_with_reference(monkeypatch, values[:supported_count]) == 0
