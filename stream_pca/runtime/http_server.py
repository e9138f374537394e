"""Runs an aiohttp application within a context manager."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from stream_pca.errors import UnavailableError


@asynccontextmanager
async def serve_http(app: web.Application, host: str, port: int) -> AsyncIterator[web.AppRunner]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            problem = f"cannot listen on {host}:{port} ({error.strerror})"
            raise UnavailableError(f"{problem}: choose another --http") from error
        yield runner
    finally:
        await runner.cleanup()
