"""The exported exception types."""

from collections.abc import Iterator
from contextlib import contextmanager


class StreamPCAError(ValueError):
    """Base class. The message is one line with the cause and the remedy; commands exit with 1."""


class InvalidInputError(StreamPCAError):
    """A row, message, file or stored model is malformed or exceeds a limit."""


class InvalidOptionsError(StreamPCAError):
    """An option is invalid, or conflicts with another option or with stored settings."""


class UnavailableError(StreamPCAError):
    """A broker, topic, service or optional dependency is missing, unreachable or denies access."""


class DataLossError(StreamPCAError):
    """Input or pipeline state was deleted, so exactly-once processing cannot resume."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"{purpose} needs {error.name}: in a clone of stream-pca, run pip install '.[{extra}]'"
        ) from error
