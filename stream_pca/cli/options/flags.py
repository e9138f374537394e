"""Flags built from option dataclasses. Precedence: flag, environment variable, TOML file."""

import dataclasses
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from stream_pca.option_spec import OptionSpec, flag


class Flag(click.Option):
    """An option that `STREAM_PCA_<NAME>` also sets."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.envvar = "STREAM_PCA_" + config_key(self).upper()


def config_key(param: click.Parameter) -> str:
    return max(param.opts, key=len).lstrip("-").replace("-", "_")


def configurable_option[F: Callable[..., Any]](*names: str, **attributes: Any) -> Callable[[F], F]:
    """`click.option`, for a flag that the environment and `--config` may also set."""
    return click.option(*names, cls=Flag, **attributes)


class _ParsedType(click.ParamType):
    name = "value"
    envvar_list_splitter = ","

    def __init__(self, parse: Callable[[str], Any], is_list: bool) -> None:
        self._parse, self._is_list = parse, is_list

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if self._is_list:
                return tuple(self._parse(item.strip()) for item in str(value).split(","))
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _build_flag[F: Callable[..., Any]](field: dataclasses.Field[Any]) -> Callable[[F], F]:
    spec: OptionSpec = field.metadata["spelling"]
    name, help = flag(field.name), spec.help
    if isinstance(field.default, bool):
        help += " On by default." if field.default else ""
        return configurable_option(f"{name}/--no-{name[2:]}", field.name, default=None, help=help)
    is_list = isinstance(field.default, tuple)
    if field.default not in (None, ()):
        help += f"  [default: {field.default}]"
    return configurable_option(
        *filter(None, [spec.short, name, field.name]),
        type=click.Choice(spec.choices, case_sensitive=False)
        if spec.choices
        else _ParsedType(spec.parse, is_list),
        multiple=is_list,
        metavar=spec.metavar,
        help=help,
    )


def add_flags[F: Callable[..., Any]](options: type, *only: str) -> Callable[[F], F]:
    """Give a command a flag for each field of an options dataclass, or for those named."""

    def decorate(command: F) -> F:
        for field in reversed(dataclasses.fields(options)):
            if field.metadata and (not only or field.name in only):
                command = _build_flag(field)(command)
        return command

    return decorate


def _split_missing_markers(values: dict[str, Any]) -> dict[str, Any]:
    """--missing sets two options: the model matches numbers, and the input readers match text."""
    markers = sum(values.get("missing") or (), ())
    numbers = tuple(marker for marker in markers if not isinstance(marker, str))
    texts = tuple(marker for marker in markers if isinstance(marker, str))
    return {"missing": numbers and (numbers,), "missing_text": texts and (texts,)}


def get_explicit_options(options: type, values: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of the dataclass `options` that the user set."""
    values = values | _split_missing_markers(values)
    explicit_options = {}
    for field in dataclasses.fields(options):
        value = values.get(field.name)
        if value is not None and value != ():
            explicit_options[field.name] = (
                sum(value, ()) if isinstance(field.default, tuple) else value
            )
    return explicit_options


def _iter_flags(command: click.Command, ctx: click.Context) -> Iterator[Flag]:
    yield from (param for param in command.params if isinstance(param, Flag))
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            if subcommand := command.get_command(ctx, name):
                yield from _iter_flags(subcommand, ctx)


def _load_config(ctx: click.Context, _param: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML: {error}") from error
    command_flags = {config_key(param): param for param in _iter_flags(ctx.command, ctx)}
    ctx.default_map = {}
    for raw_key, value in table.items():
        key = raw_key.replace("-", "_")
        if key in command_flags:
            needs_list = command_flags[key].multiple and not isinstance(value, list)
            ctx.default_map[str(command_flags[key].name)] = [value] if needs_list else value
        # One file may serve several commands, so only a key that none of them takes is unknown.
        elif key not in map(config_key, _iter_flags(ctx.find_root().command, ctx)):
            raise click.BadParameter(f"{path} has the unknown key {raw_key!r}")


config_file = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="STREAM_PCA_CONFIG",
    is_eager=True,
    expose_value=False,
    callback=_load_config,
    help="A TOML file of options. Flags and STREAM_PCA_* variables override it.",
)


def parse_address(text: str) -> tuple[str, int]:
    """Read HOST:PORT. With no host it is loopback."""
    host, _, port = str(text).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8000")
    return host.strip("[]") or "127.0.0.1", int(port)
