"""The flag that `fit` and `replay` share for backtests."""

from pathlib import Path

import click

from stream_pca.cli.options.flags import configurable_option

add_events_flag = configurable_option(
    "--events",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="With --alerts, score the alarms against the known events in this CSV or JSON file.",
)
