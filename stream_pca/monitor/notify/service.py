"""Runs the notifiers of `stream-pca notify`, and serves their metrics."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_pca.errors import StreamPCAError
from stream_pca.monitor.notify.notifier import Notifier
from stream_pca.runtime.http_server import serve_http


class _NotifierCollector(Collector):
    def __init__(self, notifiers: Sequence[Notifier]) -> None:
        self._notifiers = notifiers

    def collect(self) -> Iterator[Metric]:
        delivered = CounterMetricFamily(
            "stream_pca_notifications", "Alerts that the receiver accepted.", labels=["receiver"]
        )
        failing = GaugeMetricFamily(
            "stream_pca_notify_failing_seconds",
            "How long the receiver or Kafka has been failing; 0 if neither is.",
            labels=["receiver"],
        )
        for notifier in self._notifiers:
            delivered.add_metric([notifier.receiver.name], notifier.delivered_count)
            failing.add_metric([notifier.receiver.name], notifier.failing_seconds)
        yield from (delivered, failing)


def _create_application(notifiers: Sequence[Notifier]) -> web.Application:
    async def get_metrics(_request: web.Request) -> web.Response:
        body = generate_latest(_NotifierCollector(notifiers))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def get_health(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    application = web.Application()
    application.add_routes([web.get("/metrics", get_metrics), web.get("/healthz", get_health)])
    return application


async def run_notifiers(notifiers: Sequence[Notifier], address: tuple[str, int] | None) -> None:
    """Run until cancelled. An outage of one receiver does not delay another."""
    try:
        async with AsyncExitStack() as stack:
            if address:
                await stack.enter_async_context(
                    serve_http(_create_application(notifiers), *address)
                )
            async with asyncio.TaskGroup() as group:
                for notifier in notifiers:
                    group.create_task(notifier.run())
    except* StreamPCAError as errors:
        raise errors.exceptions[0] from None
