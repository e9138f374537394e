"""The `stream-pca` command."""

import logging
import sys
from importlib import import_module
from typing import Any

import click

from stream_pca.errors import StreamPCAError

COMMANDS = (
    "demo", "worker", "send", "fit", "replay", "watch", "dashboard", "alarms", "notify", "model",
    "config", "repair", "status", "delete", "simulate", "broker",
)  # fmt: skip


class _Commands(click.Group):
    """Each command is `command` in the module of its name, imported when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"stream_pca.cli.commands.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamPCAError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stream-pca", prog_name="stream-pca")
@click.option("-v", "--verbose", is_flag=True, help="Also log what the Kafka libraries say.")
def main(verbose: bool) -> None:
    """Exact principal component analysis on Kafka streams.

    \b
    Example:
      stream-pca worker -b localhost:9092 -t sensors -k 3
    """
    logging.basicConfig(
        stream=sys.stderr,
        format="%(asctime)s %(levelname)s %(message)s",
        # The libraries log each retry as an error; the commands say in one line what failed.
        level=logging.INFO if verbose else logging.CRITICAL,
    )
    logging.getLogger("stream_pca").setLevel(logging.INFO)
