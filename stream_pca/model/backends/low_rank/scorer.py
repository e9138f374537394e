"""The basis that scores the rows of one block, with their residuals and alarm contributions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_pca.model import constants
from stream_pca.model.backends.low_rank.blocks import iter_feature_chunks
from stream_pca.model.backends.low_rank.row_loop import count_flag
from stream_pca.model.backends.low_rank.sketch import Sketch
from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.detection.events import AlarmTransition
from stream_pca.model.inputs.missing_values import find_missing_values
from stream_pca.model.inputs.sparse_rows import RowMatrix, SparseRows
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64, I64


class BlockScorer:
    def __init__(self, sketch: Sketch, options: ModelOptions, sign_anchor: int) -> None:
        k = int(options.n_components)
        self._missing, self._mean, self._basis = options.missing, sketch.mean, sketch.basis[:, :k]
        self._variances = sketch.values[:k] / sketch.divisor
        mean_scores = np.zeros(len(self._variances))
        for features in iter_feature_chunks(len(sketch.mean)):
            mean_scores += sketch.mean[features] @ self._basis[features].astype(np.float64)
        self.kernel_arguments = sketch.basis, sketch.mean, mean_scores, self._variances
        self._inverse_std = 1 / np.sqrt(np.where(self._variances > 0, self._variances, np.inf))
        self._output_scales = self._inverse_std if options.whiten else np.ones(len(mean_scores))
        if sign_anchor >= 0:
            self._output_scales = (
                np.where(self._basis[sign_anchor] < 0, -1, 1) * self._output_scales
            )

    def scale_scores(self, out: F64) -> None:
        """Apply `whiten` and `sign_anchor`. The other methods need the unscaled scores."""
        is_scored = out[:, constants.N_SCORES, None] > 0
        scores = out[:, constants.SCORES :][:, : len(self._variances)]
        np.multiply(scores, self._output_scales, out=scores, where=is_scored)

    def _get_scores(self, result: F64) -> F64:
        return result[constants.SCORES :][: len(self._variances)] * (self._variances > 0)

    def _get_dense_row(self, rows: RowMatrix, index: int) -> F64:
        if isinstance(rows, SparseRows):
            row, entries = np.zeros(rows.n_features), slice(*rows.indptr[index : index + 2])
            row[rows.indices[entries]] = rows.data[entries]
        else:
            row = rows[index]
        return np.where(find_missing_values(row, self._missing), self._mean, row)

    def write_residuals(self, rows: RowMatrix, out: F64, start: int, stop: int) -> None:
        for index in (start + np.flatnonzero(out[start:stop, constants.N_SCORES])).tolist():
            centered = self._get_dense_row(rows, index) - self._mean
            out[index, -len(centered) :] = centered - self._basis @ self._get_scores(out[index])

    def count_flags(
        self,
        rule: AlarmRule,
        rows: RowMatrix,
        times_ms: I64,
        out: F64,
        indices: range,
        limits: tuple[float, float],
    ) -> Iterator[AlarmTransition]:
        flags = out[indices.start : indices.stop, constants.OUTLIER].tolist()
        for index, flag in zip(indices, flags, strict=True):
            if flag < 0:
                continue
            time_ms = float(times_ms[index]) if len(times_ms) else 0.0
            is_run_complete = count_flag(rule.counters, flag > 0, rule.n_features, time_ms)
            if flag:
                rule.last_outlier[:] = row = self._get_dense_row(rows, index)
                self._add_contributions(rule.contributions, row, out[index], limits)
            if is_run_complete:
                yield rule.toggle(index, self._predict_feature)

    def _add_contributions(
        self, contributions: F64, row: F64, result: F64, limits: tuple[float, float]
    ) -> None:
        """Add each feature's term of T² / limit + SPE / limit; of a sparse row, the non-zeros'."""
        features: Any = np.flatnonzero(row)
        if 2 * len(features) > len(row):
            features = slice(None)
        basis, scores = self._basis[features].astype(np.float64), self._get_scores(result)
        residuals = row[features] - self._mean[features] - basis @ scores
        with np.errstate(over="ignore"):
            terms = (basis @ (scores * self._inverse_std)) ** 2 / limits[0]
            terms += residuals**2 / limits[1]
        contributions[features] = np.minimum(contributions[features] + terms, 1e290)

    def _predict_feature(self, row: F64, masked: list[int]) -> float:
        """Return the first masked feature's value in the least-squares fit to the unmasked ones."""
        centered, masked_basis = row - self._mean, self._basis[masked].astype(np.float64)
        centered[masked] = 0
        gram = np.eye(len(self._variances)) * (1 + 1e-6) - masked_basis.T @ masked_basis
        scores = np.linalg.solve(gram, centered @ self._basis)
        return float(self._mean[masked[0]] + masked_basis[0] @ scores)
