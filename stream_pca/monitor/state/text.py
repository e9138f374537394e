"""Text that all views share."""

from datetime import datetime

MAX_TEXT_LENGTH = 300
_AGE_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000))


def truncate_text(text: str) -> str:
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 1] + "…"


def format_timestamp(timestamp_ms: int | None, pattern: str = "%Y-%m-%dT%H:%M:%S") -> str:
    """Format Unix milliseconds in the local time zone."""
    if timestamp_ms is None:
        return "-"
    try:
        return datetime.fromtimestamp(timestamp_ms / 1000).astimezone().strftime(pattern)
    except ValueError, OverflowError, OSError:
        return f"{timestamp_ms}ms"


def format_past_time(timestamp_ms: int, now_ms: int) -> str:
    age_ms = max(now_ms - timestamp_ms, 0)
    unit, unit_ms = next((item for item in _AGE_UNITS if age_ms >= 2 * item[1]), ("s", 1000))
    time = format_timestamp(timestamp_ms, "%Y-%m-%d %H:%M:%S %Z")
    return f"{time} ({age_ms // unit_ms:,} {unit} ago)"
