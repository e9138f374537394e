"""Messages written by Confluent's serializers, and a small registry on loopback."""

import base64
import json
import logging
import random
import ssl
import time
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from uuid import UUID

import pytest
import trustme
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions, RegistrySettings
from stream_pca.decoding.registry import reader as registry_module
from stream_pca.decoding.sampling import select_sample_features
from stream_pca.records.decoded_rows import DecoderUnavailableError
from tests.decoding.helpers import MISSING, decode_batch, decode_individually, to_row_list
from tests.http_server import serve_http

PASSWORD = "s3cr3t@/word"


class Registry(BaseHTTPRequestHandler):
    """Schema n is `schemas[n - 1]`, and is also version n of every subject."""

    def do_POST(self):
        self.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        number = len(self.schemas)
        identifiers = {"id": number, "version": number, "guid": str(UUID(int=number))}
        self.send_json(200, {"subject": "t", **self.schemas[-1], **identifiers})

    def do_GET(self):
        self.requests.append(self.path)
        identifier = self.path.partition("?")[0].rpartition("/")[2]
        number = UUID(identifier).int if "/guids/" in self.path else int(identifier)
        if self.outage == "silent":
            time.sleep(0.3)
        elif self.outage:
            self.send_json(self.outage, "<html>a proxy's page</html>")
        elif self.login and self.headers["Authorization"] != self.login:
            self.send_json(401, {"error_code": 401, "message": self.headers["Authorization"]})
        elif number > len(self.schemas):
            self.send_json(404, {"error_code": 40403, "message": "Schema not found"})
        else:
            self.send_json(200, self.schemas[number - 1])

    def send_json(self, status, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass

    @classmethod
    def add(cls, schema, **more):
        cls.schemas.append({"schema": json.dumps(schema), **more})
        return encode_prefix(len(cls.schemas))


def encode_prefix(number):
    return b"\0" + number.to_bytes(4, "big")


def make_record_schema(name="Reading", **fields):
    to_row_list = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": to_row_list}


@pytest.fixture
def registry():
    handler = type("Own", (Registry,), {"schemas": [], "requests": [], "outage": 0, "login": ""})
    registry_module._get_client.cache_clear()  # a port may be reused
    with serve_http(handler) as handler.url:
        yield handler


@pytest.fixture
def clock(monkeypatch):
    """A fake clock that advances only in `sleep`."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(registry_module, "time", clock)
    return clock


def create_decoder(url, settings=None, **options):
    settings = RegistrySettings(schema_registry=url, **(settings or {}))
    return Decoder(InputOptions(format="registry", **options), settings)


def decode(decoder, *values):
    return decode_batch(decoder, values, [None] * len(values))


def serialize_avro(registry, schema, value):
    client = SchemaRegistryClient({"url": registry.url})
    by_topic = {"subject.name.strategy.type": "TOPIC"}
    serialize = AvroSerializer(client, json.dumps(schema), conf=by_topic)
    return serialize(value, SerializationContext("t", MessageField.VALUE))


def test_evolved_schema_is_matched_by_name(registry):
    old = serialize_avro(
        registry, make_record_schema(id="long", a="double", b="float"), {"id": 1, "a": 1.5, "b": 2}
    )
    schema = make_record_schema(b="int", a=["null", "double"], c="double", note=["null", "string"])
    new = serialize_avro(registry, schema, {"b": 4, "a": None, "c": 5, "note": None})
    decoded = create_decoder(registry.url).decode([old, new, None, old], [None] * 4)
    decoded, _ = select_sample_features(decoded)
    rows, failures, n_skipped = to_row_list(decoded), decoded.failures, decoded.n_skipped
    assert [row[2:4] for row in rows] == [
        (("a", "b"), [1.5, 2]),
        (("b", "a", "c"), [4, MISSING, 5]),
        (("a", "b"), [1.5, 2]),
    ]
    assert (failures, n_skipped, len(registry.requests)) == ([], 1, 2)


def test_debezium_avro_logical_types_and_corrupt_messages(registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    seen = {"type": "long", "logicalType": "timestamp-millis"}
    due = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    vector = {"type": "array", "items": "float"}
    row = make_record_schema("Value", price=["null", price], seen=seen, due=due, v=vector)
    schema = make_record_schema(before=["null", row], after=["null", "Value"], op="string")
    after = {"price": Decimal("-12.34"), "seen": datetime.fromtimestamp(1700000000, UTC)}
    after |= {"due": 5, "v": [1, 2]}
    insert = serialize_avro(registry, schema, {"before": None, "after": after, "op": "c"})
    delete = serialize_avro(registry, schema, {"before": after, "after": None, "op": "d"})
    decoder = create_decoder(registry.url, time_field="seen")
    (row,), failures, n_skipped = decode(decoder, insert, delete)
    assert row[2:6] == (("price", "v.0", "v.1"), [-12.34, 1, 2], None, 1700000000000)
    assert (failures, n_skipped) == ([], 1)

    rng = random.Random(3)
    corrupt = [insert + b"x", insert[:-3]]
    for index in rng.choices(range(5, len(insert)), k=500):
        corrupt.append(insert[:index] + rng.randbytes(rng.randrange(8)) + insert[index + 1 :])
    result = decode(decoder, *corrupt)
    assert result == decode_individually(decoder, corrupt, [None] * len(corrupt))
    assert [failure.message_index for failure in result[1][:2]] == [0, 1]


def test_avro_times_outside_the_datetime_range_and_in_nanoseconds(registry):
    until = {"type": "long", "logicalType": "timestamp-millis"}
    seen = {"type": "long", "logicalType": "timestamp-nanos"}
    schema = make_record_schema(until=["null", until], seen=seen, a="double")
    value = {"until": 9223372036825200000, "seen": 1700000000123456789, "a": 1.5}
    messages = [serialize_avro(registry, schema, value)] * 20
    for batch in messages[:1], messages:
        rows, failures, _ = decode(create_decoder(registry.url), *batch)
        assert ([row[2:4] for row in rows], failures) == ([(("a",), [1.5])] * len(batch), [])
    rows, _, _ = decode(create_decoder(registry.url, time_field="seen"), *messages)
    assert {row.time_ms for row in rows} == {1700000000123}


def test_avro_references(registry):
    registry.add(make_record_schema("Inner", x="double"))
    references = [{"name": "Inner", "subject": "inner", "version": 1}]
    message = (
        registry.add(make_record_schema(one="Inner"), references=references)
        + bytes(6)
        + b"\xf0\x3f"
    )
    assert decode(create_decoder(registry.url), message)[0][0][2:4] == (("one.x",), [1])


def test_json_schema(registry):
    price = {"type": "string", "title": "org.apache.kafka.connect.data.Decimal"}
    price["connect.parameters"] = {"scale": "2"}
    properties = {
        "price": {"oneOf": [{"type": "null"}, price]},
        "note": {"type": ["null", "string"]},
    }
    framing = registry.add({"type": "object", "properties": properties}, schemaType="JSON")
    rows, _, _ = decode(
        create_decoder(registry.url), framing + b'{"price":"BNI=","note":null,"a":1}'
    )
    assert rows[0][2:4] == (("price", "a"), [12.34, 1])


def test_unsupported_schema_gives_dead_letter_with_cause(registry):
    causes = {
        registry.add(
            "syntax = proto3;", schemaType="THRIFT"
        ): "only Avro, JSON Schema and Protobuf",
        registry.add(make_record_schema(next=["null", "Reading"])) + b"\2" * 10**6: "recursive",
        registry.add({"type": "array", "items": "null"}) + b"\xfe" * 8 + b"\1": "no bound",
        b"[1, 2, 3]": "looks like --format json",
        encode_prefix(2**31): "does not start with a schema id",
    }
    _, failures, _ = decode(create_decoder(registry.url), *causes)
    for failure, words in zip(failures, causes.values(), strict=True):
        assert words in failure.cause


@pytest.mark.parametrize("outage", [503, 404, 200, "silent"])
def test_outage_is_retried_with_delay(registry, clock, outage, monkeypatch):
    monkeypatch.setattr(registry_module, "TIMEOUT_SECONDS", 0.1 if outage == "silent" else 30)
    message = registry.add(make_record_schema(a="int")) + b"\2"
    decoder, registry.outage = create_decoder(registry.url), outage
    for _ in range(2):
        for _ in range(20):
            with pytest.raises(DecoderUnavailableError, match=registry.url):
                decode(decoder, message)
        clock.sleep(100)
    assert len(registry.requests) <= 2
    registry.outage = 0
    registry_module._get_client(RegistrySettings(registry.url))._rest_client.session.timeout = 30
    assert decode(decoder, message)[0][0].values == [1]
    registry.outage = outage  # a known schema needs no registry
    assert decode(decoder, message)[0][0].values == [1]


def test_schema_registered_within_grace_period_is_used(registry, clock):
    decoder = create_decoder(registry.url)
    with pytest.raises(DecoderUnavailableError, match="no schema 1 yet"):
        decode(decoder, encode_prefix(1) + b"\2")
    clock.sleep(5)
    registry.add(make_record_schema(a="int"))
    assert decode(decoder, encode_prefix(1) + b"\2")[0][0].values == [1]


def test_unknown_ids_become_dead_letters_after_a_bounded_wait(registry, clock):
    values = [
        registry.add(make_record_schema(a="int")) + b"\2",
        *map(encode_prefix, range(2, 42)),
    ] * 2
    decoder, start = create_decoder(registry.url), clock.now
    for _ in range(15):
        try:
            rows, failures, _ = decode(decoder, *values)
            break
        except DecoderUnavailableError:
            clock.sleep(1)
    assert 10 <= clock.now - start < 15
    assert (len(rows), len(failures), failures[0].kind) == (2, 80, "unknown-schema")
    n_requests = len(registry.requests)
    decode(decoder, *values)
    assert len(registry.requests) == n_requests <= 52

    registry.add(make_record_schema(a="int"))  # the cached 404 expires
    clock.sleep(100)
    assert decode(decoder, encode_prefix(2) + b"\2")[0][0].values == [1]


def test_basic_auth_works_and_is_not_logged(registry, caplog):
    caplog.set_level(logging.DEBUG)
    message = registry.add(make_record_schema(a="int")) + b"\2"
    registry.login = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    by_flag = create_decoder(registry.url, {"schema_registry_auth": f"me:{PASSWORD}"})
    by_url = create_decoder(registry.url.replace("//", f"//me:{PASSWORD}@"))
    assert decode(by_flag, message)[0] == decode(by_url, message)[0] != []
    wrong = registry.url.replace("//", f"//you:{PASSWORD}@")
    with pytest.raises(DecoderUnavailableError, match="401: check --schema-registry-auth") as error:
        decode(create_decoder(wrong), message)
    assert "s3cr3t" not in f"{caplog.text}{error.value}{RegistrySettings(wrong)}"


def test_mutual_tls(registry, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("me.test").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "me.pem"
    )
    tls_settings = {"schema_registry_ca": str(tmp_path / "ca.pem")}
    tls_settings["schema_registry_certificate"] = str(tmp_path / "me.pem")
    message = registry.add(make_record_schema(a="int")) + b"\2"
    with serve_http(registry, tls) as url:
        with pytest.raises(DecoderUnavailableError, match="certificate not trusted"):
            decode(create_decoder(url), message)
        assert decode(create_decoder(url, tls_settings), message)[0][0].values == [1]
