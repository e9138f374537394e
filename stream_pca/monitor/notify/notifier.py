"""Delivers a pipeline's alerts to one receiver, at least once and in the topic's order."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from stream_pca.errors import UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.operations.alarm_actions import Shelf
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.monitor.notify.receivers import DeliveryError, Receiver
from stream_pca.monitor.state.alarm_log import AlarmLog, describe_missing_alerts
from stream_pca.monitor.state.alarms import AlarmEvent

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2.0
# Also the interval of offset commits while idle, which keeps the broker from expiring them.
_REFRESH_SECONDS = 30.0


class Notifier:
    """Commits an alert's offset only after the receiver has accepted it, and never skips one."""

    def __init__(
        self, connection: Connection, names: TopicNames, receiver: Receiver, group_prefix: str
    ) -> None:
        self.receiver = receiver
        self.delivered_count = 0
        self._connection, self._names = connection, names
        self._group_id = f"{group_prefix}.{receiver.name}"
        self._has_connected = False
        self._last_error: str | None = None
        self._failing_since: float | None = None

    @property
    def failing_seconds(self) -> float:
        return 0.0 if self._failing_since is None else time.monotonic() - self._failing_since

    async def run(self) -> None:
        """Run until cancelled. Raise UnavailableError only if Kafka fails at the start."""

        def handle_outage(error: Exception) -> None:
            if not self._has_connected:
                raise error
            self._record_failure(error)

        await retry(self._deliver, UnavailableError, delay=_RETRY_SECONDS, on_error=handle_outage)

    def _record_failure(self, error: object) -> None:
        if str(error) != self._last_error:
            logger.warning("%s; retrying", error)
        self._last_error = str(error)
        self._failing_since = self._failing_since or time.monotonic()

    def _record_success(self) -> None:
        if self._last_error is not None:
            logger.info("delivery to %s has resumed", self.receiver.description)
        self._last_error = self._failing_since = None

    async def _deliver(self) -> None:
        async with Cluster.open(self._connection) as cluster:
            log = AlarmLog(cluster, self._names)
            while not await log.alerts.get_offset_ranges():
                self._has_connected = True
                self._record_failure(describe_missing_alerts(self._names))
                await asyncio.sleep(_RETRY_SECONDS)
            session = _DeliverySession(log, self.receiver, self._group_id, self._send)
            await session.restore_offsets()
            self._has_connected = True
            logger.info("ready: sending %s to %s", self._names.alerts, self.receiver.description)
            while True:
                await session.deliver_pending()
                self._record_success()
                await asyncio.sleep(_POLL_SECONDS)

    async def _send(self, request: Callable[[], Awaitable[None]], alert_count: int) -> None:
        await retry(request, DeliveryError, delay=_RETRY_SECONDS, on_error=self._record_failure)
        self.delivered_count += alert_count
        self._record_success()


class _DeliverySession:
    """Rebuilds the open alarms from the whole topic, and sends what follows the group's offsets."""

    def __init__(
        self,
        log: AlarmLog,
        receiver: Receiver,
        group_id: str,
        send: Callable[[Callable[[], Awaitable[None]], int], Awaitable[None]],
    ) -> None:
        self._log, self._receiver, self._group_id, self._send = log, receiver, group_id, send
        self._offsets: dict[int, int] = {}
        self._latest_events: dict[str, AlarmEvent] = {}  # of each open alarm
        self._unsent_alarm_ids: set[str] = set()  # open alarms that a shelf has always suppressed
        self._handled_shelves: set[Shelf] = set()
        self._latest_shelf_end = 0  # of `_handled_shelves`; stored as the offsets' metadata
        self._next_refresh = 0.0

    async def restore_offsets(self) -> None:
        alerts = self._log.alerts
        for partition, (first, end) in (await alerts.get_offset_ranges()).items():
            offset, metadata = await alerts.get_committed_offset(self._group_id, partition)
            if 0 <= offset < first:
                logger.warning(
                    "retention deleted offsets %d to %d of %s before they were delivered",
                    *(offset, first - 1, alerts.topic),
                )
            self._offsets[partition] = offset if first <= offset <= end else first
            if metadata.isdecimal():
                self._latest_shelf_end = max(self._latest_shelf_end, int(metadata))
        await self._log.read_new_actions()
        shelves = self._log.tracker.shelves.values()
        self._handled_shelves = {s for s in shelves if s.until <= self._latest_shelf_end}
        await self._commit_offsets()  # fails at the start if the ACLs do not allow commits

    async def deliver_pending(self) -> None:
        has_new_actions = await self._log.read_new_actions()
        async for event in self._log.read_new_events():
            await self._handle_event(event)
        self._offsets |= self._log.alerts.positions
        await self._resend_after_shelves()
        if has_new_actions or time.monotonic() >= self._next_refresh:
            tracker = self._log.tracker
            alarms = list(map(tracker.attach_actions, tracker.active.values()))
            await self._send(partial(self._receiver.send_open_alarms, alarms), 0)
            await self._commit_offsets()
            self._next_refresh = time.monotonic() + _REFRESH_SECONDS

    async def _handle_event(self, event: AlarmEvent) -> None:
        alarm, (partition, offset) = event.alarm, event.record_id
        shelf = self._log.tracker.shelves.get((alarm.model, alarm.kind))
        is_suppressed = shelf is not None and shelf.covers(event.published_at)
        if not alarm.active:
            # A receiver that knows of an alarm must learn that it has ended.
            is_suppressed &= alarm.id in self._unsent_alarm_ids
            self._latest_events.pop(alarm.id, None)
            self._unsent_alarm_ids.discard(alarm.id)
        else:
            self._latest_events[alarm.id] = event
            if is_suppressed and event.alert.state == "raised":
                self._unsent_alarm_ids.add(alarm.id)
        if not is_suppressed and offset >= self._offsets.get(partition, 0):
            await self._send_event(event)
            self._offsets[partition] = offset + 1
            await self._commit_offsets()

    async def _resend_after_shelves(self) -> None:
        """Repeat the latest record of each alarm that is still open when its shelf ends."""
        tracker, now_ms = self._log.tracker, get_time_ms()
        ended = {shelf for shelf in tracker.shelves.values() if shelf.until <= now_ms}
        for shelf in sorted(ended - self._handled_shelves, key=lambda shelf: shelf.until):
            for alarm in tracker.active_by_model.get(shelf.model, ()):
                if alarm.kind == shelf.kind:
                    event = self._latest_events[alarm.id]
                    await self._send_event(event._replace(resent_at=shelf.until))
                    self._unsent_alarm_ids.discard(alarm.id)
            self._latest_shelf_end = max(self._latest_shelf_end, shelf.until)
            self._next_refresh = 0.0
        self._handled_shelves = ended

    async def _send_event(self, event: AlarmEvent) -> None:
        self._log.tracker.attach_actions(event.alarm)
        await self._send(partial(self._receiver.send_event, event), 1)

    async def _commit_offsets(self) -> None:
        metadata = str(self._latest_shelf_end)
        for partition, offset in self._offsets.items():
            await self._log.alerts.commit_offset(self._group_id, partition, offset, metadata)
