"""Main loops of `watch`: a redrawn screen, or plain lines if standard output is not a TTY."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from math import inf

from rich.console import Console
from rich.live import Live

from stream_pca.monitor.state.alarms import AlarmEvent, AlarmFilter
from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor, ViewRequest
from stream_pca.monitor.terminal import lines
from stream_pca.monitor.terminal.screen import render_screen

_FRAME_SECONDS = 0.5
_LINE_SECONDS = 1.0


async def watch_pipeline(
    monitor: PipelineMonitor, model: str | None, seconds: float | None, plain: bool
) -> None:
    """Display the state for `seconds` after the first output: once if 0, forever if None."""
    console = Console(markup=False, highlight=False, emoji=False)
    async with monitor.consume_outputs():
        await monitor.wait_until_loaded()
        request = ViewRequest(model)
        while (state := monitor.get_state(request)).history_progress < 1 and not (
            state.history_error or any(state.series["rows"])
        ):
            await asyncio.sleep(_FRAME_SECONDS)
        if seconds == 0:
            await asyncio.sleep(_LINE_SECONDS)  # minimum window for measuring the rate
        deadline = time.monotonic() + (inf if seconds is None else seconds)
        if plain or not sys.stdout.isatty() or console.is_dumb_terminal:
            await _print_lines(monitor, request, deadline)
        else:
            await _redraw_screen(monitor, request, deadline, console)


async def _iter_ticks(interval: float, deadline: float) -> AsyncIterator[None]:
    yield
    while (remaining := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(interval, remaining))
        yield


async def _redraw_screen(
    monitor: PipelineMonitor, request: ViewRequest, deadline: float, console: Console
) -> None:
    with Live(console=console, auto_refresh=False) as display:
        async for _ in _iter_ticks(_FRAME_SECONDS, deadline):
            display.update(render_screen(monitor.get_state(request), *console.size), refresh=True)


async def _print_lines(monitor: PipelineMonitor, request: ViewRequest, deadline: float) -> None:
    def print_event(event: AlarmEvent) -> None:
        alarm = monitor.outputs.alarms.attach_actions(event.alarm)
        print(lines.format_alarm_line(alarm, event.alert.state))
        reported_actions[alarm.id] = lines.format_actions(alarm)

    reported_actions: dict[str, str] = {}  # by the id of each open alarm
    monitor.outputs.on_alert = print_event
    since, reported = -inf, set()
    async for _ in _iter_ticks(_LINE_SECONDS, deadline):
        alarms = monitor.outputs.alarms.list_alarms(AlarmFilter("open"))
        for alarm in alarms:
            if lines.format_actions(alarm) != (previous := reported_actions.get(alarm.id)):
                print(lines.format_alarm_line(alarm, "raised" if previous is None else "changed"))
        reported_actions = {alarm.id: lines.format_actions(alarm) for alarm in alarms}
        state = monitor.get_state(request)
        for summary in state.dead_letters:
            if summary not in reported:
                print(lines.format_dead_letter_line(summary))
        print(lines.format_status_line(state, since), flush=True)
        since, reported = time.monotonic(), set(state.dead_letters)
