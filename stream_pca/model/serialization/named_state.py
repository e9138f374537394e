"""One component's stored state, as named scalars and arrays, with validating accessors."""

from collections.abc import Collection, Container, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError

Arrays = dict[str, NDArray[Any]]


def create_state_error(subject: str, expected: str, actual: object) -> InvalidInputError:
    return InvalidInputError(
        f"invalid model state: {subject} must be {expected}, got {actual!r:.80}"
    )


def reject_unknown_names(category: str, names: Collection[str]) -> None:
    if names:
        raise InvalidInputError(
            f"the model state has the unknown {category} {min(names)!r:.80}: upgrade stream-pca"
        )


def pop_section(sections: dict[str, NamedState], name: str) -> NamedState:
    if name not in sections:
        raise InvalidInputError(f"invalid model state: section {name} is missing")
    return sections.pop(name)


class NamedState(NamedTuple):
    scalars: Mapping[str, int | float]
    arrays: Arrays

    def get_scalars(
        self, types: Mapping[str, type], required: Container[str]
    ) -> Mapping[str, int | float]:
        """Return the scalars. Each must be listed in `types`, and present if it is `required`."""
        reject_unknown_names("field", self.scalars.keys() - types.keys())
        for name, expected_type in types.items():
            value = self.scalars.get(name)
            if type(value) is not expected_type and (value is not None or name in required):
                raise create_state_error(
                    f"field {name}", f"of type {expected_type.__name__}", value
                )
        return self.scalars

    def get_array(
        self, name: str, shape: tuple[int | None, ...], dtype: type = np.float64
    ) -> NDArray[Any]:
        """Return an array, without copying it. None in `shape` matches any length."""
        array = self.arrays.get(name)
        if array is None:
            raise InvalidInputError(f"invalid model state: array {name} is missing")
        if array.dtype != dtype:
            raise create_state_error(f"array {name}", f"of type {dtype.__name__}", str(array.dtype))
        if array.shape != shape and (
            array.ndim != len(shape)
            or any(
                size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
            )
        ):
            raise create_state_error(f"array {name}", f"of shape {shape}", array.shape)
        return array

    def reject_unknown_arrays(self, names: Set[str]) -> None:
        reject_unknown_names("array", self.arrays.keys() - names)
