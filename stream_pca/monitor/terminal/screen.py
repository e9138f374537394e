"""Rendering of the pipeline state for a terminal. Strings are `Text`, never parsed as markup."""

from itertools import accumulate
from math import ceil, isnan, log

from rich.bar import Bar
from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from stream_pca.monitor.state.pipeline_monitor import DashboardState
from stream_pca.monitor.state.summary import ModelSummary
from stream_pca.monitor.state.text import format_timestamp
from stream_pca.monitor.terminal.lines import (
    escape_text,
    format_actions,
    format_contributions,
    format_number,
)

_STATUS_STYLES = {"live": "bold green", "stalled": "bold red", "disconnected": "bold red"}
_LEVELS = "▁▂▃▄▅▆▇█"
_LEVEL_AT_LIMIT = 4
_FIXED_LINES = 15
_STATISTIC_LABELS_WIDTH = 34


def _build_line(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _build_heading(title: str) -> Rule:
    return Rule(Text(title, "bold"), align="left", style="dim")


def _render_overview(state: DashboardState) -> list[RenderableType]:
    lag = (
        f"{state.lag.messages:,} (+{state.lag.blocks:,} journal blocks)" if state.lag else "unknown"
    )
    return [
        _build_line(
            (state.pipeline, "bold"),
            "  ",
            (state.status, _STATUS_STYLES.get(state.status, "bold yellow")),
        ),
        *([Text(escape_text(state.notice))] if state.notice else []),
        _build_line(
            (f"{state.rate:,.0f}", "bold"),
            f" scores/s   lag {lag}   models {state.n_models:,}   ",
            (f"in alarm {state.n_models_in_alarm:,}", "bold red" if state.n_active_alarms else ""),
            (f"   stale {state.n_stale_models:,}" * bool(state.n_stale_models), "bold yellow"),
        ),
    ]


def _format_model_state(summary: ModelSummary) -> str:
    state = f"{summary.n_observations:,} observations of {summary.n_features:,} features"
    if summary.limits is None:
        state += ", learning the baseline"
    if summary.drift_degrees is not None:
        state += f", turned {summary.drift_degrees:.1f}° since the baseline"
    if summary.pinned:
        state += f", pinned at {summary.pinned.version:,}"
    return state + ", frozen" * summary.frozen


def _render_spectrum(ratios: list[float], n_lines: int) -> Table:
    table = Table.grid(
        "", Column(ratio=1), Column(justify="right"), "", padding=(0, 1), expand=True
    )
    cumulative_ratios = list(accumulate(ratios))
    n_displayed = len(ratios) if len(ratios) <= n_lines else n_lines - 1
    for index in range(n_displayed):
        bar = Bar(max(ratios) or 1, 0, ratios[index], color="blue")
        table.add_row(
            f"PC{index + 1}", bar, f"{ratios[index]:.1%}", f"Σ {cumulative_ratios[index]:6.1%}"
        )
    if n_displayed < len(ratios):
        remainder = f"{sum(ratios[n_displayed:]):.1%}"
        table.add_row(
            "…", f"{len(ratios) - n_displayed:,} more", remainder, f"Σ {cumulative_ratios[-1]:6.1%}"
        )
    return table


def _render_statistic(state: DashboardState, name: str, label: str, width: int) -> Text:
    """Render a log-scale sparkline of the maxima of `name`, with outliers in red."""
    maxima = [0.0 if isnan(value) else value for value in state.series[f"{name}_max"]]
    outliers = state.series["outliers"]
    limit = getattr(state.summary.limits, name, None) if state.summary else None
    limit = 1.0 if name == "anomaly" else limit
    reference = limit or max(maxima, default=0) / 4
    step = ceil(len(maxima) / width) or 1
    line = _build_line((f"{label:6}", "bold"))
    for start in range(0, len(maxima), step):
        peak = max(maxima[start : start + step])
        level = (
            _LEVEL_AT_LIMIT + ceil(log(peak, 2) - log(reference, 2)) if peak and reference else 0
        )
        has_outlier = any(outliers[start : start + step]) and limit is not None and peak > limit
        line.append(_LEVELS[min(max(level, 0), len(_LEVELS) - 1)], "red" if has_outlier else "blue")
    line.append(" " * (width + 6 - len(line)))
    latest = maxima[-1] if maxima else None
    exceeds_limit = latest is not None and limit is not None and latest > limit
    return line.append(
        f" {format_number(latest):>9}", "bold red" if exceeds_limit else "bold"
    ).append(f"  limit {format_number(limit)}")


def _render_alarms(state: DashboardState, n_lines: int) -> list[Text]:
    lines = [
        _build_line(
            ("RAISED  ", "bold red") if alarm.active else ("cleared ", "dim"),
            (format_timestamp(alarm.raised_at if alarm.active else alarm.cleared_at) + " ", "dim"),
            f"{alarm.kind} ",
            (f"{escape_text(alarm.model)} " if state.n_models > 1 else "", "bold"),
            (f"[{actions}] " if (actions := format_actions(alarm)) else "", "yellow"),
            format_contributions(alarm),
        )
        for alarm in state.alarms.items[:n_lines]
    ]
    placeholder = "none" if state.has_alerts else "no alerts topic: start the worker with --alerts"
    return lines or [_build_line((placeholder, "dim"))]


def _render_dead_letters(state: DashboardState, n_lines: int) -> list[Text]:
    lines = [
        _build_line(
            f"{summary.count:>7,} ",
            (escape_text(summary.error_code), "bold"),
            " ",
            escape_text(summary.message),
        )
        for summary in state.dead_letters[:n_lines]
    ]
    return lines or [_build_line(("none", "dim"))]


def render_screen(state: DashboardState, width: int, height: int) -> Group:
    n_lines = max((height - _FIXED_LINES) // 3, 2)
    sparkline_width = max(width - _STATISTIC_LABELS_WIDTH, 8)
    summary, series = state.summary, state.series
    return Group(
        *_render_overview(state),
        _build_heading(f"Model {escape_text(state.model or '')}"),
        _build_line(_format_model_state(summary) if summary else ("no components yet", "dim")),
        _render_spectrum(summary.variance_ratios if summary else [], n_lines),
        _build_heading(
            f"{sum(series['outliers']):,.0f} outliers in {sum(series['rows']):,.0f} rows"
        ),
        _render_statistic(state, "anomaly", "Score", sparkline_width),
        _render_statistic(state, "t2", "T²", sparkline_width),
        _render_statistic(state, "spe", "SPE", sparkline_width),
        _build_heading("Alarms"),
        *_render_alarms(state, n_lines),
        _build_heading("Dead letters"),
        *_render_dead_letters(state, n_lines),
    )
