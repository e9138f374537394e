"""Inference of a model's feature schema by majority vote over its first rows."""

from stream_pca.engine.models.feature_schema import find_mismatch
from stream_pca.engine.storage.snapshot import SchemaCounts
from stream_pca.records.decoded_rows import FeatureSchema

_MAX_CANDIDATE_SCHEMAS = 32
_MAX_EXTRA_FIELDS = 4096


def create_schema_counts(accepted_count: int = 0) -> SchemaCounts:
    return SchemaCounts(accepted_count, {}, {}, [])


def observe_row(
    counts: SchemaCounts, model_schema: FeatureSchema, row_schema: FeatureSchema
) -> FeatureSchema:
    """Add one row to `counts`, and return the schema that applies from this row on."""
    if find_mismatch(model_schema, row_schema):
        return _observe_rejected_row(counts, model_schema, row_schema)
    counts.accepted_count += 1
    if isinstance(model_schema, int) or isinstance(row_schema, int):
        return model_schema
    total, absent, extra = counts.accepted_count, counts.absent_counts, counts.extra_counts
    features = set(model_schema)
    for name in features.difference(row_schema):
        absent[name] = absent.get(name, 0) + 1
    extra_names = [name for name in row_schema if name not in features]
    for name in extra_names:
        if name in extra or len(extra) < _MAX_EXTRA_FIELDS:
            extra[name] = extra.get(name, 0) + 1
    added = [name for name in extra_names if 2 * extra.get(name, 0) > total]
    # Removal has a higher threshold than addition, so that random missing values remove nothing.
    removed = {name for name, count in absent.items() if count > 3 * (total - count) + 8}
    for name in added:
        absent[name] = total - extra.pop(name)
    for name in removed:
        extra[name] = total - absent.pop(name)
    if not added and not removed:
        return model_schema
    names = [name for name in (*model_schema, *added) if name not in removed]
    return tuple(sorted(names, key=row_schema.index) if set(names) <= set(row_schema) else names)


def _observe_rejected_row(
    counts: SchemaCounts, model_schema: FeatureSchema, row_schema: FeatureSchema
) -> FeatureSchema:
    candidates = dict(counts.candidate_schemas)
    candidate = next((s for s in candidates if not find_mismatch(s, row_schema)), row_schema)
    row_count = candidates.pop(candidate, 0) + 1
    if row_count > counts.accepted_count:
        candidates[model_schema], model_schema = counts.accepted_count, candidate
        counts.accepted_count, counts.absent_counts, counts.extra_counts = row_count, {}, {}
    else:
        candidates[candidate] = row_count
    ranked = sorted(candidates.items(), key=lambda item: -item[1])
    counts.candidate_schemas = ranked[:_MAX_CANDIDATE_SCHEMAS]
    return model_schema
