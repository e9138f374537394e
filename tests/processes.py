"""Runs `stream-pca` as users do, in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.kafka_client import wait_until

STREAM_PCA = (sys.executable, "-m", "stream_pca")


def build_environment(extra=None):
    """This process's variables, less any that would set an option, plus `extra`."""
    variables = {
        key: value for key, value in os.environ.items() if not key.startswith("STREAM_PCA_")
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # each process would compile every import again
    return variables | {"PYTHONUNBUFFERED": "1"} | {k: str(v) for k, v in (extra or {}).items()}


def run_cli(*args, env=None, program=STREAM_PCA, **keywords):
    """Run a command to its end, capturing its output as text. `env` adds variables."""
    keywords = {"capture_output": True, "text": True, "timeout": 180} | keywords
    if "input" not in keywords:
        keywords.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([*program, *map(str, args)], env=build_environment(env), **keywords)


class BackgroundProcess:
    """A command in the background, killed at the end of the `with` block if it still runs."""

    def __init__(self, *args, env=None, program=STREAM_PCA, **keywords):
        descriptor, name = tempfile.mkstemp(prefix="stream-pca-", suffix=".log")
        self._log = Path(name)
        self._final_log = None
        self.process = subprocess.Popen(
            [*program, *map(str, args)],
            env=build_environment(env),
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            **keywords,
        )
        os.close(descriptor)
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.kill()
        self._final_log = self.log()
        self._log.unlink(missing_ok=True)
        if kind is not None:
            print(f"--- {' '.join(map(str, self.process.args))}\n{self._final_log[-8000:]}")

    def log(self):
        """Standard output and standard error so far."""
        if self._final_log is not None:
            return self._final_log
        return self._log.read_text(errors="replace")

    def wait_for_log(self, text, timeout=120, count=1):
        def is_logged():
            has_exited = self.process.poll() is not None
            is_present = self.log().count(text) >= count
            assert is_present or not has_exited, f"exited {self.process.returncode}:\n{self.log()}"
            return is_present

        wait_until(is_logged, timeout, f"{text!r} in the log")

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def signal(self, number):
        self.process.send_signal(number)

    def terminate(self, timeout=60):
        self.process.terminate()
        return self.wait(timeout)

    def kill(self):
        self.process.kill()
        self.wait()
