"""The library's estimator. Pickles refer to it by this module's name."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from stream_pca.errors import InvalidInputError
from stream_pca.model.estimators.base import StreamingEstimator
from stream_pca.model.options import ModelOptions
from stream_pca.model.sklearn_api import SklearnPCA

if TYPE_CHECKING:
    from stream_pca.model.factors import Factors


@dataclass(eq=False, repr=False)
class StreamingPCA(StreamingEstimator, SklearnPCA):
    """Exact principal component analysis of a stream of rows.

    The model keeps the exact mean and covariance, and updates the basis that scores each row by
    the method of Hall, Marshall and Martin (1998). Results do not depend on how rows are batched.
    Parameters are validated when the first row is learned. Instances are not thread-safe.

    Parameters
    ----------
    n_components : int, float or None, default=0.9
        The number of components; or the fraction of the variance to explain, in (0, 1), so that
        the number follows the data; or None for all of them (in `fit`, at most one per row).
    solver : {"auto", "covariance", "low_rank"}, default="auto"
        "covariance" is exact, and takes up to 4096 features. "low_rank" is not exact: it keeps
        about 2 * n_components directions of up to 2 ** 20 features, and never makes sparse rows
        dense. "auto" chooses by the number of features.
    standardize : bool, default=False
        Analyse z-scores (ddof=1), for features in different units.
    center : bool, default=True
        Subtract the mean.
    whiten : bool, default=False
        Scale scores to unit variance.
    update_every : int, default=1
        Rows between updates of the basis that `update` scores with.
    half_life : float, str or timedelta, optional
        Exponential forgetting: a row of age a has weight 2 ** (-a / half_life). A number counts
        rows. A duration, such as "30d", is in event time, so each row then needs a time.
    window : int, optional
        Use only the last `window` rows.
    baseline : int, str or timedelta, optional
        Rows learned before rows are flagged. By default max(500, 10 * n_features). A duration,
        such as "7d", is in event time, so each row then needs a time.
    learn : {"all", "normal", "baseline"}, default="all"
        After the baseline, learn every row, only rows within the control limits, or none.
    confidence : float, default=0.99
        The confidence level of each control limit, in [0.5, 1).
    limits : {"calibrated", "textbook"}, default="calibrated"
        Calibrate the SPE limit on held-out blocks of the baseline, or use the textbook formula.
    detector : {"pca", "dynamic"}, default="pca"
        Flag rows by T² and SPE, or by whitened one-step prediction residuals. "dynamic" also
        raises alarms of the kinds `drift`, `stuck` and `missing`.
    alarm_run : int, optional
        Consecutive outliers that raise a `fault` alarm. By default 10 ("pca") or 3 ("dynamic").
    clear_run : int, optional
        Consecutive normal rows that clear it. By default `alarm_run` ("pca") or 10 ("dynamic").
    missing : float or sequence of float, default=()
        Markers for missing values, such as -9999. NaN and None are always missing.
    add_features : bool, default=False
        Add a feature when a named row or table has a new name, instead of raising an error.
    robust : bool, default=False
        Bound the influence of each row. The result is then not exact PCA of the raw rows.
    sign_anchor : str or int, optional
        A feature, by name or index, whose loading is positive on every component.
    stable_basis : bool, default=False
        Rotate each basis to be closest to the previous one. Scores are then correlated.
    difference : bool, default=False
        Analyse x[t] - x[t-1].
    log_returns : bool, default=False
        Analyse log(x[t] / x[t-1]). Values must be positive.
    lags : int, default=0
        Append this many previous rows to each row, after any difference.
    kernel : {"rbf", "poly"}, optional
        Approximate kernel PCA, with exp(-gamma * |x - y|^2) or (gamma * x.y + coef0) ** degree.
    gamma : float, optional
        The kernel coefficient. By default 1 / n_features.
    degree : int, default=3
        The degree of the polynomial kernel, from 1 to 10.
    coef0 : float, default=1.0
        The constant term of the polynomial kernel.
    kernel_features : int, default=256
        The maximum dimension of the kernel's feature map, from 12 to 4096.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, d)
        The principal axes. d is the number of analysed features, after lags or a kernel. This
        array and those below are read-only, and are computed at the first access after a change.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance along each component (ddof=1), and its fraction of the total.
    singular_values_ : ndarray of shape (n_components_,)
        The singular values of the centred data.
    noise_variance_ : float
        The mean of the discarded eigenvalues, which `score_samples` uses.
    estimated_loss_ : float
        The estimated fraction of the variance that exact PCA would capture and these components
        do not. It is 0 with the covariance solver.
    mean_, scale_ : ndarray of shape (d,)
        The values that each analysed row is centred and divided by.
    n_components_, n_features_in_ : int
        The current number of components, and the number of input features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if the first input had names.
    n_samples_seen_ : int
        Rows learned, including those since forgotten. A row counts ceil(sample_weight) times.
    n_samples_skipped_ : int
        Rows skipped for being over half missing, since `fit`, `from_bytes` or construction.
    limits_ : Limits or None
        The `t2` and `spe` control limits, or None until the baseline is complete.
    baseline_warnings_ : list of str
        Signs that the dynamic detector's baseline holds a stop or a fault, or is too short.
    alarm_, frozen_ : bool
        Whether a `fault` alarm is raised, and whether learning is stopped.

    Examples
    --------
    >>> model = StreamingPCA(n_components=1).partial_fit([[1, 5], [2, 5], [3, 5]])
    >>> model.mean_.tolist()
    [2.0, 5.0]
    >>> round(model.update([4, 5]).t2, 6)
    4.0
    """

    n_components: int | float | None = ModelOptions.n_components
    _: KW_ONLY
    solver: str = ModelOptions.solver
    standardize: bool = ModelOptions.standardize
    center: bool = ModelOptions.center
    whiten: bool = ModelOptions.whiten
    update_every: int = ModelOptions.update_every
    half_life: float | str | timedelta | None = ModelOptions.half_life
    window: int | None = ModelOptions.window
    baseline: int | str | timedelta | None = ModelOptions.baseline
    learn: str = ModelOptions.learn
    confidence: float = ModelOptions.confidence
    limits: str = ModelOptions.limits
    detector: str = ModelOptions.detector
    alarm_run: int | None = ModelOptions.alarm_run
    clear_run: int | None = ModelOptions.clear_run
    missing: float | Sequence[float] | None = ModelOptions.missing
    add_features: bool = ModelOptions.add_features
    robust: bool = ModelOptions.robust
    sign_anchor: str | int | None = ModelOptions.sign_anchor
    stable_basis: bool = ModelOptions.stable_basis
    difference: bool = ModelOptions.difference
    log_returns: bool = ModelOptions.log_returns
    lags: int = ModelOptions.lags
    kernel: str | None = ModelOptions.kernel
    gamma: float | None = ModelOptions.gamma
    degree: int = ModelOptions.degree
    coef0: float = ModelOptions.coef0
    kernel_features: int = ModelOptions.kernel_features

    def merge(self, other: StreamingPCA) -> Self:
        """Add the rows that `other` has learned to this model. `other` is unchanged."""
        if (other_model := other._model) is not None:
            no_rows = np.empty((0, other_model.n_features))
            model = self._get_or_create_model(no_rows, other_model.features)
            model.merge(other_model)
            self._attach_model(model)
        return self

    def accept(self) -> Self:
        """Take the present behaviour as the dynamic detector's baseline, and drop its alarms."""
        self._get_model().accept()
        self._cache_shapes()
        return self

    def factor_analysis(
        self, n_factors: int, rotation: Literal["varimax"] | None = "varimax"
    ) -> "Factors":
        """Return the maximum-likelihood factors of the rows learned; of z-scores if standardising.

        The result has `loadings` of shape (n_factors, d), `noise_variance` and `communalities` of
        shape (d,), and the mean `log_likelihood` of a row.
        """
        return self._get_model().factor_analysis(n_factors, rotation)

    @property
    def estimated_loss_(self) -> float:
        """The estimated fraction of exact PCA's captured variance that the components miss."""
        return self.snapshot().pca_result.estimated_loss or 0.0

    @property
    def baseline_warnings_(self) -> list[str]:
        """Signs that the dynamic detector's baseline is unfit, each with its remedy."""
        return self._get_model().baseline_warnings

    def _get_option_values(self) -> dict[str, Any]:
        return self.get_params()

    @classmethod
    def _convert_options(cls, options: ModelOptions) -> dict[str, Any]:
        if options.manifold:
            raise InvalidInputError(
                "the state is that of a manifold model: use StreamingManifold.from_bytes"
            )
        return dataclasses.asdict(options)
