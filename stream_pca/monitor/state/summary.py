"""The displayed subset of a components message, limited to a few kilobytes."""

from dataclasses import dataclass
from math import sqrt

import msgspec
import numpy as np

from stream_pca.monitor.state.text import truncate_text
from stream_pca.records.messages import Limits, Pinned

MAX_DISPLAYED_COMPONENTS = 8
MAX_DISPLAYED_FEATURES = 24


class _Manifold(msgspec.Struct):
    method: str
    n_graph_components: int = 1


class _ComponentsMessage(msgspec.Struct):
    """A model without loadings, such as a manifold embedding, omits the linear model's keys."""

    version: int
    n_observations: int
    features: list[str] | None = None
    components: list[list[float]] | None = None
    explained_variance: list[float] | None = None
    explained_variance_ratio: list[float] | None = None
    discarded_variance_ratio: list[float] | None = None
    score_covariance: list[list[float]] | None = None  # a stable basis has correlated scores
    limits: Limits | None = None
    whiten: bool = False
    drift_degrees: float | None = None
    frozen: bool = False
    pinned: Pinned | None = None
    manifold: _Manifold | None = None
    estimated_loss: float | None = None
    baseline_warnings: list[str] = []


@dataclass(frozen=True)
class ModelSummary:
    version: int
    n_observations: int
    n_features: int
    variance_ratios: list[float]
    discarded_ratios: list[float]  # of the components that follow the kept ones
    score_variances: list[float]  # of the first two scores
    score_correlation: float
    limits: Limits | None
    drift_degrees: float | None
    frozen: bool
    pinned: Pinned | None
    warnings: list[str]
    features: list[str]  # those with the largest loadings, in model order
    loadings: list[list[float]]  # one list for each of `features`


def _compute_score_correlation(model: _ComponentsMessage) -> float:
    match model.score_covariance:
        case [[first, covariance, *_], [_, second, *_], *_] if first > 0 and second > 0:
            return min(max(covariance / sqrt(first) / sqrt(second), -1.0), 1.0)
    return 0.0


def _list_warnings(model: _ComponentsMessage) -> list[str]:
    warnings = [f"Baseline: {truncate_text(text)}" for text in model.baseline_warnings]
    if model.estimated_loss is not None:
        warnings.append(f"Low rank: about {model.estimated_loss:.2%} less variance than exact PCA")
    if model.manifold and (count := model.manifold.n_graph_components) > 1:
        warnings.append(f"The neighbour graph had {count} components, which were bridged")
    return warnings


def summarize_components(message: bytes) -> ModelSummary:
    """Raise ValueError or msgspec.DecodeError if `message` is not a components message."""
    model = msgspec.json.decode(message, type=_ComponentsMessage)
    leading = np.array((model.components or [])[:MAX_DISPLAYED_COMPONENTS], dtype=float, ndmin=2)
    n_features = leading.shape[1]
    # Use each feature's best rank in any component, so that every component is represented.
    rank = np.argsort(np.argsort(-np.abs(leading), axis=1), axis=1).min(axis=0)
    feature_indices = np.sort(np.argsort(rank, kind="stable")[:MAX_DISPLAYED_FEATURES])
    names = model.features if model.features and len(model.features) == n_features else None
    return ModelSummary(
        version=model.version,
        n_observations=model.n_observations,
        n_features=n_features or len(model.features or ()),
        variance_ratios=model.explained_variance_ratio or [],
        discarded_ratios=model.discarded_variance_ratio or [],
        score_variances=[1.0 if model.whiten else v for v in (model.explained_variance or [])[:2]],
        score_correlation=_compute_score_correlation(model),
        limits=model.limits,
        drift_degrees=model.drift_degrees,
        frozen=model.frozen,
        pinned=model.pinned,
        warnings=_list_warnings(model),
        features=[
            truncate_text(names[index]) if names else f"x{index}" for index in feature_indices
        ],
        loadings=leading[:, feature_indices].T.tolist(),
    )
