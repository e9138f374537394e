"""`stream-pca delete`."""

from typing import Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, get_pipeline_name, run_on_pipeline


@click.command("delete")
@add_kafka_flags
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
def command(**values: Any) -> None:
    """Delete a stopped pipeline's topics and consumer group.

    This permanently deletes its models, scores and alerts. The input topic is not changed.

    \b
    Example:
      stream-pca delete -t sensors
    """
    from stream_pca.kafka.operations.deletion import delete_pipeline, find_deletable_topics

    name = get_pipeline_name(values)
    topics = run_on_pipeline(values, find_deletable_topics)
    if not values["yes"]:
        click.echo("\n".join(topics), err=True)
        click.confirm(f"Delete these topics and the consumer group {name}?", abort=True, err=True)
    run_on_pipeline(values, delete_pipeline, topics)
    click.echo(f"Deleted {len(topics)} topics and the consumer group {name}.")
