"""The option values that --alerts and --mode-field imply. It does not import NumPy."""

from collections.abc import Mapping
from typing import Any

from stream_pca.decoding.options import InputOptions
from stream_pca.errors import InvalidOptionsError
from stream_pca.model.options import ModelOptions


def add_detection_defaults(
    explicit_options: Mapping[str, Any], alerts: bool, has_modes: bool = False
) -> dict[str, Any]:
    defaults: dict[str, Any] = {"learn": "normal"} if alerts else {}
    # Kernel features have a common unit, and are no sensors to predict. A low-rank model has
    # neither option.
    if alerts and "kernel" not in explicit_options and explicit_options.get("solver") != "low_rank":
        defaults |= {"standardize": True, "detector": "dynamic"}
    if "manifold" in explicit_options:  # its statistic is the distance from the manifold
        defaults.pop("detector", None)
    if has_modes or "mode_field" in explicit_options:
        defaults["detector"] = "dynamic"
    return defaults | dict(explicit_options)


def require_mode_detector(input_options: InputOptions, model_options: ModelOptions) -> None:
    if input_options.mode_field and (
        model_options.detector != "dynamic" or model_options.solver == "low_rank"
    ):
        raise InvalidOptionsError(
            "--mode-field needs --detector dynamic, which has a baseline for each mode and "
            "cannot be used with --solver low_rank"
        )
