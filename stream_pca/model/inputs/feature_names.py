"""Validation of feature names, and alignment of columns by name."""

from collections.abc import Sequence
from typing import Any

from stream_pca.errors import InvalidInputError

FeatureNames = tuple[str, ...] | None

_MAX_NAMES_IN_ERROR = 5


def validate_feature_names(names: Any, n_features: int) -> FeatureNames:
    """Return `names` as a tuple of `n_features` distinct strings, or None if it is None."""
    if names is None:
        return None
    is_text = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_text or not len(names) == len(set(names)) == n_features:
        raise InvalidInputError(
            f"features must be {n_features} distinct strings, got {names!r:.80}"
        )
    return tuple(names)


def match_feature_names(names: Sequence[str], features: Sequence[str]) -> list[int]:
    """Return the index in `names` of each of `features`. Both must hold the same names."""
    index_by_name = {name: index for index, name in enumerate(names)}
    if index_by_name.keys() != set(features):
        unknown = sorted(index_by_name.keys() - features)[:_MAX_NAMES_IN_ERROR]
        absent = sorted(features - index_by_name.keys())[:_MAX_NAMES_IN_ERROR]
        raise InvalidInputError(
            f"the feature names differ from the model's: unknown {unknown}, absent {absent}"
        )
    return [index_by_name[name] for name in features]
