"""`stream-pca repair`."""

from typing import Any

import click

from stream_pca.cli.options.connection import (
    add_kafka_flags,
    add_topic_config_flag,
    run_on_pipeline,
)
from stream_pca.cli.options.flags import add_flags, get_explicit_options
from stream_pca.decoding.options import RegistrySettings


@click.command("repair")
@add_kafka_flags
@add_topic_config_flag
@add_flags(RegistrySettings)
@click.option("--skip-lost-input", is_flag=True, help="Resume from the oldest input that exists.")
@click.option("--reset-lost-models", is_flag=True, help="Reset the models that cannot be restored.")
def command(**values: Any) -> None:
    """Detect a pipeline's data loss, and accept it so that the pipeline can resume.

    Stop its workers first. Without either flag nothing is changed, and the exit code is 1 if
    anything is lost.

    \b
    Example:
      stream-pca repair -t sensors --skip-lost-input
    """
    from stream_pca.kafka.operations.repair import repair_pipeline

    findings = run_on_pipeline(
        values,
        repair_pipeline,
        RegistrySettings(**get_explicit_options(RegistrySettings, values)),
        values["topic_config"],
        skip_input=values["skip_lost_input"],
        reset_models=values["reset_lost_models"],
    )
    click.echo("\n".join(finding.message for finding in findings) or "Nothing is lost.")
    if not all(finding.is_repaired for finding in findings):
        raise SystemExit(1)
