"""A chart's flat array, its named views, and its stored form."""

import ctypes
import math
from functools import lru_cache
from typing import Self

import numpy as np

from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.layout import ChartHeader, get_region_shapes
from stream_pca.model.kernels.layout import LANES, pad_to_lanes
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState, create_state_error

_SCALAR_TYPES: dict[str, type] = {
    **dict.fromkeys(layout.STORED_INTEGERS, int),
    **dict.fromkeys(layout.STORED_REALS, float),
}
_TRIANGULAR_REGIONS = ("moments", "fault_moments")
_OPTIONAL_REGIONS = ("fault_moments", "onset_histories")  # not stored while they are zero


@lru_cache(maxsize=16)
def _create_header(n_features: int) -> tuple[bytes, int]:
    """Return a header with sizes and region offsets, and the length of the array."""
    h = ChartHeader(n_features, layout.get_lag_count(n_features), layout.get_stride(n_features))
    end = pad_to_lanes(ctypes.sizeof(ChartHeader) // 8)
    for name, shape in get_region_shapes(n_features).items():
        setattr(h, name, end)
        end += pad_to_lanes(math.prod(shape))
    return bytes(h), end


@lru_cache(maxsize=16)
def _get_triangle_indices(n_features: int) -> tuple[I64, I64]:
    """Return the packed index of each entry of a symmetric matrix, and of its lower triangle."""
    rows = np.arange(layout.get_width(n_features))
    offsets = np.array([layout.get_triangle_offset(row) for row in rows.tolist()])
    indices = offsets[np.maximum.outer(rows, rows)] + np.minimum.outer(rows, rows)
    return indices, indices[np.tri(len(rows), dtype=bool)]


class ChartState:
    """`state[name]` is a writable view of a region."""

    __slots__ = ("array", "h")

    def __init__(self, n_features: int) -> None:
        header, length = _create_header(n_features)
        buffer = np.zeros(length + LANES - 1)
        padding = -(buffer.__array_interface__["data"][0] // 8) % LANES  # to a cache line
        self.array = buffer[padding : padding + length]
        self.array[: len(header) // 8] = np.frombuffer(header)
        self.h = ChartHeader.from_buffer(self.array.data)

    @staticmethod
    def estimate_bytes(n_features: int) -> int:
        return 8 * (_create_header(n_features)[1] + LANES)

    def __getitem__(self, name: str) -> F64:
        shape, offset = get_region_shapes(self.h.n_features)[name], getattr(self.h, name)
        return self.array[offset : offset + math.prod(shape)].reshape(shape)

    def get_moments(self, name: str = "moments") -> F64:
        """Return a symmetric copy of a packed triangle."""
        return self[name][_get_triangle_indices(self.h.n_features)[0]]

    def set_moments(self, matrix: F64) -> None:
        indices = _get_triangle_indices(self.h.n_features)[1]
        self["moments"][indices] = matrix[np.tri(len(matrix), dtype=bool)]

    def get_history(self, alarm_index: int | None = None) -> tuple[F64, F64, int]:
        """Return recent rows from the oldest, their times, and the number of the first.

        With `alarm_index`, return the rows around the start of that alarm, which is being raised.
        """
        ring, end = self["history"], self.h.n_rows
        if alarm_index is not None:
            onset_end = int(self["alarms"][alarm_index, layout.START_ROW]) + layout.ONSET_ROWS
            if onset_end < end:
                ring, end = self["onset_histories"][alarm_index], onset_end
        first = max(0, end - layout.HISTORY_ROWS)
        entries = ring[np.arange(first, end) % layout.HISTORY_ROWS]
        return entries[:, :-1], entries[:, -1], first

    def to_named_state(self) -> NamedState:
        arrays = {}
        for name in get_region_shapes(self.h.n_features):
            array = self[name]
            if name in _TRIANGULAR_REGIONS:
                array = array[_get_triangle_indices(self.h.n_features)[1]]
            if name not in _OPTIONAL_REGIONS or array.any():
                arrays[name] = array
        return NamedState({name: getattr(self.h, name) for name in _SCALAR_TYPES}, arrays)

    @classmethod
    def from_named_state(cls, n_features: int, stored: NamedState) -> Self:
        shapes = get_region_shapes(n_features)
        stored.reject_unknown_arrays(shapes.keys())
        state = cls(n_features)
        for name, value in stored.get_scalars(_SCALAR_TYPES, _SCALAR_TYPES).items():
            if not math.isfinite(value) or (isinstance(value, int) and value < 0):
                raise create_state_error(f"field {name}", "finite, and >= 0 if a count", value)
            setattr(state.h, name, value)
        if state.h.n_blocked >= layout.BLOCK_ROWS:
            raise create_state_error("field n_blocked", f"< {layout.BLOCK_ROWS}", state.h.n_blocked)
        for name, shape in shapes.items():
            if name in _OPTIONAL_REGIONS and name not in stored.arrays:
                continue
            if name in _TRIANGULAR_REGIONS:
                indices = _get_triangle_indices(n_features)[1]
                state[name][indices] = stored.get_array(name, indices.shape)
            else:
                state[name][:] = stored.get_array(name, shape)
        return state
