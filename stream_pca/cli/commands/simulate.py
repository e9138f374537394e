"""`stream-pca simulate`."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from stream_pca.cli.options.connection import (
    add_kafka_flags,
    add_topic_config_flag,
    build_connection,
    require_topic,
)
from stream_pca.cli.options.flags import configurable_option
from stream_pca.errors import InvalidOptionsError

logger = logging.getLogger(__name__)

_DEFAULT_CSV_ROWS = 3000

rate_flag = configurable_option(
    "--rate",
    type=click.IntRange(min=1),
    default=100,
    show_default=True,
    metavar="N",
    help="Rows per second.",
)


@click.command("simulate")
@add_kafka_flags
@add_topic_config_flag
@rate_flag
@click.option(
    "--csv",
    "file",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    metavar="FILE",
    help="Write a CSV file at once, instead of a topic; - is standard output.",
)
@configurable_option(
    "--rows",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Stop after N rows.  [default: never; {_DEFAULT_CSV_ROWS} for --csv]",
)
@configurable_option(
    "--tags",
    is_flag=True,
    help="Publish one sensor a message, as tag, ts, value and quality. A file has a row a second.",
)
@configurable_option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Random seed."
)
@configurable_option(
    "--fault/--no-fault", default=True, help="Whether a sensor fails. On by default."
)
@configurable_option(
    "--fault-at",
    type=click.IntRange(min=2),
    default=2000,
    show_default=True,
    metavar="N",
    help="Normal rows before each fault, which lasts N/2 rows.",
)
@configurable_option(
    "--faulty-sensor",
    default="coolant_flow_m3h",
    show_default=True,
    metavar="NAME",
    help="The sensor that reads high.",
)
def command(file: Path | None, rows: int | None, rate: int, **values: Any) -> None:
    """Stream a simulated plant, in which one sensor fails periodically.

    Twelve named sensors, in different units, are driven by three latent factors. The topic is
    created if it is missing.

    \b
    Examples:
      stream-pca simulate -b localhost:9092 -t sensors
      stream-pca simulate -t tags --tags --rate 10
      stream-pca simulate --csv plant.csv --rows 2000
    """
    from itertools import islice

    from stream_pca.demo.plant import Plant, write_csv, write_long_csv
    from stream_pca.files.atomic import translate_write_errors

    fault_at = values["fault_at"] if values["fault"] else None
    plant = Plant(values["seed"], fault_at, values["faulty_sensor"])
    if file is not None:
        readings = islice(plant.generate_rows(), rows or _DEFAULT_CSV_ROWS)
        write_file = write_long_csv if values["tags"] else write_csv
        if file == Path("-"):
            write_file(readings, sys.stdout)
        else:
            with translate_write_errors(file), file.open("w", encoding="utf-8") as output:
                write_file(readings, output)
        return
    if values["topic"] is None:
        raise InvalidOptionsError(
            "no output specified: give a topic with -t TOPIC, or a file with --csv FILE"
        )

    from stream_pca.demo.plant_feed import create_topic, produce_rows
    from stream_pca.kafka.client.cluster import Cluster
    from stream_pca.runtime.shutdown import run_until_stopped

    async def send_rows(topic: str) -> None:
        async with Cluster.open(build_connection(values)) as cluster:
            await create_topic(cluster, topic, values["topic_config"])
            logger.info("sending %d rows per second to %s", rate, topic)
            if values["tags"]:
                options = f"--interval {max(1000 // rate, 1)}ms --tag-field tag --time-field ts"
                logger.info("read them with %s", options)
            plant_rows = islice(plant.generate_rows(), rows)
            row_count = await produce_rows(cluster, topic, plant_rows, rate, values["tags"])
            logger.info("sent %d rows", row_count)

    run_until_stopped(send_rows(require_topic(values)))
