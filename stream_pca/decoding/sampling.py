"""Feature selection and column access for a finite sample of decoded rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.merging import take_rows
from stream_pca.model.inputs.feature_selection import (
    NO_FEATURES_MESSAGE,
    NON_NUMERIC,
    PIPELINE_SAMPLE_ROWS,
    describe_text_value,
    find_non_features,
)
from stream_pca.records.decoded_rows import (
    DecodedRows,
    DecodeFailure,
    FeatureSchema,
    count_values,
)
from stream_pca.records.row_batch import group_indices

_MIN_ALTERNATING_ROWS = 4


def iter_schema_groups(
    rows: DecodedRows,
) -> Iterator[tuple[FeatureSchema, NDArray[np.intp], NDArray[Any]]]:
    """Yield each schema with the indices and the matrix of its rows, in order of first use."""
    if not len(rows):
        return
    lengths = np.array(list(map(count_values, rows.schemas)), np.intp)[rows.schema_codes]
    starts, all_indices = np.cumsum(lengths) - lengths, np.arange(len(rows))
    groups = [(code, all_indices[group]) for code, group in group_indices(rows.schema_codes)]
    for code, indices in sorted(groups, key=lambda group: int(group[1][0])):
        schema = rows.schemas[code]
        yield (
            schema,
            indices,
            rows.values[starts[indices, None] + np.arange(count_values(schema))],
        )


def get_field_names(rows: DecodedRows) -> tuple[str, ...]:
    """Return the union of the rows' field names, starting with those of the commonest schema."""
    order = np.argsort(-np.bincount(rows.schema_codes), kind="stable").tolist()
    schemas = (rows.schemas[code] for code in order)
    return tuple(dict.fromkeys(name for s in schemas if not isinstance(s, int) for name in s))


def build_named_matrix(rows: DecodedRows, names: Sequence[str]) -> NDArray[np.float64]:
    """Return the columns `names` of all rows, with NaN where a row lacks a name."""
    column_by_name = {name: column for column, name in enumerate(names)}
    matrix = np.full((len(rows), len(names)), np.nan)
    for schema, indices, values in iter_schema_groups(rows):
        if not isinstance(schema, int):
            sources = [index for index, name in enumerate(schema) if name in column_by_name]
            targets = np.array([column_by_name[schema[index]] for index in sources], np.intp)
            matrix[indices[:, None], targets] = values[:, sources]
    return matrix


def has_alternating_fields(rows: DecodedRows) -> bool:
    """Whether many rows have none of the values of the row before, as ticks and metrics do."""
    if len(rows) < _MIN_ALTERNATING_ROWS or rows.models is not None:
        return False
    is_observed = ~np.isnan(build_named_matrix(rows, get_field_names(rows)))
    is_disjoint = ~(is_observed[1:] & is_observed[:-1]).any(axis=1) & is_observed[1:].any(axis=1)
    return bool(is_disjoint.mean() > 0.25)


def select_sample_features(rows: DecodedRows) -> tuple[DecodedRows, dict[str, str]]:
    """Reduce named rows to the features that each model's first rows select, as a pipeline does.

    Returns the rows, and the reason for each field that was removed.
    """
    reasons_by_model: dict[str, dict[str, str]] = {}
    models = np.array(rows.models or [""] * len(rows), object)
    for model in dict.fromkeys(models.tolist()):
        sample = take_rows(rows, np.flatnonzero(models == model)[:PIPELINE_SAMPLE_ROWS])
        names = get_field_names(sample)
        reasons_by_model[model] = find_non_features(names, build_named_matrix(sample, names))
    code_by_schema: dict[FeatureSchema, int] = {}
    indices, codes, values, failures, start = [], [], [], list(rows.failures), 0
    for index, code in enumerate(rows.schema_codes.tolist()):
        schema = rows.schemas[code]
        row = rows.values[start : (start := start + count_values(schema))]
        if not isinstance(schema, int):
            is_feature = [name not in reasons_by_model[models[index]] for name in schema]
            schema, row = tuple(compress(schema, is_feature)), row[is_feature]
            if error := _find_row_error(schema, row):
                row_id = int(rows.message_indices[index]), int(rows.row_indices[index])
                failures.append(DecodeFailure(*row_id, *error))
                continue
        indices.append(index)
        codes.append(code_by_schema.setdefault(schema, len(code_by_schema)))
        values.append(row)
    all_values: NDArray[Any] = np.concatenate([rows.values[:0], *values])
    selected = replace(
        take_rows(rows, np.array(indices, np.intp)),
        schema_codes=np.array(codes, np.int32),
        schemas=list(code_by_schema),
        values=all_values,
        failures=sorted(failures),
        n_skipped=rows.n_skipped,
    )
    return selected, {k: v for reasons in reasons_by_model.values() for k, v in reasons.items()}


def _find_row_error(names: tuple[str, ...], row: NDArray[Any]) -> tuple[str, str] | None:
    if not names:
        return "no-features", NO_FEATURES_MESSAGE
    if NON_NUMERIC in row:
        return "non-numeric", describe_text_value(names[row.tolist().index(NON_NUMERIC)])
    return None
