"""The projection format: the keys of a components message, and their .npz container."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError, InvalidOptionsError, StreamPCAError
from stream_pca.model.conditional_mean import require_invertible
from stream_pca.model.constants import MAX_MAGNITUDE
from stream_pca.model.embedding.message_format import decode_embedding, encode_embedding
from stream_pca.model.inputs.feature_names import FeatureNames, validate_feature_names
from stream_pca.model.options import (
    MAX_DEGREE,
    MAX_FEATURES,
    MAX_LOW_RANK_FEATURES,
    build_options,
    validate_options,
)
from stream_pca.model.pca_result import F64, Gaussian, PCAResult
from stream_pca.model.preprocessing.feature_map import FeatureMap
from stream_pca.model.preprocessing.preprocessor import Preprocessor
from stream_pca.model.serialization.state_format import MAX_SETTINGS_BYTES

FORMAT_VERSION = 1
MAX_NPZ_BYTES = 2 << 30  # uncompressed; the widest model with the widest kernel map takes 1.6 GB
_MAX_NPZ_MEMBERS = 100
_MAX_COMPRESSION_RATIO = 100  # float64 arrays barely compress
_NPZ_METADATA_KEY = "meta"
_NPZ_SCALAR_KEYS = ("unit_length", "int8_scale")  # also arrays, for programs that use only NumPy


@dataclass(frozen=True, eq=False, repr=False)
class ProjectionData:
    """Everything that the format stores. `Projection` adds the operations."""

    pca_result: PCAResult
    preprocessor: Preprocessor
    features: FeatureNames
    whiten: bool
    missing: tuple[float, ...]
    version: int
    model: str = "default"
    unit_length: bool = False  # whether each row's scores are scaled to length 1
    time: int | None = None  # the latest event time of the model's rows, in Unix milliseconds

    @property
    def analysed_features(self) -> FeatureNames:
        """The names of the columns of `components`, or None if they have none."""
        preprocessor = self.preprocessor
        if preprocessor.feature_map or not (self.features or preprocessor.lags):
            return None
        columns = range(preprocessor.n_output_features)
        return tuple(preprocessor.get_feature_name(self.features, column) for column in columns)


@contextmanager
def translate_format_errors(subject: str) -> Iterator[None]:
    """Convert any exception that malformed data causes in a reader to `InvalidInputError`."""
    try:
        yield
    except InvalidOptionsError as error:
        raise InvalidInputError(f"{subject} is malformed: {error}") from error
    except StreamPCAError:
        raise
    except KeyError as error:
        raise InvalidInputError(f"{subject} is malformed: key {error} is missing") from error
    except (
        ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RuntimeError,
        EOFError, OSError, zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        raise InvalidInputError(f"{subject} is malformed: {error!s:.200}") from error


def encode_projection(projection: ProjectionData) -> dict[str, Any]:
    """Return a components message whose vectors and matrices are C-contiguous arrays."""
    result, preprocessor = projection.pca_result, projection.preprocessor
    message: dict[str, Any] = {
        "model": projection.model,
        "version": projection.version,
        "n_observations": result.n_observations,
        "features": _to_optional_list(projection.analysed_features),
        "effective_size": result.effective_size,
        "mean": result.mean,
        "scale": result.scale,
        "components": result.components,
        "explained_variance": result.explained_variance,
        "explained_variance_ratio": result.explained_variance_ratio,
        "total_variance": result.total_variance,
        "drift_degrees": result.drift_degrees,
        "constant_features": list(result.constant_features),
        "limits": {"t2": result.t2_limit, "spe": result.spe_limit} if result.has_limits else None,
        "whiten": projection.whiten,
        "format": FORMAT_VERSION,
    }
    if result.estimated_loss is not None:
        message |= {"exact": False, "estimated_loss": result.estimated_loss}
    if result.score_covariance is not None:
        message["score_covariance"] = result.score_covariance
    for key in "inactive_features", "ended_features", "discarded_variance_ratio":
        if items := getattr(result, key):
            message[key] = list(items)
    if result.imputation:
        message["imputation_mean"], message["imputation_covariance"] = result.imputation
    if result.embedding:
        message |= {"components": np.empty((0, len(result.mean))), "exact": False}
        message |= encode_embedding(result.embedding)
    if projection.unit_length:
        message["unit_length"] = True
    if projection.time is not None:
        message["time"] = projection.time
    if projection.missing:
        message["missing"] = list(projection.missing)
    if preprocessor.is_active:
        message["steps"] = {
            "width": preprocessor.n_features,
            "features": _to_optional_list(projection.features),
            "difference": preprocessor.difference,
            "log_returns": preprocessor.log_returns,
            "lags": preprocessor.lags,
            "kernel": preprocessor.feature_map and preprocessor.feature_map.kernel,
        }
    if preprocessor.feature_map:
        message["kernel_weights"] = preprocessor.feature_map.weights
    _, arrays = split_arrays(message)
    return message | {key: np.ascontiguousarray(array) for key, array in arrays.items()}


def decode_projection[T: ProjectionData](cls: type[T], message: Mapping[str, Any]) -> T:
    """Validate a components message of any released format version, and build a `cls` from it."""
    if "parts" in message:
        raise InvalidInputError(
            "this components message is the manifest of a chunked model: use `model export`"
        )
    match read_count(message.get("format", 1), "format"):
        case 1:
            return _decode_version_1(cls, message)
        case version:
            hint = ": upgrade stream-pca" if version > FORMAT_VERSION else ""
            raise InvalidInputError(f"the projection has the unknown format {version}{hint}")


def _decode_version_1[T: ProjectionData](cls: type[T], message: Mapping[str, Any]) -> T:
    result = _read_pca_result(message)
    steps = message.get("steps") or {"width": len(result.mean), "features": message.get("features")}
    options = build_options(
        {
            "whiten": message.get("whiten", False),
            "missing": message.get("missing"),
            "difference": steps.get("difference", False),
            "log_returns": steps.get("log_returns", False),
            "lags": steps.get("lags", 0),
            "kernel": steps.get("kernel"),
        }
    )
    if result.estimated_loss is not None:
        options = replace(options, n_components=1, solver="low_rank")
        validate_options(options)
    n_features = read_count(steps["width"], "width")
    stored_map = None
    if options.kernel:
        n_lagged = n_features * (options.lags + 1)
        stored_map = read_feature_map(options.kernel, message["kernel_weights"], n_lagged)
    preprocessor = Preprocessor.from_options(options, n_features, stored_map)
    if preprocessor.n_output_features != len(result.mean):
        raise ValueError(
            f"steps produce {preprocessor.n_output_features} features, mean has {len(result.mean)}"
        )
    if not isinstance(model_name := message.get("model", "default"), str):
        raise TypeError(f"model must be a string, got {model_name!r}")
    unit_length, time = message.get("unit_length", False), message.get("time")
    if not isinstance(unit_length, bool) or not (time is None or type(time) is int):
        raise TypeError("unit_length must be a boolean, and time an integer")
    return cls(
        pca_result=result,
        preprocessor=preprocessor,
        features=validate_feature_names(steps.get("features"), n_features),
        whiten=options.whiten,
        missing=options.missing,
        version=read_count(message.get("version", result.n_observations), "version"),
        model=model_name,
        unit_length=unit_length,
        time=time,
    )


def _read_pca_result(message: Mapping[str, Any]) -> PCAResult:
    is_manifold = "manifold" in message
    d, k = len(message["mean"]), len(message["explained_variance" if is_manifold else "components"])
    is_low_rank = "estimated_loss" in message
    max_features = MAX_LOW_RANK_FEATURES if is_low_rank else MAX_FEATURES
    if not k <= d <= max_features:
        raise ValueError(f"expected components <= features <= {max_features}, got {k} and {d}")

    def read(key: str, *shape: int) -> F64:
        return _read_array(message[key], key, shape)

    def read_indices(key: str) -> tuple[int, ...]:
        if any(read_count(index, key) >= d for index in message.get(key, ())):
            raise ValueError(f"{key} must be indices below {d}")
        return tuple(message.get(key, ()))

    scale, variance = read("scale", d), read("explained_variance", k)
    variance_ratio = read("explained_variance_ratio", 0 if is_manifold else k)
    if (scale <= 0).any() or (variance < 0).any() or (variance_ratio < 0).any():
        raise ValueError("scale must be > 0, and explained_variance and its ratio >= 0")
    if is_low_rank and ((scale != 1).any() or "score_covariance" in message):
        raise ValueError("a low-rank model has no scale and no score_covariance")
    n_observations = read_count(message["n_observations"], "n_observations")
    implied_total = variance.sum() / variance_ratio.sum() if variance_ratio.any() else 0.0
    limits = message.get("limits")
    imputation = None
    if "imputation_covariance" in message:
        imputation = Gaussian(read("imputation_mean", d), read("imputation_covariance", d, d))
        require_invertible(imputation.covariance)
    return PCAResult(
        n_observations=n_observations,
        effective_size=_read_real(message.get("effective_size", n_observations), "effective_size"),
        mean=read("mean", d),
        scale=scale,
        components=np.empty((k, 0)) if is_manifold else read("components", k, d),
        embedding=decode_embedding(message, d, k) if is_manifold else None,
        explained_variance=variance,
        explained_variance_ratio=variance_ratio,
        total_variance=_read_real(message.get("total_variance", implied_total), "total_variance"),
        t2_limit=_read_optional_real((limits or {}).get("t2"), "limits.t2"),
        spe_limit=_read_optional_real((limits or {}).get("spe"), "limits.spe"),
        has_limits=limits is not None,
        estimated_loss=_read_real(message["estimated_loss"], "estimated_loss")
        if is_low_rank
        else None,
        drift_degrees=_read_optional_real(message.get("drift_degrees"), "drift_degrees"),
        constant_features=read_indices("constant_features"),
        imputation=imputation,
        discarded_variance_ratio=tuple(
            _read_real(ratio, "discarded_variance_ratio")
            for ratio in message.get("discarded_variance_ratio", ())
        ),
        inactive_features=read_indices("inactive_features"),
        ended_features=read_indices("ended_features"),
        score_covariance=read("score_covariance", k, k) if "score_covariance" in message else None,
    )


def _read_array(values: Any, key: str, shape: tuple[int, ...]) -> F64:
    array = np.array(values, np.float64, order="C")
    if array.shape != shape and (array.size or math.prod(shape)):
        raise ValueError(f"{key} must have shape {shape}, got {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{key} must hold only finite numbers")
    return array.reshape(shape)


def read_count(value: Any, key: str) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{key} must be an integer in [0, 2**63), got {value!r}")
    return value


def _read_real(value: Any, key: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{key} must be a finite number >= 0, got {value!r}")
    return float(value)


def _read_optional_real(value: Any, key: str) -> float | None:
    return None if value is None else _read_real(value, key)


def _to_optional_list(names: FeatureNames) -> list[str] | None:
    return None if names is None else list(names)


def read_feature_map(kernel: str, values: Any, n_features: int) -> FeatureMap:
    shape = (len(values), n_features + 1, len(values[0][0]))
    weights = _read_array(values, "kernel_weights", shape)
    feature_map = FeatureMap(kernel, weights)
    max_factors = MAX_DEGREE if kernel == "poly" else 1
    if shape[0] > max_factors or not 0 < feature_map.n_output_features <= MAX_FEATURES:
        raise ValueError(f"kernel_weights has the invalid shape {shape} for kernel {kernel!r}")
    if np.abs(weights).max() > MAX_MAGNITUDE:
        raise ValueError(f"kernel_weights must be at most {MAX_MAGNITUDE:g} in magnitude")
    return feature_map


def split_arrays(message: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return a message's JSON-serializable entries, and its arrays."""
    arrays = {key: value for key, value in message.items() if isinstance(value, np.ndarray)}
    return {key: value for key, value in message.items() if key not in arrays}, arrays


def write_npz(message: Mapping[str, Any]) -> bytes:
    metadata, arrays = split_arrays(message)
    arrays[_NPZ_METADATA_KEY] = np.array(json.dumps(metadata).encode())
    if message["features"] is not None:
        arrays["features"] = np.array(message["features"])
    arrays |= {key: np.array(metadata[key]) for key in _NPZ_SCALAR_KEYS if key in metadata}
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def read_npz(data: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        max_bytes = min(MAX_NPZ_BYTES, MAX_SETTINGS_BYTES + _MAX_COMPRESSION_RATIO * len(data))
        total_bytes = sum(member.file_size for member in members)
        if len(members) > _MAX_NPZ_MEMBERS or total_bytes > max_bytes:
            raise ValueError(
                f"{len(members)} members of {total_bytes} uncompressed bytes exceed the limit of "
                f"{_MAX_NPZ_MEMBERS} members and {max_bytes} bytes"
            )
        arrays = {
            member.filename.removesuffix(".npy"): _read_npy(archive, member) for member in members
        }
    return {**arrays, **json.loads(arrays[_NPZ_METADATA_KEY].item())}


def _read_npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    """Allocate only the member's bytes; `numpy.load` would allocate the size in its header."""
    with archive.open(member) as file:
        if (version := np.lib.format.read_magic(file)) != (1, 0):
            raise ValueError(f"{member.filename} must have .npy version (1, 0), got {version}")
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        values = np.frombuffer(file.read(member.file_size), dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")
