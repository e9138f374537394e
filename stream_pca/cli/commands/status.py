"""`stream-pca status`."""

from typing import Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, run_on_pipeline


@click.command("status")
@add_kafka_flags
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    default=15.0,
    metavar="SECONDS",
    show_default=True,
    help="How long pending records or an open transaction may go without progress.",
)
def command(**values: Any) -> None:
    """Report whether a pipeline is making progress and, if not, why.

    The exit code is 1 if it is blocked. An idle pipeline with a running worker is not blocked.

    \b
    Example:
      stream-pca status -t sensors
    """
    import msgspec

    from stream_pca.kafka.operations.status import format_status, get_pipeline_status

    status = run_on_pipeline(values, get_pipeline_status, values["timeout"])
    click.echo(msgspec.json.encode(status) if values["as_json"] else format_status(status))
    if status.problems:
        raise SystemExit(1)
