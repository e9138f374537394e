"""A cluster's address and credentials, from which every Kafka client is configured."""

import re
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.adapters.connections import configure_client
from stream_pca.kafka.adapters.consumers import stop_consumer
from stream_pca.kafka.adapters.producers import close_producer
from stream_pca.kafka.client.diagnosis import check_cluster, describe_kafka_error
from stream_pca.kafka.client.properties import validate_properties
from stream_pca.kafka.client.security import build_security_options

__all__ = ["Connection", "describe_kafka_error"]

# librdkafka also accepts PROTOCOL://HOST:PORT, the form that some vendors' consoles print.
_SERVER = re.compile(
    r"(?:(?P<protocol>(?:SASL_)?(?:SSL|PLAINTEXT))://)?"
    r"(?P<host>\[[0-9a-f:.]+\]|(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)(?::(?P<port>[0-9]{1,5}))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Connection:
    """Creates started clients. The repr contains only the address, never a credential."""

    bootstrap_servers: str
    _client: Mapping[str, Any] = field(
        default_factory=lambda: build_security_options({}), repr=False, compare=False
    )
    _producer: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _is_verified: threading.Event = field(
        default_factory=threading.Event, repr=False, compare=False
    )

    @classmethod
    def parse(cls, bootstrap_servers: str, properties: Mapping[str, str] = {}) -> Connection:
        """Validate the address and the client properties, which have librdkafka's names."""
        properties = validate_properties(properties)
        client = build_security_options(properties)
        if "client.id" in properties:
            client["client_id"] = properties["client.id"]
        for key in properties.keys() & {"connections.max.idle.ms", "metadata.max.age.ms"}:
            if not re.fullmatch(r"[1-9][0-9]{0,11}", properties[key]):
                raise InvalidOptionsError(f"{key} must be a positive whole number of milliseconds")
            client[key.replace(".", "_")] = int(properties[key])
        producer = {}
        if codec := properties.get("compression.type"):
            producer["compression_type"] = None if codec == "none" else codec
        return cls(_parse_servers(bootstrap_servers, client["security_protocol"]), client, producer)

    def client_options(self) -> dict[str, Any]:
        """Return the keyword arguments for any aiokafka client."""
        return {"bootstrap_servers": self.bootstrap_servers, **self._client}

    def producer_options(self) -> dict[str, Any]:
        return {**self.client_options(), **self._producer}

    async def start(self, client: Any) -> None:
        """Start an aiokafka client, or close it and raise UnavailableError with the cause."""
        configure_client(client)
        try:
            if not self._is_verified.is_set():
                await self._verify_cluster()
            await client.start()
        except BaseException as error:
            await _close_client(client)
            if isinstance(error, KafkaConnectionError):
                try:
                    await self._verify_cluster()
                except UnavailableError as diagnosis:
                    raise diagnosis from error
            if isinstance(error, KafkaError):
                message = f"Kafka at {self.bootstrap_servers} failed ({error}): try again"
                raise UnavailableError(describe_kafka_error(error) or message) from error
            raise

    def admin(self) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
        return self._run_client(AIOKafkaAdminClient, self.client_options())

    def consumer(self, **overrides: Any) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
        """Return a context with a read_committed consumer that joins no group."""
        options = {"isolation_level": "read_committed", "enable_auto_commit": False}
        return self._run_client(AIOKafkaConsumer, self.client_options() | options | overrides)

    def producer(self, **overrides: Any) -> AbstractAsyncContextManager[AIOKafkaProducer]:
        """Return a context with an idempotent producer. Closing it does not flush."""
        options = self.producer_options() | {"enable_idempotence": True}
        return self._run_client(AIOKafkaProducer, options | overrides)

    async def _verify_cluster(self) -> None:
        await check_cluster(self.client_options())
        self._is_verified.set()

    @asynccontextmanager
    async def _run_client(
        self, client_class: Callable[..., Any], options: Mapping[str, Any]
    ) -> AsyncIterator[Any]:
        client = client_class(**options)
        await self.start(client)
        try:
            yield client
        except KafkaError as error:
            if message := describe_kafka_error(error):
                raise UnavailableError(message) from error
            raise
        finally:
            await _close_client(client)


async def _close_client(client: Any) -> None:
    if isinstance(client, AIOKafkaConsumer):
        await stop_consumer(client)
    elif isinstance(client, AIOKafkaProducer):
        await close_producer(client)
    else:
        await client.close()


def _parse_servers(text: str, protocol: str) -> str:
    servers = []
    for server in re.split(r"[,\s]+", text.strip(", ")):
        match = _SERVER.fullmatch(server)
        if match is None or not 0 < int(match["port"] or 9092) < 65536:
            # The value is not quoted, because a URL may contain a password.
            raise InvalidOptionsError(
                "--bootstrap-server must be HOST:PORT, or a comma-separated list of them"
            )
        if (url_protocol := (match["protocol"] or protocol).upper()) != protocol:
            raise InvalidOptionsError(
                f"--bootstrap-server uses {url_protocol}: set security.protocol={url_protocol}"
            )
        servers.append(f"{match['host']}:{match['port'] or 9092}")
    return ",".join(servers)
