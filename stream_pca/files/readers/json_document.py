"""Opens JSON text as lines, converting documents that span several lines."""

import json
import re
from collections.abc import Iterator

from stream_pca.decoding.envelopes import is_batch
from stream_pca.errors import InvalidInputError
from stream_pca.files.input_file import InputFile
from stream_pca.files.line_reader import LineReader

MAX_DOCUMENT_BYTES = 256 << 20  # a document is parsed in memory
_WHITESPACE = re.compile(r"\s*")


def open_json_lines(source: InputFile, encoding: str, live: bool) -> LineReader:
    """Return lines that each hold one JSON value. A multi-line array gives a line for each item."""
    lines = LineReader(source, encoding, live)
    while not lines.head.data.strip():
        if not lines.extend_head():
            raise InvalidInputError(f"{source.name} has no rows")
    first_line = lines.head.data.lstrip().partition(b"\n")[0].rstrip()
    is_open_array = first_line.startswith(b"[") and not first_line.endswith(b"]")
    if not (is_open_array or first_line.endswith((b"{", b"[", b","))):
        return lines
    data = bytearray()
    for chunk in lines:
        data += chunk.data
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InvalidInputError(
                f"{source.name} is multi-line JSON of over {MAX_DOCUMENT_BYTES >> 20} MiB: "
                "write one value on each line"
            )
    source.replace_content(_iter_items(source, data.decode()), unit="item")
    return LineReader(source, "utf-8", live=False)


def _iter_items(source: InputFile, text: str) -> Iterator[bytes]:
    decoder, offset = json.JSONDecoder(), 0
    while (match := _WHITESPACE.match(text, offset)) and match.end() < len(text):
        try:
            document, offset = decoder.raw_decode(text, match.end())
            items = list(map(json.dumps, document if is_batch(document) else [document]))
        except json.JSONDecodeError as error:
            raise source.build_error(error.lineno, f"not JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"{source.name} is not JSON: {str(error)[:100]}") from None
        yield from (item.encode() + b"\n" for item in items)
