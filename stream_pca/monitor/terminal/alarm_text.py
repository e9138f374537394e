"""Alarms as text, for the `alarms` commands."""

from collections.abc import Iterable

import msgspec

from stream_pca.kafka.operations.alarm_actions import Shelf
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.monitor.state.alarms import SEVERITIES, Alarm
from stream_pca.monitor.state.text import format_timestamp
from stream_pca.monitor.terminal.lines import (
    align_columns,
    escape_text,
    format_actions,
    format_contributions,
)


def format_alarm_table(alarms: Iterable[Alarm]) -> list[str]:
    rows = [("ID", "STATE", "KIND", "MODEL", "STARTED", "CLEARED", "ACTIONS", "FEATURES")]
    rows += [
        (
            escape_text(alarm.id),
            "open" if alarm.active else "cleared",
            alarm.kind,
            escape_text(alarm.model),
            format_timestamp(alarm.started_at),
            format_timestamp(alarm.cleared_at),
            format_actions(alarm) or "-",
            format_contributions(alarm),
        )
        for alarm in alarms
    ]
    return align_columns(rows)


def format_alarm_json(alarm: Alarm) -> str:
    fields = msgspec.to_builtins(alarm)
    del fields["record_ids"], fields["active"]
    for feature in fields["features"]:
        del feature["observed_values"], feature["expected_values"]
    state = "open" if alarm.active else "cleared"
    return msgspec.json.encode(
        fields | {"state": state, "severity": SEVERITIES[alarm.kind]}
    ).decode()


def format_shelf(shelf: Shelf) -> str:
    subject = f"The {shelf.kind} alarms of model {escape_text(shelf.model)}"
    if shelf.until <= get_time_ms():
        return f"{subject} are not shelved."
    return f"{subject} are shelved until {format_timestamp(shelf.until)}."
