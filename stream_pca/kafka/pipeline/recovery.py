"""Decides whether to restart from the committed state after an error, or to exit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from aiokafka.errors import KafkaError

from stream_pca.errors import DataLossError, UnavailableError
from stream_pca.kafka.client.connection import describe_kafka_error

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_FAILURES = 10
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.1, 5


class OffsetMismatchError(Exception):
    """Fetched offsets do not continue the processed ones. A restart validates the offsets."""


class RecoveryPolicy:
    """Counts consecutive failures. `action` describes the restart in log lines."""

    def __init__(self, action: str) -> None:
        self._action = action
        self._failure_count = 0
        self._suspects_data_loss = False

    def record_progress(self) -> None:
        self._failure_count, self._suspects_data_loss = 0, False

    async def back_off_or_raise(self, error: Exception) -> None:
        """Sleep before the next attempt, or raise the error with which the command exits."""
        if message := describe_kafka_error(error):
            raise UnavailableError(message) from error
        if isinstance(error, UnavailableError) and isinstance(error.__cause__, KafkaError):
            error = error.__cause__  # a client could not start during an outage
        self._failure_count += 1
        if isinstance(error, DataLossError) and not self._suspects_data_loss:
            # A zombie may have checkpointed and trimmed the journal after the table was read.
            self._suspects_data_loss = True
        elif not isinstance(error, KafkaError | OSError | OffsetMismatchError):
            raise error
        elif self._failure_count > MAX_CONSECUTIVE_FAILURES:
            raise UnavailableError(
                f"{self._failure_count} consecutive attempts failed, the last with "
                f"{_format_error(error)}: check the brokers and the network, then start again"
            ) from error
        else:
            self._suspects_data_loss = False
            logger.warning("%s after %s", self._action, _format_error(error))
        delay = _INITIAL_BACKOFF_SECONDS * 2 ** (self._failure_count - 1)
        await asyncio.sleep(min(delay, _MAX_BACKOFF_SECONDS))

    async def run_with_retries[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except Exception as error:
                await self.back_off_or_raise(error)


def _format_error(error: Exception) -> str:
    name = type(error).__name__
    return f"{name}: {error.args[0]}" if error.args else name
