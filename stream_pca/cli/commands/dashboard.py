"""`stream-pca dashboard`."""

from typing import Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, build_connection, get_pipeline_name
from stream_pca.cli.options.flags import configurable_option, parse_address
from stream_pca.monitor.web.hosts import parse_hostname


def _parse_allowed_hosts(
    _ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    try:
        return tuple(map(parse_hostname, " ".join(values).replace(",", " ").split()))
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


allowed_host_flag = configurable_option(
    "--allowed-host",
    "allowed_hosts",
    multiple=True,
    callback=_parse_allowed_hosts,
    metavar="NAME",
    help="A name to accept in the Host header, besides localhost and IP addresses. Repeatable.",
)


@click.command("dashboard")
@add_kafka_flags
@configurable_option(
    "--http",
    type=parse_address,
    default="127.0.0.1:8050",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to serve; port 0 picks a free one.",
)
@allowed_host_flag
@configurable_option(
    "--password",
    metavar="TEXT",
    help="Require this password, with any user name. Prefer the variable STREAM_PCA_PASSWORD.",
)
def command(
    http: tuple[str, int], allowed_hosts: tuple[str, ...], password: str | None, **values: Any
) -> None:
    """Watch a pipeline in the browser.

    Prints the address of a live page of the models, their anomaly scores over any time range,
    alarms with their causes, and dead letters. It only reads, so it can run on any machine.

    \b
    Example:
      stream-pca dashboard -b localhost:9092 -t sensors
    """
    import asyncio

    from stream_pca.kafka.pipeline.names import TopicNames
    from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor
    from stream_pca.monitor.web.dashboard import serve_dashboard
    from stream_pca.runtime.shutdown import run_until_stopped

    if password == "":
        raise click.BadParameter("it must not be empty", param_hint="--password")
    monitor = PipelineMonitor(build_connection(values), TopicNames(get_pipeline_name(values)))

    async def run_server() -> None:
        async with (
            serve_dashboard(monitor, *http, allowed_hosts, password) as url,
            monitor.consume_outputs(),
        ):
            click.echo(url)
            await asyncio.Future()

    run_until_stopped(run_server())
