"""Declares an option once, for the library, flags, the environment and a TOML file alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stream_pca.errors import InvalidOptionsError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class OptionSpec:
    """An option's flag. A bool is a switch; a tuple is repeatable or comma-separated."""

    help: str
    parse: Callable[[str], Any] = str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    short: str | None = None


def option[T](default: T, help: str, **spec: Any) -> T:
    """A dataclass field that commands turn into a flag of the same name."""
    return field(default=default, metadata={"spelling": OptionSpec(help, **spec)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_duration_seconds(text: str) -> float:
    """Read `90s`, `15m`, `2h`, `30d` and the like."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w)", text.strip().lower())
    if match is None:
        raise InvalidOptionsError(
            f"{text!r} is not a duration: write a number and ms, s, m, h, d or w"
        )
    return float(match[1]) * _SECONDS[match[2]]
