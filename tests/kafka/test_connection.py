"""Addresses and client properties: their sources, validation and error messages."""

import asyncio
import socket

import click
import pytest
from click.testing import CliRunner

from stream_pca.cli.main import main
from stream_pca.cli.options import connection as connection_flags
from stream_pca.errors import StreamPCAError
from stream_pca.kafka.client import diagnosis
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.properties import SUPPORTED_PROPERTIES
from tests.kafka_client import create_topic, read_all
from tests.project import read_doc

SECRET = "s3cr3t"
LOGIN = {
    "security.protocol": "SASL_SSL",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "me",
    "sasl.password": SECRET,
}


def parse_arguments(*args, env=None):
    """Return the values that a command with the Kafka flags receives."""
    parsed_values = {}
    command = click.command()(
        connection_flags.add_kafka_flags(lambda **values: parsed_values.update(values))
    )
    CliRunner().invoke(command, list(map(str, args)), env=env, catch_exceptions=False)
    return parsed_values


def parse_client_options(*args):
    return connection_flags.build_connection(parse_arguments(*args)).client_options()


def test_sources_merge_key_by_key(tmp_path, monkeypatch):
    toml = tmp_path / "pca.toml"
    toml.write_text(
        'bootstrap-server = "toml:1"\n[kafka]\nsecurity.protocol = "sasl_ssl"\n'
        '"sasl.mechanisms" = "plain"\nsasl.username = "toml"\nsasl.password = "toml"\n'
        'client.id = "toml"\nmetadata.max.age.ms = 5000\n'
    )
    file = tmp_path / "client.properties"
    file.write_text("sasl.username=file\nsasl.password=file\nclient.id=file\n")
    monkeypatch.setenv("STREAM_PCA_X_SASL_PASSWORD", "a b,c=d\n")  # as `echo` leaves it
    monkeypatch.setenv("STREAM_PCA_X_CLIENT_ID", "variable")

    options = parse_client_options(
        "-X", "client.id=flag", "--command-config", file, "--config", toml
    )

    assert options.pop("ssl_context").check_hostname
    assert options == {
        "bootstrap_servers": "toml:1",
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "PLAIN",
        "metadata_max_age_ms": 5000,
        "sasl_plain_username": "file",
        "sasl_plain_password": "a b,c=d",
        "client_id": "flag",
    }


def test_properties_file_with_bom_and_crlf(tmp_path, caplog):
    lines = [
        "# Required connection configs",
        "bootstrap.servers=SASL_SSL://broker.example:9092",
        "",
        "security.protocol = SASL_SSL",
        "sasl.mechanisms=PLAIN",
        "sasl.username=KEY",
        "sasl.password=ab#c+/==\\",
        "session.timeout.ms=45000",
    ]
    (file := tmp_path / "client.properties").write_bytes("\r\n".join(lines).encode("utf-8-sig"))

    options = parse_client_options("--command-config", file)

    assert options["bootstrap_servers"] == "broker.example:9092"
    assert options["sasl_plain_password"] == "ab#c+/==\\"
    assert "session.timeout.ms is ignored" in caplog.text
    assert (
        parse_client_options("--command-config", file, "-b", "b")["bootstrap_servers"] == "b:9092"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"sasl.jaas.config=Module required \\\n password='{SECRET}';", "is for Java clients"),
        (f"client.id=a\n{SECRET}", "line 2 of .* write key=value"),
        (f"{SECRET}==", "a key with no dot"),
        ("client.id=caf\udce9", "not UTF-8"),
    ],
)
def test_invalid_file_error_does_not_quote_values(tmp_path, text, expected):
    (file := tmp_path / "client.properties").write_text(text, errors="surrogateescape")
    with pytest.raises(StreamPCAError, match=expected) as raised:
        parse_client_options("--command-config", file)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"sasl.password": SECRET}, "no effect over PLAINTEXT: set security.protocol"),
        (LOGIN | {"security.protocol": "SSL"}, "no effect over SSL"),
        ({"ssl.ca.location": "ca.pem"}, "no effect over PLAINTEXT"),
        (LOGIN | {"security.protocol": "SASL_PLAINTEXT", "ssl.ca.pem": ""}, "no effect over"),
        (LOGIN | {"security.protocol": SECRET}, "must be PLAINTEXT or SSL or"),
        (LOGIN | {"sasl.mechanism": "GSSAPI"}, "must be PLAIN or SCRAM"),
        (LOGIN | {"sasl.password": ""}, "PLAIN needs sasl.password"),
        (LOGIN | {"sasl.mechanism": "OAUTHBEARER"}, "needs sasl.oauthbearer.token.endpoint.url"),
        ({"security.protocol": "SASL_SSL"}, "needs sasl.mechanism"),
        ({"sasl.pasword": SECRET}, "did you mean sasl.password"),
        ({"fetch.min.bytes": "1"}, "fetch.min.bytes is not a Kafka property that stream-pca takes"),
        ({"ssl.truststore.password": SECRET}, "for Java clients.*ssl.ca.location"),
        ({"ssl.keystore.location": "a.jks"}, "openssl pkcs12"),
        ({"enable.ssl.certificate.verification": "false"}, "always verified"),
        (LOGIN | {"ssl.ca.location": "absent.pem"}, "cannot read ssl.ca.location absent.pem"),
        (LOGIN | {"ssl.ca.location": __file__}, "holds no PEM certificate"),
        (LOGIN | {"ssl.key.location": __file__}, "needs ssl.certificate.location"),
        (LOGIN | {"ssl.certificate.location": f"-----BEGIN {SECRET}"}, "holds PEM text"),
        ({"metadata.max.age.ms": "soon"}, "whole number"),
    ],
)
def test_invalid_properties_are_rejected(properties, expected):
    with pytest.raises(StreamPCAError, match=expected) as raised:
        Connection.parse("broker:9092", properties)
    assert SECRET not in str(raised.value)


def test_parse_bootstrap_servers():
    parsed = Connection.parse("a, PLAINTEXT://b.example:1,[::1]:2,")
    assert parsed.bootstrap_servers == "a:9092,b.example:1,[::1]:2"
    for bad in ("", "a:b", "a:70000", "a..b", "http://a:1", f"me:{SECRET}@a:1", "SSL://a:1"):
        with pytest.raises(StreamPCAError) as raised:
            Connection.parse(bad)
        assert SECRET not in str(raised.value)


def test_pipeline_name_validation():
    assert connection_flags.get_pipeline_name(parse_arguments("-t", "sensors")) == "sensors.pca"
    assert connection_flags.get_pipeline_name(parse_arguments(env={"STREAM_PCA_NAME": "n"})) == "n"
    for args in ((), ("-t", "a b"), ("--name", ".."), ("--name", "é"), ("-t", "x" * 240)):
        with pytest.raises(StreamPCAError):
            connection_flags.get_pipeline_name(parse_arguments(*args))


def test_topic_config_from_flags_and_toml(tmp_path):
    @click.command()
    @connection_flags.add_kafka_flags
    @connection_flags.add_topic_config_flag
    def command(topic_config, **_):
        return topic_config

    def parse(*arguments):
        return command.main(list(map(str, arguments)), standalone_mode=False)

    (toml := tmp_path / "pca.toml").write_text("[topic-config]\nreplication.factor = 3\n")
    assert parse() == {}
    assert parse("--config", toml) == {"replication.factor": "3"}
    assert parse("--topic-config", "retention.ms=-1") == {"retention.ms": "-1"}
    for invalid in ("retention.ms=7d", "replication.factor=70000", "segment.bytes"):
        with pytest.raises(StreamPCAError, match="--topic-config"):
            parse("--topic-config", invalid)


def iter_commands(group, ctx):
    for name in group.list_commands(ctx):
        command = group.get_command(ctx, name)
        yield from iter_commands(command, ctx) if isinstance(command, click.Group) else [command]


def test_every_kafka_command_has_the_connection_flags():
    flags = {"-b", "-t", "--name", "-X", "--command-config", "--config"}
    without = {
        command.name
        for command in iter_commands(main, click.Context(main))
        if not flags <= {flag for param in command.params for flag in param.opts}
    }
    assert without <= {"broker", "demo", "fit"}


def test_the_docs_list_every_property():
    assert [key for key in SUPPORTED_PROPERTIES if f"`{key}`" not in read_doc("security.md")] == []


async def open_consumer(address):
    async with Connection.parse(address).consumer() as consumer:
        return consumer


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_closed_port_is_reported(closed_port):
    with pytest.raises(StreamPCAError, match=f"cannot reach Kafka at 127.0.0.1:{closed_port} "):
        asyncio.run(open_consumer(f"127.0.0.1:{closed_port}"))


def test_unresponsive_server_is_reported(monkeypatch):
    monkeypatch.setattr(diagnosis, "TIMEOUT_SECONDS", 0.2)
    with (
        socket.create_server(("127.0.0.1", 0)) as unresponsive_server,
        pytest.raises(StreamPCAError, match="no answer"),
    ):
        asyncio.run(open_consumer(f"127.0.0.1:{unresponsive_server.getsockname()[1]}"))


def test_one_live_server_is_enough_and_compression_is_applied(bootstrap, topic, closed_port):
    create_topic(bootstrap, topic, max_message_bytes=2000)
    connection = Connection.parse(
        f"127.0.0.1:{closed_port},{bootstrap}", {"compression.codec": "zstd"}
    )
    value = b"0" * 100_000  # fits only when compressed

    async def send():
        async with connection.producer() as producer:
            await producer.send_and_wait(topic, value)

    asyncio.run(send())
    assert [message.value() for message in read_all(bootstrap, topic)] == [value]


def test_consumer_can_stop_immediately_after_start(bootstrap):
    assert asyncio.run(open_consumer(bootstrap)).assignment() == set()
