"""The flags that define a pipeline, shared by `worker` and `replay`."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli.options.connection import (
    add_kafka_flags,
    add_topic_config_flag,
    get_pipeline_name,
    require_topic,
)
from stream_pca.cli.options.flags import add_flags, configurable_option, get_explicit_options
from stream_pca.decoding.options import InputOptions, RegistrySettings
from stream_pca.engine.options import PipelineOptions
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.model.options import ModelOptions

if TYPE_CHECKING:
    from stream_pca.kafka.pipeline.context import PipelineRequest

MODEL_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def add_pipeline_flags[F: Callable[..., Any]](
    model_help: str, without: tuple[str, ...] = ()
) -> Callable[[F], F]:
    pipeline_option_names = [
        field.name for field in fields(PipelineOptions) if field.name not in without
    ]
    flags = [
        add_kafka_flags,
        add_topic_config_flag,
        add_flags(ModelOptions),
        configurable_option("--model", "model_file", type=MODEL_FILE, help=model_help),
        add_flags(InputOptions),
        add_flags(RegistrySettings),
        add_flags(PipelineOptions, *pipeline_option_names),
    ]

    def decorate(command: F) -> F:
        for add in reversed(flags):
            command = add(command)
        return command

    return decorate


def build_request(values: dict[str, Any]) -> PipelineRequest:
    from stream_pca.decoding.user_function import UserFunction
    from stream_pca.kafka.pipeline.context import PipelineRequest

    explicit_options: Mapping[str, Any] = {
        name: value
        for options in (ModelOptions, InputOptions, PipelineOptions)
        for name, value in get_explicit_options(options, values).items()
    }
    return PipelineRequest(
        TopicNames(get_pipeline_name(values)),
        values["topic"] and require_topic(values),
        explicit_options,
        values["model_file"] and values["model_file"].read_bytes(),
        RegistrySettings(**get_explicit_options(RegistrySettings, values)),
        values["topic_config"],
        UserFunction(values["preprocess"]) if values["preprocess"] else None,
    )
