"""Per-model monitoring state, a few kilobytes per model."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from stream_pca.monitor.state.records import DECODE_ERRORS
from stream_pca.monitor.state.scores import PartialScore
from stream_pca.monitor.state.series import FULL_CAPACITY, DownsampledSeries, is_plottable
from stream_pca.monitor.state.summary import ModelSummary, summarize_components

MAX_MODELS = 100_000
MAX_DETAILED_MODELS = 100
REDUCED_CAPACITY = 16
_MAX_UNPARSED_BYTES = 4096
_MIN_STALE_MS = 120_000
_STALE_INTERVALS = 5  # a weekend in daily data is 3


class _LazySummary:
    """Small messages are parsed on first use, because most models are never viewed."""

    __slots__ = ("_value",)

    def __init__(self, message: bytes) -> None:
        self._value: bytes | ModelSummary | None = message
        if len(message) > _MAX_UNPARSED_BYTES:
            self.get_summary()

    def get_summary(self) -> ModelSummary | None:
        if isinstance(self._value, bytes):
            try:
                self._value = summarize_components(self._value)
            except DECODE_ERRORS:
                self._value = None
        return self._value


class ModelStatus:
    def __init__(self) -> None:
        self.series = DownsampledSeries(REDUCED_CAPACITY)
        self.latest: PartialScore | None = None
        self.alert_version = -1  # the model's version in its latest alert
        self.n_scores = self.n_outliers = 0
        self.was_cleared = False
        self._first_time = 0
        self._components: _LazySummary | None = None
        self._pinned_components: _LazySummary | None = None

    def add_score(self, score: PartialScore, now: float) -> None:
        if not self.n_scores:
            self._first_time = score.time
        self.n_scores += 1
        self.latest = score
        if score.outlier:
            self.n_outliers += 1
        if is_plottable(score):
            self.series.add_score(score, now)

    def prepend_scores(self, scores: Sequence[PartialScore], now: float) -> None:
        """Add `scores`, which precede all that were added so far."""
        self.latest, self._first_time = self.latest or scores[-1], scores[0].time
        self.n_scores += len(scores)
        self.n_outliers += sum(bool(score.outlier) for score in scores)
        self.series.prepend_scores(filter(is_plottable, scores), now)

    def clear_scores(self) -> None:
        """Discard everything but the latest score, before the history is read again."""
        self.series = DownsampledSeries(self.series.capacity)
        self.n_scores = self.n_outliers = 0
        self.was_cleared = True

    def is_stale(self, now_ms: int) -> bool:
        """Return whether the latest row is much older than the model's mean interval of rows."""
        if self.latest is None:
            return False
        interval = (self.latest.time - self._first_time) / max(self.n_scores - 1, 1)
        # The record's timestamp bounds an event time that is ahead of the clock.
        age = now_ms - min(self.latest.time, self.latest.timestamp)
        return age > max(_MIN_STALE_MS, _STALE_INTERVALS * interval)

    def set_components(self, message: bytes, is_pinned_version: bool = False) -> None:
        if is_pinned_version:
            self._pinned_components = _LazySummary(message)
        else:
            self._components = _LazySummary(message)

    def get_summary(self) -> ModelSummary | None:
        """Return the summary of the version that produces the scores."""
        latest = self._components.get_summary() if self._components else None
        if latest is None or latest.pinned is None:
            return latest
        pinned = self._pinned_components.get_summary() if self._pinned_components else None
        if pinned is None or pinned.version != latest.pinned.version:
            return replace(latest, limits=None)
        return replace(pinned, pinned=latest.pinned, frozen=latest.frozen)


class ModelRegistry(OrderedDict[str, ModelStatus]):
    """Models by name, created on first access. Recently viewed ones get `FULL_CAPACITY`."""

    def __init__(self) -> None:
        super().__init__()
        self._detailed: OrderedDict[str, ModelStatus] = OrderedDict()

    def __missing__(self, name: str) -> ModelStatus:
        if len(self) >= MAX_MODELS:
            self.popitem(last=False)
        model = self[name] = ModelStatus()
        if len(self._detailed) < MAX_DETAILED_MODELS:
            self.mark_viewed(name)
        return model

    def mark_viewed(self, name: str) -> ModelStatus:
        model = self._detailed[name] = self[name]
        model.series.capacity = FULL_CAPACITY
        self._detailed.move_to_end(name)
        if len(self._detailed) > MAX_DETAILED_MODELS:
            self._detailed.popitem(last=False)[1].series.capacity = REDUCED_CAPACITY
        return model
