"""The pipeline state shared by the terminal view and the dashboard."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from stream_pca.errors import StreamPCAError, UnavailableError
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.operations.lag import Lag, LagMeter
from stream_pca.kafka.operations.output_consumer import OutputConsumer
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.monitor.state.alarms import Alarm, AlarmFilter
from stream_pca.monitor.state.dead_letters import DeadLetterSummary
from stream_pca.monitor.state.fleet import (
    FleetQuery,
    FleetRow,
    Page,
    build_fleet_rows,
    get_page,
    select_fleet_rows,
)
from stream_pca.monitor.state.health import HealthChecker
from stream_pca.monitor.state.history import MIN_VIEWED_ROWS, Query, ScoreHistory
from stream_pca.monitor.state.models import REDUCED_CAPACITY, ModelStatus
from stream_pca.monitor.state.outputs import OutputAggregator
from stream_pca.monitor.state.series import Columns
from stream_pca.monitor.state.summary import ModelSummary
from stream_pca.monitor.state.text import format_past_time, truncate_text

Status = Literal["live", "waiting", "stale", "stalled", "finished", "disconnected"]

PAGE_SIZE = 8
_RATE_WINDOW_SECONDS = 4.0
_RATE_SAMPLES = 16
_MAX_ALARM_PERIODS = 200
_RETRY_SECONDS = 3.0
_UNREAD_NOTICE_THRESHOLD = 1_000_000


class AlarmPeriod(NamedTuple):
    kind: str
    start: int
    end: int | None  # None while the alarm is open
    # Input offsets, which order the rows that share a timestamp.
    start_offset: int | None
    end_offset: int | None


@dataclass(frozen=True)
class ViewRequest:
    model: str | None = None  # None selects the default model
    time_range: tuple[int, int] | None = None  # None selects the latest rows
    alarm_id: str | None = None  # None selects the model's most severe open alarm
    fleet: FleetQuery = field(default_factory=FleetQuery)
    alarm_filter: AlarmFilter = field(default_factory=AlarmFilter)
    alarm_page_index: int = 0


@dataclass(frozen=True)
class DashboardState:
    pipeline: str
    now: int
    status: Status
    notice: str
    rate: float
    lag: Lag | None
    n_models: int
    n_stale_models: int
    n_models_in_alarm: int
    n_active_alarms: int
    has_alerts: bool
    fleet: Page[FleetRow]
    alarms: Page[Alarm]
    dead_letters: list[DeadLetterSummary]
    model: str | None
    model_row: FleetRow | None
    selected_alarm: Alarm | None
    alarm_periods: list[AlarmPeriod]
    n_outliers: int
    summary: ModelSummary | None
    has_unit_length: bool
    series: Columns
    history_progress: float  # below 1 while `series` is being read
    history_error: str | None


class PipelineMonitor:
    def __init__(self, connection: Connection, names: TopicNames) -> None:
        self.connection, self.names = connection, names
        self.outputs = OutputAggregator(names)
        self.consumer = OutputConsumer(connection, names, self.outputs)
        self._lag_meter = LagMeter(connection, names)
        self._health = HealthChecker(connection, names)
        self._history = ScoreHistory(connection, names.scores)
        self._score_count_samples: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLES)
        self._default_model: str | None = None
        self._model_search_done = asyncio.Event()

    @asynccontextmanager
    async def consume_outputs(self) -> AsyncIterator[None]:
        """Consume the output topics until the context exits. A consumer error propagates."""
        runners = self.consumer.run, self._lag_meter.run, self._health.run
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(run())
                    for run in (*runners, self._sample_score_count, self._find_unseen_models)
                ]
                yield
                for task in tasks:
                    task.cancel()
        except* (StreamPCAError, BrokenPipeError) as errors:
            raise errors.exceptions[0] from None
        finally:
            await asyncio.gather(*self._history.cancel_queries(), return_exceptions=True)

    async def wait_until_loaded(self) -> None:
        """Wait for the history of the output topics, and for the first lag and diagnosis."""
        await self.consumer.caught_up.wait()
        await self._lag_meter.first_attempt_done.wait()
        await self._health.first_attempt_done.wait()

    def get_state(self, request: ViewRequest) -> DashboardState:
        outputs, now_ms = self.outputs, get_time_ms()
        rows = build_fleet_rows(outputs.models, outputs.alarms, now_ms)
        name = self._select_default_model(rows) if request.model is None else request.model
        model, query = ModelStatus(), None
        if name is not None and name in outputs.models:
            model = outputs.models[name]
            query = self._query_history(name, request.time_range)
        model_row = next((row for row in rows if row.model == name), None)
        status, notice = self._get_status(name, model_row, now_ms)
        alarms = outputs.alarms.list_alarms(request.alarm_filter)
        return DashboardState(
            pipeline=self.names.pipeline,
            now=now_ms,
            status=status,
            notice=notice,
            rate=self._compute_rate(),
            lag=self._lag_meter.lag,
            n_models=len(rows),
            n_stale_models=sum(row.is_stale for row in rows),
            n_models_in_alarm=len(outputs.alarms.active_by_model),
            n_active_alarms=len(outputs.alarms.active),
            has_alerts=self.names.alerts in self.consumer.topics,
            fleet=get_page(
                select_fleet_rows(rows, request.fleet), request.fleet.page_index, PAGE_SIZE
            ),
            alarms=get_page(alarms, request.alarm_page_index, PAGE_SIZE),
            dead_letters=outputs.dead_letters.get_summaries(),
            model=name,
            model_row=model_row,
            selected_alarm=self._select_alarm(name, request.alarm_id),
            alarm_periods=self._list_alarm_periods(name, request.time_range),
            n_outliers=model.n_outliers,
            summary=model.get_summary(),
            has_unit_length=self._health.has_unit_length,
            series=((query and query.series) or model.series).get_columns(),
            history_progress=query.progress if query else float(self.consumer.caught_up.is_set()),
            history_error=query.error if query else None,
        )

    def _query_history(self, name: str, time_range: tuple[int, int] | None) -> Query | None:
        if time_range:
            return self._history.query_range(name, *time_range)
        if not self.consumer.caught_up.is_set():
            return None
        model = self.outputs.models[name]
        was_reduced = model.series.capacity == REDUCED_CAPACITY
        self.outputs.models.mark_viewed(name)
        has_unread_scores = bool(self.consumer.skipped_score_ends)
        if was_reduced or (has_unread_scores and model.n_scores < MIN_VIEWED_ROWS):
            return self._history.query_latest_rows(name, model, self.consumer.get_score_positions())
        return None

    def _select_alarm(self, model: str | None, alarm_id: str | None) -> Alarm | None:
        alarms = self.outputs.alarms
        if alarm_id is not None:
            return alarms.get_alarm(alarm_id)
        open_alarms = alarms.active_by_model.get(model) if model is not None else None
        return alarms.attach_actions(open_alarms[0]) if open_alarms else None

    def _list_alarm_periods(
        self, model: str | None, time_range: tuple[int, int] | None
    ) -> list[AlarmPeriod]:
        start, end = time_range or (-inf, inf)
        alarms = [] if model is None else self.outputs.alarms.list_alarms(AlarmFilter(model=model))
        return [
            AlarmPeriod(
                alarm.kind,
                alarm.started_at,
                alarm.cleared_at,
                alarm.offset if alarm.raised_at == alarm.started_at else None,
                alarm.cleared_offset,
            )
            for alarm in alarms
            if alarm.started_at is not None
            and alarm.started_at <= end
            and (alarm.cleared_at is None or alarm.cleared_at >= start)
        ][:_MAX_ALARM_PERIODS]

    def _select_default_model(self, rows: list[FleetRow]) -> str | None:
        if self._default_model not in self.outputs.models or not self.consumer.caught_up.is_set():
            # A model that is stale or unknown has less to show than one with outliers.
            in_alarm = self.outputs.alarms.active_by_model
            rows = select_fleet_rows(rows, FleetQuery())
            rows.sort(
                key=lambda row: (False, 0) if row.model in in_alarm else (True, -row.outliers)
            )
            self._default_model = rows[0].model if rows else None
        return self._default_model

    def _get_status(
        self, model: str | None, row: FleetRow | None, now_ms: int
    ) -> tuple[Status, str]:
        consumer, health = self.consumer, self._health
        if consumer.last_error:
            return "disconnected", f"Retrying: {consumer.last_error}."
        if not consumer.caught_up.is_set():
            return "waiting", "Reading the output topics."
        if health.status and health.status.problems:
            since = self.outputs.latest_timestamp
            period = "" if since is None else f" since {format_past_time(since, now_ms)}"
            causes = "; ".join(problem.message for problem in health.status.problems)
            if self._compute_rate():
                return "stalled", f"Some rows are not being scored: {causes}."
            return "stalled", f"Nothing has been scored{period}: {causes}."
        if self.names.scores not in consumer.topics:
            return (
                "waiting",
                f"No topic {self.names.scores} yet: start a worker, or check the name.",
            )
        if model is None:
            return "waiting", "No scores yet: send rows to the input topic."
        if row is None:
            return "waiting", f'No messages from model "{truncate_text(model)}" yet.'
        if not health.first_attempt_done.is_set():
            return "waiting", "Checking that the workers make progress."
        if health.status and health.status.state == "finished":
            return "finished", "This pipeline is a finished replay, and scores no new rows."
        if consumer.unread_score_count > _UNREAD_NOTICE_THRESHOLD:
            return "stale", f"This view is {consumer.unread_score_count:,} scores behind."
        subject = f'Model "{truncate_text(model)}"'
        if row.last_seen is None:
            if self._model_search_done.is_set():
                return "stale", f"{subject} has no scores in {self.names.scores}."
            return "waiting", f"Searching {self.names.scores} for the model's latest scores."
        if row.is_stale:
            return (
                "stale",
                f"{subject} has had no row since {format_past_time(row.last_seen, now_ms)}.",
            )
        return "live", f"Cannot check the workers: {health.error}." if health.error else ""

    async def _find_unseen_models(self) -> None:
        await self.consumer.caught_up.wait()
        await retry(
            lambda: self._history.find_unseen_models(
                self.outputs.models, self.consumer.skipped_score_ends
            ),
            UnavailableError,
            delay=_RETRY_SECONDS,
        )
        self._model_search_done.set()

    async def _sample_score_count(self) -> None:
        await self.consumer.caught_up.wait()  # exclude the initial backlog from the rate
        while True:
            self._score_count_samples.append((time.monotonic(), self.outputs.n_scores))
            await asyncio.sleep(_RATE_WINDOW_SECONDS / _RATE_SAMPLES)

    def _compute_rate(self) -> float:
        if not self._score_count_samples:
            return 0.0
        sample_time, sample_count = self._score_count_samples[0]
        return (self.outputs.n_scores - sample_count) / max(time.monotonic() - sample_time, 1.0)
