"""Options for decoding input messages. Does not import NumPy, because `--help` imports it."""

import re
from collections import Counter
from dataclasses import dataclass

from stream_pca.decoding.assembly_options import AssemblyOptions, validate_assembly_options
from stream_pca.decoding.times import DATE_ORDERS
from stream_pca.errors import InvalidOptionsError
from stream_pca.model.inputs.field_names import is_instrument_name, is_metadata_name, is_pattern
from stream_pca.model.options import MAX_FEATURES, MAX_LOW_RANK_FEATURES
from stream_pca.option_spec import flag, option

MAX_VALUES_PER_ROW = 100_000  # a row must fit one journal record; a sparse entry counts twice
BINARY_FORMATS = ("float32", "float64", "float16", "bfloat16")
FORMATS = ("json", "msgpack", "csv", "influx", "registry", *BINARY_FORMATS)
MAX_NAME_LENGTH = 512
SKIPPED_POSITION = "_"  # in --fields, a position of an unnamed row to ignore


@dataclass(frozen=True)
class InputOptions(AssemblyOptions):
    format: str = option("json", "The encoding of the message values.", choices=FORMATS)
    fields: tuple[str, ...] = option(
        (), "The features: names, dotted paths or patterns such as 'temp_*'.", metavar="NAMES"
    )
    width: int | None = option(
        None,
        "Features in a row, for binary messages of many rows and sparse vectors without a size.",
        parse=int,
        metavar="D",
    )
    model_by: str | None = option(
        None,
        "A model for each message key, or for each combination of the values of fields.",
        metavar="key|FIELDS",
    )
    time_field: str | None = option(
        None, "The field with the event time; by default the message's timestamp.", metavar="FIELD"
    )
    pass_fields: tuple[str, ...] = option((), "Fields to copy into each score.", metavar="NAMES")
    mode_field: str | None = option(
        None, "The field with the operating mode. Each mode has its own baseline.", metavar="FIELD"
    )
    skip_modes: tuple[str, ...] = option(
        (), "Modes, such as 'stopped', whose rows are neither scored nor learned.", metavar="VALUES"
    )
    date_order: str | None = option(
        None, "The order of day, month and year in dates such as 01/02/2024.", choices=DATE_ORDERS
    )
    vector_type: str = option(
        "float32", "The item type of vectors in base64 or bytes.", choices=BINARY_FORMATS
    )
    feature_selection: str = option(
        "values",
        "Select features by the values of the first rows, or by names alone as release 0.1.0 did.",
        choices=("values", "names"),
    )
    missing_text: tuple[str, ...] = ()  # the entries of --missing that are not numbers

    @property
    def model_fields(self) -> tuple[str, ...]:
        """The paths that --model-by names. `.key` is a field called key."""
        if self.model_by is None or self.model_by == "key":
            return ()
        if self.uses_legacy_rules:  # a comma was part of the name
            return (self.model_by.removeprefix("."),)
        return tuple(path.strip().removeprefix(".") for path in self.model_by.split(","))

    @property
    def has_model_per_symbol(self) -> bool:
        """Whether --model-by separates instruments. The message key is assumed to do so."""
        return self.model_by == "key" or any(map(is_instrument_name, self.model_fields))

    @property
    def mode_tag(self) -> str | None:
        """With --interval, the mode is a reading that is held between messages, not metadata."""
        return self.mode_field if self.interval else None

    @property
    def metadata_fields(self) -> dict[str, str]:
        """The paths that are read for each row but are not features, each with its flag."""
        flags = dict.fromkeys(self.model_fields, "--model-by")
        for name in ("time_field", "tag_field", "quality_field", "mode_field"):
            if (path := getattr(self, name)) not in (None, self.mode_tag):
                flags[path] = flag(name)
        return flags

    @property
    def copied_fields(self) -> tuple[str, ...]:
        """The paths that go into each score. The engine reads a row's mode from there."""
        mode_fields = (self.mode_field,) if self.mode_field and not self.mode_tag else ()
        return tuple(dict.fromkeys(self.pass_fields + mode_fields))

    @property
    def names_reading_positions(self) -> bool:
        """Whether --fields names the positions of an unnamed reading, and so selects no tags."""
        return self.tag_field in self.fields

    @property
    def feature_fields(self) -> tuple[str, ...]:
        """--fields without the entries that only name an unnamed row's id, time or labels."""
        excluded = {SKIPPED_POSITION, *self.metadata_fields}
        excluded.update(filter(is_metadata_name, self.pass_fields))
        names = tuple(name for name in self.fields if name not in excluded)
        if names and self.mode_tag and self.mode_tag not in names:
            return (*names, self.mode_tag)
        return names

    @property
    def uses_legacy_rules(self) -> bool:
        """Whether messages must give the same features as in release 0.1.0."""
        return self.feature_selection == "names"

    @property
    def selects_by_values(self) -> bool:
        """Whether named rows carry all scalar fields, from which each model selects features."""
        return not self.fields and not self.uses_legacy_rules


def get_declared_schema(options: InputOptions) -> tuple[str, ...] | int | None:
    """Return the feature names or count of every row, if the options alone determine them."""
    if options.names_reading_positions:
        return None
    # In these formats a field is never an array; otherwise a single name may select a vector.
    if options.format in (*BINARY_FORMATS, "csv", "influx") or len(options.fields) > 1:
        names = tuple(name for name in options.feature_fields if name != options.mode_tag)
        if names and not any(map(is_pattern, names)):
            return names
    return options.width


def validate_input_options(options: InputOptions) -> None:
    """Raise InvalidOptionsError for options under which no message can be decoded."""
    if options.format not in FORMATS:
        raise InvalidOptionsError(
            f"--format is one of {', '.join(FORMATS)}, not {options.format!r}"
        )
    validate_assembly_options(options, options.metadata_fields)
    validate_mode_options(options)
    if options.interval and options.pass_fields:
        raise InvalidOptionsError(
            "--pass-fields cannot be combined with --interval: a row has many messages"
        )
    if not options.uses_legacy_rules and "key" in (options.model_by or "").split(",") != ["key"]:
        raise InvalidOptionsError(
            "--model-by takes the message key alone, or fields: write .key for a field called key"
        )
    paths = [*options.metadata_fields, *options.pass_fields]
    paths += filter(None, [options.value_field if options.tag_field else options.mode_tag])
    for name in (*options.fields, *paths):
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise InvalidOptionsError(
                f"a field name must have 1 to {MAX_NAME_LENGTH} characters, not {len(name)}: "
                "check the commas"
            )
    if pattern := next(
        filter(is_pattern, options.pass_fields if options.tag_field else paths), None
    ):
        raise InvalidOptionsError(
            f"only --fields takes patterns: replace {pattern!r} with a field name"
        )
    features = options.feature_fields
    if options.fields and not 0 < len(features) <= MAX_FEATURES:
        raise InvalidOptionsError(
            f"--fields must name 1 to {MAX_FEATURES} features besides the id and the time, "
            f"not {len(features)}"
        )
    for name, count in Counter(features).items():
        if count > 1:
            raise InvalidOptionsError(f"--fields names {name!r} twice")
    if options.format in ("csv", *BINARY_FORMATS) and any(map(is_pattern, features)):
        raise InvalidOptionsError(
            f"--format {options.format} has no names to match a pattern: list each in --fields"
        )
    if options.format in BINARY_FORMATS and (paths or SKIPPED_POSITION in options.fields):
        raise InvalidOptionsError(
            f"{options.format} messages hold only features: use the message's key and timestamp "
            "instead of --model-by FIELD, --time-field, --tag-field, --mode-field and --pass-fields"
        )
    if options.format == "csv":
        for path in paths:
            if path not in options.fields:
                raise InvalidOptionsError(
                    f"CSV columns have no names: list them in --fields, including {path!r}"
                )
    if options.width is not None:
        _validate_width(options, options.width)


def validate_mode_options(options: InputOptions) -> None:
    if options.skip_modes and not options.mode_field:
        raise InvalidOptionsError("--skip-modes needs --mode-field")
    if options.mode_tag is None:
        return
    if options.aggregate == "mean":
        raise InvalidOptionsError("--mode-field needs --aggregate last: modes have no mean")
    if options.mode_tag in (options.time_field, options.tag_field, *options.model_fields):
        raise InvalidOptionsError(f"--mode-field {options.mode_tag!r} must name a tag of its own")
    for mode in options.skip_modes:
        if not re.fullmatch(r"-?\d+(\.\d+)?", mode.strip()):
            raise InvalidOptionsError(
                f"--skip-modes {mode!r} is not a number, as --interval needs: a boolean is 0 or 1"
            )


def _validate_width(options: InputOptions, width: int) -> None:
    is_binary = options.format in BINARY_FORMATS
    if options.format in ("csv", "influx") or (not is_binary and len(options.fields) > 1):
        raise InvalidOptionsError(
            "--width is for binary formats and sparse vectors: other rows have their own length"
        )
    max_width = MAX_VALUES_PER_ROW if options.format in BINARY_FORMATS else MAX_LOW_RANK_FEATURES
    if not 0 < width <= max_width:
        raise InvalidOptionsError(f"--width must be from 1 to {max_width}, not {width}")
    if is_binary and options.fields and len(options.fields) != width:
        raise InvalidOptionsError(
            f"--fields names {len(options.fields)} values, not --width {width}"
        )


@dataclass(frozen=True)
class RegistrySettings:
    """Schema Registry connection settings. They are neither stored nor logged."""

    schema_registry: str | None = option(
        None, "The Schema Registry, for --format registry.", metavar="URL"
    )
    schema_registry_auth: str | None = option(
        None, "The registry's user and password; best set in the environment.", metavar="USER:PASS"
    )
    schema_registry_ca: str | None = option(
        None, "The CA certificate that signed the registry's.", metavar="PEM"
    )
    schema_registry_certificate: str | None = option(
        None, "A client certificate, if the registry requires one.", metavar="PEM"
    )
    schema_registry_key: str | None = option(
        None, "The client certificate's private key.", metavar="PEM"
    )

    def __repr__(self) -> str:
        return "RegistrySettings(...)"  # the URL may also contain a password
