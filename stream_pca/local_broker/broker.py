"""Runs Apache Kafka on loopback as a child process, for evaluation, the demo and the tests."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from stream_pca.errors import UnavailableError
from stream_pca.local_broker.distribution import build_java_command

HOST = "127.0.0.1"

# Kafka's defaults assume three brokers, and its 50-partition internal topics are slow to create.
ONE_NODE = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "2",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "broker.heartbeat.interval.ms": "500",
}

# The C1 compiler alone starts faster and uses less CPU, but has a lower peak throughput.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")

_CLUSTER_ID = "c3RyZWFtLXBjYS1sb2NhbA"
_STARTED_MESSAGE = b"Kafka Server started"
_START_TIMEOUT_SECONDS = 180
_STOP_TIMEOUT_SECONDS = 20
_JAVA_OPTIONS = (
    "-Xmx1g",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # logs _STARTED_MESSAGE
)

# Executes the JVM, with a watchdog that terminates their process group when the parent closes
# standard input. The broker therefore exits with its parent, even after SIGKILL.
_WATCHDOG_SCRIPT = f"""
exec 3<&0
(
  read -r _ <&3
  kill -TERM $$
  for _ in $(seq {_STOP_TIMEOUT_SECONDS}); do kill -0 $$ || break; sleep 1; done
  kill -KILL 0
) 2>/dev/null &
exec "$@" </dev/null 3<&-
"""


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        servers = [sockets.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class LocalBroker:
    """One KRaft node, which can be stopped and started again on the same data.

    Port 0 selects a free port. `properties` override the defaults. `listeners` adds listeners, by
    name and port, and `class_path` adds broker plugins. For a cluster, give each node the same
    `controller_ports` and its own `node_id`, counting from 1; `launch` them all, then call
    `wait_ready` on each.
    """

    def __init__(
        self,
        port: int,
        data_dir: Path | str,
        properties: Mapping[str, object] | None = None,
        *,
        listeners: Mapping[str, int] | None = None,
        node_id: int = 1,
        controller_ports: Sequence[int] = (),
        java_options: Sequence[str] = (),
        class_path: Sequence[Path] = (),
    ) -> None:
        self.port = port or find_free_ports(1)[0]
        self.data_dir = Path(data_dir).absolute()
        self.log_path = self.data_dir / "broker.log"
        self._properties = dict(properties or {})
        self._listeners = {"PLAINTEXT": self.port, **(listeners or {})}
        self._node_id = node_id
        self._controller_ports = controller_ports
        self._java_options, self._class_path = java_options, class_path
        self._process: subprocess.Popen[bytes] | None = None
        self._lock: int | None = None

    @property
    def bootstrap(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def pid(self) -> int | None:
        """The JVM's process id."""
        return None if self._process is None else self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once the broker serves clients, or kill it and raise UnavailableError."""
        self.launch()
        self.wait_ready()

    def launch(self) -> None:
        if self.running:
            return
        self.kill()
        self._check_ports()
        try:
            self._lock_data_dir()
            command = build_java_command(
                "kafka.Kafka", *_JAVA_OPTIONS, *self._java_options, class_path=self._class_path
            )
            config = self._write_config()
            if not (self.data_dir / "partitions" / "bootstrap.checkpoint").exists():
                self._format(config)
            with self.log_path.open("wb") as log_file:
                self._process = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "kafka", *command, config],
                    stdin=subprocess.PIPE,
                    stdout=log_file,
                    stderr=log_file,
                    start_new_session=True,  # so that clients can stop first on Ctrl-C
                )
        except BaseException:
            self.kill()
            raise

    def wait_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        try:
            while _STARTED_MESSAGE not in self.log_path.read_bytes():
                if not self.running or time.monotonic() > deadline:
                    raise self._create_error("did not start")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def wait(self) -> None:
        """Block while the broker runs; raise UnavailableError if it exits."""
        if self._process is not None:
            self._process.wait()
            raise self._create_error("exited unexpectedly")

    def stop(self) -> None:
        """Shut down cleanly, or by force if that takes too long."""
        try:
            if self._process is not None:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_STOP_TIMEOUT_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL to the broker."""
        if (process := self._process) is not None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            self._process = None
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _check_ports(self) -> None:
        for port in self._listeners.values():
            try:
                socket.create_server((HOST, port)).close()
            except OSError as error:
                raise UnavailableError(
                    f"cannot listen on {HOST}:{port} ({os.strerror(error.errno or 0)}):"
                    " choose another --port"
                ) from error

    def _lock_data_dir(self) -> None:
        if os.name != "posix":
            raise UnavailableError(
                "the local broker needs Linux or macOS: use WSL, or docker compose up"
            )
        import fcntl

        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.data_dir / "broker.lock", os.O_CREAT | os.O_WRONLY, 0o644)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            cause = (
                "another broker has locked it" if type(error) is BlockingIOError else error.strerror
            )
            raise UnavailableError(
                f"cannot use {self.data_dir} ({cause}): choose another --data-dir"
            ) from error

    def _write_config(self) -> Path:
        if "," in str(self.data_dir):
            raise UnavailableError(
                "Kafka cannot use a path with a comma: choose another --data-dir"
            )
        controllers = self._controller_ports or find_free_ports(1)
        clients = ",".join(f"{name}://{HOST}:{port}" for name, port in self._listeners.items())
        properties = {
            **ONE_NODE,
            "node.id": self._node_id,
            "listeners": f"{clients},CONTROLLER://{HOST}:{controllers[self._node_id - 1]}",
            "controller.quorum.voters": ",".join(
                f"{node}@{HOST}:{port}" for node, port in enumerate(controllers, 1)
            ),
            "log.dirs": self.data_dir / "partitions",
            **self._properties,
        }
        config = self.data_dir / "broker.properties"
        config.write_text(
            "".join(f"{key}={_escape_property(value)}\n" for key, value in properties.items())
        )
        return config

    def _format(self, config: Path) -> None:
        command = build_java_command(
            "kafka.tools.StorageTool", *QUICK_JVM, class_path=self._class_path
        )
        command += ["format", "--ignore-formatted", "-t", _CLUSTER_ID, "-c", str(config)]
        with self.log_path.open("wb") as log_file:
            if subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file
            ).returncode:
                raise self._create_error("could not prepare its data directory")

    def _create_error(self, event: str) -> UnavailableError:
        causes = re.findall(r"(?:Exception|Error): (.+)", self.log_path.read_text(errors="replace"))
        cause = f" ({causes[-1][:300]})" if causes else ""
        return UnavailableError(f"Kafka {event}{cause}: see {self.log_path}")


def _escape_property(value: object) -> str:
    """Java reads a properties file as Latin-1, with the same escapes as JSON."""
    return json.dumps(str(value))[1:-1]
