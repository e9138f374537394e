"""Splits rows into runs of one operating mode."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_pca.records.column_operations import factorize_column
from stream_pca.records.row_batch import RowBatch

_MAX_MODE_LENGTH = 100


def format_mode(value: Any) -> str:
    """Return a mode's name, in which 2, 2.0 and "2" agree. A missing value gives "".

    >>> [format_mode(value) for value in (2.0, "2.0", True, " run ", None, float("nan"))]
    ['2', '2', 'true', 'run', '', '']
    """
    text = "" if value is None else str(value).strip()[:_MAX_MODE_LENGTH]
    if text.lower() in ("true", "false"):
        return text.lower()
    return "" if text == "nan" else text.removesuffix(".0")


class ModeColumn:
    """Each row's mode. A row without one has "", and continues its model's current mode."""

    def __init__(self, codes: NDArray[np.integer], values: Sequence[Any]) -> None:
        names, name_codes = np.unique([format_mode(value) for value in values], return_inverse=True)
        self._codes, self._names = name_codes[codes], names.tolist()

    @classmethod
    def from_rows(cls, rows: RowBatch, mode_field: str) -> ModeColumn:
        if rows.passthrough_fields is None:
            return cls(np.zeros(len(rows), np.intp), [None])
        codes, objects = factorize_column(rows.passthrough_fields)
        return cls(codes, [orjson.loads(text).get(mode_field) for text in objects])

    def iter_runs(self, indices: NDArray[np.intp]) -> Iterator[tuple[str, int, int]]:
        """Yield (mode, start, stop), as positions in `indices`."""
        codes = self._codes[indices]
        stops = [] if len(codes) == 1 else (np.flatnonzero(codes[1:] != codes[:-1]) + 1).tolist()
        for start, stop in zip([0, *stops], [*stops, len(codes)], strict=True):
            yield self._names[codes[start]], start, stop
