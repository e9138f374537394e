"""The methods that train an estimator, whatever its backend."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.constants import MOSTLY_MISSING, SCORES, STATUS
from stream_pca.model.deferred_fit import defer_fit
from stream_pca.model.inputs.arrays import to_float_array, validate_feature_count
from stream_pca.model.inputs.event_times import (
    NO_TIMES,
    EventTime,
    EventTimes,
    get_datetime_index,
    to_epoch_ms,
)
from stream_pca.model.inputs.feature_names import FeatureNames
from stream_pca.model.inputs.sample_weights import convert_sample_weight
from stream_pca.model.inputs.tables import (
    NamedRows,
    RowLike,
    TableLike,
    convert_row,
    convert_table,
    require_measurements,
)
from stream_pca.model.options import ModelOptions, build_options, uses_low_rank
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64
from stream_pca.model.preprocessing.preprocessor import count_output_features
from stream_pca.model.projection import Limits
from stream_pca.model.results import Result, Results, build_alarm_events, build_results
from stream_pca.model.row_status import REJECTIONS
from stream_pca.model.sklearn_api import SklearnTransformer

logger = logging.getLogger("stream_pca.model.estimator")

_FLOAT64 = np.dtype(np.float64)


class _FitParams(TypedDict, total=False):
    # Not a named parameter of `fit`: scikit-learn reads that as a promise that shuffling the rows
    # leaves the output unchanged, whereas signs and forgetting depend on row order here.
    sample_weight: ArrayLike | None


class StreamingEstimator(SklearnTransformer, ABC):
    """A subclass is a dataclass, whose fields are the constructor parameters."""

    # Not annotated, so that they are not constructor parameters.
    _changed_option = ""
    _skipped_row_count = 0
    # `update` skips input conversion for an array of this shape. (-1,) matches no array.
    _fast_path_shape = (-1,)
    _score_matrix_shape = (1, SCORES)

    @abstractmethod
    def _get_option_values(self) -> dict[str, Any]:
        """Return the constructor parameters under their `ModelOptions` names."""

    @classmethod
    @abstractmethod
    def _convert_options(cls, options: ModelOptions) -> dict[str, Any]:
        """Return values for at least all constructor parameters, or raise InvalidInputError."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_parameter = name in self.__dataclass_fields__
        if is_parameter and self._model and not np.array_equal(value, getattr(self, name)):
            self._changed_option, self._fast_path_shape = name, (-1,)
        super().__setattr__(name, value)

    def update(self, x: RowLike, time: EventTime | None = None) -> Result:
        """Score one row, then learn it.

        Parameters
        ----------
        x : sequence of length n_features, or mapping from feature name to value
            A name that the mapping lacks is a missing value. A row that is over half missing is
            skipped, and counted in `n_samples_skipped_`.
        time : datetime, ISO 8601 string or seconds since 1970, optional
            The event time, required if `half_life` or `baseline` is a duration.

        Returns
        -------
        Result
            Its scores are in the current basis, which changes with each row that is learned.
        """
        model = self._model
        if model and type(x) is np.ndarray and x.shape == self._fast_path_shape:
            rows = x[None].copy() if x.dtype is _FLOAT64 else to_float_array(x[None])
            times_ms = NO_TIMES
        else:
            self._add_new_features(x, convert_row)
            rows, names = convert_row(x, model.features if model else None, model is not None)
            model = self._get_or_create_model(rows, names)
            times_ms = to_epoch_ms(time, 1) if model.uses_event_time else NO_TIMES
            if self._model is None:
                model.validate_rows(rows, MOSTLY_MISSING)
                self._attach_model(model)
        matrix = np.empty(self._score_matrix_shape)
        transitions = model.score_and_learn(rows, times_ms, matrix, 0, 1)
        if status := matrix.item(STATUS):
            if status != MOSTLY_MISSING:
                raise InvalidInputError(f"the row is rejected: {REJECTIONS[int(status)].message}")
            self._count_skipped_rows(1)
        return Result(matrix, build_alarm_events(model, transitions) if transitions else ())

    def update_many(
        self, X: TableLike, times: EventTimes | None = None, *, residuals: bool = False
    ) -> Results:
        """Apply `update` to each row in order. If any row is rejected, none is learned.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or list of mappings, of shape (n_rows, n_features)
            Named columns are matched by name.
        times : array-like of shape (n_rows,), optional
            The event times, required if `half_life` or `baseline` is a duration. By default
            the `DatetimeIndex` of `X`.
        residuals : bool, default=False
            Also return each feature's residual, from the same basis as the row's scores.

        Returns
        -------
        Results
        """
        model, rows, times_ms = self._prepare_batch(X, times)
        model.validate_rows(rows, MOSTLY_MISSING)
        score_rows = model.score_rows_with_residuals if residuals else model.score_rows
        scored = score_rows(rows, times_ms)
        self._attach_model(model)
        self._count_skipped_rows(int(np.count_nonzero(scored[0].status)))
        return build_results(model, *scored)

    def partial_fit(
        self,
        X: TableLike,
        y: object = None,
        times: EventTimes | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn rows without scoring them. If any row is rejected, none is learned.

        `X` and `times` are as in `update_many`, and `y` is ignored.

        Parameters
        ----------
        sample_weight : float or array-like of shape (n_rows,), optional
            An integer weight equals repeating the analysed row that many times. With `half_life`,
            `window`, `robust` or a `learn` other than "all", weights must be integers.
        """
        model, rows, times_ms = self._prepare_batch(X, times)
        statuses = model.validate_rows(rows, MOSTLY_MISSING)
        weights = convert_sample_weight(sample_weight, len(rows), model.options)
        is_skipped = model.learn_rows(rows, times_ms, weights, statuses)
        self._attach_model(model)
        self._count_skipped_rows(int(np.count_nonzero(is_skipped)))
        return self

    def fit(
        self,
        X: TableLike,
        y: object = None,
        times: EventTimes | None = None,
        **fit_params: Unpack[_FitParams],
    ) -> Self:
        """Discard the model's state, then learn `X` as `partial_fit` does, with `sample_weight`.

        Only the signs of the components can differ: with `sign_anchor`, or over 64 components.
        """
        if unknown := fit_params.keys() - _FitParams.__optional_keys__:
            raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")
        rows, names = convert_table(X, None, is_fitted=False)
        model = self._create_model(rows, names, max_components=max(len(rows), 1))
        times_ms = _get_event_times(model, X, times, len(rows))
        statuses = model.validate_rows(rows, MOSTLY_MISSING)
        weights = convert_sample_weight(fit_params.get("sample_weight"), len(rows), model.options)
        if weights is not None and not weights.any():
            raise InvalidInputError("sample_weight must have at least one non-zero weight")
        if weights is None and (deferred_fit := defer_fit(model, rows, times_ms)):
            vars(self).pop("_model", None)
            self._deferred_fit, self._skipped_row_count, self._changed_option = deferred_fit, 0, ""
            self._cache_shapes()
            return self
        skipped_count = int(model.learn_rows(rows, times_ms, weights, statuses).sum())
        model.choose_signs()
        if model.snapshot() is None:
            raise InvalidInputError(
                f"X has too few rows to fit: {len(rows)}, of which {skipped_count} are skipped"
            )
        self._attach_model(model)
        self._skipped_row_count = 0
        self._count_skipped_rows(skipped_count)
        return self

    def fit_transform(
        self,
        X: TableLike,
        y: object = None,
        times: EventTimes | None = None,
        **fit_params: Unpack[_FitParams],
    ) -> Any:
        """Return `fit(X, y, times, **fit_params).transform(X)`."""
        return self.fit(X, times=times, **fit_params).transform(X)

    def freeze(self) -> Self:
        """Stop learning. `update` then scores in the basis of `snapshot()`."""
        self._get_model().freeze()
        return self

    def resume(self) -> Self:
        """Resume learning after `freeze`, or after the baseline with `learn="baseline"`."""
        self._get_model().resume()
        return self

    def set_thresholds(self, **thresholds: float | None) -> Self:
        """Change `confidence`, `alarm_run` or `clear_run`, and keep all that was learned."""
        values = {name: np.asarray(value).item() for name, value in thresholds.items()}
        self._get_model().set_thresholds(values)
        vars(self).update(values)
        return self

    def to_bytes(self) -> bytes:
        """Serialize the complete state in a versioned format."""
        return self._get_model().to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Restore a model from `to_bytes`. It continues exactly as the original would."""
        model = PCAModel.from_bytes(data)
        values = cls._convert_options(model.options)
        estimator = cls(**{name: values[name] for name in cls._get_defaults()})
        estimator._attach_model(model)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """Store the model as its versioned bytes, so that a pickle names no internal class."""
        state = {key: value for key, value in vars(self).items() if key not in _DERIVED_ATTRIBUTES}
        return state | {"_model": self._model and self._model.to_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({key: state[key] for key in state.keys() - _DERIVED_ATTRIBUTES})
        if stored := state.get("_model"):  # release 0.1.0 pickled the model object itself
            self._attach_model(PCAModel.from_bytes(stored) if isinstance(stored, bytes) else stored)
        if changed_option := state.get("_changed_option"):
            self._changed_option, self._fast_path_shape = changed_option, (-1,)

    @property
    def n_samples_skipped_(self) -> int:
        """The number of rows skipped since `fit`, `from_bytes` or construction."""
        return self._skipped_row_count

    @property
    def limits_(self) -> Limits | None:
        """The T² and SPE control limits, or None until the baseline is complete."""
        return self.snapshot().limits

    @property
    def alarm_(self) -> bool:
        """Whether an alarm of kind `fault` is currently raised."""
        return self._get_model().is_alarm_raised

    @property
    def frozen_(self) -> bool:
        """Whether learning is stopped."""
        return self._get_model().frozen

    def _create_model(
        self, rows: F64, names: FeatureNames, max_components: int | None = None
    ) -> PCAModel:
        """Return an empty model for `rows`. `max_components` caps `n_components=None`."""
        if not (n_features := rows.shape[1]):
            raise InvalidInputError(
                f"0 feature(s) (shape={rows.shape}) while a minimum of 1 is required."
            )
        params = self._get_option_values()
        if params["n_components"] is None:
            options = build_options(params | {"n_components": 1})
            if uses_low_rank(options, n_features):
                raise InvalidOptionsError("n_components must be an integer for a low-rank model")
            # A window or a baseline of n rows has at most n - 1 directions with variance.
            bounds = [size - 1 for size in (options.window, options.baseline) if type(size) is int]
            rank = count_output_features(options, n_features)
            params["n_components"] = min(rank, max_components or rank, *bounds)
        options = build_options(params)
        require_measurements(rows, names, options)
        return PCAModel(options, n_features, names)

    def _get_or_create_model(self, rows: F64, names: FeatureNames) -> PCAModel:
        """The caller attaches a new model only after its first rows are accepted."""
        if self._model is None:
            return self._create_model(rows, names)
        if self._changed_option:
            raise InvalidOptionsError(
                f"{self._changed_option} changed after learning began: call fit to apply it"
            )
        validate_feature_count(rows, self._model.n_features, type(self).__name__)
        return self._model

    def _add_new_features(self, values: object, convert: Callable[..., NamedRows]) -> None:
        model = self._model
        if model and model.options.add_features and model.features:
            known, names = set(model.features), convert(values, None, False).names or ()
            if new_names := [name for name in names if name not in known]:
                model.add_features(new_names)
                self._cache_shapes()

    def _prepare_batch(
        self, table: TableLike, times: EventTimes | None
    ) -> tuple[PCAModel, F64, NDArray[np.int64]]:
        self._add_new_features(table, convert_table)
        features = self._model.features if self._model else None
        rows, names = convert_table(table, features, is_fitted=self._model is not None)
        model = self._get_or_create_model(rows, names)
        return model, rows, _get_event_times(model, table, times, len(rows))

    def _attach_model(self, model: PCAModel) -> None:
        self._deferred_fit = None
        if model is not self._model:
            self._model, self._changed_option = model, ""
            self._cache_shapes()

    def _cache_shapes(self) -> None:
        model = self._get_schema_model()
        is_slow = model.uses_event_time or self._changed_option
        self._fast_path_shape = (-1 if is_slow else model.n_features,)
        self._score_matrix_shape = (1, SCORES + model.max_scores)

    def _count_skipped_rows(self, row_count: int) -> None:
        previous_count = self._skipped_row_count
        self._skipped_row_count += row_count
        # Logged each time that the total doubles, so that a long outage does not flood the log.
        if self._skipped_row_count.bit_length() > previous_count.bit_length():
            logger.warning("Skipped %d rows that are over half missing", self._skipped_row_count)


# Rebuilt from the model when unpickling. The last two are the names in release 0.1.0.
_DERIVED_ATTRIBUTES = {
    "_model", "_deferred_fit", "_fast_path_shape", "_score_matrix_shape",
    "_row_shape", "_out_shape",
}  # fmt: skip


def _get_event_times(
    model: PCAModel, table: TableLike, times: EventTimes | None, row_count: int
) -> NDArray[np.int64]:
    if not model.uses_event_time:
        return NO_TIMES
    return to_epoch_ms(get_datetime_index(table) if times is None else times, row_count)
