"""The backend's state as named values, validated on restore because kernels check no bounds."""

from typing import NamedTuple

import numpy as np

from stream_pca.model.backends.manifold.landmarks import (
    N_HELD_OUT,
    N_LANDMARKS,
    N_LEARNED,
    SCRATCH_FIELDS,
    LandmarkSet,
    create_landmark_set,
)
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import I64, PCAResult
from stream_pca.model.serialization.named_state import NamedState, create_state_error

_COUNTS = {"n_learned": N_LEARNED, "n_landmarks": N_LANDMARKS, "n_held_out": N_HELD_OUT}
_LANDMARK_ARRAYS = [name for name in LandmarkSet._fields if name not in ("counts", *SCRATCH_FIELDS)]
_REQUIRED_TYPES = dict.fromkeys([*_COUNTS, "frozen", "only_baseline"], int)
_SCORER_TYPES = {
    "refit_n_learned": int,
    "n_graph_components": int,
    "effective_size": float,
    "total_variance": float,
    "spe_limit": float,  # 0 until the baseline is complete
}
_SCORER_ARRAYS = (
    "mean",
    "scale",
    "variances",
    "constants",
    "landmarks",
    "coordinates",
    "neighbors",
)


class ManifoldState(NamedTuple):
    landmarks: LandmarkSet
    scorer: PCAResult | None  # the last refit
    frozen: bool
    only_baseline: bool


def get_named_state(state: ManifoldState) -> NamedState:
    scalars = {name: state.landmarks.counts.item(index) for name, index in _COUNTS.items()}
    scalars |= {"frozen": int(state.frozen), "only_baseline": int(state.only_baseline)}
    arrays = {name: getattr(state.landmarks, name) for name in _LANDMARK_ARRAYS}
    if (scorer := state.scorer) and (embedding := scorer.embedding):
        scalars |= {
            "refit_n_learned": scorer.n_observations,
            "n_graph_components": embedding.n_graph_components,
            "effective_size": scorer.effective_size,
            "total_variance": scorer.total_variance,
            "spe_limit": scorer.spe_limit or 0.0,
        }
        arrays |= {
            "mean": scorer.mean,
            "scale": scorer.scale,
            "variances": scorer.explained_variance,
            "constants": np.array(scorer.constant_features, np.float64),
            "landmarks": embedding.landmarks,
            "coordinates": embedding.coordinates,
            "neighbors": embedding.neighbors.astype(np.float64),
        }
    return NamedState(scalars, arrays)


def restore_state(options: ModelOptions, n_features: int, stored: NamedState) -> ManifoldState:
    has_scorer = "refit_n_learned" in stored.scalars
    types = _REQUIRED_TYPES | (_SCORER_TYPES if has_scorer else {})
    scalars = stored.get_scalars(types, types)
    for name, value in scalars.items():
        if not 0 <= value < (2**62 if types[name] is int else np.inf):
            raise create_state_error(f"field {name}", "finite and >= 0", value)
    stored.reject_unknown_arrays({*_LANDMARK_ARRAYS, *_SCORER_ARRAYS})
    capacity = len(stored.get_array("held_out", (None, n_features)))
    if capacity != options.n_landmarks and (capacity or not scalars["frozen"]):
        raise create_state_error("the landmark capacity", str(options.n_landmarks), capacity)
    landmarks = create_landmark_set(capacity, n_features)
    for name, index in _COUNTS.items():
        if index != N_LEARNED and scalars[name] > capacity:
            raise create_state_error(f"field {name}", f"<= {capacity}", scalars[name])
        landmarks.counts[index] = scalars[name]
    for name in _LANDMARK_ARRAYS:
        array = getattr(landmarks, name)
        array[:] = stored.get_array(name, array.shape)
        if name not in ("held_out", "separations") and not np.isfinite(array).all():
            raise create_state_error(f"array {name}", "finite", array)
    scorer = _restore_scorer(options, n_features, stored) if has_scorer else None
    return ManifoldState(landmarks, scorer, bool(scalars["frozen"]), bool(scalars["only_baseline"]))


def _restore_scorer(options: ModelOptions, n_features: int, stored: NamedState) -> PCAResult:
    assert options.manifold
    scalars, k = stored.scalars, int(options.n_components)
    embedding = LandmarkEmbedding(
        options.manifold,
        stored.get_array("landmarks", (None, n_features)).copy(),
        stored.get_array("coordinates", (None, k)).copy(),
        _read_indices(stored, "neighbors", (None, None)),
        int(scalars["n_graph_components"]),
    )
    embedding.validate(n_features, k)
    if not ((scale := stored.get_array("scale", (n_features,))) > 0).all():
        raise create_state_error("array scale", "> 0", scale)
    return PCAResult(
        n_observations=int(scalars["refit_n_learned"]),
        effective_size=scalars["effective_size"],
        mean=stored.get_array("mean", (n_features,)).copy(),
        scale=scale.copy(),
        components=np.empty((k, 0)),
        explained_variance=stored.get_array("variances", (k,)).copy(),
        explained_variance_ratio=np.empty(0),
        total_variance=scalars["total_variance"],
        t2_limit=None,
        spe_limit=scalars["spe_limit"] or None,
        has_limits=scalars["spe_limit"] > 0,
        drift_degrees=None,
        constant_features=tuple(_read_indices(stored, "constants", (None,)).tolist()),
        embedding=embedding,
    )


def _read_indices(stored: NamedState, name: str, shape: tuple[None, ...]) -> I64:
    array = stored.get_array(name, shape)
    if not ((array >= 0) & (array < 2**31)).all():
        raise create_state_error(f"array {name}", "indices", array)
    return array.astype(np.int64)
