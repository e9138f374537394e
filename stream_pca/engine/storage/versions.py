"""The version check that all stored formats share."""

from stream_pca.errors import InvalidInputError


def check_format_version(description: str, version: int, latest_version: int) -> None:
    """Raise InvalidInputError unless 1 <= `version` <= `latest_version`."""
    if version > latest_version:
        raise InvalidInputError(
            f"{description} has format version {version}, and this release reads versions 1 to "
            f"{latest_version}: upgrade stream-pca to read it"
        )
    if version < 1:
        raise InvalidInputError(
            f"{description} has invalid format version {version}: stream-pca did not write it"
        )
