"""Parses numbers and missing values as people and spreadsheets write them in a cell."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from stream_pca.decoding.values import build_missing_markers

DEFAULT_MISSING_MARKERS = build_missing_markers((), is_csv=True)

_GROUP_SPACES = "[ \u00a0\u202f\u2009'’]"
_OTHER_MARK = {".": ",", ",": "."}
# Excludes one group without a fraction: among decimal points, 1,234 may be a decimal comma.
_GROUPED_NUMBER = {
    mark: re.compile(
        rf"[-+]?[1-9]\d{{0,2}}(?:(?:{_GROUP_SPACES}\d{{3}})+(?:[{mark}]\d+)?"
        rf"|(?:[{other}]\d{{3}})+(?:[{mark}]\d+|[{other}]\d{{3}}))"
    )
    for mark, other in _OTHER_MARK.items()
}
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED_NUMBER = re.compile(r"[-+(<>$€£¥ ]{0,4}(\d[\d.,]{0,40})[-)%$€£¥ ]{0,4}")


def is_missing(cell: str, markers: frozenset[str] = DEFAULT_MISSING_MARKERS) -> bool:
    return cell.strip().lower() in markers


def parse_number(
    cell: str, mark: str = ".", missing_markers: frozenset[str] = DEFAULT_MISSING_MARKERS
) -> float | None:
    """Return NaN for a missing value, and None for text that is not a number with decimal `mark`.

    >>> parse_number("1.234,5", ","), parse_number("−2"), parse_number("1,5"), parse_number("n/a")
    (1234.5, -2.0, None, nan)
    """
    if _OTHER_MARK[mark] not in cell and "_" not in cell:  # float() accepts underscores
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            pass
    if is_missing(cell, missing_markers):
        return math.nan
    text = cell.strip().replace("−", "-")
    if _GROUPED_NUMBER[mark].fullmatch(text):
        return parse_number(re.sub(rf"{_GROUP_SPACES}|[{_OTHER_MARK[mark]}]", "", text), mark)
    return parse_number(text, mark) if "−" in cell else None


def resembles_number(cell: str) -> bool:
    """Whether `cell` is a number, including formats that are not parsed, such as `(5)` or `12%`."""
    formatted = _FORMATTED_NUMBER.fullmatch(cell.strip())
    text = formatted[1] if formatted else cell
    if is_missing(text):
        return False
    return parse_number(text) is not None or parse_number(text, ",") is not None


def detect_decimal_mark(cells: Iterable[str], default: str | None) -> str | None:
    """Return the mark that most unambiguous cells have.

    If all cells with a mark are ambiguous (1.234 or 1,234), returns None unless it is `default`.
    """
    counts: Counter[str] = Counter()
    ambiguous_marks = set()
    for cell in cells:
        for mark in _OTHER_MARK:
            if mark in cell and parse_number(cell, mark) is not None:
                if _AMBIGUOUS_NUMBER.fullmatch(cell.strip()):
                    ambiguous_marks.add(mark)
                else:
                    counts[mark] += 1
    if counts:
        return "," if counts[","] > counts["."] else "."
    return "." if ambiguous_marks <= {default} else None


def describe_invalid_number(cell: str, column: str, mark: str = ".") -> str:
    """Return the error message for a cell that `parse_number` rejected."""
    location = f"{quote_truncated(cell)} in column {quote_truncated(column)}"
    if parse_number(cell, _OTHER_MARK[mark]) is not None:
        detected, other = ("point", "comma") if mark == "." else ("comma", "point")
        return (
            f"{location} does not match the file's decimal {detected}: fix the cell, or give "
            f"--decimal {other} if that is the file's mark"
        )
    return (
        f"{location} is not a number: fix the cell, give --missing {quote_truncated(cell)} if it "
        "marks a missing value, or name the column in --labels"
    )


def quote_truncated(text: str) -> str:
    """Truncate, quote and escape a user's text for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "…")
