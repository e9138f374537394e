"""Access to nested fields by dotted path."""

from typing import Any

from stream_pca.decoding.errors import (
    MAX_FIELDS_PER_ROW,
    MAX_NESTING,
    InvalidRecordError,
    build_limit_error,
    build_nesting_error,
    format_value,
)
from stream_pca.decoding.options import MAX_NAME_LENGTH
from stream_pca.model.inputs.field_names import is_tag_name, is_value_name

Fields = dict[str, Any]

ABSENT: Any = object()
CONTAINERS = frozenset({list, dict})


def find_value(node: Any, path: str) -> Any:
    """Return the value at `path`, or ABSENT.

    A key may contain dots. An array's item is addressed by its index or, in a tag list, its tag.
    """
    if type(node) is list:
        head, dot, rest = path.partition(".")
        if head.isdecimal() and int(head) < len(node):
            return find_value(node[int(head)], rest) if dot else node[int(head)]
        node = _index_by_tag(node)
    if type(node) is not dict:
        return ABSENT
    if path in node:
        return node[path]
    dot_index = -1
    while (dot_index := path.find(".", dot_index + 1)) >= 0:
        if path[:dot_index] in node:
            value = find_value(node[path[:dot_index]], path[dot_index + 1 :])
            if value is not ABSENT:
                return value
    return ABSENT


def find_tag_list_keys(items: list[Any]) -> tuple[str, str] | None:
    """Return the tag key and the value key of a list like `[{"id": "temp", "v": 1.5}, ...]`."""
    if not items or type(items[0]) is not dict:
        return None
    keys = [key for key in items[0] if type(key) is str]
    tag_key = next((key for key in keys if type(items[0][key]) is str and is_tag_name(key)), None)
    value_key = next(filter(is_value_name, keys), None)
    return (tag_key, value_key) if tag_key and value_key else None


def _index_by_tag(items: list[Any]) -> Fields | None:
    """Return the items of a tag list by tag, or None for any other list."""
    if (keys := find_tag_list_keys(items)) is None:
        return None
    items_by_tag = {}
    for item in items:
        tag = item.get(keys[0]) if type(item) is dict else None
        if type(tag) is not str or tag in items_by_tag:
            raise InvalidRecordError(
                "ambiguous",
                f"{format_value(keys[0])} is {format_value(tag)} in an item of a tag list: "
                "each item needs a distinct name, or use --interval",
            )
        items_by_tag[tag] = item
    return items_by_tag


def flatten_fields(fields: Fields, *, open_arrays: bool, by_tag: bool = False) -> Fields:
    """Return every leaf by path, in message order.

    Arrays are leaves unless `open_arrays` is set. With `by_tag`, the path of a tag list's item
    contains its tag instead of its index.
    """
    if CONTAINERS.isdisjoint(map(type, fields.values())):
        _check_field_count(fields)
        return fields
    leaves: Fields = {}
    _add_leaves(leaves, "", fields, open_arrays, by_tag)
    return leaves


def _add_leaves(leaves: Fields, prefix: str, node: Any, open_arrays: bool, by_tag: bool) -> None:
    if by_tag and type(node) is list:
        node = _index_by_tag(node) or node
    for key, value in node.items() if type(node) is dict else enumerate(node):
        path = f"{prefix}{key}"
        if type(value) is dict or (open_arrays and type(value) is list):
            check_field_name(path)
            _add_leaves(leaves, path + ".", value, open_arrays, by_tag)
        elif path in leaves:
            raise InvalidRecordError("ambiguous", f"two fields have the path {format_value(path)}")
        else:
            leaves[path] = value
            _check_field_count(leaves)


def _check_field_count(leaves: Fields) -> None:
    if len(leaves) > MAX_FIELDS_PER_ROW:
        raise build_limit_error("too-wide", "the number of fields in a row", MAX_FIELDS_PER_ROW)


def check_field_name(name: object) -> None:
    if not isinstance(name, str):
        raise InvalidRecordError("unreadable", f"a field name is {format_value(name)}, not text")
    if len(name) > MAX_NAME_LENGTH:
        subject = f"the length of field name {format_value(name)}"
        raise build_limit_error("too-large", subject, MAX_NAME_LENGTH)
    try:
        name.encode()
    except UnicodeError:
        cause = f"field name {format_value(name)} is not Unicode"
        raise InvalidRecordError("unreadable", cause) from None


def check_nesting(node: Any, remaining_depth: int = MAX_NESTING) -> None:
    if type(node) not in CONTAINERS:
        return
    if remaining_depth == 0:
        raise build_nesting_error()
    children = node.values() if type(node) is dict else node
    if not CONTAINERS.isdisjoint(map(type, children)):
        for child in children:
            check_nesting(child, remaining_depth - 1)
