"""An immutable version of a model: what is published, exported and pinned. Needs no Numba."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.model.conditional_mean import impute_rows
from stream_pca.model.constants import ACCEPTED, MOSTLY_MISSING
from stream_pca.model.embedding.landmark_embedding import LandmarkEmbedding
from stream_pca.model.inputs.arrays import to_float_array, validate_feature_count
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.inputs.sparse_rows import RowMatrix, SparseRows
from stream_pca.model.inputs.tables import (
    RowLike,
    TableLike,
    convert_row,
    convert_table,
    is_single_row,
)
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_result import F64
from stream_pca.model.preprocessing.preprocessor import Preprocessor
from stream_pca.model.probabilistic_pca import ProbabilisticPCA
from stream_pca.model.row_status import require_accepted
from stream_pca.model.serialization import projection_format
from stream_pca.model.serialization.projection_format import ProjectionData, translate_format_errors
from stream_pca.model.serialization.score_encoding import compute_int8_scale, normalize_rows
from stream_pca.model.sparse_scores import project_sparse_rows


class Limits(NamedTuple):
    """Control limits. A row over either is an outlier. `spe` is None with no residual variance."""

    t2: float | None
    spe: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Projection(ProjectionData):
    """PCA at one model version: scores are `((x - mean) / scale) @ components.T`.

    With `difference`, `log_returns`, `lags` or `kernel`, x is the preprocessed row, while
    `features` and `width` still describe the input. A manifold model has an `embedding` in place
    of components. Get one from `StreamingPCA.snapshot`,
    `from_json` or `from_npz`.
    """

    def __post_init__(self) -> None:
        for value in vars(self.pca_result).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __repr__(self) -> str:
        shape = f"{self.width} features to {len(self.components)} scores"
        return f"<Projection {self.model!r}, version {self.version}: {shape}>"

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[dict[str, Any]]]:
        """Pickle the versioned format, which does not depend on internal class names."""
        return self.from_dict, (self.to_dict(),)

    @property
    def mean(self) -> F64:
        """Shape (d,). Zeros without centring."""
        return self.pca_result.mean

    @property
    def scale(self) -> F64:
        """Shape (d,). Ones without standardising."""
        return self.pca_result.scale

    @property
    def components(self) -> F64:
        """Shape (k, d), with orthonormal rows. Shape (k, 0) for a manifold model."""
        return self.pca_result.components

    @property
    def embedding(self) -> LandmarkEmbedding | None:
        """The landmarks and coordinates of a manifold model; None for PCA."""
        return self.pca_result.embedding

    @property
    def explained_variance(self) -> F64:
        """Shape (k,). The variance of each score, before whitening."""
        return self.pca_result.explained_variance

    @property
    def explained_variance_ratio(self) -> F64:
        """Shape (k,). `explained_variance` over the total variance."""
        return self.pca_result.explained_variance_ratio

    @property
    def score_variances(self) -> F64:
        """Shape (k,). The variance of each score, after any whitening."""
        variances = self.explained_variance
        return (variances > 0).astype(np.float64) if self.whiten else variances

    @cached_property
    def int8_scale(self) -> float:
        """With `--output int8`, a score is about this times its integer."""
        return compute_int8_scale(self.score_variances, self.unit_length)

    @property
    def noise_variance(self) -> float:
        """The mean of the min(n_observations, d) - k eigenvalues that are discarded."""
        self._require_linear("noise_variance")
        size = max(self.n_observations, self.pca_result.effective_size)
        return self._gaussian.estimate_noise_variance(min(size, len(self.mean)))

    @property
    def n_observations(self) -> int:
        """The number of rows in the model; with `window`, at most that many."""
        return self.pca_result.n_observations

    @property
    def is_low_rank(self) -> bool:
        """Whether the components only approximate those of batch PCA."""
        return self.pca_result.estimated_loss is not None

    @property
    def width(self) -> int:
        """The number of input features."""
        return self.preprocessor.n_features

    @property
    def limits(self) -> Limits | None:
        """The T² and SPE control limits, or None until the baseline is complete."""
        result = self.pca_result
        return Limits(result.t2_limit, result.spe_limit) if result.has_limits else None

    @property
    def constant_features(self) -> tuple[str, ...]:
        """The names of the analysed features with zero variance."""
        columns = () if self.preprocessor.feature_map else self.pca_result.constant_features
        return tuple(self.preprocessor.get_feature_name(self.features, index) for index in columns)

    @property
    def options(self) -> ModelOptions:
        """The options that the stored values imply. All others have their defaults."""
        preprocessor, embedding = self.preprocessor, self.embedding
        n_landmarks = len(embedding.landmarks) if embedding else 0
        return ModelOptions(
            manifold=embedding.method if embedding else None,
            n_landmarks=max(n_landmarks, ModelOptions.n_landmarks),
            n_components=max(1, len(self.components)),
            solver="low_rank" if self.is_low_rank else "auto",
            standardize=bool((self.scale != 1).any()),
            center=bool(embedding or self.mean.any()),
            whiten=self.whiten,
            missing=self.missing,
            stable_basis=self.pca_result.score_covariance is not None,
            difference=preprocessor.difference,
            log_returns=preprocessor.log_returns,
            lags=preprocessor.lags,
            kernel=preprocessor.feature_map.kernel if preprocessor.feature_map else None,
        )

    def replace(self, *, components: F64 | None = None, **changes: Any) -> Projection:
        """Return a copy with another `model`, `version`, `features` or `components`."""
        if components is not None:
            copied = np.array(components, np.float64, order="C").reshape(self.components.shape)
            changes["pca_result"] = dataclasses.replace(self.pca_result, components=copied)
        return dataclasses.replace(self, **changes)

    def drop_imputation(self) -> Projection:
        """Return a smaller copy, which has no covariance and imputes by probabilistic PCA."""
        return self.replace(pca_result=dataclasses.replace(self.pca_result, imputation=None))

    @cached_property
    def _score_matrix(self) -> F64:
        matrix = np.ascontiguousarray(self.components / self.scale)
        if self.whiten:
            std = np.sqrt(self.explained_variance)
            # A component with zero variance holds only rounding error, and scores 0.
            matrix /= np.where(std > 0, std, np.inf)[:, None]
        return matrix

    @cached_property
    def _score_columns(self) -> F64:
        return np.ascontiguousarray(self._score_matrix.T)  # SciPy would copy it in every call

    @cached_property
    def _gaussian(self) -> ProbabilisticPCA:
        return ProbabilisticPCA.from_result(self.pca_result)

    def transform(self, X: TableLike, *, previous: TableLike | RowLike | None = None) -> F64:
        """Return the scores of the rows of `X`, with shape (n_rows, k).

        Missing values are imputed, and a row that is mostly missing scores NaN. With
        `difference`, `log_returns` or `lags`, the rows of `X` are consecutive, and its first rows
        score NaN unless `previous` gives the row or rows before them.
        """
        if self.embedding:
            return self._apply_unit_length(self._place_rows(X, previous)[0])
        rows, start = self._convert_sequence(X, previous)
        if isinstance(rows, SparseRows) and self.is_low_rank:
            return project_sparse_rows(rows, self.mean, self._score_columns, self.missing)[0]
        scores = np.full((len(rows), len(self.components)), np.nan)
        for indices, centered in self._iter_centered_rows(rows):
            scores[indices] = centered @ self._score_matrix.T
        return self._apply_unit_length(scores[start:])

    def _apply_unit_length(self, scores: F64) -> F64:
        return normalize_rows(scores) if self.unit_length else scores

    def compute_distances(
        self, X: TableLike, *, previous: TableLike | RowLike | None = None
    ) -> F64:
        """Return each row's distance from a manifold model, the square root of its SPE."""
        return np.sqrt(self._place_rows(X, previous)[1])

    def _place_rows(self, X: TableLike, previous: TableLike | RowLike | None) -> tuple[F64, F64]:
        from stream_pca.model.embedding.placement import place_rows  # loads Numba

        if not self.embedding:
            raise InvalidOptionsError("compute_distances needs a model with manifold set")
        rows, start = self._convert_sequence(X, previous)
        scores, spe = np.full((len(rows), len(self.components)), np.nan), np.full(len(rows), np.nan)
        for indices, analysed in self._iter_analysed_rows(rows):
            scores[indices], spe[indices] = place_rows(self.embedding, self.scale, analysed)
        return scores[start:], spe[start:]

    def _require_linear(self, method_name: str) -> None:
        if self.embedding:
            raise InvalidOptionsError(f"a model with manifold set has no {method_name}")

    def score_samples(self, X: TableLike, *, previous: TableLike | RowLike | None = None) -> F64:
        """Return each row's log-likelihood under probabilistic PCA; NaN where `transform` is.

        The density is that of the analysed row: after preprocessing, imputation and scaling.
        """
        self._require_linear("score_samples")
        rows, start = self._convert_sequence(X, previous)
        if isinstance(rows, SparseRows) and self.is_low_rank:
            scores, squares = project_sparse_rows(rows, self.mean, self.components.T, self.missing)
            spe = np.maximum(squares - np.sum(scores**2, axis=1), 0)
            return self._gaussian.compute_log_density(scores, spe, self.noise_variance)
        log_likelihood = np.full(len(rows), np.nan)
        for indices, centered in self._iter_centered_rows(rows):
            log_likelihood[indices] = self._gaussian.compute_log_likelihood(
                centered / self.scale, self.noise_variance
            )
        return log_likelihood[start:]

    def _convert_sequence(
        self, table: TableLike, previous: TableLike | RowLike | None
    ) -> tuple[RowMatrix, int]:
        """Return the rows of `previous` and `table`, and the index where `table` starts."""
        rows = self._convert_rows(table, convert_table)
        if previous is None or self.is_low_rank:
            return rows, 0
        convert = convert_row if is_single_row(previous) else convert_table
        previous_rows = self._convert_rows(previous, convert)
        parts = [
            mask_missing_values(part.to_dense(), self.missing)
            if isinstance(part, SparseRows)
            else part
            for part in (previous_rows, rows)
        ]
        return np.concatenate(parts), len(previous_rows)

    def _convert_rows(self, values: object, convert: Callable[..., Any]) -> RowMatrix:
        rows = convert(values, self.features, is_fitted=True).rows
        validate_feature_count(rows, self.width, "Projection")
        require_accepted(self.preprocessor.classify_rows(rows, self.missing), MOSTLY_MISSING)
        if not isinstance(rows, SparseRows):
            return mask_missing_values(rows, self.missing)
        is_sequence = self.preprocessor.history_length > 0
        return mask_missing_values(rows.to_dense(), self.missing) if is_sequence else rows

    def _iter_analysed_rows(self, rows: RowMatrix) -> Iterator[tuple[NDArray[np.intp], F64]]:
        """Yield chunks of the rows that get a score: their indices, and the analysed rows."""
        if isinstance(rows, SparseRows):
            for part, chunk in rows.iter_dense_chunks():
                masked = mask_missing_values(chunk, self.missing)
                for indices, analysed in self._iter_analysed_rows(masked):
                    yield part.start + indices, analysed
            return
        history_length = self.preprocessor.history_length
        accepted = np.flatnonzero(self._find_accepted_rows(self.preprocessor, rows))
        sequence = rows if len(accepted) == len(rows) else rows[accepted]
        for first, last in self.preprocessor.iter_chunks(history_length, len(sequence)):
            analysed = self.preprocessor.transform(sequence[first - history_length : last])
            indices = accepted[first:last]
            if history_length and np.isnan(analysed.sum()):
                is_scored = self._find_accepted_rows(Preprocessor(len(self.mean)), analysed)
                indices, analysed = indices[is_scored], analysed[is_scored]
            yield indices, analysed

    def _iter_centered_rows(self, rows: RowMatrix) -> Iterator[tuple[NDArray[np.intp], F64]]:
        """As `_iter_analysed_rows`, but imputed and minus `mean`."""
        inactive = list(self.pca_result.inactive_features)
        for indices, analysed in self._iter_analysed_rows(rows):
            centered = analysed - self.mean
            if np.isnan(centered.sum()):
                centered = self._impute_rows(analysed)
            centered[:, inactive] = 0
            yield indices, centered

    def _impute_rows(self, analysed: F64) -> F64:
        """Return the rows minus `mean`, with their missing values imputed."""
        if self.is_low_rank:
            return np.nan_to_num(analysed - self.mean)
        if gaussian := self.pca_result.imputation:
            return impute_rows(gaussian, analysed) - self.mean
        z = (analysed - self.mean) / self.scale
        z[:, list(self.pca_result.inactive_features)] = 0
        self._gaussian.impute_missing_values(z)
        return z * self.scale

    def _find_accepted_rows(self, preprocessor: Preprocessor, rows: F64) -> NDArray[np.bool_]:
        is_expected = np.ones(len(self.mean), bool)
        is_expected[[*self.pca_result.inactive_features, *self.pca_result.ended_features]] = False

        def is_mostly_missing(is_missing: NDArray[np.bool_]) -> bool:
            return bool(2 * is_missing[is_expected].sum() > is_expected.sum())

        statuses = preprocessor.classify_rows(rows, ())
        if not is_expected.all():
            deque(preprocessor.iter_resolved_ranges(rows, statuses, (), is_mostly_missing), 0)
        is_accepted: NDArray[np.bool_] = statuses == ACCEPTED
        return is_accepted

    def inverse_transform(self, Y: ArrayLike) -> F64:
        """Reconstruct rows from scores. With differences or lags, they are the analysed rows."""
        self._require_linear("inverse_transform")
        if self.preprocessor.feature_map:
            raise InvalidOptionsError("a model with kernel set has no inverse_transform")
        scores = to_float_array(Y)
        if scores.shape[-1:] != (len(self.components),):
            raise InvalidInputError(
                f"expected {len(self.components)} scores per row, got shape {scores.shape}"
            )
        if self.whiten:
            scores = scores * np.sqrt(self.explained_variance)
        rows: F64 = scores @ self.components * self.scale + self.mean
        return rows

    def affine(self) -> tuple[F64, F64]:
        """Return A and b such that a row's scores are `A @ x + b`, before any `unit_length`."""
        self._require_linear("affine map")
        if self.preprocessor.is_active:
            raise InvalidOptionsError(
                "with difference, log_returns, lags or kernel, scores are not A x + b of one "
                "row: use Projection.transform"
            )
        return self._score_matrix.copy(), -self._score_matrix @ self.mean

    def compute_variance_loss(self, current: Projection, covariance: F64 | None) -> float:
        """Return the fraction of the variance that `current` captures and this projection does not.

        `covariance` is the unscaled covariance that `current` was computed from. Without it, only
        the variance along the components of `current` counts, which overestimates the loss.
        """
        if current.pca_result.total_variance == 0:
            return 0.0
        if current.mean.shape != self.mean.shape:
            raise InvalidInputError(
                f"the projection has {len(self.mean)} features, the model has {len(current.mean)}"
            )
        # An orthonormal basis of this projection's subspace, in the units of `current`.
        directions = np.linalg.qr((self.components / self.scale * current.scale).T).Q.T
        unscaled = directions / current.scale
        if covariance is None:
            captured = np.sum((directions @ current.components.T) ** 2 @ current.explained_variance)
        else:
            captured = np.sum(unscaled @ covariance * unscaled)
        loss = (current.explained_variance.sum() - captured) / current.pca_result.total_variance
        return max(0.0, float(loss))

    def to_dict(self) -> dict[str, Any]:
        """Return a components message, with its vectors and matrices as NumPy arrays."""
        return projection_format.encode_projection(self)

    @classmethod
    def from_dict(cls, message: Mapping[str, Any]) -> Self:
        """Read a components message."""
        with translate_format_errors("the projection"):
            return projection_format.decode_projection(cls, message)

    def to_json(self) -> str:
        """Return a components message as JSON text."""
        return json.dumps(self.to_dict(), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a components message from JSON text."""
        with translate_format_errors("the projection's JSON"):
            return cls.from_dict(json.loads(text))

    def to_export_dict(self) -> dict[str, Any]:
        """Return `to_dict()`, plus `int8_scale`, and `A` and `b` if `affine` applies."""
        message = self.to_dict() | {"unit_length": self.unit_length, "int8_scale": self.int8_scale}
        if self.preprocessor.is_active or self.embedding:
            return message
        matrix, offset = self.affine()
        return message | {"A": matrix, "b": offset}

    def to_npz(self) -> bytes:
        """Return `to_export_dict()` as the bytes of a file for `numpy.load`."""
        return projection_format.write_npz(self.to_export_dict())

    @classmethod
    def from_npz(cls, data: bytes) -> Self:
        """Read the bytes that `to_npz` returned."""
        with translate_format_errors("the projection's .npz file"):
            return cls.from_dict(projection_format.read_npz(data))
