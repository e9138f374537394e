"""The request bodies that describe an alarm to a webhook and to Alertmanager."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

import msgspec

from stream_pca.monitor.state.alarms import SEVERITIES, Alarm, AlarmEvent
from stream_pca.monitor.terminal.lines import escape_text, format_contributions

# Longer than Alertmanager's resolve_timeout, so that a stopped `notify` resolves no open alarm.
_FIRING_LIFETIME_MS = 24 * 3600 * 1000
_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_TIME_MS = 253_402_300_799_000  # the end of the year 9999


def _format_rfc3339(time_ms: int) -> str:
    time = _EPOCH + timedelta(milliseconds=min(max(time_ms, 0), _MAX_TIME_MS))
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _format_summary(alarm: Alarm, state: str) -> str:
    summary = f"{escape_text(alarm.model)}: {alarm.kind} alarm {state}"
    return f"{summary}: {format_contributions(alarm)}" if alarm.features else summary


@dataclass(frozen=True)
class PayloadBuilder:
    pipeline: str
    dashboard_url: str

    def _build_link(self, alarm: Alarm) -> str:
        return f"{self.dashboard_url}#{urlencode({'model': alarm.model, 'alarm': alarm.id})}"

    def build_webhook_body(self, event: AlarmEvent) -> dict[str, Any]:
        """Return the alert record with its unknown keys, plus what a person needs to act."""
        alarm = event.alarm
        record: dict[str, Any] = msgspec.json.decode(event.value)
        return record | {
            "id": alarm.id,
            "kind": alarm.kind,
            "started_at": alarm.started_at,
            "pipeline": self.pipeline,
            "severity": SEVERITIES[alarm.kind],
            "sensors": [item.feature for item in alarm.features],
            "summary": _format_summary(alarm, event.alert.state),
            "link": self._build_link(alarm),
        }

    def build_alertmanager_alert(self, alarm: Alarm, now_ms: int) -> dict[str, Any]:
        """Labels identify an alert, so everything that an update can change is an annotation."""
        state = "raised" if alarm.active else "cleared"
        if alarm.shelf:
            state = f"shelved until {_format_rfc3339(alarm.shelf.until)}"
        annotations = {
            "summary": _format_summary(alarm, state),
            "sensors": ", ".join(item.feature for item in alarm.features),
            "link": self._build_link(alarm),
        }
        if alarm.started_at is not None:
            annotations["started_at"] = _format_rfc3339(alarm.started_at)
        if alarm.acknowledgement:
            annotations["acknowledged_by"] = alarm.acknowledgement.user
        is_firing = alarm.active and not alarm.shelf
        return {
            "labels": {
                "alertname": f"StreamPca{alarm.kind.title()}",
                "pipeline": self.pipeline,
                "model": alarm.model,
                "kind": alarm.kind,
                "severity": SEVERITIES[alarm.kind],
                "alarm_id": alarm.id,
            },
            "annotations": annotations,
            # Event time can be ahead of the clock, and Alertmanager rejects startsAt > endsAt.
            "startsAt": _format_rfc3339(min(alarm.started_at or now_ms, now_ms)),
            "endsAt": _format_rfc3339(now_ms + _FIRING_LIFETIME_MS * is_firing),
            "generatorURL": self._build_link(alarm),
        }
