"""The dashboard's HTTP server: the page, and the JSON state that the page polls."""

import hmac
import logging
import shlex
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress

import msgspec
from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.monitor.state.alarm_log import read_alarm_records
from stream_pca.monitor.state.alarms import AlarmFilter
from stream_pca.monitor.state.fleet import FleetQuery
from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor, ViewRequest
from stream_pca.monitor.web.hosts import is_host_allowed, is_loopback, parse_hostname
from stream_pca.monitor.web.page import build_page
from stream_pca.runtime.http_server import serve_http

logger = logging.getLogger(__name__)

_KAFKA_RETRY_SECONDS = 3.0


def _parse_view_request(query: Mapping[str, str]) -> ViewRequest:
    """Raise ValueError for an invalid parameter."""
    time_range = None
    if "from" in query and "to" in query:
        time_range = int(query["from"]), int(query["to"])
        if time_range[0] > time_range[1]:
            raise ValueError("from must not be later than to")
    return ViewRequest(
        model=query.get("model"),
        time_range=time_range,
        alarm_id=query.get("alarm"),
        fleet=FleetQuery(
            query.get("search", ""), query.get("sort", "state"), int(query.get("page", 0))
        ),
        alarm_filter=AlarmFilter(
            query.get("alarm_state", "all"),
            query.get("alarm_kind") or None,
            query.get("alarm_model"),
            query.get("alarm_text", ""),
        ),
        alarm_page_index=int(query.get("alarm_page", 0)),
    )


def _has_password(request: web.Request, password: str) -> bool:
    """Check HTTP Basic authentication. The user name is ignored."""
    try:
        credentials = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
    except ValueError:
        return False
    return hmac.compare_digest(credentials.password.encode(), password.encode())


def _build_json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _create_application(
    monitor: PipelineMonitor, allowed_hosts: set[str], password: str | None
) -> web.Application:
    flags = (
        f"-b {shlex.quote(monitor.connection.bootstrap_servers)} --name {monitor.names.pipeline}"
    )
    page = build_page("dashboard", connect_src="'self'", data=msgspec.json.encode(flags).decode())
    security_headers = {
        "Content-Security-Policy": f"{page.policy}; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }

    @web.middleware
    async def authorize_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not is_host_allowed(request.host, allowed_hosts):
            raise web.HTTPForbidden(
                text=f"Host {request.host!a} is not allowed: use localhost or an IP address,"
                " or start the dashboard with --allowed-host NAME.\n",
                headers=security_headers,
            )
        if (
            password is not None
            and request.path != "/healthz"
            and not _has_password(request, password)
        ):
            challenge = {"WWW-Authenticate": 'Basic realm="stream-pca", charset="UTF-8"'}
            raise web.HTTPUnauthorized(headers=security_headers | challenge)
        response = await handler(request)
        response.headers.update(security_headers)
        return response

    async def get_page(_request: web.Request) -> web.Response:
        return web.Response(text=page.html, content_type="text/html")

    async def get_state(request: web.Request) -> web.Response:
        try:
            view_request = _parse_view_request(request.query)
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"{error}\n", headers=security_headers) from None
        return _build_json_response(monitor.get_state(view_request))

    async def get_alarm_records(request: web.Request) -> web.Response:
        alarm = monitor.outputs.alarms.get_alarm(request.query.get("id", ""))
        if alarm is None:
            return _build_json_response([])
        try:
            async with Cluster.open(monitor.connection, _KAFKA_RETRY_SECONDS) as cluster:
                return _build_json_response(await read_alarm_records(cluster, monitor.names, alarm))
        except UnavailableError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n", headers=security_headers) from None

    async def get_health(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    application = web.Application(middlewares=[authorize_request])
    handlers = {
        "/": get_page,
        "/view": get_state,
        "/alarm": get_alarm_records,
        "/healthz": get_health,
    }
    application.add_routes(web.get(path, handler) for path, handler in handlers.items())
    return application


@asynccontextmanager
async def serve_dashboard(
    monitor: PipelineMonitor,
    host: str,
    port: int,
    allowed_hosts: Iterable[str] = (),
    password: str | None = None,
) -> AsyncIterator[str]:
    """Serve the dashboard until the context exits, and yield its URL.

    `port` 0 selects a free port. Requests must name localhost, an IP address, `host` or one of
    `allowed_hosts` in their Host header.
    """
    if password is None and not is_loopback(host):
        logger.warning(
            "anyone who can reach %s:%d can read the dashboard: set --password", host, port
        )
    hostnames = set(allowed_hosts)
    with suppress(ValueError):  # `host` may be an IPv6 address without brackets
        hostnames.add(parse_hostname(host))
    async with serve_http(_create_application(monitor, hostnames, password), host, port) as runner:
        url_host = "localhost" if host in ("0.0.0.0", "::") else host
        if ":" in url_host:
            url_host = f"[{url_host}]"
        yield f"http://{url_host}:{runner.addresses[0][1]}/"
