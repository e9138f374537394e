"""Options for row assembly. Does not import NumPy, because `--help` imports it."""

from dataclasses import dataclass, fields

from stream_pca.errors import InvalidOptionsError
from stream_pca.option_spec import flag, option, parse_duration_seconds

WILDCARD = "*"
UNSELECTED_TAG = ""  # in a schema, the name of a reading that --fields excludes
_MAX_DURATION_MS = 10**13
_INTERVAL_OPTIONS = ("aggregate", "lateness", "max_age")


def _to_ms(duration: str) -> int:
    return 0 if duration == "0" else round(parse_duration_seconds(duration) * 1000)


def _parse_duration(text: str) -> str:
    if _to_ms(text) > _MAX_DURATION_MS:
        raise ValueError(f"expected a duration of less than 300 years, got {text!r:.40}")
    return text


def _parse_interval(text: str) -> str:
    if _to_ms(_parse_duration(text)) < 1:
        raise ValueError(f"expected a duration of at least 1ms, got {text!r}")
    return text


@dataclass(frozen=True, kw_only=True)
class AssemblyOptions:
    interval: str | None = option(
        None,
        "Build one row for each model and each interval of event time that has a reading.",
        parse=_parse_interval,
        metavar="DURATION",
    )
    tag_field: str | None = option(
        None, "The field that names a reading's feature; * steps through a list.", metavar="PATH"
    )
    value_field: str = option("value", "The field with a reading's value.", metavar="PATH")
    aggregate: str = option("last", "A feature's value in an interval.", choices=("last", "mean"))
    lateness: str | None = option(
        None,
        "How long an interval stays open, in event time.  [default: one interval]",
        parse=_parse_duration,
        metavar="DURATION",
    )
    max_age: str | None = option(
        None,
        "How long a feature holds its last value before it is missing.  [default: no limit]",
        parse=_parse_duration,
        metavar="DURATION",
    )
    quality_field: str | None = option(None, "The field with a reading's quality.", metavar="PATH")
    good_quality: tuple[str, ...] = option(
        (), "The good qualities; any other makes the feature missing.", metavar="VALUES"
    )
    idle_timeout: str = option(
        "5s",
        "How long a model has no input before its intervals close by the worker's clock.",
        parse=_parse_interval,
        metavar="DURATION",
    )

    @property
    def has_readings(self) -> bool:
        """Whether a message holds readings, from which rows are built."""
        return bool(self.interval or self.tag_field)

    @property
    def interval_ms(self) -> int:
        return _to_ms(self.interval or "0")

    @property
    def lateness_ms(self) -> int:
        return self.interval_ms if self.lateness is None else _to_ms(self.lateness)

    @property
    def max_age_ms(self) -> int | None:
        return None if self.max_age is None else _to_ms(self.max_age)

    @property
    def idle_timeout_ms(self) -> int:
        return _to_ms(self.idle_timeout)


ASSEMBLY_OPTION_NAMES = tuple(field.name for field in fields(AssemblyOptions))


def split_path(path: str) -> list[str]:
    """Return the paths before, between and after the wildcards.

    >>> split_path("Messages.*.Payload.*")
    ['Messages', 'Payload', '']
    """
    segments: list[list[str]] = [[]]
    for key in path.split("."):
        if key == WILDCARD:
            segments.append([])
        else:
            segments[-1].append(key)
    return [".".join(keys) for keys in segments]


def get_list_paths(options: AssemblyOptions) -> list[str]:
    """Return the path of each nested list that holds the readings, relative to the one before."""
    return split_path(options.tag_field or "")[:-1]


def validate_assembly_options(options: AssemblyOptions, metadata_paths: dict[str, str]) -> None:
    """`metadata_paths` maps the other paths that are read for each reading to their flags."""
    defaults, list_paths = AssemblyOptions(), get_list_paths(options)
    requirements = [(name, "interval") for name in _INTERVAL_OPTIONS]
    requirements += [("value_field", "tag_field"), ("good_quality", "quality_field")]
    requirements += [("quality_field", "good_quality")]
    requirements += [] if list_paths else [("tag_field", "interval")]
    requirements += [] if options.tag_field else [("quality_field", "interval")]
    for name, required in requirements:
        if getattr(options, name) != getattr(defaults, name) and not getattr(options, required):
            raise InvalidOptionsError(f"{flag(name)} needs {flag(required)}: add it")
    paths = {options.value_field: "--value-field", options.quality_field: "--quality-field"}
    for path, option_name in (paths | metadata_paths if options.has_readings else {}).items():
        prefixes = split_path(path or "")[:-1]
        if prefixes != list_paths[: len(prefixes)]:
            raise InvalidOptionsError(
                f"{option_name} {path!r} must step through the same list as --tag-field, as in "
                "--tag-field 'values.*.id' --value-field 'values.*.v'"
            )
