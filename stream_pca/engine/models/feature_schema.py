"""Comparison of feature schemas, and alignment of rows to a model's schema."""

import numpy as np
from numpy.typing import NDArray

from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection
from stream_pca.model.row_status import Rejection
from stream_pca.records.decoded_rows import FeatureSchema, count_features

_MAX_LISTED_NAMES = 8
SINGLE_READING_HINT = "if each message has only some of the features, build rows with --interval"


def get_model_schema(model: PCAModel | Projection) -> FeatureSchema:
    if model.features:
        return tuple(model.features)
    return model.width if isinstance(model, Projection) else model.n_features


def format_schema(schema: FeatureSchema) -> str:
    if isinstance(schema, int):
        return f"{schema} unnamed value{'s' * (schema != 1)}"
    omitted_count = len(schema) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(repr(name[:60]) for name in schema[:_MAX_LISTED_NAMES]) + suffix


def find_mismatch(
    model_schema: FeatureSchema, row_schema: FeatureSchema, allow_partial: bool = False
) -> Rejection | None:
    """Return why a model with `model_schema` rejects a row with `row_schema`, if it does.

    With `allow_partial`, one shared name suffices.
    """
    if model_schema == row_schema:
        return None
    if isinstance(model_schema, int) or isinstance(row_schema, int):
        expected, actual = count_features(model_schema), count_features(row_schema)
        if expected == actual:
            return None
        return Rejection("wrong-length", f"wrong length: {actual} values, expected {expected}")
    row_names = set(row_schema)
    absent_names = tuple(name for name in model_schema if name not in row_names)
    if len(absent_names) <= (len(model_schema) - 1 if allow_partial else len(model_schema) / 2):
        return None
    message = f"most of the model's fields are missing: {format_schema(absent_names)}"
    if len(absent_names) == len(model_schema):
        message += f"; {SINGLE_READING_HINT}"
    return Rejection("mostly-missing", message)


def unify_schemas(first: FeatureSchema, second: FeatureSchema) -> FeatureSchema | None:
    """Return the schema that describes both, column by column, or None if they conflict."""
    if first == second or second == count_features(first):
        return first
    return second if first == count_features(second) else None


def align_rows(
    model_schema: FeatureSchema, row_schema: FeatureSchema, rows: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Reorder columns by name if both schemas have names. An absent feature becomes NaN."""
    if isinstance(model_schema, int) or isinstance(row_schema, int) or model_schema == row_schema:
        return rows
    column_by_name = {name: index for index, name in enumerate(row_schema)}
    columns = np.array([column_by_name.get(name, -1) for name in model_schema])
    aligned_rows = rows.take(columns, axis=1)
    aligned_rows[:, columns < 0] = np.nan
    return aligned_rows
