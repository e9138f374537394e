"""Formats the output of `stream-pca fit` as aligned plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stream_pca.files.columns import format_names, get_positional_names
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection

if TYPE_CHECKING:
    from stream_pca.model.factors import Factors

_BAR_WIDTH = 30
_N_TOP_LOADINGS = 3
_N_COMPARED = 8
_N_DISCARDED = 5
_MAX_FEATURES_FOR_FULL_SPECTRUM = 1024


def align_columns(rows: Sequence[Sequence[str]], n_right_aligned: int) -> list[str]:
    """Right-align the `n_right_aligned` columns after the first, and left-align the others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if 0 < index <= n_right_aligned else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _get_discarded_variances(projection: Projection, model: PCAModel) -> list[float]:
    """Return the next variances after the first k, which show the gain of a larger k."""
    k, scale = len(projection.components), projection.scale
    if model.is_fixed or model.is_low_rank or len(scale) > _MAX_FEATURES_FOR_FULL_SPECTRUM:
        return []
    variances = np.linalg.eigvalsh(model.get_covariance() / scale / scale[:, None])[::-1]
    return [max(variance, 0.0) for variance in variances[k : k + _N_DISCARDED].tolist()]


def _format_embedding(projection: Projection, embedding: LandmarkEmbedding) -> list[str]:
    graph_state = "is connected"
    if (count := embedding.n_graph_components) > 1:
        graph_state = f"has {count} components, which were joined by their shortest edges"
    lines = [
        f"{projection.n_observations:,} observations of {projection.width} features",
        "",
        f"{embedding.method} embedding of {len(embedding.landmarks):,} landmarks, "
        f"k = {len(projection.components)}",
        f"The neighbour graph {graph_state}",
    ]
    if limit := projection.pca_result.spe_limit:
        lines.append(f"A row farther than {limit**0.5:.4g} from the manifold is an outlier")
    return lines


def format_spectrum(projection: Projection, model: PCAModel) -> list[str]:
    if projection.embedding:
        return _format_embedding(projection, projection.embedding)
    k = len(projection.components)
    variances = np.array(
        [*projection.explained_variance, *_get_discarded_variances(projection, model)]
    )
    ratios = variances / (projection.pca_result.total_variance or 1)
    cumulative = np.cumsum(ratios)
    rows = [["component", "variance", "share", "cumulative", "", "largest loadings"]]
    for index, variance in enumerate(variances):
        figures = f"{variance:.6g}", f"{ratios[index]:.1%}", f"{cumulative[index]:.1%}"
        bar = "#" * round(ratios[index] * _BAR_WIDTH)
        note = _format_top_loadings(projection, index) if index < k else "(discarded)"
        rows.append([f"pc{index + 1}", *figures, bar, note])
    return [
        f"{projection.n_observations:,} observations of {projection.width} features",
        "",
        *align_columns(rows, 3),
        "",
        f"k = {k}, which keeps {cumulative[k - 1]:.1%} of the variance",
        *_format_approximation(projection.pca_result.estimated_loss),
    ]


def _format_approximation(loss: float | None) -> list[str]:
    if loss is None:
        return []
    return [f"Not exact (low-rank solver): an estimated {loss:.2%} less variance than exact PCA"]


def _format_top_loadings(projection: Projection, index: int) -> str:
    if projection.preprocessor.feature_map:
        return "(a kernel has none)"
    component = projection.components[index]
    names = projection.analysed_features
    return ", ".join(
        f"{format_names([names[i]]) if names else f'x{i}'} {component[i]:+.2f}"
        for i in np.argsort(-np.abs(component), kind="stable")[:_N_TOP_LOADINGS]
    )


def format_subset_comparison(subsets: Mapping[str, Projection]) -> list[str]:
    count = min(max(len(subset.components) for subset in subsets.values()), _N_COMPARED)
    rows = [["subset", "features", *(f"k={k}" for k in range(1, count + 1))]]
    for name, projection in subsets.items():
        ratios = [f"{ratio:.1%}" for ratio in np.cumsum(projection.explained_variance_ratio)]
        rows.append([format_names([name]), str(projection.width), *(ratios + [""] * count)[:count]])
    return ["", "Cumulative share of each subset's own variance", *align_columns(rows, count + 1)]


def format_loadings(factors: Factors) -> list[str]:
    count, n_features = factors.loadings.shape
    rows = [["feature", *(f"factor{n}" for n in range(1, count + 1)), "communality"]]
    names = factors.features or get_positional_names(n_features)
    for name, row, ratio in zip(names, factors.loadings.T, factors.communalities, strict=True):
        rows.append([format_names([name]), *(f"{value:#.4g}" for value in row), f"{ratio:.1%}"])
    return ["", "Factor loadings, after varimax rotation", *align_columns(rows, count + 1)]
