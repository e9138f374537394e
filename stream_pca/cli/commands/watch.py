"""`stream-pca watch`."""

from typing import Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, build_connection, get_pipeline_name


@click.command("watch")
@add_kafka_flags
@click.option(
    "--model", metavar="ID", help="The model to show.  [default: in alarm, or most outliers]"
)
@click.option("--once", is_flag=True, help="Show the present state, then exit.")
@click.option(
    "--seconds", type=click.FloatRange(min=0), metavar="N", help="Exit after this many seconds."
)
@click.option("--plain", is_flag=True, help="Print lines, as when the output is piped.")
def command(
    model: str | None, once: bool, seconds: float | None, plain: bool, **values: Any
) -> None:
    """Watch a pipeline in the terminal.

    Shows throughput, lag, the spectrum, T² and SPE against their limits, alarms, and dead
    letters by kind. It only reads, so it can run on any machine.

    \b
    Example:
      stream-pca watch -b localhost:9092 -t sensors
    """
    from stream_pca.kafka.pipeline.names import TopicNames
    from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor
    from stream_pca.monitor.terminal.watch import watch_pipeline
    from stream_pca.runtime.shutdown import run_until_stopped

    monitor = PipelineMonitor(build_connection(values), TopicNames(get_pipeline_name(values)))
    run_until_stopped(watch_pipeline(monitor, model, 0 if once else seconds, plain))
