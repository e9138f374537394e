"""Runs a command until it receives SIGINT, SIGTERM or SIGHUP."""

import asyncio
import signal
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress

_GRACE_SECONDS = 5
_STOP_SIGNALS = [
    stop_signal
    for stop_signal in signal.Signals
    if stop_signal.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


def _get_handled_signals() -> list[signal.Signals]:
    """Return the stop signals, without SIGHUP if nohup ignores it."""
    return [s for s in _STOP_SIGNALS if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN]


@contextmanager
def until_stopped() -> Iterator[None]:
    """Exit the block without a traceback on a stop signal."""
    for stop_signal in _get_handled_signals():
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def run_until_stopped(job: Awaitable[None]) -> None:
    """Run `job`, and cancel it on a stop signal so that it can release its resources."""

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(job)

        def cancel_repeatedly() -> None:
            # Closing can hang: a producer retries delivery to an unreachable broker indefinitely.
            task.cancel()
            loop.call_later(_GRACE_SECONDS, cancel_repeatedly)

        def cancel_once() -> None:
            if not task.cancelling():
                cancel_repeatedly()

        for stop_signal in _get_handled_signals():
            signal.signal(stop_signal, lambda *_: loop.call_soon_threadsafe(cancel_once))
        try:
            with suppress(asyncio.CancelledError):
                await task
        finally:
            # A second signal must not interrupt the remaining cleanup.
            for stop_signal in _STOP_SIGNALS:
                signal.signal(stop_signal, signal.SIG_IGN)

    asyncio.run(main())
