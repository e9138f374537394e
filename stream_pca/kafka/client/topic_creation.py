"""Creates topics within a cluster's topic policy and replication settings."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import ApiVersionRequest
from aiokafka.protocol.produce import ProduceRequest

from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.adapters.protocol import CreateTopicsRequest
from stream_pca.kafka.client.cluster import BROKER_TIMEOUT_MS, Cluster
from stream_pca.kafka.client.requests import Topic

logger = logging.getLogger(__name__)

REPLICATION_FACTOR = "replication.factor"  # accepted beside the keys of a topic's config
_MIN_ISR = "min.insync.replicas"
_BROKER_DEFAULT = -1
# Kafka 3.7 added this Produce version, and began to cap min.insync.replicas at the replica count.
_CAPPED_ISR_PRODUCE_VERSION = 10
_REJECTED_CONFIG = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)
_SUCCESS = (errors.NoError.errno, errors.TopicAlreadyExistsError.errno)


class TopicSpec(NamedTuple):
    """A topic to create. Entries of `tuning` that the cluster rejects are omitted."""

    n_partitions: int
    config: Mapping[str, str]
    tuning: Mapping[str, str] = {}


class _CreationResult(NamedTuple):
    error_code: int
    error_message: str | None
    replication_factor: int = _BROKER_DEFAULT  # unknown before CreateTopics version 5
    config: Mapping[str, str] = {}


async def create_topics(cluster: Cluster, specs: Mapping[str, TopicSpec]) -> dict[str, Topic]:
    """Create the topics, unless they exist, and return their metadata."""
    # All are validated first, so that a rejected option leaves no topic behind.
    accepted = {name: await _negotiate_spec(cluster, name, spec) for name, spec in specs.items()}
    for name, result in (await _send_request(cluster, accepted, validate_only=False)).items():
        _check_result(name, result)
    logger.info("created %s", ", ".join(specs))
    if omitted := {key for n in specs for key in specs[n].tuning.keys() - accepted[n].config}:
        logger.info("the cluster rejects %s; using its defaults", ", ".join(sorted(omitted)))

    async def fetch_metadata() -> dict[str, Topic]:
        topics = await cluster.router.fetch_metadata(specs)
        if missing := specs.keys() - topics.keys():
            raise errors.UnknownTopicOrPartitionError(*missing)
        return topics

    return await cluster.router.retry(fetch_metadata)


async def check_replication(
    cluster: Cluster, name: str, replication_factor: int, config: Mapping[str, str]
) -> None:
    """Reject a topic on which writes with acks=all can never meet min.insync.replicas."""
    if not 0 < replication_factor < int(config.get(_MIN_ISR, 1)):
        return
    response = await cluster.router.retry(lambda: cluster.router.send(ApiVersionRequest()))
    max_versions = {api_key: maximum for api_key, _, maximum in response.api_versions}
    if max_versions[ProduceRequest.API_KEY] < _CAPPED_ISR_PRODUCE_VERSION:
        raise UnavailableError(
            f"the topic {name} would reject every write, because {_MIN_ISR}={config[_MIN_ISR]} "
            f"exceeds its replication factor of {replication_factor}: add replicas, "
            f"or lower {_MIN_ISR} on the brokers"
        )


async def _negotiate_spec(cluster: Cluster, name: str, spec: TopicSpec) -> TopicSpec:
    """Return `spec` with the accepted tuning and its replication factor in `config`."""

    async def validate(config: Mapping[str, str]) -> _CreationResult:
        specs = {name: TopicSpec(spec.n_partitions, config)}
        return (await _send_request(cluster, specs, validate_only=True))[name]

    config = {**spec.tuning, **spec.config}
    result = await validate(config)
    if result.error_code in _REJECTED_CONFIG:
        config = dict(spec.config)
        result = await validate(config)
        _check_result(name, result)
        for key, value in spec.tuning.items():
            if (await validate({key: value, **config})).error_code in _SUCCESS:
                config.setdefault(key, value)
    _check_result(name, result)

    replication_factor, min_isr = result.replication_factor, int(result.config.get(_MIN_ISR, 1))
    if 0 < replication_factor < min_isr and REPLICATION_FACTOR not in config:
        # One replica more than min.insync.replicas keeps the topic writable when a broker fails.
        replication_factor = min(min_isr + 1, len(cluster.router.broker_ids))
        config[REPLICATION_FACTOR] = str(replication_factor)
    await check_replication(cluster, name, replication_factor, result.config)
    return TopicSpec(spec.n_partitions, config)


async def _send_request(
    cluster: Cluster, specs: Mapping[str, TopicSpec], *, validate_only: bool
) -> dict[str, _CreationResult]:
    topics = []
    for name, spec in specs.items():
        config = dict(spec.config)
        replication_factor = int(config.pop(REPLICATION_FACTOR, _BROKER_DEFAULT))
        topics.append((name, spec.n_partitions, replication_factor, (), list(config.items())))
    request = CreateTopicsRequest(topics, BROKER_TIMEOUT_MS, validate_only)

    async def send() -> dict[str, _CreationResult]:
        results = {}
        response = await cluster.router.send_to_controller(request)
        for name, error_code, message, *details in response.topic_errors:
            if (error := errors.for_code(error_code)).retriable:
                raise error(name)
            _, replication_factor, entries = details or (None, _BROKER_DEFAULT, None)
            config = {key: value for key, value, *_ in entries or ()}
            results[name] = _CreationResult(error_code, message, replication_factor, config)
        return results

    return await cluster.router.retry(send)


def _check_result(name: str, result: _CreationResult) -> None:
    if result.error_code in _SUCCESS:
        return
    reason = result.error_message or errors.for_code(result.error_code).__name__
    if result.error_code in (*_REJECTED_CONFIG, errors.InvalidReplicationFactorError.errno):
        raise InvalidOptionsError(
            f"cannot create the topic {name} ({reason}): set an accepted value with "
            "--topic-config KEY=VALUE, or create the topic as docs/security.md describes"
        )
    raise UnavailableError(
        f"cannot create the topic {name} ({reason}): grant the Create ACL, "
        "or create the topic as docs/security.md describes"
    )
