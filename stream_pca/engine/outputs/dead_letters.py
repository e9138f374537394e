"""Dead letters: the original record, with the error in Kafka Connect's headers."""

from collections import Counter
from collections.abc import Mapping

from stream_pca.records import messages
from stream_pca.records.chunking import MAX_RECORD_BYTES
from stream_pca.records.record_batch import (
    Headers,
    ProducerBatch,
    Record,
    RecordBatch,
    RecordCollector,
)

_MAX_MESSAGE_CHARACTERS = 500
_MAX_ORIGINAL_BYTES = MAX_RECORD_BYTES - 4000  # the remainder is for the error headers
_HEADER_OVERHEAD_BYTES = 10
# A full copy of a message for each rejected row would be quadratic in the message's size. The
# first dead letter holds the message, the next _MAX_EXCERPTS an excerpt, and the rest no value.
_MAX_EXCERPTS = 16
_MAX_EXCERPT_BYTES = 4000
_MAX_REPEATED_KEY_BYTES = 128


def get_required_offsets(out: RecordCollector) -> set[tuple[int, int]]:
    """Return the (partition, offset) of each original record that `write_dead_letters` needs."""
    return {(rejected.partition, rejected.offset) for rejected in out.rejected_rows}


def write_from_batch(out: RecordCollector, topic: str, batch: RecordBatch) -> None:
    """Write the dead letters whose originals are in `batch`. A row that a stage held is left."""
    if not out.rejected_rows:
        return
    originals = batch.find(get_required_offsets(out))
    remaining = [rejected for rejected in out.rejected_rows if rejected[:2] not in originals]
    out.rejected_rows = [rejected for rejected in out.rejected_rows if rejected[:2] in originals]
    write_dead_letters(out, topic, originals)
    out.rejected_rows = remaining


def write_dead_letters(
    out: RecordCollector, topic: str, originals: Mapping[tuple[int, int], Record]
) -> None:
    """Replace the rejected rows in `out` with dead-letter records."""
    records = []
    copy_counts: Counter[tuple[int, int]] = Counter()
    for rejected in sorted(out.rejected_rows, key=lambda rejected: rejected[:3]):
        partition, offset, row_index, error_code, message, reconstructed_record = rejected
        error_headers = {
            messages.ERROR_TOPIC: topic,
            messages.ERROR_PARTITION: partition,
            messages.ERROR_OFFSET: offset,
            messages.ERROR_KIND: error_code,
            messages.ERROR_CAUSE: message[:_MAX_MESSAGE_CHARACTERS],
        }
        if row_index >= 0:
            error_headers[messages.ERROR_ROW] = row_index
        original = originals.get((partition, offset), reconstructed_record)
        assert original is not None
        copy = _limit_copy(original, copy_counts[partition, offset])
        copy_counts[partition, offset] += 1
        if original is reconstructed_record:
            error_headers[messages.REBUILT] = "the input no longer holds the original record"
            if not copy.value:  # a reconstructed value is one row, which no other record holds
                copy = copy._replace(value=original.value)
        if (n_bytes := _measure_record(original)) > _measure_record(copy):
            error_headers[messages.TRUNCATED] = n_bytes
        headers = [(k, str(v).encode(errors="replace")) for k, v in error_headers.items()]
        records.append(copy._replace(headers=[*copy.headers, *headers]))
    if records:
        keys, values, timestamps, header_lists = zip(*records, strict=True)
        out.add("dead_letters", 0, ProducerBatch(values, keys, timestamps, header_lists))
    out.counts["dead_letters"] += len(records)
    out.rejected_rows.clear()


def _measure_headers(headers: Headers) -> int:
    return sum(len(k.encode()) + len(v or b"") + _HEADER_OVERHEAD_BYTES for k, v in headers)


def _measure_record(record: Record) -> int:
    return len(record.key or b"") + len(record.value or b"") + _measure_headers(record.headers)


def _limit_copy(record: Record, copy_index: int) -> Record:
    if copy_index > _MAX_EXCERPTS:
        key = record.key and record.key[:_MAX_REPEATED_KEY_BYTES]
        return Record(key, b"", record.timestamp, ())
    max_bytes = _MAX_EXCERPT_BYTES if copy_index else _MAX_ORIGINAL_BYTES
    if _measure_record(record) <= max_bytes:
        return record
    key = record.key and record.key[: max_bytes // 4]
    headers = record.headers if _measure_headers(record.headers) <= max_bytes // 4 else ()
    max_bytes -= len(key or b"") + _measure_headers(headers)
    return Record(key, record.value and record.value[:max_bytes], record.timestamp, headers)
