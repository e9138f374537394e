"""`stream-pca alarms`."""

import getpass
from collections.abc import Callable
from typing import Any

import click

from stream_pca.cli.options.connection import (
    add_kafka_flags,
    add_topic_config_flag,
    run_on_pipeline,
)
from stream_pca.errors import InvalidOptionsError
from stream_pca.option_spec import parse_duration_seconds

_MAX_TEXT_LENGTH = 1000
_MAX_SHELF_DAYS = 366


def _validate_text(_ctx: click.Context, _param: click.Parameter, text: str) -> str:
    if len(text) > _MAX_TEXT_LENGTH or not text.isprintable():
        raise click.BadParameter(f"give one line of at most {_MAX_TEXT_LENGTH} characters")
    return text


def _get_login_name() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's user id may have no name
        return "unknown"


def _add_action_flags[F: Callable[..., Any]](function: F) -> F:
    user_flag = click.option(
        "--user",
        default=_get_login_name,
        callback=_validate_text,
        metavar="NAME",
        help="Who takes the action.  [default: the login name]",
    )
    note_flag = click.option(
        "--note", default="", callback=_validate_text, help="A remark that every view shows."
    )
    return user_flag(note_flag(add_topic_config_flag(add_kafka_flags(function))))


@click.group("alarms")
def command() -> None:
    """List, acknowledge and shelve a pipeline's alarms.

    \b
    Example:
      stream-pca alarms list -t sensors --state open
    """


@command.command("list")
@click.option(
    "--state",
    type=click.Choice(["all", "open", "cleared", "unacknowledged", "shelved"]),
    default="all",
    show_default=True,
    help="Only alarms in this state.",
)
@click.option(
    "--kind",
    type=click.Choice(["fault", "drift", "stuck", "missing", "silent"]),
    help="Only alarms of this kind.",
)
@click.option("--model", metavar="ID", help="Only this model's alarms.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each alarm.")
@add_kafka_flags
def list_alarms(**values: Any) -> None:
    """List open alarms, most severe first, then past ones.

    \b
    Example:
      stream-pca alarms list -t sensors --model pump-7
    """
    from stream_pca.monitor.state.alarm_log import read_alarms
    from stream_pca.monitor.state.alarms import AlarmFilter
    from stream_pca.monitor.terminal.alarm_text import format_alarm_json, format_alarm_table

    selection = AlarmFilter(values["state"], values["kind"], values["model"])
    alarms = run_on_pipeline(values, read_alarms).list_alarms(selection)
    for line in map(format_alarm_json, alarms) if values["as_json"] else format_alarm_table(alarms):
        click.echo(line)


@command.command("ack")
@click.argument("alarm_ids", metavar="ID...", nargs=-1, required=True)
@_add_action_flags
def acknowledge(alarm_ids: tuple[str, ...], user: str, note: str, **values: Any) -> None:
    """Record that someone has seen these alarms. They stay open until their cause is gone.

    \b
    Example:
      stream-pca alarms ack -t sensors 5f2c9a1be07d3c44 --note "valve ordered"
    """
    from stream_pca.monitor.state.alarm_log import acknowledge_alarms
    from stream_pca.monitor.terminal.alarm_text import format_alarm_table

    arguments = alarm_ids, user, note, values["topic_config"]
    click.echo(
        "\n".join(format_alarm_table(run_on_pipeline(values, acknowledge_alarms, *arguments)))
    )


@command.command("shelve")
@click.argument("alarm_id", metavar="ID")
@click.argument("duration")
@_add_action_flags
def shelve(alarm_id: str, duration: str, user: str, note: str, **values: Any) -> None:
    """Suppress notifications of this alarm for DURATION, such as 8h. 0s ends a shelf.

    The shelf also covers later alarms of the same model and kind. An alarm that is open when the
    shelf ends is sent again.

    \b
    Example:
      stream-pca alarms shelve -t sensors 5f2c9a1be07d3c44 8h
    """
    from stream_pca.monitor.state.alarm_log import shelve_alarm
    from stream_pca.monitor.terminal.alarm_text import format_shelf

    seconds = parse_duration_seconds(duration)
    if seconds > _MAX_SHELF_DAYS * 86400:
        raise InvalidOptionsError(f"DURATION must be at most {_MAX_SHELF_DAYS}d, got {duration}")
    arguments = alarm_id, round(seconds * 1000), user, note, values["topic_config"]
    click.echo(format_shelf(run_on_pipeline(values, shelve_alarm, *arguments)))
