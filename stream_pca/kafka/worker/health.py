"""Measures lag, and the time for which a worker has been unable to make progress."""

import logging
import time
from collections.abc import Mapping

from aiokafka import TopicPartition

from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.worker.metrics import Metrics

logger = logging.getLogger(__name__)

MAX_STALL_SECONDS = 60
_STALL_LOG_INTERVAL_SECONDS = 30


class HealthMonitor:
    """A partition is healthy if its offset advances or has reached the last stable offset.

    While the worker cannot reach the cluster or join its group, no partition is healthy.
    """

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._offsets: Mapping[TopicPartition, int] = {}
        self._healthy_at: dict[TopicPartition, float] = {}
        self._active_at = self._logged_at = time.monotonic()
        metrics.stalled_seconds.set_function(lambda: self.stalled_seconds)

    @property
    def stalled_seconds(self) -> float:
        return time.monotonic() - min([self._active_at, *self._healthy_at.values()])

    def record_restore_progress(self) -> None:
        """Reading checkpoints can take long, and no offset advances until it ends."""
        self._active_at = time.monotonic()
        self._healthy_at = dict.fromkeys(self._healthy_at, self._active_at)

    async def measure(
        self, context: PipelineContext, offsets: Mapping[TopicPartition, int] | None
    ) -> None:
        """`offsets` holds each task's completed offset, or is None while there are no tasks."""
        if offsets is not None:
            stable_offsets = await context.cluster.get_stable_offsets(offsets)
            self._record_offsets(offsets, stable_offsets)
        watermarks = await context.cluster.get_watermarks(self._offsets)
        for stage, topic in ("route", context.input_topic), ("learn", context.names.journal):
            lags = [
                max(0, watermarks[partition].end - offset)
                for partition, offset in self._offsets.items()
                if partition.topic == topic
            ]
            self._metrics.assigned_partitions.labels(stage).set(len(lags))
            self._metrics.lag.labels(stage).set(sum(lags))

    def log_if_stalled(self) -> None:
        seconds, now = self.stalled_seconds, time.monotonic()
        if min(seconds, now - self._logged_at) >= _STALL_LOG_INTERVAL_SECONDS:
            self._logged_at = now
            logger.warning("no progress for %.0f s: `stream-pca status` shows the cause", seconds)

    def _record_offsets(
        self, offsets: Mapping[TopicPartition, int], stable_offsets: Mapping[TopicPartition, int]
    ) -> None:
        self._active_at = now = time.monotonic()
        self._healthy_at = {
            partition: self._healthy_at[partition]
            if self._offsets.get(partition) == offset < stable_offsets[partition]
            else now
            for partition, offset in offsets.items()
        }
        self._offsets = offsets
