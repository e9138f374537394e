"""Logs the features that contribute nothing to a model."""

import logging

from stream_pca.model.projection import Projection

logger = logging.getLogger(__name__)

_MIN_ROWS_FOR_CONSTANT_WARNING = 3  # in fewer rows, many varying features look constant
_MAX_NAMES_IN_WARNING = 20


def _format_names(names: list[str]) -> str:
    n_omitted = len(names) - _MAX_NAMES_IN_WARNING
    suffix = f" and {n_omitted} more" if n_omitted > 0 else ""
    return ", ".join(map(repr, names[:_MAX_NAMES_IN_WARNING])) + suffix


class FeatureLog:
    """Logs a constant feature once, and an expired feature each time that it leaves the model."""

    __slots__ = ("_constant", "_expired")

    def __init__(self) -> None:
        self._constant: frozenset[str] = frozenset()
        self._expired: frozenset[str] = frozenset()

    def log_changes(self, projection: Projection) -> None:
        result, get_name = projection.pca_result, projection.preprocessor.get_feature_name
        indices = sorted(set(result.inactive_features).intersection(result.ended_features))
        expired = [get_name(projection.features, index) for index in indices]
        if names := [name for name in expired if name not in self._expired]:
            logger.warning(
                "Removed from the model, because all of their values are forgotten: %s",
                _format_names(names),
            )
        self._expired = frozenset(expired)
        if projection.n_observations < _MIN_ROWS_FOR_CONSTANT_WARNING:
            return
        logged = self._constant | self._expired
        if names := [name for name in projection.constant_features if name not in logged]:
            self._constant = self._constant.union(names)
            logger.warning(
                "Constant over %d rows, so given scale 1: %s",
                projection.n_observations,
                _format_names(names),
            )
