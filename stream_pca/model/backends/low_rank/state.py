"""The state of a low-rank model: its sizes, its allocation and its stored form."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.backends.low_rank.row_loop import COUNTERS
from stream_pca.model.backends.low_rank.sketch import N_PROBES, Sketch
from stream_pca.model.inputs.sparse_rows import SparseRows
from stream_pca.model.pca_result import F64, I64
from stream_pca.model.serialization.named_state import NamedState, create_state_error

MAX_BLOCK_ROWS = 8192
N_STATISTICS = 4096
_MIN_BLOCK_VALUES, _MAX_BLOCK_VALUES = 1 << 16, 1 << 24
_SKETCH_SCALARS = "trace", "weight", "squared_weight"
_SCALAR_TYPES: dict[str, type] = {
    **{name: int if COUNTERS[name].kind == "i" else float for name in COUNTERS.names or ()},
    **dict.fromkeys(_SKETCH_SCALARS, float),
    "sign_anchor": int,
    "is_fixed": int,
}
_ARRAY_NAMES = {
    "basis", "values", "mean", "is_observed", "probe_products", "statistics",
    "pending_data", "pending_indices", "pending_indptr", "pending_weights", "pending_positions",
}  # fmt: skip


def get_max_rank(k: int, n_features: int) -> int:
    """Return the number of directions kept. Those after the k-th limit the truncation error."""
    return min(n_features, k + max(k, 24))


def get_max_block_values(k: int, n_features: int) -> int:
    n_values = 2 * get_max_rank(k, n_features) * n_features
    return min(max(n_values, _MIN_BLOCK_VALUES), _MAX_BLOCK_VALUES)


def estimate_bytes(k: int, n_features: int) -> int:
    per_feature = 4 * get_max_rank(k, n_features) + 9 * N_PROBES + 21
    per_model = 24 * MAX_BLOCK_ROWS + 16 * N_STATISTICS + 4096
    return per_feature * n_features + 12 * get_max_block_values(k, n_features) + per_model


class PendingBlock(NamedTuple):
    """Rows that are learned but not yet in the sketch, in CSR form with spare capacity."""

    data: F64
    indices: NDArray[np.int32]
    indptr: I64
    weights: F64
    positions: F64  # in half-lives, on the scale of the counter `elapsed`

    @classmethod
    def allocate(cls, n_values: int) -> PendingBlock:
        """Pages that sparse rows never reach are never resident."""
        return cls(
            np.empty(n_values),
            np.empty(n_values, np.int32),
            np.zeros(MAX_BLOCK_ROWS + 1, np.int64),
            np.empty(MAX_BLOCK_ROWS),
            np.empty(MAX_BLOCK_ROWS),
        )

    def get_rows(self, n_rows: int, n_features: int) -> SparseRows:
        end = self.indptr[n_rows]
        return SparseRows(
            self.data[:end], self.indices[:end], self.indptr[: n_rows + 1], n_features
        )


@dataclass(eq=False)
class State:
    sketch: Sketch
    counters: NDArray[Any]  # one record of COUNTERS
    pending: PendingBlock
    statistics: F64  # a ring of the T² and SPE that rows had before they were learned
    sign_anchor: int
    is_fixed: bool  # made from a solution, so `sketch.values` are variances and nothing is learned

    @classmethod
    def create(cls, sketch: Sketch, k: int, sign_anchor: int = -1, is_fixed: bool = False) -> State:
        d = len(sketch.mean)
        pending = PendingBlock.allocate(d + (0 if is_fixed else get_max_block_values(k, d)))
        counters = np.zeros(1, COUNTERS)
        counters["t2_limit"] = counters["spe_limit"] = math.inf
        return cls(sketch, counters, pending, np.zeros((N_STATISTICS, 2)), sign_anchor, is_fixed)

    def get_recent_statistics(self) -> F64:
        """Return the ring's contents, oldest first."""
        count = int(self.counters["n_statistics"][0])
        return self.statistics[np.arange(max(0, count - N_STATISTICS), count) % N_STATISTICS]

    def to_named_state(self) -> NamedState:
        sketch, scalars = (
            self.sketch,
            dict(zip(COUNTERS.names or (), self.counters.item(), strict=True)),
        )
        scalars |= {name: float(getattr(sketch, name)) for name in _SKETCH_SCALARS}
        scalars |= {"sign_anchor": self.sign_anchor, "is_fixed": int(self.is_fixed)}
        rows = self.pending.get_rows(scalars["n_pending"], len(sketch.mean))
        arrays: dict[str, NDArray[Any]] = {
            "basis": sketch.basis,
            "values": sketch.values,
            "mean": sketch.mean,
            "is_observed": sketch.is_observed,
            "probe_products": sketch.probe_products,
            "statistics": self.statistics[: scalars["n_statistics"]],
            "pending_data": rows.data,
            "pending_indices": rows.indices,
            "pending_indptr": rows.indptr,
            "pending_weights": self.pending.weights[: len(rows)],
            "pending_positions": self.pending.positions[: len(rows)],
        }
        return NamedState(scalars, arrays)

    @classmethod
    def from_named_state(cls, stored: NamedState, k: int, d: int) -> State:
        """Validate everything that the row loop uses as an index, because it checks no bounds."""
        scalars = stored.get_scalars(_SCALAR_TYPES, _SCALAR_TYPES)
        stored.reject_unknown_arrays(_ARRAY_NAMES)
        for name, value in scalars.items():
            is_valid = math.isfinite(value) if name.endswith("_ms") else value >= 0
            if name == "sign_anchor":
                is_valid = -1 <= value < d
            _require(is_valid and (value > 0 or not name.endswith("_limit")), name, value)
        is_fixed, n_pending = bool(scalars["is_fixed"]), int(scalars["n_pending"])
        _require(n_pending < (1 if is_fixed else MAX_BLOCK_ROWS), "n_pending", n_pending)
        _require(bool(scalars["frozen"]) or not is_fixed, "frozen", scalars["frozen"])
        values = _read_array(stored, "values", np.float64, None)
        _require(len(values) <= get_max_rank(k, d) and (values >= 0).all(), "values", values)
        sketch = Sketch(
            _read_array(stored, "basis", np.float64 if is_fixed else np.float32, d, len(values)),
            values,
            _read_array(stored, "mean", np.float64, d),
            _read_array(stored, "is_observed", np.bool_, d),
            _read_array(stored, "probe_products", np.float64, d, 0 if is_fixed else N_PROBES),
            *(scalars[name] for name in _SKETCH_SCALARS),
        )
        state = cls.create(sketch, k, int(scalars["sign_anchor"]), is_fixed)
        state.counters[0] = tuple(scalars[name] for name in COUNTERS.names or ())
        n_statistics = min(int(scalars["n_statistics"]), N_STATISTICS)
        statistics = _read_array(stored, "statistics", np.float64, n_statistics, 2)
        state.statistics[:n_statistics] = statistics
        _restore_pending_block(stored, state.pending, n_pending, d)
        return state


def _require(is_valid: Any, name: str, value: object) -> None:
    if not is_valid:
        raise create_state_error(f"field {name}", "within its range", value)


def _read_array(stored: NamedState, name: str, dtype: Any, *shape: int | None) -> NDArray[Any]:
    array = stored.get_array(name, shape, dtype).copy()
    _require(np.isfinite(array).all(), name, array)
    return array


def _restore_pending_block(stored: NamedState, pending: PendingBlock, n_rows: int, d: int) -> None:
    indptr = _read_array(stored, "pending_indptr", np.int64, n_rows + 1)
    n_values = int(indptr[-1])
    is_valid = indptr[0] == 0 and (np.diff(indptr) >= 0).all() and n_values <= len(pending.data) - d
    _require(is_valid, "pending_indptr", indptr)
    indices = _read_array(stored, "pending_indices", np.int32, n_values)
    _require(((indices >= 0) & (indices < d)).all(), "pending_indices", indices)
    weights = _read_array(stored, "pending_weights", np.float64, n_rows)
    _require((weights > 0).all(), "pending_weights", weights)
    pending.indptr[: n_rows + 1], pending.indices[:n_values] = indptr, indices
    pending.data[:n_values] = stored.get_array("pending_data", (n_values,))
    pending.weights[:n_rows] = weights
    pending.positions[:n_rows] = _read_array(stored, "pending_positions", np.float64, n_rows)
