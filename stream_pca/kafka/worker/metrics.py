"""A worker's Prometheus metrics. None is labelled by a record's key."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.store import ModelStore
from stream_pca.kafka.pipeline.committer import CommittedTransaction

STAGES = ("route", "learn")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create[M: (Counter, Gauge, Histogram)](
            metric_type: type[M], name: str, description: str, *labels: str
        ) -> M:
            return metric_type(f"stream_pca_{name}", description, labels, registry=registry)

        rows = create(Counter, "rows_total", "Rows committed, by outcome.", "outcome")
        self._output_counters = {
            "scores": rows.labels("scored"),
            "dead_letters": rows.labels("dead_letter"),
            "skipped": create(Counter, "skipped_messages_total", "Tombstones and deletes."),
            "outliers": create(Counter, "outliers_total", "Rows over a control limit."),
            "alarms": create(Counter, "alarms_raised_total", "Alarms raised."),
        }
        self._commit_seconds = create(Histogram, "commit_seconds", "Duration of a transaction.")
        self._alarms_active = create(Gauge, "alarms_active", "Models with a raised alarm.")
        self._models = create(Gauge, "models", "Models in this worker's memory.")
        self._model_bytes = create(Gauge, "model_bytes", "Estimated size of those models.")
        self.lag = create(Gauge, "lag_messages", "Uncommitted offsets, including markers.", "stage")
        self.assigned_partitions = create(
            Gauge, "assigned_partitions", "Partitions assigned to this worker.", "stage"
        )
        self.stalled_seconds = create(
            Gauge, "stalled_seconds", "Time since every partition last advanced or was caught up."
        )
        self.throttled_seconds = create(
            Counter, "throttled_seconds_total", "Delay that broker quotas imposed on connections."
        )
        self.failed_transactions = create(
            Counter, "failed_transactions_total", "Failures that made the worker rejoin its group."
        )
        self.checkpoint_seconds = create(Histogram, "checkpoint_seconds", "Cost of a checkpoint.")
        self.checkpoint_bytes = create(Gauge, "checkpoint_bytes", "Size of the latest checkpoint.")
        self.publish_seconds = create(
            Counter, "publish_seconds_total", "Cost of publishing models."
        )
        self.rebalances = create(Counter, "rebalances_total", "Times this worker joined its group.")
        for stage in STAGES:
            self.lag.labels(stage)
            self.assigned_partitions.labels(stage)

    def record_commit(self, transaction: CommittedTransaction) -> None:
        self._commit_seconds.observe(transaction.duration_seconds)
        for name, count in transaction.collector.counts.items():
            self._output_counters[name].inc(count)

    def observe_models(self, get_stores: Callable[[], list[ModelStore]]) -> None:
        """Compute the model gauges from `get_stores()` at each scrape."""

        def get_entries() -> list[ModelEntry]:
            return [entry for store in get_stores() for entry in list(store.entries.values())]

        self._models.set_function(lambda: sum(len(store.entries) for store in get_stores()))
        self._model_bytes.set_function(lambda: sum(store.n_bytes for store in get_stores()))
        self._alarms_active.set_function(lambda: sum(entry.is_in_alarm for entry in get_entries()))
