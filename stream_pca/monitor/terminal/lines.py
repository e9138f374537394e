"""Formatting of the pipeline state as `key=value` lines, for pipes and logs."""

import json
from collections.abc import Sequence
from datetime import datetime

from stream_pca.monitor.state.alarms import Alarm
from stream_pca.monitor.state.dead_letters import DeadLetterSummary
from stream_pca.monitor.state.pipeline_monitor import DashboardState
from stream_pca.monitor.state.text import format_timestamp

_MAX_DISPLAYED_RATIOS = 8
_MAX_DISPLAYED_FEATURES = 3


def escape_text(text: str) -> str:
    """Escape control and bidirectional characters, which a terminal would interpret."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def format_number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def format_actions(alarm: Alarm) -> str:
    shelf_end = format_timestamp(alarm.shelf.until if alarm.shelf else None)
    labelled_actions = [
        ("acknowledged", alarm.acknowledgement),
        (f"shelved until {shelf_end}", alarm.shelf),
    ]
    return escape_text(
        ", ".join(
            f"{label} by {action.user}" + f" ({action.note})" * bool(action.note)
            for label, action in labelled_actions
            if action
        )
    )


def format_contributions(alarm: Alarm) -> str:
    return ", ".join(
        f"{escape_text(item.feature)} {format_number(item.observed, 15)}"
        f" (expected {format_number(item.expected, 15)}, {item.share:.0%})"
        for item in alarm.features[:_MAX_DISPLAYED_FEATURES]
    )


def _format_event(event: str, **fields: object) -> str:
    def format_value(value: object) -> str:
        text = escape_text(str(value))
        is_unquoted = text and not any(character in text for character in ' "=')
        return text if is_unquoted else json.dumps(text, ensure_ascii=False)

    pairs = (f"{name}={format_value(value)}" for name, value in fields.items() if value is not None)
    return " ".join([f"{datetime.now():%Y-%m-%dT%H:%M:%S}", event, *pairs])


def format_alarm_line(alarm: Alarm, event: str) -> str:
    """`event` is the state of an alert record, or "changed" for an acknowledgement or a shelf."""
    timestamp = alarm.raised_at if alarm.active else alarm.cleared_at
    return _format_event(
        f"alarm-{event}",
        model=alarm.model,
        id=alarm.id,
        kind=alarm.kind,
        at=timestamp and format_timestamp(timestamp),
        outliers=alarm.outliers or None,
        features=format_contributions(alarm) or None,
        actions=format_actions(alarm) or None,
    )


def format_dead_letter_line(summary: DeadLetterSummary) -> str:
    return _format_event(
        "dead-letters", kind=summary.error_code, count=summary.count, latest=summary.message
    )


def format_status_line(state: DashboardState, since: float) -> str:
    """Report the maximum T² and SPE of the rows that arrived after monotonic time `since`."""
    summary, series = state.summary, state.series
    limits = summary.limits if summary else None
    recent_buckets = [
        index for index, close_time in enumerate(series["close_time"]) if close_time > since
    ]

    score = state.model_row.score if state.model_row else None

    def format_peak_and_limit(statistic: str, limit: float | None) -> str:
        peak = max((series[f"{statistic}_max"][index] for index in recent_buckets), default=None)
        return f"{format_number(peak)}/{format_number(limit)}"

    return _format_event(
        state.status,
        rate=round(state.rate),
        lag=state.lag.messages if state.lag else "-",
        journal=state.lag.blocks if state.lag else "-",
        models=state.n_models,
        alarms=state.n_active_alarms,
        dead_letters=sum(entry.count for entry in state.dead_letters),
        model=state.model,
        n=summary and summary.n_observations,
        spectrum=summary
        and ",".join(f"{ratio:.1%}" for ratio in summary.variance_ratios[:_MAX_DISPLAYED_RATIOS]),
        t2=format_peak_and_limit("t2", limits.t2 if limits else None),
        spe=format_peak_and_limit("spe", limits.spe if limits else None),
        outliers=state.n_outliers,
        stale=state.n_stale_models or None,
        score=None if score is None else format_number(score),
        note=state.notice or None,
    )
