"""Alarm transitions as records of the alerts topic."""

import hashlib
import math
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.model.detection.events import FAULT, SILENT, AlarmTransition
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.records.messages import Alert, Suspect
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch


def record_transitions(
    name: str,
    entry: ModelEntry,
    transitions: Sequence[AlarmTransition],
    scores: ScoreBatch,
    rows: RowBatch,
    batch_indices: NDArray[np.intp],
) -> list[Alert]:
    """Return one alert per transition, and update `entry.open_alerts`.

    `batch_indices` maps each row of `scores` to its index in `rows`.
    """
    alerts = []
    for transition in transitions:
        index = int(batch_indices[transition.row])
        partition, offset, row_index = rows.get_row_id(index)
        alert = Alert(
            transition.state,
            name,
            entry.score_version_base + int(scores.n_learned[transition.row]),
            partition,
            offset,
            int(rows.times_ms[index]),
            transition.n_outliers,
            _to_json_number(scores.t2[transition.row]),
            _to_json_number(scores.spe[transition.row]),
            [
                Suspect(
                    entry.scorer.get_feature_name(contribution.feature),
                    _to_json_number(contribution.observed),
                    _to_json_number(contribution.expected),
                    float(contribution.share),
                    list(map(_to_json_number, contribution.observed_values)),
                    list(map(_to_json_number, contribution.expected_values)),
                )
                for contribution in transition.contributions
            ],
            row_index if row_index >= 0 else msgspec.UNSET,
            kind=transition.kind,
            started_at=transition.started_ms or None,
            anomaly_score=_to_json_number(scores.anomaly_score[transition.row]),
            times=list(transition.times_ms),
            start_index=transition.start_index,
            mode=entry.mode or msgspec.UNSET,
        )
        alerts += _update_open_alerts(entry, alert)
    return alerts


def raise_silent_alarm(name: str, entry: ModelEntry, silence_ms: int) -> list[Alert]:
    """The alert has the position of the model's last row, `silence_ms` earlier."""
    last = entry.arrivals
    assert last is not None
    position = last.partition, last.offset, last.time_ms + silence_ms
    alert = Alert("raised", name, entry.version, *position, 0, None, None, [], kind=SILENT)
    alert.started_at = last.time_ms
    return _update_open_alerts(entry, alert)


def clear_silent_alarm(entry: ModelEntry, rows: RowBatch, index: int) -> Alert:
    """Return the record for the row at `index`, the first after the silence."""
    alert = _close_alert(entry, SILENT)
    alert.partition, alert.offset, _ = rows.get_row_id(index)
    alert.timestamp = int(rows.times_ms[index])
    return alert


def close_all_alerts(entry: ModelEntry) -> list[Alert]:
    return [_close_alert(entry, key) for key in list(entry.open_alerts)]


def close_ended_alerts(entry: ModelEntry) -> list[Alert]:
    """Return the "cleared" records of the alarms that a command ended."""
    if detector := entry.watcher.dynamic_detector:
        raised_keys = {_get_key(kind, mode) for kind, mode in detector.get_raised_alarms()}
    else:
        raised_keys = {FAULT} if entry.watcher.is_alarm_raised else set()
    ended_keys = [key for key in entry.open_alerts if key not in raised_keys and key != SILENT]
    return [_close_alert(entry, key) for key in ended_keys]


def write_alerts(alerts: list[Alert], partition: int, out: RecordCollector) -> None:
    out.counts["alarms"] += sum(alert.state == "raised" for alert in alerts)
    records = [(alert.model.encode(), msgspec.json.encode(alert)) for alert in alerts]
    out.add_keyed("alerts", partition, records)


def _get_key(kind: str, mode: str | msgspec.UnsetType) -> str:
    return f"{kind} {mode}" if mode else kind


def _close_alert(entry: ModelEntry, key: str) -> Alert:
    alert = entry.open_alerts.pop(key)
    timestamp = max(alert.timestamp, entry.arrivals.time_ms) if entry.arrivals else alert.timestamp
    return msgspec.structs.replace(
        alert, state="cleared", version=entry.version, timestamp=timestamp
    )


def _update_open_alerts(entry: ModelEntry, alert: Alert) -> list[Alert]:
    """Link `alert` to its alarm's earlier records, and return it unless there is none to clear."""
    key = _get_key(alert.kind, alert.mode)
    if previous := entry.open_alerts.pop(key, None):
        alert.id, alert.started_at = previous.id, previous.started_at
        if not alert.features:
            alert.features, alert.times = previous.features, previous.times
            alert.start_index = previous.start_index
    elif alert.state == "cleared":  # raised in rows that the model learned without scoring
        return []
    else:
        alert.state, alert.id = "raised", _compute_alarm_id(alert)
    if alert.state != "cleared":
        entry.open_alerts[key] = alert
    return [alert]


def _compute_alarm_id(alert: Alert) -> str:
    """Hash what identifies a raising, so that a replay of the journal gives the same id."""
    position = [alert.partition, alert.offset, alert.row or 0, alert.timestamp]
    identity = msgspec.json.encode([alert.model, alert.kind, alert.mode or "", *position])
    return hashlib.blake2b(identity, digest_size=8).hexdigest()


def _to_json_number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
