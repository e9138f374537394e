"""Model options and their validation. Imports neither NumPy nor Numba, to keep `--help` fast."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, NamedTuple

from stream_pca.errors import InvalidOptionsError, StreamPCAError
from stream_pca.model.constants import MAX_MAGNITUDE
from stream_pca.model.embedding.limits import (
    MANIFOLD_METHODS,
    MAX_LANDMARKS,
    MAX_NEIGHBORS,
    MIN_LANDMARKS,
)
from stream_pca.option_spec import option, parse_duration_seconds

MAX_FEATURES = 4096  # of a model that keeps a covariance matrix
MAX_LOW_RANK_FEATURES = 2**20
MAX_COUNT = 10**15
MAX_DEGREE = 10
DEFAULT_MANIFOLD_DIMENSIONS = 2
MAX_WINDOW_VALUES = 1 << 28  # 2 GiB

# The options that can change after a model has learned rows.
RUNTIME_OPTIONS = ("learn", "alarm_run", "clear_run", "missing")
# The options that `set_thresholds` and `config set` change.
THRESHOLD_OPTIONS = ("confidence", "alarm_run", "clear_run")


def _parse_count_or_ratio(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def _parse_number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _parse_count_or_duration(text: str) -> int | float | str:
    return int(text) if text.isdigit() else _parse_rows_or_duration(text)


def _parse_rows_or_duration(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        parse_duration_seconds(text)
        return text


@dataclass(frozen=True)
class ModelOptions:
    """Each field name is also a flag, a `StreamingPCA` parameter and a stored key."""

    n_components: int | float = option(
        0.9,
        "Number of components, or the fraction of the variance to explain, in (0, 1).",
        parse=_parse_count_or_ratio,
        metavar="K",
        short="-k",
    )
    solver: str = option(
        "auto",
        "Exact PCA from the covariance, or a low-rank approximation for wide or sparse rows; "
        "by default the latter above 4,096 features.",
        choices=("auto", "covariance", "low_rank"),
    )
    standardize: bool = option(False, "Analyse z-scores, for features in different units.")
    center: bool = option(True, "Subtract the mean.")
    whiten: bool = option(False, "Scale scores to unit variance.")
    update_every: int = option(1, "Rows between updates of the basis.", parse=int, metavar="N")
    half_life: float | str | None = option(
        None,
        "Half-life of exponential forgetting, in rows (500) or event time (30d).",
        parse=_parse_rows_or_duration,
        metavar="AGE",
    )
    window: int | None = option(None, "Sliding window of the last N rows.", parse=int, metavar="N")
    baseline: int | str | None = option(
        None,
        "Rows (2000) or event time (7d) learned before rows are flagged; by default "
        "max(500, 10 x features) rows.",
        parse=_parse_count_or_duration,
        metavar="LENGTH",
    )
    learn: str = option(
        "all",
        "After the baseline, learn every row, only rows within the control limits, or none.",
        choices=("all", "normal", "baseline"),
    )
    confidence: float = option(
        0.99, "Confidence level of each control limit.", parse=float, metavar="LEVEL"
    )
    limits: str = option(
        "calibrated",
        "Calibrate the SPE limit on held-out blocks of the baseline, or use the textbook formula.",
        choices=("calibrated", "textbook"),
    )
    detector: str = option(
        "pca",
        "Flag rows by T² and SPE, or by whitened one-step prediction residuals.",
        choices=("pca", "dynamic"),
    )
    alarm_run: int | None = option(
        None,
        "Consecutive outliers that raise a fault alarm; by default 10 (pca) or 3 (dynamic).",
        parse=int,
        metavar="N",
    )
    clear_run: int | None = option(
        None,
        "Consecutive normal rows that clear it; by default --alarm-run (pca) or 10 (dynamic).",
        parse=int,
        metavar="N",
    )
    missing: tuple[float, ...] = option(
        (),
        "A marker for missing values, such as -9999 or Bad.",
        parse=_parse_number_or_text,
        metavar="VALUE",
    )
    add_features: bool = option(False, "Add a feature whose name first appears in a later row.")
    robust: bool = option(False, "Bound the influence of each row.")
    sign_anchor: str | None = option(
        None, "A feature (name or index) whose loadings are positive.", metavar="FEATURE"
    )
    stable_basis: bool = option(False, "Rotate each basis to be closest to the previous one.")
    difference: bool = option(False, "Analyse first differences, x[t] - x[t-1].")
    log_returns: bool = option(False, "Analyse log returns, log(x[t] / x[t-1]).")
    lags: int = option(0, "Append the N previous rows to each row.", parse=int, metavar="N")
    kernel: str | None = option(None, "Kernel PCA.", choices=("rbf", "poly"))
    gamma: float | None = option(
        None, "Kernel coefficient; by default 1 / features.", parse=float, metavar="G"
    )
    degree: int = option(3, "Degree of the polynomial kernel.", parse=int, metavar="N")
    coef0: float = option(1.0, "Constant term of the polynomial kernel.", parse=float, metavar="C")
    kernel_features: int = option(
        256, "Maximum dimension of the kernel's feature map.", parse=int, metavar="N"
    )
    manifold: str | None = option(
        None, "Learn a nonlinear embedding in place of PCA.", choices=MANIFOLD_METHODS
    )
    n_landmarks: int = option(500, "The most landmarks of a manifold.", parse=int, metavar="N")
    n_neighbors: int | None = option(
        None, "Neighbours of each landmark; by default max(6, 2k + 2).", parse=int, metavar="N"
    )
    refit_every: int = option(
        10_000, "The most rows between refits of a manifold.", parse=int, metavar="N"
    )


DEFAULTS = {field.name: field.default for field in fields(ModelOptions)}


class _Constraint(NamedTuple):
    is_satisfied: Callable[[Any], bool]
    description: str


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e308


def _require_integer(minimum: int, maximum: int = MAX_COUNT) -> _Constraint:
    bounds = f"of at least {minimum}" if maximum == MAX_COUNT else f"from {minimum} to {maximum}"
    return _Constraint(
        lambda value: type(value) is int and minimum <= value <= maximum, f"an integer {bounds}"
    )


def _is_count_or_ratio(value: Any) -> bool:
    return value >= 1 if type(value) is int else type(value) is float and 0 < value < 1


def _is_rows_or_duration(value: Any) -> bool:
    if isinstance(value, str):
        try:
            return 0 < parse_duration_seconds(value) < math.inf
        except StreamPCAError:
            return False
    return _is_number(value) and value >= 1


_CONSTRAINTS = {
    "n_components": _Constraint(
        _is_count_or_ratio, "a positive integer, or a fraction of the variance in (0, 1)"
    ),
    "update_every": _require_integer(1),
    "half_life": _Constraint(
        _is_rows_or_duration, "a number of rows, at least 1, or a duration such as 30d"
    ),
    "window": _require_integer(2),
    "baseline": _Constraint(
        lambda value: (
            _is_rows_or_duration(value)
            if isinstance(value, str)
            else _require_integer(2).is_satisfied(value)
        ),
        "an integer of at least 2, or a duration such as 7d",
    ),
    "confidence": _Constraint(
        lambda value: _is_number(value) and 0.5 <= value < 1, "in [0.5, 1), such as 0.99"
    ),
    "alarm_run": _require_integer(1),
    "clear_run": _require_integer(1),
    "missing": _Constraint(
        lambda value: type(value) is tuple and all(map(_is_number, value)), "finite numbers"
    ),
    "sign_anchor": _Constraint(
        lambda value: type(value) is str and value != "", "a feature name or index"
    ),
    "lags": _require_integer(0, MAX_FEATURES - 1),
    "gamma": _Constraint(
        lambda value: _is_number(value) and 0 < value <= MAX_MAGNITUDE, "greater than 0"
    ),
    "degree": _require_integer(1, MAX_DEGREE),
    "coef0": _Constraint(
        lambda value: _is_number(value) and 0 <= value <= MAX_MAGNITUDE, "at least 0"
    ),
    "kernel_features": _require_integer(MAX_DEGREE + 2, MAX_FEATURES),
    "n_landmarks": _require_integer(MIN_LANDMARKS, MAX_LANDMARKS),
    "n_neighbors": _require_integer(2, MAX_NEIGHBORS),
    "refit_every": _require_integer(1),
}
for _field in fields(ModelOptions):
    if _choices := _field.metadata["spelling"].choices:
        _CONSTRAINTS[_field.name] = _Constraint(
            _choices.__contains__, "one of " + ", ".join(_choices)
        )
    elif isinstance(_field.default, bool):
        _CONSTRAINTS[_field.name] = _Constraint(lambda value: type(value) is bool, "True or False")

_CONFLICTS = {
    ("half_life", "window"): "choose one forgetting method",
    ("difference", "log_returns"): "a log return is already a difference of logarithms",
    ("stable_basis", "sign_anchor"): "both determine the signs of the components",
    ("kernel", "standardize"): "a kernel needs fixed units, so scale the input beforehand",
    ("kernel", "sign_anchor"): "kernel components have no loadings on the input features",
    ("kernel", "add_features"): "a kernel's feature map has a fixed input",
    (
        "add_features",
        "detector",
    ): "a new feature would restart the dynamic detector's baseline, so choose detector pca",
    ("kernel", "missing"): "a kernel model cannot impute missing values",
    ("center", "manifold"): "an embedding depends only on distances between rows",
    ("whiten", "manifold"): "each method fixes the scale of its coordinates",
    ("update_every", "manifold"): "use refit_every",
    ("window", "manifold"): "landmarks cannot forget single rows, so use half_life",
    ("limits", "manifold"): "its limit is always calibrated on held-out rows",
    ("detector", "manifold"): "its statistic is the distance from the manifold",
    ("robust", "manifold"): "isolated outliers are already left out of the embedding",
    ("sign_anchor", "manifold"): "an embedding has no loadings",
    ("stable_basis", "manifold"): "each refit is already aligned to the previous one",
    ("solver", "manifold"): "a manifold is not solved by PCA",
    ("add_features", "manifold"): "distances need a fixed set of features",
    ("kernel", "manifold"): "choose one nonlinear model",
}
_KERNELS_BY_OPTION = {
    "gamma": ("rbf", "poly"),
    "kernel_features": ("rbf", "poly"),
    "degree": ("poly",),
    "coef0": ("poly",),
}
MANIFOLD_OPTIONS = ("manifold", "n_landmarks", "n_neighbors", "refit_every")
_COVARIANCE_OPTIONS = (
    "standardize", "update_every", "window", "limits", "robust", "stable_basis",
    "difference", "log_returns", "lags", "kernel", "add_features",
)  # fmt: skip
_SEQUENCE_OPTIONS = ("difference", "log_returns", "lags")
_ORDER_DEPENDENT_OPTIONS = (
    "half_life", "window", "learn", "robust", "stable_basis", "detector", "manifold",
    "add_features",
    *_SEQUENCE_OPTIONS,
)  # fmt: skip


def _is_set(options: ModelOptions, name: str) -> bool:
    return bool(getattr(options, name) != DEFAULTS[name])


def validate_options(options: ModelOptions) -> None:
    """Raise `InvalidOptionsError` for the first invalid value or combination."""
    for name, constraint in _CONSTRAINTS.items():
        value = getattr(options, name)
        if value is not DEFAULTS[name] and not constraint.is_satisfied(value):
            raise InvalidOptionsError(f"{name} must be {constraint.description}, got {value!r:.80}")
    for (first, second), reason in _CONFLICTS.items():
        if _is_set(options, first) and _is_set(options, second):
            raise InvalidOptionsError(f"{first} cannot be used with {second}: {reason}")
    if options.solver == "low_rank":
        validate_low_rank_options(options, "solver=low_rank")
    for name, kernels in _KERNELS_BY_OPTION.items():
        if _is_set(options, name) and options.kernel not in kernels:
            raise InvalidOptionsError(
                f"{name} has no effect unless kernel is {' or '.join(kernels)}"
            )
    _validate_manifold_options(options)
    if options.stable_basis and options.n_components < 1:
        raise InvalidOptionsError(
            f"stable_basis needs an integer n_components, got {options.n_components}"
        )
    if options.kernel and options.detector == "dynamic":
        raise InvalidOptionsError(
            "kernel cannot be used with detector=dynamic, which predicts the input features"
        )
    for name, row_count in ("window", options.window), ("baseline", options.baseline):
        if isinstance(row_count, int) and row_count <= options.n_components:
            raise InvalidOptionsError(
                f"{name} must be greater than n_components={options.n_components}, got {row_count}"
            )


def _validate_manifold_options(options: ModelOptions) -> None:
    if not options.manifold:
        for name in MANIFOLD_OPTIONS:
            if _is_set(options, name):
                raise InvalidOptionsError(f"{name} has no effect unless manifold is set")
    elif not 1 <= options.n_components < options.n_landmarks:
        raise InvalidOptionsError(
            "with manifold, n_components (-k) must be an integer below "
            f"n_landmarks={options.n_landmarks}, got {options.n_components}"
        )
    elif isinstance(options.half_life, str):
        raise InvalidOptionsError(
            f"with manifold, half_life must be a number of rows, got {options.half_life}"
        )


def add_manifold_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """An embedding has no explained variance, so the default `n_components` does not apply."""
    defaults = {"n_components": DEFAULT_MANIFOLD_DIMENSIONS} if values.get("manifold") else {}
    return {**defaults, **values}


def get_neighbor_count(options: ModelOptions) -> int:
    return options.n_neighbors or min(max(6, 2 * int(options.n_components) + 2), MAX_NEIGHBORS)


def uses_low_rank(options: ModelOptions, n_features: int) -> bool:
    is_wide = n_features > MAX_FEATURES and not options.manifold
    return options.solver == "low_rank" or (options.solver == "auto" and is_wide)


def validate_low_rank_options(options: ModelOptions, subject: str) -> None:
    """Raise for an option that needs the covariance solver. `subject` says why it is not used."""
    for name in _COVARIANCE_OPTIONS:
        if _is_set(options, name):
            raise InvalidOptionsError(
                f"{name} cannot be used with {subject}: it needs the covariance solver, which "
                f"takes at most {MAX_FEATURES} features; set {name} to {DEFAULTS[name]}"
            )
    if options.n_components < 1:
        raise InvalidOptionsError(
            f"n_components (-k) must be an integer with {subject}, got {options.n_components}"
        )
    if 0 in options.missing:
        raise InvalidOptionsError(f"missing cannot be 0 with {subject}, which stores no zeros")


def get_order_dependent_options(options: ModelOptions) -> list[str]:
    """Return the options in use that make a model depend on row order, so that it cannot merge."""
    names = [name for name in _ORDER_DEPENDENT_OPTIONS if _is_set(options, name)]
    return [*names, "baseline"] if isinstance(options.baseline, str) else names


def get_sequence_options(options: ModelOptions) -> list[str]:
    """Return the options in use that make a row's score depend on the previous rows."""
    return [name for name in _SEQUENCE_OPTIONS if _is_set(options, name)]


def get_run_lengths(options: ModelOptions) -> tuple[int, int]:
    """Return the numbers of consecutive rows that raise and that clear a `fault` alarm."""
    if options.detector == "dynamic":
        return options.alarm_run or 3, options.clear_run or 10
    return options.alarm_run or 10, options.clear_run or options.alarm_run or 10


def get_default_baseline_rows(n_features: int) -> int:
    return max(500, 10 * n_features)


def get_min_baseline_rows(n_features: int) -> int:
    """Return the fewest rows in a baseline that is given as a duration."""
    return max(50, 2 * n_features)


def _to_builtin(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_to_builtin, value)) if isinstance(value, list | tuple) else value


def build_options(values: Mapping[str, Any]) -> ModelOptions:
    """Return validated options from library or JSON values: NumPy scalars, lists and so on."""
    normalized = {name: _to_builtin(value) for name, value in add_manifold_defaults(values).items()}
    for name in "half_life", "baseline":
        if isinstance(duration := normalized.get(name), timedelta):
            normalized[name] = f"{duration.total_seconds():f}s"
    if type(anchor_index := normalized.get("sign_anchor")) is int:
        normalized["sign_anchor"] = str(anchor_index)
    if not isinstance(missing := normalized.get("missing", ()), tuple):
        normalized["missing"] = () if missing is None else (missing,)
    options = ModelOptions(**normalized)
    validate_options(options)
    return options
