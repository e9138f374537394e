"""Parsers from bytes to lists, objects and scalars, for the self-describing formats."""

import csv
import io
import json
import re
from itertools import islice
from typing import Any

import msgspec
from line_protocol_parser import LineFormatError, parse_line

from stream_pca.decoding.errors import (
    InvalidRecordError,
    build_nesting_error,
    check_row_count,
    format_parser_error,
)
from stream_pca.decoding.paths import check_nesting
from stream_pca.records.decoded_rows import MAX_ROWS_PER_MESSAGE

_decode_json = msgspec.json.Decoder().decode
_decode_msgpack = msgspec.msgpack.Decoder().decode
# A line ends at a line break that is not inside a string field.
_INFLUX_LINE = re.compile(r'(?:="(?:[^"\\]|\\.)*+"|[^\n])++', re.DOTALL)


def _build_parse_error(format_name: str, error: BaseException) -> InvalidRecordError:
    if isinstance(error, RecursionError):
        return build_nesting_error()
    return InvalidRecordError("unreadable", f"not {format_name}: {format_parser_error(error)}")


def parse_json(message: bytes) -> Any:
    try:
        try:
            document = _decode_json(message)
        except msgspec.DecodeError, UnicodeError:
            # The json module writes NaN and Infinity, which msgspec rejects as invalid JSON.
            document = json.loads(message.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise _build_parse_error("JSON", error) from None
    check_nesting(document)
    return document


def parse_msgpack(message: bytes) -> Any:
    try:
        document = _decode_msgpack(message)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise _build_parse_error("MessagePack", error) from None
    check_nesting(document)
    return document


def parse_csv(message: bytes) -> Any:
    """Parse one line into a list of strings, or several lines into a list of such lists."""
    try:
        text = io.StringIO(message.decode("utf-8-sig"), newline="")
        rows = filter(None, csv.reader(text, skipinitialspace=True, strict=True))
        lines = list(islice(rows, MAX_ROWS_PER_MESSAGE + 1))
    except (csv.Error, UnicodeError) as error:
        raise _build_parse_error("CSV", error) from None
    return _unwrap_single_line(lines)


def parse_influx(message: bytes) -> Any:
    """Parse InfluxDB line protocol into the structure of Telegraf's JSON."""
    try:
        # Decode first: the parser crashes the process on bytes that are not UTF-8.
        text = message.decode()
    except UnicodeError as error:
        raise _build_parse_error("line protocol", error) from None
    lines = _INFLUX_LINE.findall(text) if '="' in text else text.split("\n")
    lines = [line for line in map(str.strip, lines) if line and line[0] != "#"]
    check_row_count(len(lines))
    return _unwrap_single_line([_parse_influx_line(line) for line in lines])


def _parse_influx_line(line: str) -> dict[str, Any] | InvalidRecordError:
    try:
        point = parse_line(line)
    except (LineFormatError, ValueError) as error:
        return _build_parse_error("line protocol", error)
    return {
        "name": point["measurement"],
        "tags": point["tags"],
        "fields": dict(reversed(point["fields"].items())),  # the parser reverses them
        "timestamp": point["time"],
    }


def _unwrap_single_line(lines: list[Any]) -> Any:
    check_row_count(len(lines))
    return lines[0] if len(lines) == 1 else lines
