"""The conditions under which two models can be merged."""

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.composition.parts import ModelParts
from stream_pca.model.options import get_order_dependent_options


def require_mergeable(target: ModelParts, source: ModelParts) -> None:
    for parts in target, source:
        parts.require_learnable("merge")
        if names := get_order_dependent_options(parts.options):
            raise InvalidOptionsError(
                f"cannot merge models with {' and '.join(names)}: they depend on the row order"
            )
    n_target, n_source = target.preprocessor.n_features, source.preprocessor.n_features
    if n_target != n_source:
        raise InvalidInputError(f"cannot merge models of {n_target} and {n_source} features")
    if target.features and source.features and target.features != source.features:
        raise InvalidInputError(
            "cannot merge models whose features differ in name or order: "
            f"{target.features!r:.80} and {source.features!r:.80}"
        )
    if type(target.backend) is not type(source.backend):
        raise InvalidOptionsError("cannot merge a model with solver=low_rank and an exact one")
    if target.options.center != source.options.center:
        raise InvalidOptionsError("cannot merge a model with center=True and one with center=False")
    target_map, source_map = target.preprocessor.feature_map, source.preprocessor.feature_map
    if target_map is not source_map and not (
        target_map and source_map and target_map.matches(source_map)
    ):
        raise InvalidOptionsError("cannot merge models whose kernels differ")
