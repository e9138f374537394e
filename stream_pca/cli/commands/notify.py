"""`stream-pca notify`."""

import re
from typing import Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, build_connection, get_pipeline_name
from stream_pca.cli.options.flags import configurable_option, parse_address
from stream_pca.errors import InvalidOptionsError

_HEADER = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+):[ \t]*([ -~]+)")


class _HeaderText(click.types.StringParamType):
    envvar_list_splitter = "\n"


def _parse_headers(texts: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for text in filter(None, map(str.strip, texts)):
        if not (match := _HEADER.fullmatch(text)):
            # The value is not quoted, because it is usually a secret.
            raise InvalidOptionsError("--header must be 'NAME: VALUE' in printable ASCII")
        headers[match[1]] = match[2]
    return headers


@click.command("notify")
@add_kafka_flags
@configurable_option("--webhook", metavar="URL", help="POST each alert record's JSON to this URL.")
@configurable_option(
    "--alertmanager", metavar="URL", help="Send alarms to this Prometheus Alertmanager."
)
@configurable_option(
    "--header",
    type=_HeaderText(),
    multiple=True,
    metavar="'NAME: VALUE'",
    help="An HTTP header for every request, such as Authorization. Repeatable.",
)
@configurable_option(
    "--dashboard-url",
    default="http://127.0.0.1:8050/",
    show_default=True,
    metavar="URL",
    help="The dashboard that each notification links to.",
)
@configurable_option(
    "--receiver-name",
    metavar="NAME",
    help="Separates this process's progress from that of another with the same kind of receiver.",
)
@configurable_option(
    "--http", type=parse_address, metavar="HOST:PORT", help="Serve /metrics and /healthz."
)
def command(**values: Any) -> None:
    """Send a pipeline's alerts to a webhook or to Alertmanager.

    Delivery is at least once and in order, through restarts and receiver outages. To keep secrets
    off the command line, set STREAM_PCA_WEBHOOK and STREAM_PCA_HEADER.

    \b
    Example:
      stream-pca notify -t sensors --alertmanager http://localhost:9093
    """
    from stream_pca.kafka.pipeline.names import TopicNames
    from stream_pca.monitor.notify.notifier import Notifier
    from stream_pca.monitor.notify.payloads import PayloadBuilder
    from stream_pca.monitor.notify.receivers import (
        AlertmanagerReceiver,
        WebhookReceiver,
        parse_http_url,
    )
    from stream_pca.monitor.notify.service import run_notifiers
    from stream_pca.runtime.shutdown import run_until_stopped

    names, headers = TopicNames(get_pipeline_name(values)), _parse_headers(values["header"])
    dashboard_url = parse_http_url(values["dashboard_url"], "--dashboard-url")
    payloads = PayloadBuilder(
        names.pipeline, str(dashboard_url.with_user(None).with_fragment(None))
    )
    receivers = [
        receiver_type(values[receiver_type.name], headers, payloads)
        for receiver_type in (WebhookReceiver, AlertmanagerReceiver)
        if values[receiver_type.name]
    ]
    if not receivers:
        raise InvalidOptionsError("no receiver was given: add --webhook URL or --alertmanager URL")
    if headers and len(receivers) > 1:
        raise InvalidOptionsError(
            "--header would be sent to both --webhook and --alertmanager: run one `notify` for each"
        )
    group_prefix = ".".join(filter(None, [names.pipeline, "notify", values["receiver_name"]]))
    connection = build_connection(values)
    notifiers = [Notifier(connection, names, receiver, group_prefix) for receiver in receivers]
    run_until_stopped(run_notifiers(notifiers, values["http"]))
