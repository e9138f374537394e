"""Lists the alarms of `fit` and `replay`, and compares them with known events."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from stream_pca.files.events import Event
from stream_pca.monitor.state.text import format_timestamp
from stream_pca.monitor.terminal.lines import escape_text
from stream_pca.records.messages import DEFAULT_MODEL, Alert

GRACE_ROWS = 10  # after an event's end, in which a new alarm still counts for it
_MAX_LISTED = 1000
_MIN_LISTED_SHARE = 0.15


@dataclass
class PastAlarm:
    raised: Alert
    features: list[str]  # the main features of all its records, in order of first mention
    cleared: Alert | None = None


class Backtest:
    """`Alert.offset` counts in `unit`, "row" or "offset". Without `has_times`, times are rows."""

    def __init__(self, unit: str, has_times: bool) -> None:
        self._unit, self._has_times = unit, has_times
        self.alarms: list[PastAlarm] = []
        self._open: dict[tuple[str, str, object], PastAlarm] = {}

    def add_alert(self, alert: Alert) -> None:
        key = alert.model, alert.kind, alert.mode
        if alert.state == "raised":
            self._open[key] = PastAlarm(alert, [])
            self.alarms.append(self._open[key])
        if (alarm := self._open.get(key)) is None:
            return
        if alert.state == "cleared":
            self._open.pop(key).cleared = alert
            return
        names = [
            item.feature
            for rank, item in enumerate(alert.features)
            if not rank or item.share >= _MIN_LISTED_SHARE
        ]
        alarm.features = list(dict.fromkeys(alarm.features + names))

    def format_report(self, events: Sequence[Event] | None) -> list[str]:
        self.alarms.sort(key=lambda alarm: (alarm.raised.timestamp, alarm.raised.offset))
        counts = Counter(alarm.raised.kind for alarm in self.alarms)
        by_kind = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        lines = ["", f"Alarms: {len(self.alarms):,}" + (f" ({by_kind})" if counts else "")]
        lines += map(self._format_alarm, self.alarms[:_MAX_LISTED])
        if len(self.alarms) > _MAX_LISTED:
            lines.append(f"  and {len(self.alarms) - _MAX_LISTED:,} more")
        return lines if events is None else [*lines, "", *self._format_events(events)]

    def _format_position(self, alert: Alert) -> str:
        time = f" ({format_timestamp(alert.timestamp)})" if self._has_times else ""
        return f"{self._unit} {alert.offset}{time}"

    def _format_alarm(self, alarm: PastAlarm) -> str:
        alert = alarm.raised
        owner = "" if alert.model == DEFAULT_MODEL else f" of {alert.model}"
        owner += f" in mode {alert.mode}" if alert.mode else ""
        end = (
            f"cleared at {self._format_position(alarm.cleared)}" if alarm.cleared else "still open"
        )
        features = f": {', '.join(alarm.features[:5])}" if alarm.features else ""
        line = f"  {alert.kind}{owner} raised at {self._format_position(alert)}, {end}{features}"
        return escape_text(line)

    def _format_events(self, events: Sequence[Event]) -> Iterator[str]:
        """`drift` is a notice: it neither finds an event nor counts as a false alarm."""
        alerts = [alarm.raised for alarm in self.alarms]
        delays: dict[bool, list[int]] = {False: [], True: []}
        true_alert_ids: set[int] = set()
        event_lines = []
        for event in events:
            matches = [alert for alert in alerts if _is_in_event(alert, event)]
            true_alert_ids.update(map(id, matches))
            outcome = "only a drift notice" if matches else "missed"
            if first := next((alert for alert in matches if alert.kind != "drift"), None):
                delay = (first.timestamp if event.is_time else first.offset) - event.start
                delays[event.is_time].append(delay)
                outcome = f"found after {self._format_delay(delay, event.is_time)} ({first.kind})"
            event_lines.append(escape_text(f"  {self._format_event(event)}: {outcome}"))
        yield f"Events found: {len(delays[False]) + len(delays[True]):,} of {len(events):,}"
        yield from event_lines[:_MAX_LISTED]
        n_false = sum(alert.kind != "drift" and id(alert) not in true_alert_ids for alert in alerts)
        yield f"False alarms: {n_false:,}"
        for is_time, values in delays.items():
            if values:
                yield f"Median delay: {self._format_delay(median(values), is_time)}"

    def _format_delay(self, delay: float, is_time: bool) -> str:
        return f"{delay / 1000:,.10g} s" if is_time else f"{delay:,.10g} {self._unit}s"

    def _format_event(self, event: Event) -> str:
        owner = f"{event.model} " if event.model else ""
        if event.is_time:
            return f"{owner}{format_timestamp(event.start)} to {format_timestamp(event.end)}"
        return f"{owner}{self._unit}s {event.start} to {event.end}"


def _is_in_event(alert: Alert, event: Event) -> bool:
    if event.model not in (None, alert.model):
        return False
    if not event.is_time:
        return event.start <= alert.offset < event.end + GRACE_ROWS
    started_at = alert.timestamp if alert.started_at is None else alert.started_at
    return alert.timestamp >= event.start and started_at < event.end
