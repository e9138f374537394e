"""`--preprocess`: the user's function, applied to decoded rows."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.merging import take_rows
from stream_pca.errors import InvalidOptionsError
from stream_pca.model.inputs.feature_selection import NON_NUMERIC
from stream_pca.model.inputs.missing_values import mask_missing_values
from stream_pca.model.pca_result import F64
from stream_pca.records.decoded_rows import (
    DecodedRows,
    DecodeFailure,
    FeatureSchema,
    count_features,
)
from stream_pca.records.row_batch import group_indices, take_ragged_rows
from stream_pca.records.sparse_layout import is_sparse_schema

ERROR_CODE = "preprocess-failed"

type _Indices = NDArray[np.intp]
type _Output = tuple[FeatureSchema, F64]


class UserFunction:
    """Imports MODULE:FUNCTION. `name` must come from the user's own options, never from Kafka."""

    def __init__(self, name: str) -> None:
        module_name, _, attribute = name.partition(":")
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # last, so that it cannot shadow an installed package
        try:
            self._function: Callable[..., Any] = getattr(
                importlib.import_module(module_name), attribute
            )
        except Exception as error:
            raise InvalidOptionsError(
                f"--preprocess {name} cannot be imported ({type(error).__name__}: {error}): "
                "put the module in the working directory or on PYTHONPATH"
            ) from error
        if not callable(self._function):
            raise InvalidOptionsError(f"--preprocess {name} is not callable: name a function")
        self._name, self._takes_features = name, _has_parameter(self._function, "features")

    def apply(self, rows: DecodedRows, missing: tuple[float, ...]) -> DecodedRows:
        """Return `rows` transformed. A row on which the function fails becomes a failure."""
        if not len(rows):
            return rows
        failures, index_parts, outputs = list(rows.failures), [], []
        for code, group in group_indices(rows.schema_codes):
            schema, indices = rows.schemas[code], np.arange(len(rows))[group]
            values, _, _ = take_ragged_rows(rows.values, rows.schema_codes, rows.schemas, group)
            matrix = np.asarray(values, np.float64).reshape(len(indices), -1)
            for part, output in self._iter_outputs(schema, matrix, indices, missing):
                if isinstance(output, str):
                    row_ids = rows.message_indices[part].tolist(), rows.row_indices[part].tolist()
                    failures += [
                        DecodeFailure(*row_id, ERROR_CODE, output)
                        for row_id in zip(*row_ids, strict=True)
                    ]
                else:
                    index_parts.append(part)
                    outputs.append(output)
        return replace(
            _replace_values(rows, index_parts, outputs), failures=failures, n_skipped=rows.n_skipped
        )

    def _iter_outputs(
        self, schema: FeatureSchema, matrix: F64, indices: _Indices, missing: tuple[float, ...]
    ) -> Iterator[tuple[_Indices, _Output | str]]:
        """Yield each part's output or error message. A failed batch is bisected."""
        if is_sparse_schema(schema):
            yield indices, "--preprocess takes dense rows, and this row is sparse"
            return
        try:
            result: _Output | str = self._call_function(schema, matrix, missing)
        except MemoryError:
            raise  # not a property of the row
        except Exception as error:
            result = f"{self._name} failed: {type(error).__name__}: {error!s:.500}"
        if not isinstance(result, str) or len(matrix) == 1:
            yield indices, result
            return
        middle = len(matrix) // 2
        for half in slice(middle), slice(middle, None):
            yield from self._iter_outputs(schema, matrix[half], indices[half], missing)

    def _call_function(
        self, schema: FeatureSchema, matrix: F64, missing: tuple[float, ...]
    ) -> _Output:
        is_text = matrix == NON_NUMERIC
        argument = np.where(is_text, np.nan, mask_missing_values(matrix, missing))  # a copy
        names = None if isinstance(schema, int) else schema
        result = self._function(argument, **({"features": names} if self._takes_features else {}))
        if has_names := isinstance(result, Mapping):
            schema, result = tuple(map(str, result)), np.column_stack(list(result.values()))
        output = np.array(result, np.float64)
        if output.ndim != 2 or len(output) != len(matrix) or not output.shape[1]:
            raise ValueError(
                f"expected a result of shape ({len(matrix)}, n_features), got {output.shape}"
            )
        if output.shape[1] != count_features(schema):
            return output.shape[1], output
        if not has_names:
            output[is_text] = NON_NUMERIC  # so that a text field is still not a feature
        return schema, output


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def _replace_values(
    rows: DecodedRows, index_parts: list[_Indices], outputs: list[_Output]
) -> DecodedRows:
    """Return the rows in `index_parts`, in their original order, with the values of `outputs`."""
    if not outputs:
        return take_rows(rows, np.zeros(0, np.intp))
    if len(index_parts[0]) == len(rows):
        schema, matrix = outputs[0]
        codes = np.zeros(len(rows), np.int32)
        return replace(rows, schema_codes=codes, schemas=[schema], values=matrix.ravel())
    indices = np.concatenate(index_parts)
    schemas = list(dict.fromkeys(schema for schema, _ in outputs))
    code_by_schema = {schema: code for code, schema in enumerate(schemas)}
    part_codes = np.array([code_by_schema[schema] for schema, _ in outputs], np.int32)
    grouped = replace(
        take_rows(rows, indices),
        schema_codes=part_codes.repeat(list(map(len, index_parts))),
        schemas=schemas,
        values=np.concatenate([matrix.ravel() for _, matrix in outputs]),
    )
    return take_rows(grouped, indices.argsort())
