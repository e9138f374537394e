"""A progress bar on standard error, shown only on a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Takes the processed row count and the completed fraction, which is None if unknown.
Report = Callable[[int, float | None], None]


@contextmanager
def show_progress(description: str, unit: str = "rows") -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield lambda count, fraction: None
        return

    from rich import progress as rich_progress
    from rich.console import Console

    with (
        rich_progress.Progress(
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(),
            rich_progress.TaskProgressColumn(),
            rich_progress.TextColumn(f"{{task.fields[count]:,}} {unit}"),
            rich_progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        ) as bar,
        _redirect_log_handlers(),
    ):
        task = bar.add_task(description, total=None, count=0)
        yield lambda count, fraction: bar.update(
            task, total=None if fraction is None else 1, completed=fraction, count=count
        )


@contextmanager
def _redirect_log_handlers() -> Iterator[None]:
    """The bar replaces sys.stderr while it runs, but log handlers keep the original stream."""
    handlers = [
        handler for handler in logging.root.handlers if type(handler) is logging.StreamHandler
    ]
    streams = [handler.stream for handler in handlers]
    for handler in handlers:
        handler.setStream(sys.stderr)
    try:
        yield
    finally:
        for handler, stream in zip(handlers, streams, strict=True):
            handler.setStream(stream)
