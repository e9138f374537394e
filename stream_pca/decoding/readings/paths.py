"""Finds the readings of a message, and their fields, by paths with wildcards."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stream_pca.decoding.envelopes import UnwrappedRow
from stream_pca.decoding.paths import ABSENT, find_value


class ReadingScope(NamedTuple):
    row: UnwrappedRow
    items: tuple[Any, ...] = ()  # the item that each wildcard stands for, from the outermost
    key: str | None = None  # the key of the innermost item, if it is a member of an object

    def find_metadata(self, segments: Sequence[str]) -> Any:
        """Return the value at a split path, or None.

        A field that an item lacks is taken from the enclosing items, as Sparkplug's timestamp is.
        A path without wildcards is resolved in the message, and then in the items.
        """
        path, depth = segments[-1], len(segments) - 1
        values = [find_value(item, path) for item in reversed(self.items[: depth or None])]
        values.insert(len(values) if depth else 0, self.row.find_value(path))
        return next((value for value in values if value is not ABSENT), None)

    def find_own_field(self, segments: Sequence[str]) -> Any:
        """Return the value at a split path in the reading itself, or ABSENT."""
        path = segments[-1]
        if not self.items:
            return self.row.find_value(path)
        item = self.items[len(segments) - 2]  # the innermost one if the path has no wildcard
        # OPC UA writes a value without its status and time as a plain member.
        return find_value(item, path) if path and type(item) in (dict, list) else item


def iter_scopes(scope: ReadingScope, list_paths: Sequence[str]) -> Iterator[ReadingScope]:
    """Yield a scope for each innermost item of the nested lists or objects at `list_paths`."""
    if not list_paths:
        yield scope
        return
    node = scope.items[-1] if scope.items else scope.row.body
    if list_paths[0]:
        node = (
            find_value(node, list_paths[0]) if scope.items else scope.row.find_value(list_paths[0])
        )
    if type(node) in (dict, list):
        for key, item in node.items() if type(node) is dict else ((None, item) for item in node):
            yield from iter_scopes(
                ReadingScope(scope.row, (*scope.items, item), key), list_paths[1:]
            )
