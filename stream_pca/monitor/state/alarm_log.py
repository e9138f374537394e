"""Reads a pipeline's alarms on demand, for `alarms`, `notify` and the dashboard's alarm view."""

from collections.abc import AsyncIterator, Mapping, Sequence

import msgspec

from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.operations.alarm_actions import Acknowledgement, Shelf, append_actions
from stream_pca.kafka.operations.topic_reader import TopicReader
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.monitor.state.alarms import (
    MAX_DISPLAYED_FEATURES,
    Alarm,
    AlarmEvent,
    AlarmTracker,
    round_contribution,
)
from stream_pca.records.messages import Alert


class AlarmLog:
    def __init__(self, cluster: Cluster, names: TopicNames) -> None:
        self.tracker = AlarmTracker()
        self.alerts = TopicReader(cluster, names.alerts)
        self._actions = TopicReader(cluster, names.alarm_actions)

    async def read_new_actions(self) -> bool:
        """Apply new acknowledgements and shelves, and return whether there were any."""
        has_changed = False
        async for batch in self._actions.read_new_records():
            self.tracker.apply_actions(self._actions.topic, batch)
            has_changed = True
        return has_changed

    async def read_new_events(self) -> AsyncIterator[AlarmEvent]:
        async for batch in self.alerts.read_new_records():
            for event in self.tracker.apply_alerts(self.alerts.topic, batch):
                yield event


def describe_missing_alerts(names: TopicNames) -> str:
    return (
        f"there is no topic {names.alerts}: check --topic or --name, or run a worker with --alerts"
    )


async def read_alarms(cluster: Cluster, names: TopicNames) -> AlarmTracker:
    log = AlarmLog(cluster, names)
    await log.read_new_actions()
    async for _ in log.read_new_events():
        pass
    if log.alerts.topic_id is None:
        raise UnavailableError(describe_missing_alerts(names))
    return log.tracker


def _require_alarm(tracker: AlarmTracker, alarm_id: str) -> Alarm:
    if (alarm := tracker.get_alarm(alarm_id)) is None:
        raise InvalidOptionsError(
            f"there is no alarm with the id {alarm_id!r}: see `stream-pca alarms list`"
        )
    return alarm


async def acknowledge_alarms(
    cluster: Cluster,
    names: TopicNames,
    alarm_ids: Sequence[str],
    user: str,
    note: str,
    topic_config: Mapping[str, str],
) -> list[Alarm]:
    """Acknowledge all of the alarms, or none if an id is unknown."""
    tracker = await read_alarms(cluster, names)
    alarms = [_require_alarm(tracker, alarm_id) for alarm_id in alarm_ids]
    actions = [
        Acknowledgement(alarm_id=alarm.id, created_at=get_time_ms(), user=user, note=note)
        for alarm in alarms
    ]
    await append_actions(cluster, names, actions, topic_config)
    for alarm, action in zip(alarms, actions, strict=True):
        alarm.acknowledgement = action
    return alarms


async def shelve_alarm(
    cluster: Cluster,
    names: TopicNames,
    alarm_id: str,
    duration_ms: int,
    user: str,
    note: str,
    topic_config: Mapping[str, str],
) -> Shelf:
    tracker = await read_alarms(cluster, names)
    alarm, now_ms = _require_alarm(tracker, alarm_id), get_time_ms()
    previous = tracker.shelves.get((alarm.model, alarm.kind))
    shelf = Shelf(
        model=alarm.model,
        kind=alarm.kind,
        # A change keeps the start, so that a restarted `notify` suppresses the same records.
        created_at=previous.created_at if previous and now_ms < previous.until else now_ms,
        until=now_ms + duration_ms,
        user=user,
        note=note,
    )
    await append_actions(cluster, names, [shelf], topic_config)
    return shelf


async def read_alarm_records(cluster: Cluster, names: TopicNames, alarm: Alarm) -> list[Alert]:
    """Return the alerts that raised and last updated `alarm`, unless retention deleted them."""
    records = await cluster.fetch_records_at(names.alerts, set(alarm.record_ids))
    alerts = [msgspec.json.decode(records[key].value or b"", type=Alert) for key in sorted(records)]
    for alert in alerts:
        alert.features = [
            msgspec.structs.replace(
                round_contribution(item),
                observed_values=item.observed_values,
                expected_values=item.expected_values,
            )
            for item in alert.features[:MAX_DISPLAYED_FEATURES]
        ]
    return alerts
