"""Dead letter counts by error code, each with its latest record."""

from dataclasses import dataclass

from stream_pca.monitor.state.text import MAX_TEXT_LENGTH, truncate_text
from stream_pca.records import messages
from stream_pca.records.record_batch import RecordBatch

_MAX_ERROR_CODES = 40


@dataclass(frozen=True)
class DeadLetterSummary:
    error_code: str
    count: int
    message: str
    record_id: str
    value: str


def _decode_text(data: bytes | None) -> str:
    return truncate_text((data or b"")[: 4 * MAX_TEXT_LENGTH].decode(errors="replace"))


class DeadLetterCounter:
    def __init__(self) -> None:
        self._counts: dict[bytes, int] = {}
        self._latest: dict[bytes, DeadLetterSummary] = {}

    def add_batch(self, batch: RecordBatch) -> None:
        latest = {}
        for headers, value in zip(batch.headers, batch.values, strict=True):
            header_map = dict(headers)  # the worker's headers are last and override the input's
            error_code = (header_map.get(messages.ERROR_KIND) or b"unknown")[:MAX_TEXT_LENGTH]
            if error_code not in self._counts and len(self._counts) >= _MAX_ERROR_CODES:
                error_code = b"other"
            self._counts[error_code] = self._counts.get(error_code, 0) + 1
            latest[error_code] = header_map, value
        for error_code, (header_map, value) in latest.items():
            message, partition, offset = (
                _decode_text(header_map.get(name))
                for name in (messages.ERROR_CAUSE, messages.ERROR_PARTITION, messages.ERROR_OFFSET)
            )
            record_id = f"partition {partition}, offset {offset}" if offset else ""
            self._latest[error_code] = DeadLetterSummary(
                _decode_text(error_code),
                self._counts[error_code],
                message,
                record_id,
                _decode_text(value),
            )

    def get_summaries(self) -> list[DeadLetterSummary]:
        """Return one summary per error code, in descending order of `count`."""
        return sorted(self._latest.values(), key=lambda summary: -summary.count)
