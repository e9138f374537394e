"""Every authentication method and its misconfigurations, on a real broker."""

import asyncio
import logging
import traceback
from pathlib import Path

import pytest

from stream_pca.errors import StreamPCAError
from stream_pca.kafka.client import diagnosis
from stream_pca.kafka.client.connection import Connection
from tests.kafka_client import create_topic, read_all
from tests.secured_cluster import PASSWORD, TRUSTED_USER

BAD_SECRET = "wr0ng-s3cr3t"


async def round_trip(connection, topic):
    """Use all three kinds of client."""
    async with connection.admin() as admin:
        assert topic in await admin.list_topics()
    async with connection.producer() as producer:
        await producer.send_and_wait(topic, b"through")
    async with connection.consumer(auto_offset_reset="earliest", fetch_max_wait_ms=10) as consumer:
        consumer.subscribe([topic])
        return (await consumer.getone()).value


def build_plaintext_login(mechanism):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.username": TRUSTED_USER,
        "sasl.password": PASSWORD,
    }


def build_inline_ca_properties(secured):
    return {"security.protocol": "SSL", "ssl.ca.pem": Path(secured.file("ca.pem")).read_text()}


AUTHENTICATION_METHODS = {
    "TLS": lambda c: ("TLS", c.tls()),
    "TLS with the CA as text": lambda c: ("TLS", build_inline_ca_properties(c)),
    "mutual TLS": lambda c: ("MUTUAL", c.mutual_tls()),
    "PLAIN": lambda c: ("LOGIN", c.login("PLAIN")),
    "SCRAM-SHA-256": lambda c: ("LOGIN", c.login("SCRAM-SHA-256")),
    "SCRAM-SHA-512": lambda c: ("LOGIN", c.login("SCRAM-SHA-512")),
    "SCRAM without TLS": lambda c: ("CLEAR", build_plaintext_login("SCRAM-SHA-256")),
    "OAUTHBEARER": lambda c: ("LOGIN", c.login("OAUTHBEARER")),
}


@pytest.mark.parametrize("method", AUTHENTICATION_METHODS)
def test_round_trip_with_each_authentication_method(secured, topic, method, caplog):
    caplog.set_level(logging.INFO)  # as with --verbose
    create_topic(secured.open_address, topic)
    listener, properties = AUTHENTICATION_METHODS[method](secured)
    connection = Connection.parse(secured.address(listener), properties)

    assert asyncio.run(round_trip(connection, topic)) == b"through"

    assert [message.value() for message in read_all(secured.open_address, topic)] == [b"through"]
    assert "s3cr3t" not in caplog.text + repr(connection)
    assert "eyJ" not in caplog.text  # how every JWT begins


def build_oauth_login(secured, key, value):
    return secured.login("OAUTHBEARER") | {key: value}


MISCONFIGURATIONS = {
    "refused the PLAIN login: check sasl.username and sasl.password": lambda c: (
        "LOGIN", c.login("PLAIN") | {"sasl.password": BAD_SECRET}
    ),
    "refused the SCRAM-SHA-512 login": lambda c: (
        "LOGIN", c.login() | {"sasl.password": BAD_SECRET}
    ),
    "refused the SCRAM-SHA-256 login": lambda c: ("LOGIN", c.login("SCRAM-SHA-256", "nobody")),
    "does not offer PLAIN": lambda c: ("CLEAR", build_plaintext_login("PLAIN")),
    "does not use SASL": lambda c: ("TLS", c.login()),
    "cannot be verified .*ssl.ca.location": lambda c: ("TLS", {"security.protocol": "SSL"}),
    "cannot be verified": lambda c: (
        "LOGIN", c.login() | {"ssl.ca.location": c.file("other-ca.pem")}
    ),
    "client certificate": lambda c: ("MUTUAL", c.tls()),
    "client certificate.*": lambda c: ("MUTUAL", c.mutual_tls("other-client")),
    "security.protocol=PLAINTEXT": lambda c: ("TLS", {}),
    "security.protocol=SSL": lambda c: ("LOGIN", c.tls()),
    "security.protocol=SASL_SSL": lambda c: ("CLEAR", c.login()),
    "encrypted key needs its ssl.key.password": lambda c: (
        "MUTUAL", c.mutual_tls() | {"ssl.key.password": BAD_SECRET}
    ),
    "matching pair": lambda c: (
        "MUTUAL", c.mutual_tls() | {"ssl.key.location": c.file("other-client.key")}
    ),
    "token endpoint answered HTTP 401": lambda c: (
        "LOGIN", build_oauth_login(c, "sasl.oauthbearer.client.secret", BAD_SECRET)
    ),
    "token endpoint has a certificate that cannot be verified": lambda c: (
        "LOGIN", build_oauth_login(c, "https.ca.location", c.file("other-ca.pem"))
    ),
    "refused the OAuth token": lambda c: (
        "LOGIN", build_oauth_login(c, "sasl.oauthbearer.scope", "billing")
    ),
}  # fmt: skip


async def connect(address, properties):
    async with Connection.parse(address, properties).admin() as admin:
        return await admin.list_topics()


@pytest.mark.parametrize("expected", MISCONFIGURATIONS)
def test_misconfiguration_error_is_one_line_without_secrets(secured, expected, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(diagnosis, "TIMEOUT_SECONDS", 60)
    listener, properties = MISCONFIGURATIONS[expected](secured)

    with pytest.raises(StreamPCAError, match=expected) as raised:
        asyncio.run(connect(secured.address(listener), properties))

    assert "\n" not in str(raised.value)
    assert "s3cr3t" not in caplog.text + "".join(traceback.format_exception(raised.value))


def test_host_names_are_verified_unless_that_is_turned_off(secured, caplog):
    by_name = f"localhost:{secured.ports['TLS']}"
    with pytest.raises(StreamPCAError, match="is for another host"):
        asyncio.run(connect(by_name, secured.tls()))

    unverified = secured.tls() | {"ssl.endpoint.identification.algorithm": "none"}
    asyncio.run(connect(by_name, unverified))
    assert "host names are not verified" in caplog.text
    with pytest.raises(StreamPCAError, match="cannot be verified"):
        asyncio.run(
            connect(by_name, unverified | {"ssl.ca.location": secured.file("other-ca.pem")})
        )


def test_clients_share_one_oauth_token(secured, topic):
    create_topic(secured.open_address, topic)
    connection = Connection.parse(secured.address("LOGIN"), secured.login("OAUTHBEARER"))
    before = secured.issuer.granted
    asyncio.run(round_trip(connection, topic))
    assert secured.issuer.granted == before + 1


def test_producer_survives_token_expiry_and_issuer_outage(secured, topic, monkeypatch, caplog):
    monkeypatch.setattr(secured.issuer, "lifetime", 2)
    monkeypatch.setattr(secured.issuer, "down", False)
    create_topic(secured.open_address, topic)
    connection = Connection.parse(secured.address("LOGIN"), secured.login("OAUTHBEARER"))
    sent = []

    async def send_until_renewed():
        async with connection.producer() as producer:
            expected_grant_count = secured.issuer.granted + 1
            secured.issuer.down = True
            while secured.issuer.granted < expected_grant_count:
                sent.append(b"%d" % len(sent))
                delivery = await producer.send(topic, sent[-1])
                while not delivery.done():
                    await asyncio.sleep(0.05)
                    secured.issuer.down = "Cannot renew the OAuth token" not in caplog.text
                await delivery
            sent.append(b"renewed")
            await producer.send_and_wait(topic, sent[-1])

    asyncio.run(send_until_renewed())
    assert [message.value() for message in read_all(secured.open_address, topic)] == sent


def test_authorization_error_names_the_topic(secured, topic):
    create_topic(secured.open_address, topic)
    connection = Connection.parse(secured.address("LOGIN"), secured.login(user="stranger"))

    async def send():
        async with connection.producer(enable_idempotence=False) as producer:
            await producer.send_and_wait(topic, b"denied")

    with pytest.raises(StreamPCAError, match=f"denied access to a topic \\({topic}\\).*ACLs"):
        asyncio.run(send())
