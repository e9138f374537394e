"""Detects the likely --format of a rejected message. Used only for error messages."""

import re

from stream_pca.decoding.errors import InvalidRecordError
from stream_pca.decoding.parsers.documents import parse_json, parse_msgpack

_NUMBER = rb"[-+]?[\d.]++(?:[eE][-+]?\d++)?"
_CSV = re.compile(rb"(?:[\w.:+ -]*+,)++ *+" + _NUMBER + rb"(?:,|\r?\n|\Z)")
_INFLUX = re.compile(rb"[\w.-]++(?:,(?:\\.|[^\s\\])++)?+ [\w.-]++=[-\d\"tfTF]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f\xf8-\xff]")
_SAMPLE_BYTES = 1024
_MAX_PARSED_BYTES = 2**20


def detect_text_format(message: bytes) -> str | None:
    sample = message[:_SAMPLE_BYTES]
    if _CONTROL.search(sample):
        return None
    if sample.lstrip()[:1] in (b"[", b"{"):
        return "json" if len(message) > _MAX_PARSED_BYTES or _is_parsable(message, "json") else None
    if _INFLUX.match(sample):
        return "influx"
    return "csv" if _CSV.match(sample) else None


def _is_parsable(message: bytes, format_name: str) -> bool:
    try:
        document = parse_json(message) if format_name == "json" else parse_msgpack(message)
    except InvalidRecordError:
        return False
    return isinstance(document, list | dict)


def _detect_formats(message: bytes) -> tuple[str, ...]:
    if name := detect_text_format(message):
        return (name,)
    if len(message) > 5 and message[:2] == b"\0\0" and any(message[2:5]) and message[2] < 16:
        return ("registry",) if len(message) % 4 else ("registry", "float32", "float64")
    if len(message) <= _MAX_PARSED_BYTES and _is_parsable(message, "msgpack"):
        return ("msgpack",)
    sample = message[:_SAMPLE_BYTES]
    if len(message) % 4 == 0 and (_CONTROL.search(sample) or not _is_utf8(sample)):
        return ("float32",) if len(message) % 8 else ("float32", "float64")
    return ()


def _is_utf8(sample: bytes) -> bool:
    return "\ufffd" not in sample.decode(errors="replace")[:-1]  # the last character may be cut


def add_format_hint(cause: str, message: bytes, format_name: str) -> str:
    """Append the detected --format to `cause` if it differs from `format_name`."""
    detected = _detect_formats(message)
    if (
        not detected
        or format_name in detected
        or ("float16" in format_name and "float32" in detected)
    ):
        return cause
    return f"{cause}; this message looks like --format {' or '.join(detected)}"
