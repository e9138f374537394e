"""The flags of every command that connects to Kafka."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

import click

from stream_pca.cli.options.flags import config_file, configurable_option
from stream_pca.errors import InvalidOptionsError
from stream_pca.kafka.client.properties import parse_properties_file, parse_property
from stream_pca.kafka.pipeline.names import TopicNames

if TYPE_CHECKING:
    from stream_pca.kafka.client.cluster import Cluster
    from stream_pca.kafka.client.connection import Connection

DEFAULT_SERVER = "localhost:9092"
_VARIABLE_PREFIX = "STREAM_PCA_X_"
_TOPIC_CONFIG_MAXIMA = {
    "replication.factor": 2**15 - 1,
    "retention.ms": 2**63 - 1,
    "retention.bytes": 2**63 - 1,
}
_MAX_TOPIC_LENGTH = 249
_MAX_PIPELINE_LENGTH = 230  # leaves room for the suffixes of its topics


def _flatten_toml_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield `key=value` texts. TOML parses `sasl.username = "a"` as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_toml_table(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"


@dataclass(frozen=True, repr=False)
class _Properties:
    """The properties of the TOML file and of -X. Click would keep only one source."""

    from_config: dict[str, str]
    from_flags: dict[str, str]


def _parse_config_entries(ctx: click.Context, name: str) -> dict[str, str]:
    """Parse the TOML value of the option `name`: a table, or a list of `key=value` texts."""
    properties: dict[str, str] = {}
    for entry in (ctx.default_map or {}).get(name, ()):
        texts = _flatten_toml_table(entry) if isinstance(entry, dict) else [str(entry)]
        source = f"an entry of [{name}] in --config"
        properties.update(parse_property(text, source) for text in texts)
    return properties


def _collect_properties(ctx: click.Context, _param: click.Parameter, pairs: Any) -> _Properties:
    from_config = _parse_config_entries(ctx, "kafka")
    if ctx.get_parameter_source("kafka") is click.core.ParameterSource.DEFAULT_MAP:
        pairs = ()
    return _Properties(from_config, dict(parse_property(pair, "a value of -X") for pair in pairs))


def get_client_properties(values: Mapping[str, Any]) -> dict[str, str]:
    """Merge the sources key by key, so that a password can be stored separately."""
    properties: dict[str, str] = dict(values["kafka"].from_config)
    if path := values["command_config"]:
        try:
            properties.update(
                parse_properties_file(path.read_text(encoding="utf-8-sig"), str(path))
            )
        except UnicodeDecodeError:
            raise InvalidOptionsError(
                f"{path} is not UTF-8 text: save it as key=value lines"
            ) from None
    for name, value in os.environ.items():
        if name.startswith(_VARIABLE_PREFIX):
            key = name.removeprefix(_VARIABLE_PREFIX).replace("_", ".")
            properties.update([parse_property(f"{key}={value}", name)])
    properties.update(values["kafka"].from_flags)
    return properties


_FLAGS = (
    configurable_option(
        "-b",
        "--bootstrap-server",
        metavar="HOST:PORT",
        help=f"Comma-separated Kafka brokers.  [default: {DEFAULT_SERVER}]",
    ),
    configurable_option("-t", "--topic", metavar="TOPIC", help="The input topic."),
    configurable_option("--name", metavar="NAME", help="The pipeline.  [default: TOPIC.pca]"),
    configurable_option(
        "-X",
        "--kafka",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_collect_properties,
        help="A client property under librdkafka's name, such as security.protocol=SSL."
        f" {_VARIABLE_PREFIX}SASL_PASSWORD and the like set them too.",
    ),
    configurable_option(
        "--command-config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A file of such properties, one on each line.",
    ),
    config_file,
)


def add_kafka_flags[F: Callable[..., Any]](command: F) -> F:
    """Add -b, -t, --name, -X, --command-config and --config to a command that takes **values."""
    for decorate in reversed(_FLAGS):
        command = decorate(command)
    return command


def build_connection(values: Mapping[str, Any]) -> Connection:
    from stream_pca.kafka.client.connection import Connection

    properties = get_client_properties(values)
    servers = values["bootstrap_server"] or properties.get("bootstrap.servers", DEFAULT_SERVER)
    return Connection.parse(servers, properties)


def _validate_name(name: str, flag: str, max_length: int) -> str:
    if not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{max_length}}}", name) or name in (".", ".."):
        raise InvalidOptionsError(
            f"{name[:300]!r} is not a valid Kafka name: give {flag} at most {max_length}"
            " ASCII letters, digits, '.', '_' and '-'"
        )
    return name


def require_topic(values: Mapping[str, Any]) -> str:
    if values["topic"] is None:
        raise InvalidOptionsError("no topic was given: name it with -t TOPIC")
    return _validate_name(values["topic"], "--topic", _MAX_TOPIC_LENGTH)


def get_pipeline_name(values: Mapping[str, Any]) -> str:
    if values["name"] is None and values["topic"] is None:
        raise InvalidOptionsError(
            "no pipeline was named: give its input with -t TOPIC, or its --name"
        )
    name = f"{require_topic(values)}.pca" if values["name"] is None else values["name"]
    return _validate_name(name, "--name", _MAX_PIPELINE_LENGTH)


def _parse_topic_config(ctx: click.Context, _param: click.Parameter, pairs: Any) -> dict[str, str]:
    if ctx.get_parameter_source("topic_config") is click.core.ParameterSource.DEFAULT_MAP:
        config = _parse_config_entries(ctx, "topic_config")
    else:
        config = dict(parse_property(pair, "a value of --topic-config") for pair in pairs)
    # The broker validates the other keys.
    for key, maximum in _TOPIC_CONFIG_MAXIMA.items():
        value = config.get(key, "-1")
        if not re.fullmatch(r"-1|[0-9]{1,19}", value) or int(value) > maximum:
            raise InvalidOptionsError(
                f"--topic-config {key} must be an integer from -1 to {maximum}, got {value!r}"
            )
    return config


add_topic_config_flag = configurable_option(
    "--topic-config",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_topic_config,
    help="A setting for the topics that this command creates, such as replication.factor=3.",
)


def run_on_pipeline[T, **P](
    values: Mapping[str, Any],
    operation: Callable[Concatenate[Cluster, TopicNames, P], Awaitable[T]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Run `operation` on the cluster and the pipeline that the flags in `values` select."""
    import asyncio

    from stream_pca.kafka.client.cluster import Cluster

    names = TopicNames(get_pipeline_name(values))

    async def run() -> T:
        async with Cluster.open(build_connection(values)) as cluster:
            return await operation(cluster, names, *args, **kwargs)

    return asyncio.run(run())
