"""Conversion between little-endian bytes and the floating-point types of vectors."""

from collections.abc import Buffer
from typing import Any

import numpy as np
from numpy.typing import NDArray

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


def unpack_floats(data: Buffer, float_type: str) -> NDArray[Any]:
    """Return a view of float32 or float64 `data`, or a float32 copy of a 16-bit type."""
    if float_type == "bfloat16":  # the upper half of a float32
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    values = np.frombuffer(data, f"<f{ITEM_BYTES[float_type]}")
    return values.astype(np.float32) if float_type == "float16" else values


def pack_floats(values: NDArray[np.float64], float_type: str) -> NDArray[Any]:
    """Round to the nearest `float_type`; the result's bytes are the encoding. Overflow is inf."""
    with np.errstate(over="ignore"):
        if float_type != "bfloat16":
            return np.ascontiguousarray(values, f"<f{ITEM_BYTES[float_type]}")
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # ties to even
    return np.where(np.isnan(values), 0x7FC0, rounded).astype("<u2")
