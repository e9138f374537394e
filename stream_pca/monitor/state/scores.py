"""Partial decoding of JSON and binary score messages: only the fields that are displayed."""

import struct
from math import inf
from operator import attrgetter

import msgspec

from stream_pca.monitor.state.records import DECODE_ERRORS, warn_invalid_record
from stream_pca.records.messages import SCORE_HEADER
from stream_pca.records.record_batch import Headers, RecordBatch

_NO_TIME = -(2**63)


class LeadingScores(msgspec.Struct, array_like=True, gc=False):
    """The first two scores. The decoder skips the rest without converting them."""

    x: float | None = None
    y: float | None = None


class PartialScore(msgspec.Struct, gc=False):
    model: str
    t2: float | None
    spe: float | None
    outlier: bool | None
    scores: LeadingScores | None
    anomaly_score: float | None = None
    time: int = _NO_TIME  # `decode_scores` defaults it to the record's timestamp
    partition: int = -1
    offset: int = -1
    row: int = -1
    fields: msgspec.Raw = msgspec.Raw()
    int8_scale: float | None = None
    timestamp: int = 0  # the record's; set by `decode_scores`

    def get_anomaly_score(self) -> float | None:
        # An overflowed statistic is encoded as JSON null.
        return inf if self.outlier and self.t2 is None else self.anomaly_score


_decode_json = msgspec.json.Decoder(PartialScore).decode
_LEADING_SCORE_STRUCTS = (struct.Struct(""), struct.Struct("<f"), struct.Struct("<2f"))


def _decode_record(value: bytes | None, headers: Headers) -> PartialScore | None:
    value = value or b""
    try:
        for name, header_value in headers:
            if name == SCORE_HEADER:
                score = _decode_json(header_value or b"")
                if score.int8_scale is not None:
                    integers = memoryview(value)[:2].cast("b")
                    score.scores = LeadingScores(*(score.int8_scale * n for n in integers))
                    return score
                layout = _LEADING_SCORE_STRUCTS[min(len(value) // 4, 2)]
                score.scores = LeadingScores(*layout.unpack_from(value))
                return score
        return _decode_json(value)
    except DECODE_ERRORS:
        return None


def _decode_batch(batch: RecordBatch) -> list[PartialScore | None]:
    try:
        return list(map(_decode_json, batch.values))  # type: ignore[arg-type]
    except (TypeError, *DECODE_ERRORS):
        return list(map(_decode_record, batch.values, batch.headers, strict=True))


def decode_scores(topic: str, batches: list[RecordBatch]) -> list[PartialScore]:
    """Return the valid scores, each with its `time`. Several batches are merged by it."""
    scores = []
    for batch in batches:
        for score, timestamp in zip(_decode_batch(batch), batch.timestamps.tolist(), strict=True):
            if score is None:
                warn_invalid_record(topic)
                continue
            score.timestamp = timestamp
            if score.time == _NO_TIME:
                score.time = timestamp
            scores.append(score)
    if len(batches) > 1:
        scores.sort(key=attrgetter("time"))
    return scores
