"""Open and past alarms, aggregated from the alerts and alarm-actions topics."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from math import log10
from typing import NamedTuple

import msgspec

from stream_pca.kafka.operations.alarm_actions import Acknowledgement, Shelf, decode_action
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.monitor.state.records import iter_decoded
from stream_pca.monitor.state.text import truncate_text
from stream_pca.records.messages import Alert, Suspect
from stream_pca.records.record_batch import RecordBatch, RecordId

MAX_CLEARED_ALARMS = 50_000
MAX_DISPLAYED_FEATURES = 8
SEVERITIES = {
    "fault": "critical",
    "stuck": "warning",
    "missing": "warning",
    "silent": "warning",
    "drift": "info",
}
_KIND_RANKS = {kind: rank for rank, kind in enumerate(SEVERITIES)}


class Alarm(msgspec.Struct, gc=False):
    """Times are event times, and None if the record that holds them was not read."""

    id: str
    model: str
    kind: str = "fault"
    mode: str | None = None
    active: bool = True
    started_at: int | None = None
    raised_at: int | None = None
    cleared_at: int | None = None
    partition: int | None = None  # of the input row that raised the alarm
    offset: int | None = None
    cleared_offset: int | None = None
    outliers: int = 0
    features: list[Suspect] = []  # the latest ones, without their values over time
    acknowledgement: Acknowledgement | None = None
    shelf: Shelf | None = None  # set while an open alarm is shelved
    # The alerts topic's records that raised the alarm and last updated it.
    record_ids: list[RecordId] = []


class AlarmEvent(NamedTuple):
    alarm: Alarm
    alert: Alert
    value: bytes  # the alert record's JSON
    record_id: RecordId
    published_at: int  # the alert record's Kafka timestamp
    resent_at: int | None = None  # the end of the shelf after which `notify` repeats the record


@dataclass(frozen=True)
class AlarmFilter:
    state: str = "all"  # or open, cleared, unacknowledged, shelved
    kind: str | None = None
    model: str | None = None
    text: str = ""  # a substring of the model, a feature or the id, in any case

    def matches(self, alarm: Alarm) -> bool:
        if self.kind not in (None, alarm.kind) or self.model not in (None, alarm.model):
            return False
        if self.text:
            names = alarm.model, alarm.id, *(item.feature for item in alarm.features)
            return any(self.text.casefold() in name.casefold() for name in names)
        return True


def round_contribution(contribution: Suspect) -> Suspect:
    """Round to 4 significant digits, or more if `observed` and `expected` would be equal."""
    observed, expected = contribution.observed, contribution.expected
    digits = 4
    if observed and expected and 0 < abs(observed - expected) < abs(observed) / 100:
        digits = min(int(log10(abs(observed / (observed - expected)))) + 2, 15)
    observed, expected = (value and float(f"{value:.{digits}g}") for value in (observed, expected))
    return Suspect(truncate_text(contribution.feature), observed, expected, contribution.share)


def _compute_id(*identity: object) -> str:
    """Return a stable id for an alarm whose records have none."""
    return hashlib.blake2b(msgspec.json.encode(identity), digest_size=8).hexdigest()


_decode_alert = msgspec.json.Decoder(Alert).decode


class AlarmTracker:
    def __init__(self) -> None:
        self.active: dict[str, Alarm] = {}  # by id, oldest first
        self.active_by_model: dict[str, list[Alarm]] = {}
        self.shelves: dict[tuple[str, str], Shelf] = {}  # by model and kind, expired ones too
        self._cleared: OrderedDict[str, Alarm] = OrderedDict()
        self._acknowledgements: dict[str, Acknowledgement] = {}

    def apply_actions(self, topic: str, batch: RecordBatch) -> None:
        for _, action in iter_decoded(topic, batch, decode_action):
            if isinstance(action, Shelf):
                self.shelves[action.model, action.kind] = action
            else:
                self._acknowledgements[action.alarm_id] = action

    def apply_alerts(self, topic: str, batch: RecordBatch) -> Iterator[AlarmEvent]:
        """Apply each valid record of `batch` as the iteration reaches it."""
        for index, alert in iter_decoded(topic, batch, _decode_alert):
            record_id = int(batch.partitions[index]), int(batch.offsets[index])
            published_at = int(batch.timestamps[index])
            alarm = self._apply_alert(alert, record_id, published_at)
            yield AlarmEvent(alarm, alert, batch.values[index] or b"", record_id, published_at)

    def _apply_alert(self, alert: Alert, record_id: RecordId, published_at: int) -> Alarm:
        self.set_fallback_state(alert.model, False)
        alarm = self._find_open_alarm(alert)
        if alarm is None or alert.state == "raised":
            if alarm is not None:
                self._remove_open_alarm(alarm)
            alarm = self._open_alarm(alert)
        alarm.outliers = alert.outliers
        if alert.state != "cleared" or not alarm.features:
            alarm.features = list(map(round_contribution, alert.features[:MAX_DISPLAYED_FEATURES]))
            alarm.record_ids = [*alarm.record_ids[:1], record_id]
        if alert.state == "cleared":
            # Release 0.1 repeats the raising record when a command or an expiry ends an alarm.
            is_repeat = (alert.timestamp, alert.offset) == (alarm.raised_at, alarm.offset)
            alarm.active, alarm.cleared_offset = False, alert.offset
            alarm.cleared_at = max(published_at, alert.timestamp) if is_repeat else alert.timestamp
            self._remove_open_alarm(alarm)
            self._cleared[alarm.id] = alarm
            if len(self._cleared) > MAX_CLEARED_ALARMS:
                self._cleared.popitem(last=False)
        return alarm

    def _find_open_alarm(self, alert: Alert) -> Alarm | None:
        if alert.id:
            return self.active.get(alert.id)
        # Records of release 0.1 have no id, and a model then has at most one alarm.
        alarms = self.active_by_model.get(alert.model, ())
        return next((alarm for alarm in alarms if alarm.kind == alert.kind), None)

    def _open_alarm(self, alert: Alert) -> Alarm:
        alarm_id = alert.id or _compute_id(
            alert.model, alert.partition, alert.offset, alert.row or 0, alert.timestamp
        )
        alarm = Alarm(alarm_id, alert.model, alert.kind, alert.mode or None)
        alarm.started_at = alert.started_at
        if alert.state == "raised":
            alarm.raised_at = alert.timestamp
            alarm.partition, alarm.offset = alert.partition, alert.offset
            if alert.started_at is None:
                alarm.started_at = alert.timestamp
        self._add_open_alarm(alarm)
        return alarm

    def _add_open_alarm(self, alarm: Alarm) -> None:
        self.active[alarm.id] = alarm
        alarms = self.active_by_model.setdefault(alarm.model, [])
        alarms.append(alarm)
        alarms.sort(key=lambda alarm: _KIND_RANKS[alarm.kind])

    def _remove_open_alarm(self, alarm: Alarm) -> None:
        del self.active[alarm.id]
        self.active_by_model[alarm.model].remove(alarm)
        if not self.active_by_model[alarm.model]:
            del self.active_by_model[alarm.model]

    def set_fallback_state(self, model: str, in_alarm: bool) -> None:
        """Apply the `alarm` flag of a components message, for an alarm that has no alert record."""
        alarms = self.active_by_model.get(model, [])
        if in_alarm and all(alarm.kind == "drift" for alarm in alarms):  # the flag excludes drift
            self._add_open_alarm(Alarm(_compute_id(model), model))
        elif not in_alarm and alarms and not alarms[0].record_ids:
            self._remove_open_alarm(alarms[0])

    def get_alarm(self, alarm_id: str) -> Alarm | None:
        alarm = self.active.get(alarm_id) or self._cleared.get(alarm_id)
        return alarm and self.attach_actions(alarm)

    def attach_actions(self, alarm: Alarm) -> Alarm:
        """Set the alarm's current `acknowledgement` and `shelf`."""
        alarm.acknowledgement = self._acknowledgements.get(alarm.id)
        shelf = self.shelves.get((alarm.model, alarm.kind)) if alarm.active else None
        alarm.shelf = shelf if shelf and get_time_ms() < shelf.until else None
        return alarm

    def list_alarms(self, selection: AlarmFilter) -> list[Alarm]:
        """Return open alarms, most severe first, then cleared ones. Ties are newest first."""
        alarms: list[Alarm] = []
        if selection.state != "cleared":
            alarms += reversed(self.active.values())
            alarms.sort(key=lambda alarm: _KIND_RANKS[alarm.kind])
        if selection.state not in ("open", "shelved"):
            alarms += reversed(self._cleared.values())
        alarms = list(map(self.attach_actions, filter(selection.matches, alarms)))
        if selection.state == "unacknowledged":
            return [alarm for alarm in alarms if alarm.acknowledgement is None]
        return [alarm for alarm in alarms if alarm.shelf or selection.state != "shelved"]
