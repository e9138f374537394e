"""Vector encodings, and the rule for which field of a record or a table is its vector."""

import base64
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from stream_pca.decoding.errors import (
    InvalidRecordError,
    build_limit_error,
    check_feature_count,
    format_field_names,
    format_value,
)
from stream_pca.decoding.options import MAX_VALUES_PER_ROW, InputOptions
from stream_pca.decoding.parsers.documents import parse_json
from stream_pca.decoding.parsers.floats import ITEM_BYTES, unpack_floats
from stream_pca.model.inputs.field_names import split_words
from stream_pca.model.options import MAX_FEATURES, MAX_LOW_RANK_FEATURES
from stream_pca.records.sparse_layout import pack_sparse_schema

MIN_VECTOR_LENGTH = 32  # an array this long is the row under any name
_MAX_TUPLE_LENGTH = 4  # an array this short is a group of features, such as x, y, z
_EMBEDDING_WORDS = frozenset({"embedding", "embeddings", "emb"})
_VECTOR_WORDS = frozenset({"values", "vector", "vectors", "vec", "features"})
_ARRAY_TEXT = re.compile(r"\s*+\[(?=[^\d]*+\d)(?:[-+.\deE,\s]++|NaN|nan|null)++\]\s*+", re.ASCII)
_ITEM_SEPARATOR = re.compile(r"\s*+,\s*+|\s++")
_BASE64_TEXT = re.compile(r"[A-Za-z0-9+/]{16,}+={0,2}|[A-Za-z0-9+/]{6,}+={1,2}")


class SparseVector(list[Any]):
    """A vector of over MAX_FEATURES features, as the items that `sparse_layout` describes."""

    def __init__(self, n_features: int, indices: list[int], values: list[Any]) -> None:
        super().__init__(indices + values)
        self.n_features, self.schema = n_features, pack_sparse_schema(n_features, len(indices))

    def __bool__(self) -> bool:
        return True  # a vector with no entries is a row of zeros


def count_vector_features(vector: Sequence[Any]) -> int:
    return vector.n_features if isinstance(vector, SparseVector) else len(vector)


@lru_cache(maxsize=16_384)
def is_embedding_name(path: str) -> bool:
    """Whether `path` ends like `embedding`, `title_embedding` or `embedding.values`."""
    words = split_words(path)
    if words and words[-1] in _VECTOR_WORDS | ITEM_BYTES.keys() | {"float"}:
        words.pop()
    return bool(words) and words[-1] in _EMBEDDING_WORDS


@lru_cache(maxsize=16_384)
def is_vector_name(path: str) -> bool:
    return is_embedding_name(path) or not _VECTOR_WORDS.isdisjoint(split_words(path)[-1:])


def is_array_text(value: object) -> bool:
    """Whether `value` is an array of numbers as text, as JSON or NumPy writes it."""
    return type(value) is str and _ARRAY_TEXT.fullmatch(value) is not None


def is_encoded_vector(value: object) -> bool:
    """Whether `value` is bytes, base64 or an array as text."""
    if type(value) is str:
        return is_array_text(value) or _BASE64_TEXT.fullmatch(value) is not None
    return type(value) is bytes


def read_vector(value: Any, options: InputOptions) -> list[Any] | None:
    """Return the items of `value` if it is a vector in any supported encoding."""
    if type(value) is list:
        return value
    if is_encoded_vector(value):
        return _decode_vector(value, options.vector_type)
    return _read_sparse_vector(value, options.width) if is_sparse_vector(value) else None


def _decode_vector(value: str | bytes, vector_type: str) -> list[Any]:
    """Decode a value for which `is_encoded_vector` is true. Bytes hold `vector_type` floats."""
    if isinstance(value, str) and is_array_text(value):
        try:
            return list(parse_json(value.encode()))
        except InvalidRecordError:  # NumPy separates with spaces, and writes "1." and "nan"
            return _ITEM_SEPARATOR.split(value.strip()[1:-1].strip())
    try:
        data = base64.b64decode(value, validate=True) if isinstance(value, str) else value
        n_values, remainder = divmod(len(data), ITEM_BYTES[vector_type])
        if remainder:
            raise ValueError(f"{len(data):,} bytes is not a multiple of its size")
    except ValueError as error:
        cause = f"{format_value(value)} is not a vector of --vector-type {vector_type}: {error}"
        raise InvalidRecordError("non-numeric", cause) from None
    check_feature_count(n_values, MAX_VALUES_PER_ROW)
    return list(unpack_floats(data, vector_type).tolist())


def is_sparse_vector(value: object) -> bool:
    return (
        type(value) is dict
        and type(value.get("indices")) is list
        and type(value.get("values")) is list
    )


def _read_sparse_vector(sparse: Mapping[str, Any], default_size: int | None) -> list[Any]:
    """Read `{"indices": [...], "values": [...], "size": n}`. Only a narrow vector is expanded."""
    indices, values, size = sparse["indices"], sparse["values"], sparse.get("size")
    size = default_size if size is None else size
    if type(size) is not int or size < 0:
        cause = f"the sparse vector's size is {format_value(size)}: add a 'size' or give --width"
        raise InvalidRecordError("ambiguous", cause)
    check_feature_count(size, MAX_LOW_RANK_FEATURES)
    if len(indices) != len(values):
        cause = f"the sparse vector has {len(indices):,} indices and {len(values):,} values"
        raise InvalidRecordError("wrong-length", cause)
    if 2 * len(indices) > MAX_VALUES_PER_ROW:
        subject = f"a sparse vector of {len(indices):,} entries"
        raise build_limit_error("too-wide", subject, MAX_VALUES_PER_ROW // 2)
    for index in indices:
        if type(index) is not int or not 0 <= index < size:
            cause = f"sparse index {format_value(index)} is not an integer from 0 to {size - 1}"
            raise InvalidRecordError("wrong-length", cause)
    value_by_index = dict(zip(indices, values, strict=True))
    if len(value_by_index) < len(indices):
        raise InvalidRecordError("ambiguous", "the sparse vector has a duplicate index")
    if size > MAX_FEATURES:
        indices = sorted(indices)
        return SparseVector(size, indices, [value_by_index[index] for index in indices])
    dense: list[Any] = [0.0] * size
    for index, value in value_by_index.items():
        dense[index] = value
    return dense


def choose_vector(lengths: Mapping[str, int], scalar_names: Sequence[str]) -> str | None:
    """Return the array that is the entire row, or None if the arrays' items are features.

    `lengths` has the length of each numeric array, and `scalar_names` the measurements next to
    them. Raises InvalidRecordError if the choice is ambiguous.
    """
    longer = [name for name, length in lengths.items() if length > _MAX_TUPLE_LENGTH]
    vectors = (
        list(filter(is_embedding_name, lengths))
        or [name for name in longer if lengths[name] >= MIN_VECTOR_LENGTH]
        or list(filter(is_vector_name, longer))
        or (list(lengths) if len(lengths) == 1 and not scalar_names else [])
    )
    if len(vectors) > 1:
        cause = f"{format_field_names(vectors)} could each be the vector: name one in --fields"
        raise InvalidRecordError("ambiguous", cause)
    if not vectors and len(longer) == 1 and scalar_names:
        name = longer[0]
        raise InvalidRecordError(
            "ambiguous",
            f"the array {format_value(name)} of {lengths[name]} numbers is next to "
            f"{format_field_names(scalar_names)}: name the array alone in --fields, or list the "
            f"scalars there, with {format_value(name + '.*')} for the items of a JSON array",
        )
    return vectors[0] if vectors else None
