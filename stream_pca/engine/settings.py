"""A pipeline's settings: the options that it was created with, and its initial model."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stream_pca.decoding.options import InputOptions
from stream_pca.engine.alert_defaults import add_detection_defaults, require_mode_detector
from stream_pca.engine.options import ADJUSTABLE_OPTIONS, PipelineOptions
from stream_pca.errors import InvalidOptionsError
from stream_pca.model.model_file import read_model
from stream_pca.model.options import (
    RUNTIME_OPTIONS,
    ModelOptions,
    add_manifold_defaults,
    get_order_dependent_options,
    get_sequence_options,
    validate_options,
)
from stream_pca.model.projection import Projection
from stream_pca.option_spec import flag


@dataclass(frozen=True)
class Settings:
    topic: str
    model: ModelOptions
    input: InputOptions
    pipeline: PipelineOptions
    initial_model_digest: str | None = None  # SHA-256 of the --model file
    fixed: bool = False  # the initial model scores permanently, and nothing is learned

    @property
    def stateless(self) -> bool:
        """Whether a row's score depends on that row alone, so that no journal is needed."""
        has_state = get_sequence_options(self.model) or self.pipeline.alerts or self.input.model_by
        return self.fixed and not (has_state or self.input.interval or self.input.mode_field)

    @property
    def merges_partitions(self) -> bool:
        """Whether rows are held until they can be scored in order of event time."""
        has_ordered_output = self.pipeline.alerts or self.pipeline.history_every
        depends_on_order = has_ordered_output or get_order_dependent_options(self.model)
        has_own_order = self.stateless or self.input.interval
        return self.pipeline.merge_partitions and bool(depends_on_order) and not has_own_order

    @property
    def uses_event_order(self) -> bool:
        """Whether each model gets its rows in an order that does not depend on fetching."""
        return self.merges_partitions or bool(self.input.interval)

    def get_option_values(self) -> dict[str, Any]:
        return {**vars(self.model), **vars(self.input), **vars(self.pipeline)}


def compute_digest(model_file: bytes) -> str:
    return hashlib.sha256(model_file).hexdigest()


def create_settings(
    topic: str,
    explicit_options: Mapping[str, Any],
    initial_model: bytes | None = None,
    *,
    is_fixed: bool = False,
) -> Settings:
    """Return the settings of a new pipeline. With `is_fixed`, `initial_model` never learns."""
    if initial_model is None:
        explicit_options = add_manifold_defaults(explicit_options)
    if initial_model is None and "n_components" not in explicit_options:
        raise InvalidOptionsError(
            "a new pipeline needs -k (a count or a fraction of the variance) or --model"
        )
    pipeline = _apply_options(PipelineOptions(), explicit_options)
    if "journal_partitions" not in explicit_options:
        partition_count = max(pipeline.journal_partitions, pipeline.shards)
        pipeline = dataclasses.replace(pipeline, journal_partitions=partition_count)
    values = add_detection_defaults(explicit_options, pipeline.alerts)
    model, digest = _apply_options(ModelOptions(), values), None
    if initial_model is not None:
        loaded, digest = read_model(initial_model), compute_digest(initial_model)
        is_fixed = is_fixed or isinstance(loaded, Projection)
        if is_fixed and not isinstance(loaded, Projection) and not loaded.n_learned:
            raise InvalidOptionsError("the --model file has learned 0 rows, so it cannot score")
        if isinstance(loaded, Projection) and "unit_length" not in explicit_options:
            pipeline = dataclasses.replace(pipeline, unit_length=loaded.unit_length)
        _reject_overrides(loaded.options, explicit_options)
        runtime_values = {name: values[name] for name in RUNTIME_OPTIONS if name in values}
        model = _apply_options(loaded.options, runtime_values)
    validate_options(model)
    input_options = _apply_options(InputOptions(), explicit_options)
    require_mode_detector(input_options, model)
    settings = Settings(topic, model, input_options, pipeline, digest, bool(digest) and is_fixed)
    _validate_shards(settings)
    _validate_combinations(settings)
    return settings


def reconcile_settings(
    stored: Settings,
    topic: str | None,
    explicit_options: Mapping[str, Any],
    initial_model: bytes | None,
) -> Settings:
    """Return `stored` with the requested ADJUSTABLE_OPTIONS. Any other difference is an error."""
    stored_values = stored.get_option_values()
    conflicts = [
        f"{flag(name)} is {_format_value(stored_values[name])}, not {_format_value(value)}"
        for name, value in explicit_options.items()
        if name not in ADJUSTABLE_OPTIONS and value != stored_values[name]
    ]
    if topic not in (None, stored.topic):
        conflicts.append(f"--topic is {stored.topic}, not {topic}")
    if initial_model is not None and compute_digest(initial_model) != stored.initial_model_digest:
        conflicts.append("--model is not the file that it started from (see `model load`)")
    if conflicts:
        raise InvalidOptionsError(
            f"this pipeline was created with other settings: its {'; '.join(conflicts)}. "
            "Omit the option, or start another pipeline with a new --name"
        )
    settings = dataclasses.replace(
        stored, pipeline=_apply_options(stored.pipeline, explicit_options)
    )
    if settings != stored:
        _validate_shards(settings)
    return settings


def _apply_options[T: (ModelOptions, InputOptions, PipelineOptions)](
    options: T, values: Mapping[str, Any]
) -> T:
    return dataclasses.replace(options, **{k: v for k, v in values.items() if k in vars(options)})


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "unset"
    return "unset" if value is None else str(value)


def _reject_overrides(file_options: ModelOptions, explicit_options: Mapping[str, Any]) -> None:
    for name, value in vars(file_options).items():
        if name not in RUNTIME_OPTIONS and explicit_options.get(name, value) != value:
            raise InvalidOptionsError(
                f"the --model file has its own {flag(name)} ({_format_value(value)}): "
                "omit the option, or fit the model again with it"
            )


def _validate_combinations(settings: Settings) -> None:
    pipeline = settings.pipeline
    if pipeline.history_every and settings.fixed:
        raise InvalidOptionsError("--history-every needs a model that learns: omit it, or --model")
    if pipeline.residuals and settings.model.manifold:
        raise InvalidOptionsError("--residuals needs components, which --manifold does not have")
    if pipeline.preprocess and settings.input.interval:
        raise InvalidOptionsError(
            "--preprocess needs whole rows, and with --interval a message has only readings"
        )


def _validate_shards(settings: Settings) -> None:
    pipeline = settings.pipeline
    if pipeline.shards == 1:
        return
    conflicts = ["alerts"] if pipeline.alerts else get_order_dependent_options(settings.model)
    conflicts += ["model_by"] if settings.input.model_by else []
    conflicts += ["interval"] if settings.input.interval else []
    conflicts += ["model"] if settings.initial_model_digest else []
    conflicts += ["publish_every"] if pipeline.publish_every else []
    conflicts += ["history_every"] if pipeline.history_every else []
    conflicts += ["expire_after"] if pipeline.expiry_ms else []
    if conflicts:
        raise InvalidOptionsError(
            f"--shards cannot be combined with {', '.join(map(flag, conflicts))}: "
            "shards learn parts of one model, with no common row order"
        )
    if pipeline.shards > pipeline.journal_partitions:
        raise InvalidOptionsError(
            f"--shards ({pipeline.shards}) cannot exceed --journal-partitions "
            f"({pipeline.journal_partitions}): increase the latter"
        )
