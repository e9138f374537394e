"""Parses event times. Does not import NumPy."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Integral

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DATE_ORDERS = ("dmy", "mdy", "ymd")
# 1e11 is the year 5138 in seconds and 1973 in milliseconds, so the magnitude gives the unit.
_NS_PER_UNIT = ((10**11, 10**9), (10**14, 10**6), (10**17, 10**3), (10**20, 1))
_FRACTIONAL_TYPES, _INTEGER_TYPES = (float, Decimal), (int, Integral)
_MILLISECOND = timedelta(milliseconds=1)
_LOCAL_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-/. ](\d{1,2}|[a-z]{3,9})(?:[-/.]|,? )(\d{1,4})"
    r"(?:(?:,? +|T)(\d{1,2})([:.]\d\d[\d:.,+Z-]*) ?([ap]m)?)?",
    re.ASCII | re.IGNORECASE,
)
_NOT_A_TIME = "not a time: write seconds, ms, us or ns since 1970, or ISO 8601"


class AmbiguousDateError(ValueError):
    """A date has several interpretations, and no date order was specified."""


def to_epoch_ms(value: object, date_order: str | None = None) -> int:
    """Convert seconds, ms, us, ns, a date as text or a datetime to milliseconds since 1970.

    A time without a zone is UTC. `date_order` is one of DATE_ORDERS, and applies to dates that are
    not ISO 8601. Raises ValueError for any other value.

    >>> to_epoch_ms(1700000000) == to_epoch_ms("2023-11-14T22:13:20Z")
    True
    """
    if isinstance(value, str):
        value = _parse_time_text(value.strip(), date_order)
    if isinstance(value, date):
        instant = value if isinstance(value, datetime) else datetime.combine(value, time())
        return (
            (instant if instant.tzinfo else instant.replace(tzinfo=UTC)) - EPOCH
        ) // _MILLISECOND
    if isinstance(value, _FRACTIONAL_TYPES):
        # Adding 500 ns keeps representation error from truncating 0.123 s to 122 ms.
        return int(float(value) * infer_ns_per_unit(float(value)) + 500) // 10**6
    if isinstance(value, _INTEGER_TYPES) and not isinstance(value, bool):
        return int(value) * infer_ns_per_unit(int(value)) // 10**6
    raise ValueError(_NOT_A_TIME)


def infer_ns_per_unit(timestamp: float) -> int:
    """Return the unit of a Unix timestamp in nanoseconds, inferred from its magnitude."""
    for limit, unit in _NS_PER_UNIT:
        if abs(timestamp) < limit:
            return unit
    raise ValueError(_NOT_A_TIME)


def _parse_time_text(text: str, date_order: str | None) -> object:
    # Eight digits are a date, 20231114: as seconds they would all precede 1974.
    is_iso = len(text) == 8 or text[4:5] == "-"
    parse_iso = datetime.fromisoformat
    for parse in (parse_iso, int, float) if is_iso else (int, float, parse_iso):
        try:
            return parse(text)
        except ValueError:
            continue
    return _parse_local_date(text, date_order)


def _parse_local_date(text: str, date_order: str | None) -> datetime | None:
    if not (match := _LOCAL_DATE.fullmatch(text)):
        return None
    parts, (hour, minutes, meridiem) = match.group(1, 2, 3), match.group(4, 5, 6)
    if len(parts[0]) == 4 and parts[0].isdigit():
        orders: tuple[str, ...] = ("ymd",)
    else:
        orders = (date_order,) if date_order else ("dmy", "mdy")
    dates = {day for order in orders if (day := _parse_date(parts, order))}
    if len(dates) > 1:
        raise AmbiguousDateError("an ambiguous date: give --date-order dmy or --date-order mdy")
    if not dates:
        if date_order:
            raise ValueError(f"not a date in the order {date_order}: check --date-order")
        return None
    hours = int(hour or 0) % 12 + 12 * (meridiem.lower() == "pm") if meridiem else int(hour or 0)
    minutes = (minutes or "").replace(".", ":", 2) if (minutes or "")[:1] == "." else minutes or ""
    try:
        return datetime.combine(dates.pop(), time.fromisoformat(f"{hours:02}{minutes}"))
    except ValueError:
        return None


@lru_cache(maxsize=1024)
def _parse_date(parts: tuple[str, ...], order: str) -> date | None:
    part_by_letter = dict(zip(order, parts, strict=True))
    month, year = part_by_letter["m"], part_by_letter["y"]
    directives = {
        "d": "%d",
        "m": "%m" if month.isdigit() else "%b" if len(month) == 3 else "%B",
        "y": "%Y" if len(year) == 4 else "%y",
    }
    try:
        return date.strptime(" ".join(parts), " ".join(map(directives.__getitem__, order)))
    except ValueError:
        return None
