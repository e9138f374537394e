"""Finds the end of a baseline that is given as a duration of event time."""

from typing import Self

import numpy as np

from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import I64
from stream_pca.model.serialization.named_state import NamedState
from stream_pca.option_spec import parse_duration_seconds

_STORED_TYPES = {"is_started": int, "start_ms": int}


class BaselineTimer:
    __slots__ = ("_duration_ms", "_start_ms")

    def __init__(self, duration: str) -> None:
        self._duration_ms = 1000 * parse_duration_seconds(duration)
        self._start_ms: int | None = None

    @classmethod
    def from_options(cls, options: ModelOptions) -> Self | None:
        return cls(options.baseline) if isinstance(options.baseline, str) else None

    def find_stop(self, times_ms: I64, start: int, stop: int, has_min_rows: bool) -> int:
        """Return the end of the next rows that belong to the baseline; `start` if it has ended."""
        if self._start_ms is None:
            self._start_ms = int(times_ms[start])
        end_ms = self._start_ms + self._duration_ms
        if times_ms[start] < end_ms:
            is_late = times_ms[start:stop] >= end_ms
            return start + int(np.argmax(is_late)) if is_late.any() else stop
        return start if has_min_rows else start + 1

    def get_state(self) -> NamedState:
        scalars = {"is_started": int(self._start_ms is not None), "start_ms": self._start_ms or 0}
        return NamedState(scalars, {})

    def restore_state(self, state: NamedState) -> None:
        scalars = state.get_scalars(_STORED_TYPES, _STORED_TYPES)
        self._start_ms = int(scalars["start_ms"]) if scalars["is_started"] else None
