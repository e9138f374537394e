"""Repeats the diagnosis of `stream-pca status` in the background."""

import asyncio

from stream_pca.errors import StreamPCAError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.retry import retry
from stream_pca.kafka.operations.status import PipelineStatus, get_pipeline_status
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.settings_store import read_settings

STALL_TIMEOUT_SECONDS = 15.0
_INTERVAL_SECONDS = 3.0


class HealthChecker:
    def __init__(self, connection: Connection, names: TopicNames) -> None:
        self.status: PipelineStatus | None = None  # None if the pipeline has no settings record
        self.error: str | None = None  # why the latest check failed
        self.has_unit_length = False
        self.first_attempt_done = asyncio.Event()
        self._connection, self._names = connection, names

    async def run(self) -> None:
        """Check until cancelled."""
        await retry(
            self._poll, StreamPCAError, delay=_INTERVAL_SECONDS, on_error=self._handle_error
        )

    def _handle_error(self, error: Exception) -> None:
        self.status, self.error = None, str(error)
        self.first_attempt_done.set()

    async def _poll(self) -> None:
        async with Cluster.open(self._connection, _INTERVAL_SECONDS) as cluster:
            while True:
                record, _ = await read_settings(cluster, self._names)
                status = None
                if record is not None:
                    self.has_unit_length = record.settings.pipeline.unit_length
                    status = await get_pipeline_status(cluster, self._names, STALL_TIMEOUT_SECONDS)
                self.status, self.error = status, None
                self.first_attempt_done.set()
                await asyncio.sleep(_INTERVAL_SECONDS)
