"""Data with known coordinates, and the accuracy of a manifold model on held-out rows."""

from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_s_curve, make_swiss_roll
from sklearn.neighbors import KNeighborsClassifier

from stream_pca import StreamingManifold

SHAPES = {"swiss roll": make_swiss_roll, "S-curve": make_s_curve}
_TEST_ROWS = 1000
_DIGITS_TRAINING_ROWS = 1350


def make_shape(shape: str, row_count: int, seed: int, n_features: int = 3) -> tuple[Any, Any]:
    """Return rows with noise of 0.05 in each feature, and each row's position along the curve."""
    rows, positions = SHAPES[shape](row_count, random_state=seed)
    generator = np.random.default_rng(seed)
    if n_features > 3:
        rows = rows @ np.linalg.qr(generator.normal(size=(n_features, 3))).Q.T
    return np.ascontiguousarray(rows + generator.normal(0, 0.05, rows.shape)), positions


def compute_rank_correlation(coordinates: Any, positions: Any) -> float:
    """Return the absolute rank correlation of the first coordinate with the true position."""
    return abs(float(spearmanr(coordinates[:, 0], positions).statistic))


def measure_unrolling(method: str, shape: str, seed: int, is_sorted: bool, row_count: int) -> float:
    rows, positions = make_shape(shape, row_count + _TEST_ROWS, seed)
    order = np.argsort(positions[:row_count]) if is_sorted else np.arange(row_count)
    model = StreamingManifold(method=method).partial_fit(rows[order])
    return compute_rank_correlation(model.transform(rows[row_count:]), positions[row_count:])


def measure_digit_accuracy(method: str, seed: int) -> float:
    """Return the five-neighbour accuracy in two dimensions, on digits that were not learned."""
    rows, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(rows))
    train, test = np.split(order, [_DIGITS_TRAINING_ROWS])
    coordinates = StreamingManifold(method=method).partial_fit(rows[train]).transform(rows)
    classifier = KNeighborsClassifier(5).fit(coordinates[train], labels[train])
    return float(classifier.score(coordinates[test], labels[test]))
