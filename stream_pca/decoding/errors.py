"""Input limits, and the error for a message or a row that is rejected."""

from collections.abc import Collection
from itertools import islice

from stream_pca.model.options import MAX_FEATURES
from stream_pca.records.decoded_rows import MAX_ROWS_PER_MESSAGE

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_VALUES_PER_MESSAGE = 2**23
MAX_INVALID_ROWS_PER_MESSAGE = 1000  # each row's dead letter contains the entire message
MAX_NESTING = 32
MAX_FIELDS_PER_ROW = 4 * MAX_FEATURES  # including fields that are not features
MAX_MODEL_ID_LENGTH = 256
MAX_PASSED_BYTES = 512 * 2**10  # a score must fit the broker's default message size

_MAX_DISPLAY_LENGTH = 40
_MAX_DISPLAY_NAMES = 6


class InvalidRecordError(Exception):
    """A message or a row is rejected. `kind` is the dead letter's error code."""

    def __init__(self, kind: str, cause: str) -> None:
        super().__init__(kind, cause)
        self.kind, self.cause = kind, cause


def format_value(value: object) -> str:
    """Truncate and escape a user's value for an error message or a log line."""
    if isinstance(value, str | bytes):
        ellipsis = "..." if len(value) > _MAX_DISPLAY_LENGTH else ""
        return repr(value[:_MAX_DISPLAY_LENGTH]) + ellipsis
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float):
        return repr(value) if abs(value) < 1e40 else "a number out of range"
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    return f"a {type(value).__name__}"


def format_field_names(names: Collection[str]) -> str:
    text = ", ".join(map(format_value, islice(names, _MAX_DISPLAY_NAMES)))
    return text + (", ..." if len(names) > _MAX_DISPLAY_NAMES else "") or "no fields"


def format_parser_error(error: BaseException) -> str:
    """Truncate and escape a parser's message, which may quote any amount of input."""
    return repr(str(error)[:120] or type(error).__name__)[1:-1]


def build_limit_error(kind: str, subject: str, limit: int) -> InvalidRecordError:
    return InvalidRecordError(kind, f"{subject} exceeds the limit of {limit:,}")


def build_nesting_error() -> InvalidRecordError:
    return build_limit_error("too-deep", "the message's nesting depth", MAX_NESTING)


def build_length_error(n_values: int, n_names: int) -> InvalidRecordError:
    return InvalidRecordError(
        "wrong-length", f"the row has {n_values:,} unnamed values, but --fields names {n_names:,}"
    )


def check_message_size(n_bytes: int) -> None:
    if n_bytes == 0:
        raise InvalidRecordError("unreadable", "the message is empty")
    if n_bytes > MAX_MESSAGE_BYTES:
        raise build_limit_error("too-large", f"a size of {n_bytes:,} bytes", MAX_MESSAGE_BYTES)


def check_feature_count(n_features: int, limit: int = MAX_FEATURES) -> None:
    if n_features == 0:
        raise InvalidRecordError("no-features", "the row is empty")
    if n_features > limit:
        raise build_limit_error("too-wide", f"a row of {n_features:,} values", limit)


def check_row_count(n_rows: int) -> None:
    if n_rows == 0:
        raise InvalidRecordError("no-features", "the message contains no rows")
    if n_rows > MAX_ROWS_PER_MESSAGE:
        subject = f"a message of {n_rows:,} rows"
        raise build_limit_error("too-many-rows", subject, MAX_ROWS_PER_MESSAGE)
