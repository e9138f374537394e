"""Pipeline options. This module must not import NumPy, because `--help` loads it."""

from dataclasses import dataclass

from stream_pca.option_spec import option, parse_duration_seconds

# These do not change the meaning of a stored model, so a restart may change them.
ADJUSTABLE_OPTIONS = ("publish_every", "max_models", "max_model_mb", "expire_after")


def _parse_positive_int(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ValueError(f"expected an integer above 0, got {text!r}")
    return int(text)


def _parse_non_negative_int(text: str) -> int:
    return 0 if text == "0" else _parse_positive_int(text)


def _parse_expiry(text: str) -> str:
    if text != "never" and parse_duration_seconds(text) < 0.001:
        raise ValueError(f"expected a duration of at least 1ms, or 'never', got {text!r}")
    return text


def _parse_period(text: str) -> str:
    if parse_duration_seconds(text) < 0.001:
        raise ValueError(f"expected a duration of at least 1ms, got {text!r}")
    return text


def _parse_function_name(text: str) -> str:
    module, _, function = text.partition(":")
    if not all(name.isidentifier() for name in (*module.split("."), function)):
        raise ValueError(f"expected MODULE:FUNCTION, such as cleaning:clip_rows, got {text!r}")
    return text


def _parse_silence(text: str) -> str:
    return text if text == "auto" else _parse_expiry(text)


@dataclass(frozen=True)
class PipelineOptions:
    alerts: bool = option(
        False,
        "Publish alarms. Makes --detector dynamic, --standardize and --learn normal the defaults.",
    )
    silent_after: str = option(
        "auto",
        "With --alerts, raise an alarm for a model without rows for this long, or 'never'. "
        "'auto' follows its usual interval.",
        parse=_parse_silence,
        metavar="TIME",
    )
    output: str = option("json", "How scores are written.", choices=("json", "float32", "int8"))
    unit_length: bool = option(False, "Scale each row's scores to length 1.")
    residuals: bool = option(False, "Add each feature's residual to each score.")
    history_every: str | None = option(
        None,
        "Record each model at the end of each such period of event time, such as 1d.",
        parse=_parse_period,
        metavar="DURATION",
    )
    preprocess: str | None = option(
        None,
        "Apply this pure function to each batch of rows. Give it at every start.",
        parse=_parse_function_name,
        metavar="MODULE:FUNCTION",
    )
    merge_partitions: bool = option(
        True, "Where an option depends on row order, merge the input's partitions by event time."
    )
    shards: int = option(
        1, "Learn one model in N parts, on up to N workers.", parse=_parse_positive_int, metavar="N"
    )
    journal_partitions: int = option(
        8, "The most workers that can learn at once.", parse=_parse_positive_int, metavar="N"
    )
    publish_every: int = option(
        0,
        "Publish a model after each N rows that it learns; 0 is about once a second.",
        parse=_parse_non_negative_int,
        metavar="N",
    )
    max_models: int = option(
        10_000, "The most models in each journal partition.", parse=_parse_positive_int, metavar="N"
    )
    max_model_mb: int = option(
        256,
        "The most memory for each journal partition's models.",
        parse=_parse_positive_int,
        metavar="MB",
    )
    expire_after: str = option(
        "never",
        "Drop a model that has had no rows for this long, such as 7d.",
        parse=_parse_expiry,
        metavar="TIME",
    )

    @property
    def detects_silence(self) -> bool:
        return self.alerts and self.silent_after != "never"

    @property
    def silence_ms(self) -> int | None:
        """The fixed timeout of `silent` alarms, if there is one."""
        if self.silent_after in ("auto", "never"):
            return None
        return round(parse_duration_seconds(self.silent_after) * 1000)

    @property
    def history_period_ms(self) -> int | None:
        if self.history_every is None:
            return None
        return round(parse_duration_seconds(self.history_every) * 1000)

    @property
    def expiry_ms(self) -> int | None:
        if self.expire_after == "never":
            return None
        return round(parse_duration_seconds(self.expire_after) * 1000)
