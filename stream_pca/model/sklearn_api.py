"""scikit-learn's transformer and PCA interface, without a dependency on scikit-learn."""

import sys
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError, StreamPCAError
from stream_pca.model.deferred_fit import DeferredFit
from stream_pca.model.inputs.arrays import validate_feature_count
from stream_pca.model.inputs.tables import RowLike, TableLike, convert_table
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64
from stream_pca.model.projection import Projection


class NotFittedError(StreamPCAError, AttributeError):
    """The model has not learned any row."""


class SklearnTransformer:
    """Parameters, fitted attributes and read-only methods. A subclass trains `_model`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]  # a subclass's constructor parameters
    _deferred_fit: DeferredFit | None = None
    # scikit-learn's `clone` copies an attribute of this name.
    _sklearn_output_config: dict[str, str]

    @cached_property
    def _model(self) -> PCAModel | None:
        """Assigning to this replaces it. Reading it completes a deferred `fit`."""
        model = self._deferred_fit.build_model() if self._deferred_fit else None
        self._deferred_fit = None
        return model

    @classmethod
    def _get_defaults(cls) -> dict[str, Any]:
        return {name: field.default for name, field in cls.__dataclass_fields__.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters by name. `deep` has no effect."""
        return {name: getattr(self, name) for name in self._get_defaults()}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters. They take effect at the next `fit`."""
        if unknown := params.keys() - self._get_defaults().keys():
            raise InvalidOptionsError(
                f"Invalid parameter {min(unknown)!r}: choose from {', '.join(self._get_defaults())}"
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        formatted = {name: repr(value) for name, value in self.get_params().items()}
        defaults = self._get_defaults()
        changed = (
            f"{name}={text}" for name, text in formatted.items() if text != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(),
            input_tags=InputTags(allow_nan=self.get_params().get("kernel") is None, sparse=True),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return self.n_samples_seen_ > 0

    def snapshot(self) -> Projection:
        """Return the model of the rows learned so far, as an immutable `Projection`."""
        if (projection := self._get_model().snapshot()) is None:
            raise self._make_not_fitted_error()
        return projection

    def transform(self, X: TableLike, *, previous: TableLike | RowLike | None = None) -> Any:
        """Score rows with the model of `snapshot()`. Nothing is learned.

        Parameters
        ----------
        X : array-like, DataFrame or list of mappings, of shape (n_rows, n_features)
        previous : one row or a table, optional
            With `difference`, `log_returns` or `lags`, the rows immediately before `X`. Without
            them, the first rows of `X` score NaN.

        Returns
        -------
        ndarray of shape (n_rows, n_components_), or the container chosen with `set_output`
            A row that is over half missing scores NaN.
        """
        return self._wrap_output(
            self._get_projection().transform(self._convert(X), previous=previous), X
        )

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the score column names, such as `streamingpca0` and `streamingpca1`."""
        n_components = self.n_components_
        if input_features is not None:
            expected_names = getattr(self, "feature_names_in_", input_features)
            if not np.array_equal(expected_names, input_features):
                raise InvalidInputError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise InvalidInputError(
                    f"input_features should have length equal to {self.n_features_in_}, "
                    f"got {len(input_features)}"
                )
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(n_components)], object)

    def set_output(
        self, *, transform: Literal["default", "pandas", "polars"] | None = None
    ) -> Self:
        """Make `transform` return a "pandas" or "polars" DataFrame, or an array ("default")."""
        if transform not in (None, "default", "pandas", "polars"):
            raise InvalidOptionsError(
                f"transform must be default, pandas or polars, got {transform!r}"
            )
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    @property
    def mean_(self) -> F64:
        """The mean of each analysed feature; zeros with `center=False`."""
        return self._get_projection().mean

    @property
    def scale_(self) -> F64:
        """The standard deviation of each analysed feature with `standardize`, otherwise ones."""
        return self._get_projection().scale

    @property
    def n_components_(self) -> int:
        """The current number of components."""
        return len(self._get_projection().components)

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows learned, including those since forgotten."""
        if self._deferred_fit:
            return self._deferred_fit.projection.version
        return self._model.n_learned if self._model else 0

    @property
    def n_features_in_(self) -> int:
        """The number of input features."""
        return self._get_schema_model().n_features

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The input feature names. Defined only if the first input had names."""
        if (features := self._get_schema_model().features) is None:
            raise AttributeError("feature_names_in_ is undefined: the first input had no names")
        return np.array(features, object)

    def _get_projection(self) -> Projection:
        """Return `snapshot()`, possibly without its limits and drift."""
        return self._deferred_fit.projection if self._deferred_fit else self.snapshot()

    def _get_schema_model(self) -> PCAModel:
        """Return a model with the fitted features, which may not have learned its rows yet."""
        return self._deferred_fit.empty_model if self._deferred_fit else self._get_model()

    def _get_model(self) -> PCAModel:
        if self._model is None:
            raise self._make_not_fitted_error()
        return self._model

    def _make_not_fitted_error(self) -> Exception:
        """Return scikit-learn's `NotFittedError` if it is imported, since callers may catch it."""
        error_type: type[Exception] = getattr(
            sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError
        )
        return error_type(
            f"this {type(self).__name__} is not fitted: call fit, partial_fit or update first"
        )

    def _convert(self, table: TableLike) -> F64:
        """Convert here, so that a wrong column count is reported with this class's name."""
        model = self._get_schema_model()
        rows: F64 = convert_table(table, model.features, is_fitted=True).rows
        validate_feature_count(rows, model.n_features, type(self).__name__)
        return rows

    def _wrap_output(self, scores: F64, table: Any) -> Any:
        container = getattr(self, "_sklearn_output_config", {}).get("transform")
        if container is None and (sklearn := sys.modules.get("sklearn")):
            container = sklearn.get_config()["transform_output"]
        if container in (None, "default"):
            return scores
        library, names = import_module(container), self.get_feature_names_out()
        if container == "polars":
            return library.DataFrame(scores, schema=list(names), orient="row")
        index = table.index if isinstance(table, library.DataFrame) else None
        return library.DataFrame(scores, index, names)


class SklearnPCA(SklearnTransformer):
    """The methods and attributes that only a linear model has."""

    def inverse_transform(self, X: ArrayLike) -> F64:
        """Reconstruct the analysed rows from scores `X` of shape (n_rows, n_components_)."""
        return self._get_projection().inverse_transform(X)

    def score_samples(self, X: TableLike, *, previous: TableLike | RowLike | None = None) -> F64:
        """Return each row's log-likelihood under probabilistic PCA, with shape (n_rows,).

        The density is that of the analysed row: after preprocessing, imputation and
        standardising. The parameters are those of `transform`, and so are the rows that get NaN.
        """
        return self._get_projection().score_samples(self._convert(X), previous=previous)

    def score(self, X: TableLike, y: object = None) -> float:
        """Return the mean of `score_samples(X)` over the rows that have one. `y` is ignored."""
        return float(np.nanmean(self.score_samples(X)))

    def get_covariance(self) -> F64:
        """Return the exact covariance of the analysed rows, before standardising."""
        self.snapshot()
        return self._get_model().get_covariance()

    @property
    def components_(self) -> F64:
        """The principal axes as rows, in order of decreasing variance."""
        return self._get_projection().components

    @property
    def explained_variance_(self) -> F64:
        """The variance along each component (ddof=1)."""
        return self._get_projection().explained_variance

    @property
    def explained_variance_ratio_(self) -> F64:
        """The fraction of the total variance along each component."""
        return self._get_projection().explained_variance_ratio

    @property
    def singular_values_(self) -> F64:
        """The singular value of the centred data for each component."""
        result = self._get_projection().pca_result
        return np.sqrt(result.explained_variance * max(result.effective_size - 1, 0))

    @property
    def noise_variance_(self) -> float:
        """The mean of the discarded eigenvalues."""
        return self._get_projection().noise_variance
