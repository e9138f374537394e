import random

import numpy as np

from stream_pca.records.columns import ByteColumn, HeaderColumn, concatenate_columns
from tests.records.samples import make_records


def test_columns_behave_like_lists():
    _, keys, _, headers = map(list, zip(*make_records(random.Random(0), 50), strict=True))
    indices = np.array([49, 3, 3, 0])
    for column, items in [
        (ByteColumn.from_items(keys), keys),
        (HeaderColumn.from_items(headers), headers),
    ]:
        assert column == items and column != items[::-1]
        assert column[5:40:3] == items[5:40:3] and column[-1] == items[-1]
        assert column.take(indices) == [items[index] for index in indices]
    assert ByteColumn.from_items(keys).count(None) == keys.count(None) > 0


def test_concatenation_copies_only_the_used_range_once():
    column = ByteColumn.from_items([b"unused", b"ab", None, b"", b"cde", b"unused"])
    nulls = ByteColumn.from_nulls(1)
    first, second = concatenate_columns([column[1:4], nulls], [nulls, column[1:5]])
    assert (first, second) == ([b"ab", None, b"", None], [None, b"ab", None, b"", b"cde"])
    assert first.buffer is second.buffer and len(first.buffer) == 5
