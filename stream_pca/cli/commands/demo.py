"""`stream-pca demo`."""

import secrets
import sys
from typing import Any

import click

from stream_pca.cli.commands.dashboard import allowed_host_flag
from stream_pca.cli.commands.simulate import rate_flag
from stream_pca.cli.options.connection import (
    add_kafka_flags,
    build_connection,
    get_client_properties,
    get_pipeline_name,
    require_topic,
)
from stream_pca.cli.options.flags import parse_address


@click.command("demo")
@add_kafka_flags
@rate_flag
@click.option(
    "--http",
    type=parse_address,
    default="127.0.0.1:0",
    metavar="HOST:PORT",
    help="Where to serve the dashboard.  [default: a free port on loopback]",
)
@allowed_host_flag
@click.option(
    "--open/--no-open",
    "open_browser",
    default=lambda: sys.stdout.isatty(),
    help="Open the dashboard in a browser.  [default: on a terminal]",
)
@click.option(
    "--seconds",
    type=click.IntRange(min=1),
    metavar="N",
    help="End after this many seconds of readings.  [default: at Ctrl-C]",
)
def command(**values: Any) -> None:
    """Run a broker, a worker, four simulated reactors and the dashboard.

    The models converge, a sensor fails after 2,000 rows, and the alarm names it. --rate is for
    each reactor. Without -b, a temporary Kafka is started. If that fails, `fit` processes
    one reactor's data.

    \b
    Example:
      stream-pca demo
    """
    from stream_pca.demo.runner import DemoOptions, run_demo
    from stream_pca.kafka.pipeline.names import TopicNames

    properties = get_client_properties(values)
    has_cluster = values["bootstrap_server"] or "bootstrap.servers" in properties
    if not values["topic"]:
        values["topic"] = f"demo-plant-{secrets.token_hex(3)}" if has_cluster else "plant"
    options = DemoOptions(
        connection=build_connection(values) if has_cluster else None,
        client_properties=properties if has_cluster else {},
        topic=require_topic(values),
        names=TopicNames(get_pipeline_name(values)),
        rate=values["rate"],
        n_rows=values["seconds"] and values["seconds"] * values["rate"],
        http_address=values["http"],
        allowed_hosts=values["allowed_hosts"],
        open_browser=values["open_browser"],
    )
    sys.exit(run_demo(options))
