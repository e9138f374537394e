"""The sorted, filtered and paged table of a pipeline's models."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import msgspec

from stream_pca.monitor.state.alarms import SEVERITIES, AlarmTracker
from stream_pca.monitor.state.models import ModelRegistry, ModelStatus

# A model's state is the kind of its most severe open alarm, or one of the others. Worst first.
_STATES = (*SEVERITIES, "stale", "unknown", "baseline", "normal")
_STATE_RANKS = {state: rank for rank, state in enumerate(_STATES)}
_MAX_JSON_NUMBER = 1e300


class FleetRow(msgspec.Struct, gc=False):
    model: str
    state: str
    is_stale: bool
    last_seen: int | None
    score: float | None
    outliers: int
    top_feature: str | None = None
    is_acknowledged: bool = False
    is_shelved: bool = False


class Page[T](NamedTuple):
    items: list[T]
    first_index: int
    total: int


def get_page[T](items: list[T], page_index: int, page_size: int) -> Page[T]:
    """An index past the end gives the last page."""
    first_index = max(min(page_index, (len(items) - 1) // page_size), 0) * page_size
    return Page(items[first_index : first_index + page_size], first_index, len(items))


_SORT_KEYS: dict[str, Callable[[FleetRow], Any]] = {
    "state": lambda row: (_STATE_RANKS[row.state], row.is_shelved, row.is_acknowledged),
    "model": lambda row: row.model.casefold(),
    "last_seen": lambda row: -inf if row.last_seen is None else row.last_seen,
    "score": lambda row: inf if row.score is None else -row.score,
    "top_feature": lambda row: (row.top_feature is None, row.top_feature),
}


@dataclass(frozen=True)
class FleetQuery:
    search: str = ""
    sort: str = "state"  # a column of `FleetRow`; a leading "-" reverses the order
    page_index: int = 0

    def __post_init__(self) -> None:
        if self.sort.removeprefix("-") not in _SORT_KEYS:
            raise ValueError(f"sort must be one of {', '.join(_SORT_KEYS)}")


def _build_row(name: str, model: ModelStatus, alarms: AlarmTracker, now_ms: int) -> FleetRow:
    row = FleetRow(name, "unknown", model.is_stale(now_ms), None, None, model.n_outliers)
    if latest := model.latest:
        score = latest.get_anomaly_score()
        row.last_seen, row.score = latest.time, score and min(score, _MAX_JSON_NUMBER)
        row.state = "stale" if row.is_stale else "baseline" if latest.outlier is None else "normal"
    if open_alarms := alarms.active_by_model.get(name):
        alarm = alarms.attach_actions(open_alarms[0])
        row.state, row.top_feature = alarm.kind, next((f.feature for f in alarm.features), None)
        row.is_acknowledged, row.is_shelved = bool(alarm.acknowledgement), bool(alarm.shelf)
    return row


def build_fleet_rows(models: ModelRegistry, alarms: AlarmTracker, now_ms: int) -> list[FleetRow]:
    return [_build_row(name, model, alarms, now_ms) for name, model in models.items()]


def select_fleet_rows(rows: list[FleetRow], query: FleetQuery) -> list[FleetRow]:
    """Ties are ordered by name, so that rows do not move between two polls."""
    search = query.search.casefold()
    rows = sorted((row for row in rows if search in row.model.casefold()), key=_SORT_KEYS["model"])
    rows.sort(key=_SORT_KEYS[query.sort.removeprefix("-")], reverse=query.sort.startswith("-"))
    rows.sort(key=lambda row: row.model != query.search)
    return rows
