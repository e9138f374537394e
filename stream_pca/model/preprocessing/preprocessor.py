"""The stateless transform from input rows to analysed rows: differences, lags and a kernel map."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model import constants
from stream_pca.model.constants import MAX_MAGNITUDE
from stream_pca.model.inputs.feature_names import FeatureNames
from stream_pca.model.inputs.missing_values import find_missing_values
from stream_pca.model.inputs.sparse_rows import RowMatrix, SparseRows
from stream_pca.model.options import (
    MAX_FEATURES,
    MAX_LOW_RANK_FEATURES,
    ModelOptions,
    uses_low_rank,
)
from stream_pca.model.pca_result import F64
from stream_pca.model.preprocessing.feature_map import (
    FeatureMap,
    count_map_features,
    make_feature_map,
)

_VALUES_PER_CHUNK = 1 << 18


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """The steps applied before PCA, in field order. The caller keeps the previous rows."""

    n_features: int  # of the input
    difference: bool = False
    log_returns: bool = False
    lags: int = 0
    feature_map: FeatureMap | None = None

    @classmethod
    def from_options(
        cls, options: ModelOptions, n_features: int, stored_map: FeatureMap | None = None
    ) -> Preprocessor:
        n_lagged = n_features * (options.lags + 1)
        max_features = MAX_LOW_RANK_FEATURES if uses_low_rank(options, n_features) else MAX_FEATURES
        if not 1 <= n_lagged <= max_features:
            detail = f" ({n_features} with lags={options.lags})" if options.lags else ""
            detail += " with solver=covariance" if options.solver == "covariance" else ""
            raise InvalidInputError(
                f"a model takes 1 to {max_features} features, got {n_lagged}{detail}"
            )
        feature_map = None
        if options.kernel:
            feature_map = stored_map or make_feature_map(options, n_lagged)
        return cls(n_features, options.difference, options.log_returns, options.lags, feature_map)

    @property
    def history_length(self) -> int:
        """The number of previous rows that each analysed row depends on."""
        return self.lags + (self.difference or self.log_returns)

    @property
    def is_active(self) -> bool:
        return self.history_length > 0 or self.feature_map is not None

    @property
    def n_lagged_features(self) -> int:
        return self.n_features * (self.lags + 1)

    @property
    def n_output_features(self) -> int:
        return self.feature_map.n_output_features if self.feature_map else self.n_lagged_features

    @property
    def max_magnitude(self) -> float:
        """The largest input magnitude whose output cannot exceed `MAX_MAGNITUDE`."""
        if self.log_returns:
            return MAX_MAGNITUDE
        maximum = self.feature_map.max_magnitude if self.feature_map else MAX_MAGNITUDE
        return maximum / 2 if self.difference else maximum

    def is_clean(self, rows: F64, missing: tuple[float, ...]) -> bool:
        """Whether no value is missing or out of range."""
        maximum = self.max_magnitude
        minimum = 0 if self.log_returns else -maximum
        is_in_range = not rows.size or (minimum < rows.min() and rows.max() < maximum)
        return bool(is_in_range and not (missing and find_missing_values(rows, missing).any()))

    def classify_rows(self, rows: RowMatrix, missing: tuple[float, ...]) -> NDArray[np.int8]:
        """Return each row's status: `ACCEPTED`, or the reason that its values are rejected.

        A model may still accept a `MOSTLY_MISSING` row: see `iter_resolved_ranges`.
        """
        statuses = np.full(len(rows), constants.ACCEPTED, np.int8)
        if isinstance(rows, SparseRows):
            if self.is_active or 0 in missing:  # the zeros can then be rejected
                for part, chunk in rows.iter_dense_chunks():
                    statuses[part] = self.classify_rows(chunk, missing)
                return statuses
            is_missing = find_missing_values(rows.data, missing)
            statuses[2 * rows.count_by_row(is_missing) > rows.n_features] = constants.MOSTLY_MISSING
            is_too_large = (np.abs(rows.data) > MAX_MAGNITUDE) & ~is_missing
            statuses[rows.count_by_row(is_too_large) > 0] = constants.TOO_LARGE
            return statuses
        if self.is_clean(rows, missing):
            return statuses
        is_missing = find_missing_values(rows, missing)
        # Later assignments take precedence.
        if self.feature_map:
            statuses[is_missing.any(axis=1)] = constants.HAS_MISSING_VALUES
        statuses[2 * is_missing.sum(axis=1) > rows.shape[1]] = constants.MOSTLY_MISSING
        if self.log_returns:
            statuses[((rows <= 0) & ~is_missing).any(axis=1)] = constants.NOT_POSITIVE
        is_too_large = (np.abs(rows) > self.max_magnitude) & ~is_missing
        statuses[is_too_large.any(axis=1)] = constants.TOO_LARGE
        return statuses

    def iter_resolved_ranges(
        self,
        rows: F64,
        statuses: NDArray[np.int8],
        missing: tuple[float, ...],
        is_mostly_missing: Callable[[NDArray[np.bool_]], bool],
    ) -> Iterator[slice]:
        """Accept in `statuses` each row that mostly lacks only features that the model expects no
        value for, and yield consecutive ranges of rows whose statuses are final.

        `is_mostly_missing` gets a mask of analysed features. Its answer can depend on the earlier
        rows, so the caller must process each range before it takes the next.
        """
        start = run_length = 0
        if not self.feature_map and statuses.any():
            indices = np.flatnonzero(statuses == constants.MOSTLY_MISSING)
            masks = find_missing_values(rows[indices], missing)
            is_repeat = np.zeros(len(indices), bool)
            is_repeat[1:] = (np.diff(indices) == 1) & (masks[1:] == masks[:-1]).all(axis=1)
            for position in np.flatnonzero(~masks.all(axis=1)).tolist():
                index, run_length = int(indices[position]), run_length * is_repeat[position]
                # Accepting rows with one mask cannot make the model reject that mask.
                if run_length <= self.history_length:
                    if start < index:
                        yield slice(start, start := index)
                    if is_mostly_missing(np.tile(masks[position], self.lags + 1)):
                        continue
                statuses[index], run_length = constants.ACCEPTED, run_length + 1
        yield slice(start, len(rows))

    def iter_chunks(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Split a row range so that each chunk's output has at most `_VALUES_PER_CHUNK` values."""
        size = max(1, _VALUES_PER_CHUNK // max(self.n_lagged_features, self.n_output_features))
        return ((first, min(first + size, stop)) for first in range(start, stop, size))

    def transform(self, rows: F64) -> F64:
        """Return one analysed row for each of `rows` after the first `history_length`.

        NaN propagates to every output that depends on it. Using the last observed value instead
        would report a change over two rows as a change over one.
        """
        if len(rows) <= self.history_length:
            return np.empty((0, self.n_output_features))
        if self.log_returns:
            rows = np.log(rows)
        if self.difference or self.log_returns:
            rows = rows[1:] - rows[:-1]
        if self.lags:
            lags = self.lags
            rows = np.hstack([rows[lags - lag : len(rows) - lag] for lag in range(lags + 1)])
        return self.feature_map.transform(rows) if self.feature_map else rows

    def get_feature_name(self, features: FeatureNames, column: int) -> str:
        """Return the name of an analysed column, given the input's feature names."""
        if self.feature_map:
            return f"kernel feature {column}"
        lag, index = divmod(column, self.n_features)
        name = features[index] if features else f"x{index}"
        return f"{name} (lag {lag})" if lag else name


def count_output_features(options: ModelOptions, n_features: int) -> int:
    """Return `Preprocessor.n_output_features` without building a feature map."""
    n_lagged = n_features * (options.lags + 1)
    return count_map_features(options, n_lagged) if options.kernel else n_lagged


def find_anchor_index(sign_anchor: str | None, n_features: int, features: FeatureNames) -> int:
    """Return the column index that `sign_anchor` refers to, or -1 if it is None."""
    if sign_anchor is None:
        return -1
    if features and sign_anchor in features:
        return features.index(sign_anchor)
    if sign_anchor.isdecimal() and int(sign_anchor) < n_features:
        return int(sign_anchor)
    hint = f", or a name such as {features[0]!r}" if features else " (the features have no names)"
    raise InvalidOptionsError(
        f"sign_anchor {sign_anchor!r} is not a feature: give an index from 0 to {n_features - 1}"
        + hint
    )
