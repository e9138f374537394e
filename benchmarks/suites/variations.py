"""The worker on inputs that it was not tuned to."""

import json
import struct
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

import msgspec
import orjson

from benchmarks.data import encode_json, make_messages
from benchmarks.measurement import print_table
from tests.http_server import serve_http

NAMES = [f"sensor_{index}" for index in range(16)]


def to_named_fields(row):
    return dict(zip(NAMES, row.tolist(), strict=True))


def encode_telegraf(row):
    metric = {
        "fields": to_named_fields(row),
        "name": "pump",
        "tags": {"host": "a"},
        "timestamp": 1700000000,
    }
    return orjson.dumps(metric)


def encode_debezium(row):
    change = {
        "before": None,
        "after": to_named_fields(row),
        "source": {"db": "plant"},
        "op": "c",
        "ts_ms": 1,
    }
    return orjson.dumps(change)


def encode_influx(row):
    fields = ",".join(f"{name}={value}" for name, value in to_named_fields(row).items())
    return f"pump,host=a {fields} 1700000000000000000".encode()


def encode_avro(row):
    """Schema id 1, and a record of doubles."""
    return struct.pack(">bi", 0, 1) + row.astype("<f8").tobytes()


class SchemaRegistry(BaseHTTPRequestHandler):
    """Answers every request with the schema of `encode_avro`."""

    def do_GET(self):
        fields = [{"name": name, "type": "double"} for name in NAMES]
        schema = {"type": "record", "name": "Reading", "fields": fields}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(orjson.dumps({"schema": json.dumps(schema)}))

    def log_message(self, *_):
        pass


def replace_one_percent(invalid_message):
    return lambda row: invalid_message if round(row[0] * 1e6) % 100 == 0 else encode_json(row)


class Case(NamedTuple):
    rows: int = 1_000_000
    d: int = 16
    k: float = 4
    encode: object = encode_json
    options: tuple = ()
    topic: dict = {}  # noqa: RUF012


CASES = {
    "d=16, k=4": Case(),
    "d=16, k=4, --alerts": Case(options=("--alerts",)),
    "d=2, k=1": Case(d=2, k=1),
    "d=16, k=1": Case(k=1),
    "d=16, k=16": Case(400_000, k=16),
    "d=64, k=0.9": Case(100_000, 64, 0.9),
    "d=200, k=10": Case(200_000, 200, 10),
    "d=2,000, k=32": Case(20_000, 2000, 32),
    '{"values": [...]}': Case(encode=lambda row: orjson.dumps({"values": row.tolist(), "id": 7})),
    "named fields": Case(
        encode=lambda row: orjson.dumps(to_named_fields(row) | {"ts": 1700000000})
    ),
    "Telegraf JSON": Case(300_000, encode=encode_telegraf),
    "Debezium": Case(300_000, encode=encode_debezium),
    "Influx lines": Case(300_000, encode=encode_influx, options=("--format", "influx")),
    "MessagePack": Case(
        encode=lambda row: msgspec.msgpack.encode(row.tolist()), options=("--format", "msgpack")
    ),
    "Avro": Case(encode=encode_avro, options=("--format", "registry")),
    "numbers in strings": Case(encode=lambda row: orjson.dumps(list(map(str, row.tolist())))),
    "--pass-fields": Case(
        encode=lambda row: orjson.dumps({"id": f"doc-{row[0]}", "page": 7, "values": row.tolist()}),
        options=("--pass-fields", "id,page"),
    ),
    "CSV lines": Case(
        600_000, encode=lambda row: encode_json(row)[1:-1], options=("--format", "csv")
    ),
    "float32": Case(
        encode=lambda row: row.astype("<f4").tobytes(), options=("--format", "float32")
    ),
    "1 kB keys and tracing headers": Case(
        300_000, topic={"keys": [b"k" * 1000], "headers": [("traceparent", b"t" * 55)] * 3}
    ),
    "64 partitions": Case(topic={"partitions": 64}),
    "200 partitions": Case(2_000_000, topic={"partitions": 200}),
    **{
        f"{codec} compression": Case(topic={"config": {"compression.type": codec}})
        for codec in ("gzip", "snappy", "lz4", "zstd")
    },
    "1% unreadable": Case(encode=replace_one_percent(b"[1, 2")),
    "1% of the wrong length": Case(encode=replace_one_percent(b"[1, 2, 3, 4, 5]")),
    "batches of one": Case(300_000, topic={"config": {"batch.num.messages": 1}}),
}


def generate_rows(harness, registry_url):
    for name in filter(harness.is_selected, CASES):
        case = CASES[name]
        options = case.options + ("--schema-registry", registry_url) * ("registry" in case.options)
        n = harness.scale_count(case.rows)
        with harness.create_topic(make_messages(n, case.d, case.encode), **case.topic) as topic:
            scored = n * (0.98 if name.startswith("1%") else 1)
            rate = harness.measure_command(topic, scored, "-k", case.k, *options, max_seconds=20)
        yield name, f"{rate.per_second:,.0f}", f"{rate.peak_mb:.0f}"


def run_suite(harness):
    with serve_http(SchemaRegistry) as registry_url:
        rows = generate_rows(harness, registry_url)
        print_table("Variations", ("Input", "Messages a second", "Peak MB"), rows)
