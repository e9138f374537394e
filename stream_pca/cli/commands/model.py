"""`stream-pca model`."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli.options.connection import add_kafka_flags, get_pipeline_name, run_on_pipeline
from stream_pca.cli.options.pipeline import MODEL_FILE
from stream_pca.errors import InvalidOptionsError

if TYPE_CHECKING:
    from stream_pca.engine.storage.journal import Action, Reply
    from stream_pca.kafka.operations.model_files import ExportedModel

_add_id_flag = click.option(
    "-m", "--id", "model", default="default", help="The model's id, with --model-by."
)
_add_json_flag = click.option("--json", "as_json", is_flag=True, help="Print components messages.")


def _add_command_flags[F: Callable[..., Any]](command: F) -> F:
    command = click.option(
        "--now", is_flag=True, help="Do not wait for the workers to consume the input's backlog."
    )(command)
    command = click.option(
        "--timeout", default=60.0, metavar="SECONDS", show_default=True, help="How long to wait."
    )(command)
    return add_kafka_flags(_add_id_flag(command))


@click.group("model")
def command() -> None:
    """Inspect and control a pipeline's models.

    A command that changes a model is ordered with the observations, after all input so far. It
    waits until a worker has applied it, and prints the model's version.

    \b
    Example:
      stream-pca model pin -t sensors
    """


def _send_command(values: Mapping[str, Any], action: Action, payload: bytes = b"") -> Reply:
    from stream_pca.kafka.operations.command_client import send_model_command, wait_for_pipeline

    if action in ("pin", "export"):  # a script sends these right after it starts a worker
        run_on_pipeline(values, wait_for_pipeline, values["topic"], values["timeout"])
    return run_on_pipeline(
        values,
        send_model_command,
        action,
        values["model"],
        payload,
        timeout=values["timeout"],
        after_backlog=not values["now"],
    )


def _echo_result(verb: str, values: Mapping[str, Any], version: int, err: bool = False) -> None:
    click.echo(f"{verb} model {values['model']!r} at version {version}.", err=err)


@command.command("list")
@add_kafka_flags
@_add_json_flag
def list_models(**values: Any) -> None:
    """List the models, as last published.

    \b
    Example:
      stream-pca model list -t sensors
    """
    from stream_pca.kafka.operations.model_reader import read_published_models
    from stream_pca.monitor.terminal.model_text import format_model_table

    messages = list(run_on_pipeline(values, read_published_models).get_latest_messages().values())
    for line in messages if values["as_json"] else format_model_table(messages):
        click.echo(line)


@command.command("show")
@add_kafka_flags
@_add_id_flag
@_add_json_flag
def show_model(**values: Any) -> None:
    """Show one model, as last published.

    \b
    Example:
      stream-pca model show -t sensors --id pump-7
    """
    from stream_pca.kafka.operations.model_reader import read_published_models
    from stream_pca.monitor.terminal.model_text import format_model_summary

    message = run_on_pipeline(values, read_published_models).get_latest_message(values["model"])
    click.echo(message if values["as_json"] else format_model_summary(message))


@command.command("export")
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@_add_command_flags
@click.option(
    "--state", is_flag=True, help="The full state, which can resume learning. Needs a worker."
)
@click.option("--version", type=int, help="A version that was once pinned.")
@click.option(
    "--at",
    metavar="TIME",
    help="The model from the rows before this time (UTC by default). Needs --history-every.",
)
def export_model(file: str, **values: Any) -> None:
    """Write the projection that scores come from, as JSON or .npz, or the full state.

    That is the pinned version, if there is one. Both formats contain A and b, for y = A x + b.

    \b
    Example:
      stream-pca model export -t documents v1.npz
    """
    from stream_pca.kafka.operations.model_files import ExportedModel, export_projection

    model, version = values["model"], values["version"]
    if values["at"] is not None and (values["state"] or version is not None):
        raise InvalidOptionsError("--at selects a recorded projection: omit --state and --version")
    time_ms = None if values["at"] is None else _parse_time_ms(values["at"])
    if not values["state"]:
        exported = run_on_pipeline(values, export_projection, model, version, time_ms, file)
    elif version is None:
        reply = _send_command(values, "export")
        exported = ExportedModel(reply.payload, reply.version)
    else:
        raise InvalidOptionsError("--state exports only the current version: omit --version")
    _write_export(exported, file)
    _echo_result("Exported", values, exported.version, err=file == "-")


def _parse_time_ms(text: str) -> int:
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InvalidOptionsError(
            f"--at must be an ISO 8601 time, such as 2008-09-15 or 2008-09-15T13:30Z, got {text!r}"
        ) from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def _write_export(exported: ExportedModel, file: str) -> None:
    if file == "-":
        click.echo(exported.content, nl=False)
    else:
        exported.save(Path(file))


@command.command("map")
@click.argument("old")
@click.argument("new")
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@add_kafka_flags
@_add_id_flag
def map_versions(old: str, new: str, file: str, **values: Any) -> None:
    """Write the affine map from OLD's scores to NEW's, as JSON or .npz.

    OLD and NEW are model files, or the numbers of a pipeline's pinned versions. The map has A and
    b, for new_scores = A old_scores + b, which moves an index without its original vectors.

    \b
    Example:
      stream-pca model map v1.npz v2.npz map.npz
    """
    from stream_pca.kafka.operations.model_files import export_version_map, read_projection_file
    from stream_pca.kafka.operations.model_reader import read_published_models
    from stream_pca.model.compression.version_map import compute_version_map

    if Path(file).resolve() in (Path(old).resolve(), Path(new).resolve()):
        raise InvalidOptionsError(f"the map would overwrite the model {file}: name another FILE")
    has_version = old.isdecimal() or new.isdecimal()
    published = run_on_pipeline(values, read_published_models) if has_version else None
    projections = [
        published.get_projection(values["model"], int(name))
        if published and name.isdecimal()
        else read_projection_file(Path(name))
        for name in (old, new)
    ]
    version_map = compute_version_map(*projections)
    _write_export(export_version_map(version_map, projections[0], projections[1], file), file)
    click.echo(
        f"{version_map.overlap:.1%} of the variance of {new} lies in the subspace of {old}.",
        err=file == "-",
    )


@command.command("load")
@click.argument("file", type=MODEL_FILE)
@_add_command_flags
def load_model(file: Path, **values: Any) -> None:
    """Resume learning from a state file, or pin a projection. `reset --undo` reverts it.

    \b
    Example:
      stream-pca fit history.csv -k 3 --save history.state
      stream-pca model load -t sensors history.state
    """
    from stream_pca.kafka.operations.model_files import read_model_file

    _echo_result("Loaded", values, _send_command(values, "load", read_model_file(file)).version)


@command.command("reset")
@_add_command_flags
@click.option("--undo", is_flag=True, help="Restore the model from before the last reset or load.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
def reset_model(**values: Any) -> None:
    """Restart learning from an empty model. The previous model is kept for --undo.

    \b
    Example:
      stream-pca model reset -t sensors --id pump-7
    """
    if values["undo"]:
        _echo_result("Restored", values, _send_command(values, "undo-reset").version)
        return
    if not values["yes"]:
        prompt = f"Reset model {values['model']!r} of {get_pipeline_name(values)}?"
        click.confirm(prompt, abort=True, err=True)
    _echo_result("Reset", values, _send_command(values, "reset").version)


def _register_action(action: Action, verb: str, summary: str) -> None:
    @command.command(
        action, help=f"{summary}\n\n\b\nExample:\n  stream-pca model {action} -t sensors"
    )
    @_add_command_flags
    def send_action(**values: Any) -> None:
        _echo_result(verb, values, _send_command(values, action).version)


_register_action("pin", "Pinned", "Score with the current version, while learning continues.")
_register_action("unpin", "Unpinned", "Score with the learning model again.")
_register_action("accept", "Accepted", "Take the present behaviour as the new baseline.")
_register_action("freeze", "Froze", "Stop learning. Scoring continues.")
_register_action("resume", "Resumed", "Resume learning after a freeze.")
