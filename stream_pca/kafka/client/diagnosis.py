"""Diagnoses connection failures, all of which aiokafka reports as "unable to bootstrap"."""

import asyncio
import socket
import ssl
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, collect_hosts
from aiokafka.protocol.metadata import MetadataRequest

from stream_pca.errors import UnavailableError

TIMEOUT_SECONDS = 8.0

Address = tuple[str, int]

_DENIED_RESOURCES = {
    errors.TopicAuthorizationFailedError: "a topic",
    errors.GroupAuthorizationFailedError: "the consumer group",
    errors.TransactionalIdAuthorizationFailed: "a transactional id",
    errors.ClusterAuthorizationFailedError: "an operation on the cluster",
}


def describe_kafka_error(error: BaseException) -> str | None:
    """Return the cause and remedy of a permanent rejection, or None for any other error."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(describe_kafka_error, error.exceptions)), None)
    if resource := _DENIED_RESOURCES.get(type(error)):
        names = error.args[0] if error.args else ""
        detail = ", ".join(sorted(names)) if isinstance(names, set) else str(names)
        return (
            f"the cluster denied access to {resource}{f' ({detail})' if detail else ''}:"
            " grant the ACLs that docs/security.md lists"
        )
    if isinstance(error, errors.InvalidSessionTimeoutError):
        return "the cluster rejects this --session-timeout: by default it allows 6 to 1800 s"
    if isinstance(error, errors.IncompatibleBrokerVersion):
        return f"the broker lacks a required API ({error}): see docs/operations.md"
    return describe_kafka_error(error.__cause__) if error.__cause__ else None


async def check_cluster(options: Mapping[str, Any]) -> None:
    """Authenticate at a bootstrap server and at an advertised broker, or raise UnavailableError."""
    servers = sorted((host, port) for host, port, _ in collect_hosts(options["bootstrap_servers"]))
    responder, advertised = await _probe_brokers(servers, options)
    if responder not in advertised:
        try:
            await _probe_brokers(advertised, options)
        except UnavailableError as error:
            raise UnavailableError(
                f"{_format_address(responder)} answers, but sends clients to another address (its"
                f" advertised.listeners), and {error}"
            ) from None


async def _probe_brokers(
    addresses: Iterable[Address], options: Mapping[str, Any]
) -> tuple[Address, list[Address]]:
    attempts = [asyncio.ensure_future(_probe_broker(address, options)) for address in addresses]
    messages = []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except UnavailableError as error:
                messages.append(str(error))
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    # A rejection is more informative than an unreachable broker.
    raise UnavailableError(min(messages, key=lambda message: message.startswith("cannot reach")))


async def _probe_broker(
    address: Address, options: Mapping[str, Any]
) -> tuple[Address, list[Address]]:
    """Return `address` and the advertised addresses of all brokers."""
    security = {key: options[key] for key in options if key.startswith(("security", "ssl", "sasl"))}
    connection = AIOKafkaConnection(*address, **security)
    is_authenticated = False
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await connection.connect()
            is_authenticated = True
            metadata = await connection.send(MetadataRequest([]))
        if not metadata.brokers:  # the response was not in Kafka's protocol
            raise errors.KafkaConnectionError
        return address, [(host, port) for _, host, port, *_ in metadata.brokers]
    except (OSError, errors.KafkaError) as error:
        if is_authenticated and options.get("sasl_mechanism") == "OAUTHBEARER":
            # aiokafka treats the broker's rejection of a token as a successful login.
            message = (
                f"{_format_address(address)} refused the OAuth token: check its audience and scope"
            )
        else:
            message = _describe_connection_error(error, _format_address(address), options)
        raise UnavailableError(message) from None
    finally:
        connection.close()


def _format_address(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _describe_connection_error(error: Exception, broker: str, options: Mapping[str, Any]) -> str:
    from stream_pca.kafka.client.oauth import TokenError

    protocol, mechanism = options["security_protocol"], options.get("sasl_mechanism")
    tls_error = error if isinstance(error, ssl.SSLError) else error.__cause__
    match error:
        case TokenError():
            return str(error)
        case errors.SaslAuthenticationFailed():
            keys = "sasl.username and sasl.password"
            keys = "the sasl.oauthbearer properties" if mechanism == "OAUTHBEARER" else keys
            return f"{broker} refused the {mechanism} login: check {keys}"
        case errors.UnsupportedSaslMechanismError():
            return f"{broker} does not offer {mechanism}: check sasl.mechanism"
        case errors.IllegalSaslStateError():
            return f"{broker} does not use SASL on that port: check security.protocol"
        case ssl.SSLCertVerificationError() if "mismatch" in error.verify_message:
            return f"the certificate of {broker} is for another host: use a name that it lists"
        case ssl.SSLCertVerificationError():
            return (
                f"the certificate of {broker} cannot be verified ({error.verify_message}):"
                " set ssl.ca.location to the CA that signed it"
            )
        case _ if isinstance(tls_error, ssl.SSLError) and "ALERT" in str(tls_error.reason):
            return (
                f"{broker} refused the TLS connection ({tls_error.reason}): if it requires a client"
                " certificate, check ssl.certificate.location and ssl.key.location"
            )
        case TimeoutError():
            return (
                f"cannot reach Kafka at {broker} (no answer in {TIMEOUT_SECONDS:g} s):"
                f" check the address, and that it speaks {protocol}"
            )
        case errors.KafkaError() | ssl.SSLError() | ConnectionResetError():
            certificate_hint = ", and any client certificate" if "SSL" in protocol else ""
            return (
                f"{broker} closed the connection: check that it is a Kafka port, that"
                f" security.protocol={protocol} is right for it{certificate_hint}"
            )
    reason = "unknown host" if isinstance(error, socket.gaierror) else "nothing answers there"
    return (
        f"cannot reach Kafka at {broker} ({reason}): check --bootstrap-server,"
        " or start a local broker with `stream-pca broker`"
    )
