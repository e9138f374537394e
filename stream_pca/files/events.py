"""Reads the known events that a backtest compares its alarms with."""

import csv
import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stream_pca.decoding.times import to_epoch_ms
from stream_pca.errors import InvalidInputError

_MIN_EPOCH = 10**9  # a smaller number is a row or an offset
_COLUMN_NAMES = {
    "start": ("start", "start_row", "start_time", "start_offset", "from", "begin"),
    "end": ("end", "end_row", "end_time", "end_offset", "to", "stop"),
    "model": ("model",),
}


class Event(NamedTuple):
    """The interval [start, end), in rows or offsets, or with `is_time` in milliseconds."""

    start: int
    end: int
    is_time: bool
    model: str | None  # None matches every model


def read_events(path: Path) -> list[Event]:
    """Read CSV with `start`, `end` and optionally `model`, or a JSON array of objects or pairs."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        records = _parse_json(text) if text.startswith(("[", "{")) else _parse_csv(text)
    except OSError as error:
        raise InvalidInputError(f"--events: cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InvalidInputError(f"--events: {path} is not UTF-8: save it as UTF-8") from error
    except (ValueError, RecursionError, csv.Error) as error:
        raise InvalidInputError(f"--events: {path} is neither CSV nor JSON: {error}") from error
    events = []
    for number, record in enumerate(records, 1):
        try:
            events.append(_convert_event(record))
        except (ValueError, OverflowError) as error:
            raise InvalidInputError(f"--events: event {number} of {path}: {error}") from error
    return events


def _parse_json(text: str) -> list[Any]:
    if text.startswith("{"):
        return [json.loads(line) for line in text.splitlines() if line.strip()]
    return list(json.loads(text))


def _parse_csv(text: str) -> list[Any]:
    lines = text.splitlines()
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    rows = [
        row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)
    ]
    if rows and not any(cell.strip()[:1].isdigit() for cell in rows[0]):
        return [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]
    return rows


def _convert_event(record: Any) -> Event:
    if isinstance(record, list):
        record = dict(zip(("start", "end"), record, strict=False))
    items = record.items() if isinstance(record, dict) else ()
    cells = {key.strip().lower(): value for key, value in items if value not in (None, "")}
    start, end, model = (
        next((cells[name] for name in names if name in cells), None)
        for names in _COLUMN_NAMES.values()
    )
    if start is None or end is None:
        raise ValueError("it needs the columns start and end")
    (start, is_time), (end, is_end_time) = _convert_bound(start), _convert_bound(end)
    if is_time != is_end_time or end < start:
        raise ValueError("start and end must both be rows or both be times, with start <= end")
    return Event(start, max(end, start + 1), is_time, None if model is None else str(model).strip())


def _convert_bound(value: Any) -> tuple[int, bool]:
    text = str(value).strip()
    try:
        number = float(text)
    except ValueError:
        number = math.inf
    if (
        re.fullmatch(r"\d+(\.0)?|.*[eE].*", text)
        and 0 <= number < _MIN_EPOCH
        and number.is_integer()
    ):
        return int(number), False
    if number >= _MIN_EPOCH:
        with suppress(ValueError):
            return to_epoch_ms(value), True
    raise ValueError(f"{text[:60]!r} is neither a row number nor an ISO 8601 or epoch time")
