"""`stream-pca config`."""

import json
from collections.abc import Callable
from typing import Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, run_on_pipeline
from stream_pca.errors import InvalidOptionsError
from stream_pca.model.options import THRESHOLD_OPTIONS, get_run_lengths


def _add_flags[F: Callable[..., Any]](command: F) -> F:
    command = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")(
        command
    )
    command = click.option(
        "--timeout", default=60.0, metavar="SECONDS", show_default=True, help="How long to wait."
    )(command)
    return add_kafka_flags(command)


@click.group("config")
def command() -> None:
    """Show or change a running pipeline's thresholds.

    \b
    Example:
      stream-pca config set -t sensors confidence=0.999
    """


@command.command("show")
@_add_flags
def show_thresholds(**values: Any) -> None:
    """Show the thresholds that are in force. Needs a worker.

    \b
    Example:
      stream-pca config show -t sensors
    """
    _configure(values, {}, after_backlog=False)


@command.command("set")
@click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
@_add_flags
@click.option("--now", is_flag=True, help="Do not wait for the workers to consume the backlog.")
def set_thresholds(assignments: tuple[str, ...], **values: Any) -> None:
    """Change confidence, alarm_run or clear_run for all models, after all input so far.

    \b
    Example:
      stream-pca config set -t sensors confidence=0.999 alarm_run=5
    """
    _configure(values, dict(map(_parse_assignment, assignments)), after_backlog=not values["now"])


def _parse_assignment(text: str) -> tuple[str, int | float]:
    key, _, value = text.partition("=")
    name = key.strip().lstrip("-").replace("-", "_")
    if name not in THRESHOLD_OPTIONS:
        raise InvalidOptionsError(
            f"config set changes {', '.join(THRESHOLD_OPTIONS)}, not {key!r:.80}: "
            "other model options need a pipeline with a new --name"
        )
    try:
        return name, float(value) if name == "confidence" else int(value)
    except ValueError:
        expected = "a number" if name == "confidence" else "an integer"
        raise InvalidOptionsError(f"{name} must be {expected}, got {value!r:.80}") from None


def _configure(values: dict[str, Any], changes: dict[str, Any], after_backlog: bool) -> None:
    from stream_pca.kafka.operations.thresholds import configure_thresholds

    options = run_on_pipeline(
        values,
        configure_thresholds,
        changes,
        timeout=values["timeout"],
        after_backlog=after_backlog,
    )
    alarm_run, clear_run = get_run_lengths(options)
    thresholds = {
        "detector": options.detector,
        "confidence": options.confidence,
        "alarm_run": alarm_run,
        "clear_run": clear_run,
    }
    lines = (f"{name}={value}" for name, value in thresholds.items())
    click.echo(json.dumps(thresholds) if values["as_json"] else "\n".join(lines))
