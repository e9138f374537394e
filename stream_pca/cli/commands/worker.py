"""`stream-pca worker`."""

import os
import signal
import sys
from typing import Any

import click

from stream_pca.cli.options.connection import build_connection
from stream_pca.cli.options.flags import configurable_option, parse_address
from stream_pca.cli.options.pipeline import add_pipeline_flags, build_request
from stream_pca.errors import StreamPCAError
from stream_pca.runtime.tuning import tune_process


@click.command("worker")
@add_pipeline_flags("Start from this state file, or score with this projection as a fixed model.")
@configurable_option(
    "--session-timeout",
    type=click.FloatRange(min=1),
    default=8,
    metavar="SECONDS",
    show_default=True,
    help="How long a worker keeps its partitions without a heartbeat.",
)
@configurable_option(
    "--http", type=parse_address, metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz."
)
def command(**values: Any) -> None:
    """Score and learn each message of a topic, exactly once.

    A new pipeline starts at the beginning of its topic and stores its options; a later start
    needs none of them. Start more workers with the same name to share the work.

    \b
    Example:
      stream-pca worker -b localhost:9092 -t sensors -k 3 --alerts
    """
    tune_process()
    # Until the worker runs, there is nothing to commit.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    import asyncio

    # Faust's threads or a running kernel could block a normal interpreter exit indefinitely.
    try:
        asyncio.new_event_loop().run_until_complete(_run_worker(values))
    except StreamPCAError as error:
        click.ClickException(str(error)).show()
        os._exit(1)
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


async def _run_worker(values: dict[str, Any]) -> None:
    import asyncio
    import gc
    from contextlib import AsyncExitStack

    from stream_pca.kafka.client.cluster import Cluster
    from stream_pca.kafka.pipeline.context import open_for_worker
    from stream_pca.kafka.worker.app import Worker
    from stream_pca.kafka.worker.metrics import Metrics
    from stream_pca.kafka.worker.probes import serve_probes
    from stream_pca.model.composition.parts import select_backend
    from stream_pca.records.codec.dispatch import load_kernels

    request, metrics, worker = build_request(values), Metrics(), None
    async with AsyncExitStack() as stack:
        if values["http"]:
            host, port = values["http"]
            probes = serve_probes(host, port, metrics.registry, lambda: worker)
            await stack.enter_async_context(probes)
        cluster = await stack.enter_async_context(Cluster.open(build_connection(values)))
        context = await open_for_worker(cluster, request)
        await asyncio.to_thread(load_kernels)
        # Compiling a backend at the first row could outlast the session timeout.
        await asyncio.to_thread(select_backend, context.engine_factory.settings.model, 1)
        worker = Worker(context, request, metrics, values["session_timeout"])
        stop_event = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        gc.freeze()
        await worker.run(stop_event)
