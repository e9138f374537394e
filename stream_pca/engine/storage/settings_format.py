"""The stored form of `Settings`. An option's key is its public name.

Every option is stored, so a changed default never affects an existing pipeline.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import msgspec

from stream_pca.decoding.options import InputOptions
from stream_pca.engine.options import PipelineOptions
from stream_pca.engine.settings import Settings
from stream_pca.engine.storage.snapshot import StoredStruct
from stream_pca.errors import InvalidInputError
from stream_pca.model.options import ModelOptions

# For each option added since version 1: the value that reproduces the behaviour of a pipeline
# stored without it. Never change an entry. A missing option that is not listed here is an error.
LEGACY_OPTION_VALUES: dict[str, Any] = {
    "add_features": False,
    "aggregate": "last",
    "clear_run": None,
    "date_order": None,
    "detector": "pca",
    "feature_selection": "names",
    "good_quality": (),
    "history_every": None,
    "idle_timeout": "5s",
    "interval": None,
    "lateness": None,
    "manifold": None,
    "max_age": None,
    "merge_partitions": False,
    "missing_text": (),
    "mode_field": None,
    "n_landmarks": 500,
    "n_neighbors": None,
    "preprocess": None,
    "quality_field": None,
    "residuals": False,
    "refit_every": 10_000,
    "silent_after": "never",
    "skip_modes": (),
    "solver": "auto",  # its decoder rejects the rows that would select another solver
    "tag_field": None,
    "value_field": "value",
    "vector_type": "float32",
}


class StoredSettings(StoredStruct):
    topic: str
    model: dict[str, Any]
    input: dict[str, Any]
    pipeline: dict[str, Any]
    initial_model_digest: str | None = msgspec.field(name="seed_digest")
    is_fixed: bool = msgspec.field(name="fixed")


def encode_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as a JSON-compatible document."""
    stored = StoredSettings(
        settings.topic,
        vars(settings.model),
        vars(settings.input),
        vars(settings.pipeline),
        settings.initial_model_digest,
        settings.fixed,
    )
    document: dict[str, Any] = msgspec.to_builtins(stored)
    return document


def decode_settings(document: Mapping[str, Any], version: int) -> Settings:
    """Decode the settings of a settings record with format `version`."""
    try:
        stored = msgspec.convert(document, StoredSettings)
        pipeline = _decode_options(stored.pipeline, PipelineOptions)
        if version == 1 and pipeline.expiry_ms == 0:  # version 1 treated 0s as never
            pipeline = _decode_options(stored.pipeline | {"expire_after": "never"}, PipelineOptions)
        return Settings(
            stored.topic,
            _decode_options(stored.model, ModelOptions),
            _decode_options(stored.input, InputOptions),
            pipeline,
            stored.initial_model_digest,
            stored.is_fixed,
        )
    except msgspec.ValidationError as error:
        raise InvalidInputError(
            f"the stored settings are invalid ({error}): run the release of stream-pca that "
            "wrote them, or choose another --name"
        ) from error


def _decode_options[T: (ModelOptions, InputOptions, PipelineOptions)](
    stored_values: Mapping[str, Any], options_type: type[T]
) -> T:
    names = {field.name for field in fields(options_type)}
    if unknown_names := stored_values.keys() - names:
        raise InvalidInputError(
            f"the stored settings have the unknown option {min(unknown_names)!r:.80}: "
            "upgrade stream-pca to run this pipeline"
        )
    values = LEGACY_OPTION_VALUES | dict(stored_values)
    if missing_names := names - values.keys():
        raise msgspec.ValidationError(f"option {min(missing_names)!r} is missing")
    return msgspec.convert({name: values[name] for name in names}, options_type)
