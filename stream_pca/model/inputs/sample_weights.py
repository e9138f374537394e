"""Validation of `sample_weight`."""

import numpy as np
from numpy.typing import ArrayLike

from stream_pca.errors import InvalidInputError
from stream_pca.model.inputs.arrays import to_float_array
from stream_pca.model.options import ModelOptions, get_order_dependent_options
from stream_pca.model.pca_result import F64

# Integer weights are added to an int64 row count.
MAX_WEIGHT = 10**9
MAX_REPETITIONS = 10**4
_MIN_WEIGHT = 1e-100  # the square of a smaller weight is close to underflow, so it counts as 0


def get_repeating_options(options: ModelOptions) -> list[str]:
    """Return the options in use under which a weighted row is learned by repeating it.

    With these, each repetition of a row would be aged, filtered or shrunk differently.
    """
    names = get_order_dependent_options(options)
    return [name for name in names if name in ("half_life", "window", "robust", "learn")]


def convert_sample_weight(
    sample_weight: ArrayLike | None, row_count: int, options: ModelOptions
) -> F64 | None:
    """Return one validated weight per row, or None for unweighted rows."""
    if sample_weight is None:
        return None
    try:
        weights = to_float_array(sample_weight)
    except InvalidInputError as error:
        raise InvalidInputError(f"sample_weight must hold numbers ({error})") from error
    if not weights.ndim:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise InvalidInputError(
            f"sample_weight must have shape ({row_count},), got {weights.shape}"
        )
    is_valid, expected = (weights >= 0) & (weights <= MAX_WEIGHT), f"from 0 to {MAX_WEIGHT:.0e}"
    if names := get_repeating_options(options):
        is_valid &= (weights <= MAX_REPETITIONS) & (weights == np.rint(weights))
        expected = f"an integer from 0 to {MAX_REPETITIONS} with {' and '.join(names)}"
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise InvalidInputError(f"sample_weight[{index}] must be {expected}, got {weights[index]}")
    return np.where(weights < _MIN_WEIGHT, 0.0, weights)
