"""Formats decoded messages for `send --dry-run`."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stream_pca.decoding.merging import take_rows
from stream_pca.records.decoded_rows import (
    NO_TIME,
    DecodedRows,
    FeatureSchema,
    count_features,
    count_values,
)
from stream_pca.records.sparse_layout import is_sparse_schema

_MAX_VALUES = 8
_MAX_NAMES = 60
_MAX_SCHEMAS = 20
_MAX_ROWS_PER_MESSAGE = 5
_MAX_PASSED_LENGTH = 200


def format_preview(
    rows: DecodedRows, n_messages: int, excluded: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Yield lines for each schema, each message and the totals. Users' text is escaped.

    Only the first `n_messages` are shown. `excluded` has the reason for each non-feature field.
    """
    failures = [failure for failure in rows.failures if failure.message_index < n_messages]
    rows = take_rows(rows, np.flatnonzero(rows.message_indices < n_messages))
    yield from _format_features(rows, excluded or {})
    entries: list[list[tuple[int, str]]] = [[] for _ in range(n_messages)]
    start = 0
    for index, message_index in enumerate(rows.message_indices.tolist()):
        schema = rows.schemas[rows.schema_codes[index]]
        is_shown = len(entries[message_index]) < _MAX_ROWS_PER_MESSAGE
        line = _format_row(rows, index, start, schema) if is_shown else ""
        entries[message_index].append((rows.row_indices[index], line))
        start += count_values(schema)
    for message_index, row_index, kind, cause in failures:
        entries[message_index].append((row_index, f"dead letter ({kind}): {cause}"))
    for message_index, lines in enumerate(entries):
        prefix = f"message {message_index}"
        if not lines:
            yield f"{prefix}: skipped, as a tombstone or a delete"
        for row_index, line in sorted(lines):
            if line:
                yield f"{prefix}{f', row {row_index}' if row_index >= 0 else ''}: {line}"
        if n_hidden := sum(not line for _, line in lines):
            yield f"{prefix}: and {_format_count(n_hidden, 'more row')}"
    yield (
        f"{_format_count(n_messages, 'message')}: {_format_count(len(rows), 'row')}, "
        f"{_format_count(len(failures), 'dead letter')}, {entries.count([])} skipped"
    )


def format_assembled_preview(
    rows: DecodedRows, n_messages: int, n_shown: int, excluded: Mapping[str, str]
) -> Iterator[str]:
    """Like `format_preview`, for the rows that --interval builds from `n_messages`."""
    yield from _format_features(rows, excluded)
    start = 0
    for index, code in enumerate(rows.schema_codes[:n_shown].tolist()):
        yield f"row {index}: {_format_row(rows, index, start, rows.schemas[code])}"
        start += count_features(rows.schemas[code])
    for message_index, _, kind, cause in rows.failures[:n_shown]:
        yield f"message {message_index}: dead letter ({kind}): {cause}"
    yield (
        f"{_format_count(n_messages, 'message')}: {_format_count(len(rows), 'row')}, "
        f"{_format_count(len(rows.failures), 'dead letter')}, {rows.n_skipped} skipped"
    )


def _format_features(rows: DecodedRows, excluded: Mapping[str, str]) -> Iterator[str]:
    row_counts = np.bincount(rows.schema_codes, minlength=len(rows.schemas))
    for code in sorted(np.argsort(-row_counts, kind="stable")[:_MAX_SCHEMAS].tolist()):
        yield f"{_format_schema(rows.schemas[code])} (in {_format_count(row_counts[code], 'row')})"
    for reason in dict.fromkeys(excluded.values()):
        names = [name for name, its_reason in excluded.items() if its_reason == reason]
        yield f"not used ({reason}): {_format_names(names)}"


def _format_schema(schema: FeatureSchema) -> str:
    if isinstance(schema, int):
        suffix = f", sparse with {count_values(schema) // 2} stored" if schema < 0 else ""
        return _format_count(count_features(schema), "unnamed feature") + suffix
    return f"{_format_count(len(schema), 'feature')}: {_format_names(schema)}"


def _format_names(names: Sequence[str]) -> str:
    return _join_truncated(list(map(_escape_text, names[:_MAX_NAMES])), len(names))


def _format_row(rows: DecodedRows, index: int, start: int, schema: FeatureSchema) -> str:
    n_features = count_values(schema)
    names: Sequence[str] = () if isinstance(schema, int) else schema
    if is_sparse_schema(schema):
        n_features //= 2
        names = [f"x{int(i)}" for i in rows.values[start : start + min(n_features, _MAX_VALUES)]]
        start += n_features
    values = rows.values[start : start + min(n_features, _MAX_VALUES)]
    items = ["missing" if value != value else str(value) for value in values]
    if names:
        items = [f"{_escape_text(name)}={item}" for name, item in zip(names, items, strict=False)]
    parts = [_join_truncated(items, n_features)]
    if rows.models is not None:
        parts.append(f"model {_escape_text(rows.models[index])}")
    if rows.times_ms is not None and rows.times_ms[index] != NO_TIME:
        parts.append(f"at {np.datetime64(int(rows.times_ms[index]), 'ms')}Z")
    if rows.passed is not None:
        passed = rows.passed[index].decode()
        ellipsis = "..." if len(passed) > _MAX_PASSED_LENGTH else ""
        parts.append(f"passing {_escape_text(passed[:_MAX_PASSED_LENGTH])}{ellipsis}")
    return "; ".join(parts)


def _join_truncated(items: Sequence[str], total: int) -> str:
    return ", ".join(items) + (f" and {total - len(items)} more" if total > len(items) else "")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _escape_text(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
