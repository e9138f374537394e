"""The error codes and messages of rejected rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.model.constants import (
    ACCEPTED,
    HAS_MISSING_VALUES,
    MAX_MAGNITUDE,
    MOSTLY_MISSING,
    NOT_POSITIVE,
    TOO_LARGE,
)


class Rejection(NamedTuple):
    error_code: str  # the dead letter's kind
    message: str


REJECTIONS = {
    MOSTLY_MISSING: Rejection("mostly-missing", "most of its values are missing"),
    TOO_LARGE: Rejection(
        "too-large",
        f"a value is infinite, or so large that it would overflow (at most {MAX_MAGNITUDE:g})",
    ),
    NOT_POSITIVE: Rejection("not-positive", "log returns need values above zero"),
    HAS_MISSING_VALUES: Rejection(
        "has-gaps", "a value is missing or NaN, and a kernel model cannot impute it"
    ),
}


def require_accepted(statuses: NDArray[np.int8], allowed_status: int = ACCEPTED) -> None:
    """Raise InvalidInputError for the first rejected row whose status is not `allowed_status`."""
    if statuses.any():
        for index in np.flatnonzero((statuses != ACCEPTED) & (statuses != allowed_status)):
            message = REJECTIONS[int(statuses[index])].message
            raise InvalidInputError(f"row {index} is rejected, so no row was processed: {message}")
