"""The compiled column operations against their definitions on lists."""

import random

import numpy as np
import pytest

from stream_pca.records import column_operations as operations
from stream_pca.records.columns import ByteColumn, HeaderColumn
from tests.records.samples import make_records


@pytest.mark.parametrize("seed", range(5))
def test_operations_equal_list_definitions(seed):
    rng = random.Random(seed)
    records = make_records(rng, 60)
    records += [(0, b"a" * n, b"a" * n + b"b", [("TraceParent", None)] * n) for n in range(70)]
    indices = np.array(rng.choices(range(len(records)), k=300))
    columns = [ByteColumn.from_items([r[i] for r in records]).take(indices) for i in (1, 2)]
    keys, values = map(list, columns)
    header_column = HeaderColumn.from_items(record[3] for record in records).take(indices)
    headers = [records[index][3] for index in indices]

    packed = operations.pack_column(columns[0])
    assert packed == keys and packed.buffer.tobytes() == b"".join(filter(None, keys))
    assert operations.join_columns([b"<", b"(", columns[0], b"", columns[1], b">"], 300) == [
        b"<(%b%b>" % (key or b"", value or b"") for key, value in zip(keys, values, strict=True)
    ]
    codes, distinct = operations.factorize_column(ByteColumn.from_items(keys + values))
    assert distinct == list(dict.fromkeys(keys + values))
    assert distinct.take(codes) == keys + values
    assert operations.select_headers(header_column, ["traceparent", "b"]) == [
        [header for header in row if header[0].lower() == "traceparent"] for row in headers
    ]
    assert operations.prepend_header(header_column, "h", columns[1]) == [
        [("h", value), *row] for value, row in zip(values, headers, strict=True)
    ]
    assert operations.prepend_header(None, "h", columns[1]) == [[("h", v)] for v in values]


@pytest.mark.parametrize("text", [b"", b",", b"a", b"a,,bc,", b"," * 64, b"abc,de" * 37])
def test_split_text_equals_bytes_split(text):
    expected = text.split(b",")
    assert operations.split_text(text, b",", len(expected)) == expected
    with pytest.raises(AssertionError, match=f"got {len(expected)}"):
        operations.split_text(text, b",", len(expected) - 1)
