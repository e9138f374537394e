"""Starts and stops the demo's broker, worker, plant simulator and dashboard."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice, starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from stream_pca.demo.output import print_progress
from stream_pca.demo.plant import FAULT_AT, FLEET, N_FACTORS, Plant, write_csv
from stream_pca.demo.plant_feed import create_topic, produce_rows
from stream_pca.errors import InvalidOptionsError, StreamPCAError, UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.local_broker.broker import QUICK_JVM, LocalBroker
from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor
from stream_pca.monitor.web.dashboard import serve_dashboard
from stream_pca.runtime.shutdown import run_until_stopped, until_stopped

_PROGRAM = (sys.executable, "-m", "stream_pca")
_STOP_TIMEOUT_SECONDS = 15
_LOG_TAIL_LINES = 10


@dataclass(frozen=True, kw_only=True)
class DemoOptions:
    connection: Connection | None  # None starts a temporary local broker
    client_properties: Mapping[str, str] = field(repr=False)  # may contain a password
    topic: str
    names: TopicNames
    rate: int
    n_rows: int | None  # None runs until interrupted
    http_address: tuple[str, int]
    allowed_hosts: tuple[str, ...]
    open_browser: bool


def run_demo(options: DemoOptions) -> int:
    """Run the demo and return its exit code."""
    logging.getLogger("stream_pca").setLevel(logging.WARNING)  # INFO would clutter the output
    with until_stopped(), ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="stream-pca-demo-")))
        connection = options.connection
        if connection is None:
            click.echo("Starting Apache Kafka on loopback...")
            broker = LocalBroker(0, directory, java_options=QUICK_JVM)
            stack.callback(broker.kill)  # its data is deleted, so a clean shutdown is unnecessary
            try:
                broker.start()
            except StreamPCAError as error:
                return _run_fit_fallback(error, directory)
            connection = Connection.parse(broker.bootstrap)
        run_until_stopped(_run_pipeline(connection, options))
    click.echo("The demo has stopped.")
    return 0


def _build_environment() -> dict[str, str]:
    """Return the environment without STREAM_PCA_* variables, which configure real pipelines."""
    return {name: value for name, value in os.environ.items() if not name.startswith("STREAM_PCA_")}


def _run_fit_fallback(broker_error: StreamPCAError, directory: Path) -> int:
    click.echo(f"Cannot start a local broker: {broker_error}.")
    click.echo(f"Instead, `fit` reads the plant's first {FAULT_AT:,} rows from a file.\n")
    path = directory / "plant.csv"
    with path.open("w", encoding="utf-8") as file:
        write_csv(islice(Plant().generate_rows(), FAULT_AT), file)
    command = [*_PROGRAM, "fit", str(path), "-k", str(N_FACTORS), "--standardize"]
    return subprocess.run(command, env=_build_environment()).returncode


async def _run_pipeline(connection: Connection, options: DemoOptions) -> None:
    topic, names = options.topic, options.names
    monitor = PipelineMonitor(connection, names)
    async with (
        Cluster.open(connection) as cluster,
        serve_dashboard(monitor, *options.http_address, options.allowed_hosts) as url,
    ):
        if await cluster.describe_topics(names.settings) or not await create_topic(
            cluster, topic, {}
        ):
            raise InvalidOptionsError(
                f"topic {topic} or pipeline {names.pipeline} is in use, and the demo writes"
                " simulated rows: give unused names, or omit -t and --name"
            )
        click.echo(f"Starting a worker on the topic {topic} at {connection.bootstrap_servers}.")
        click.echo("The first start compiles its kernels, which can take a minute...")
        async with _start_worker(connection, options) as worker, monitor.consume_outputs():
            await worker.wait_until_ready()
            await monitor.consumer.caught_up.wait()
            click.echo(f"\nDashboard: {url}\n")
            if options.open_browser:
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

            async def send_rows(machine: str, plant: Plant) -> None:
                rows = islice(plant.generate_rows(), options.n_rows)
                await produce_rows(cluster, topic, rows, options.rate, key=machine.encode())
                await asyncio.Future()  # print_progress ends the demo after the last score

            await _run_until_first_completes(
                *starmap(send_rows, FLEET.items()),
                print_progress(monitor, options.n_rows, click.echo),
                worker.raise_on_exit(),
            )


async def _run_until_first_completes(*coroutines: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


class _WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._log_tail: list[str] = []

    async def wait_until_ready(self) -> None:
        while " ready" not in await self._read_log_line():
            pass

    async def raise_on_exit(self) -> None:
        while True:
            await self._read_log_line()

    async def _read_log_line(self) -> str:
        assert self._process.stdout is not None
        if line := (await self._process.stdout.readline()).decode(errors="replace"):
            self._log_tail = [*self._log_tail, line][-_LOG_TAIL_LINES:]
            return line
        raise UnavailableError(
            f"the worker exited unexpectedly; its log ends with:\n{''.join(self._log_tail)}"
        )


@asynccontextmanager
async def _start_worker(
    connection: Connection, options: DemoOptions
) -> AsyncIterator[_WorkerProcess]:
    # Pass properties in the environment: a command line would expose passwords to other users.
    property_variables = {
        f"STREAM_PCA_X_{key.replace('.', '_')}": value
        for key, value in options.client_properties.items()
    }
    process = await asyncio.create_subprocess_exec(
        *_PROGRAM,
        *("worker", "-b", connection.bootstrap_servers, "-t", options.topic),
        *("--name", options.names.pipeline),
        *("-k", str(N_FACTORS), "--alerts", "--journal-partitions", "1"),
        *("--model-by", "key", "--publish-every", "20"),
        env=_build_environment() | property_variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        yield _WorkerProcess(process)
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            try:
                await asyncio.wait_for(process.communicate(), _STOP_TIMEOUT_SECONDS)
            finally:
                process.kill()
