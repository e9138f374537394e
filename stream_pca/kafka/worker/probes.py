"""The HTTP endpoints of `worker --http`. None of them sends a request to the cluster."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from stream_pca.kafka.worker.app import Worker
from stream_pca.kafka.worker.health import MAX_STALL_SECONDS
from stream_pca.runtime.http_server import serve_http


@asynccontextmanager
async def serve_probes(
    host: str, port: int, registry: CollectorRegistry, get_worker: Callable[[], Worker | None]
) -> AsyncIterator[None]:
    """`get_worker` returns None until the pipeline is open."""

    async def get_metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    async def get_liveness(_: web.Request) -> web.Response:
        if (worker := get_worker()) and worker.stalled_seconds > MAX_STALL_SECONDS:
            return web.Response(text=f"stalled for {worker.stalled_seconds:.0f} s\n", status=503)
        return web.Response(text="ok\n")

    async def get_readiness(_: web.Request) -> web.Response:
        if (worker := get_worker()) and worker.is_ready:
            return web.Response(text="ready\n")
        return web.Response(text="joining or restoring\n", status=503)

    app = web.Application()
    handlers = {"/metrics": get_metrics, "/healthz": get_liveness, "/readyz": get_readiness}
    app.add_routes(web.get(path, handler) for path, handler in handlers.items())
    async with serve_http(app, host, port):
        yield
