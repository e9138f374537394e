"""Measures how many true nearest neighbours survive compression by PCA."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_result import F64
from stream_pca.model.serialization.score_encoding import (
    compute_int8_scale,
    normalize_rows,
    quantize_scores,
)

N_NEIGHBORS = 10
_QUERY_BLOCK_SIZE = 256
_TIE_TOLERANCE = 1e-6  # float32 rounding of a cosine


class RecallResult(NamedTuple):
    n_components: int
    center: bool
    output: str  # "float32" or "int8"
    recall: float

    @property
    def n_bytes(self) -> int:
        return self.n_components * np.dtype(self.output).itemsize


def _normalize_float32(matrix: NDArray[Any]) -> NDArray[np.float32]:
    return normalize_rows(matrix.astype(np.float64, copy=False)).astype(np.float32)


class RecallEvaluator:
    """Exhaustive cosine search of `indexed` for each of `queries`."""

    def __init__(self, indexed: NDArray[Any], queries: NDArray[Any]) -> None:
        # A neighbour that ties with the last true one counts, because corpora hold duplicates.
        self._is_neighbor = np.concatenate(
            [
                cosines >= np.partition(cosines, -N_NEIGHBORS)[:, [-N_NEIGHBORS]] - _TIE_TOLERANCE
                for cosines in self._iter_cosines(indexed, queries)
            ]
        )

    @staticmethod
    def _iter_cosines(indexed: NDArray[Any], queries: NDArray[Any]) -> Iterator[NDArray[Any]]:
        indexed, queries = _normalize_float32(indexed), _normalize_float32(queries)
        for start in range(0, len(queries), _QUERY_BLOCK_SIZE):
            yield queries[start : start + _QUERY_BLOCK_SIZE] @ indexed.T

    def compute_recall(self, indexed: NDArray[Any], queries: NDArray[Any]) -> float:
        """Return recall@N_NEIGHBORS of the same rows after compression."""
        neighbors = [
            np.argpartition(cosines, -N_NEIGHBORS)[:, -N_NEIGHBORS:].copy()
            for cosines in self._iter_cosines(indexed, queries)
        ]
        return float(np.take_along_axis(self._is_neighbor, np.concatenate(neighbors), 1).mean())


def measure_recall(
    indexed: F64, queries: F64, component_counts: Sequence[int]
) -> Iterator[RecallResult]:
    """Fit PCA to `indexed`, and yield the recall of each setting, with unit-length scores."""
    evaluator = RecallEvaluator(indexed, queries)
    for center in True, False:
        mean = indexed.mean(axis=0) * center
        centered = indexed - mean
        variances, vectors = np.linalg.eigh(centered.T @ centered / (len(indexed) - 1))
        variances, vectors = variances[::-1].clip(0), vectors[:, ::-1][:, : max(component_counts)]
        all_scores = centered @ vectors, (queries - mean) @ vectors
        for k in component_counts:
            scores = [normalize_rows(matrix[:, :k]) for matrix in all_scores]
            yield RecallResult(k, center, "float32", evaluator.compute_recall(*scores))
            scale = compute_int8_scale(variances[:k], unit_length=True)
            quantized = [quantize_scores(matrix, scale) for matrix in scores]
            yield RecallResult(k, center, "int8", evaluator.compute_recall(*quantized))
