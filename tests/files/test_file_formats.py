"""JSON Lines, Parquet and .npy."""

import gzip
import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from stream_pca.errors import StreamPCAError
from stream_pca.files import line_reader
from stream_pca.files.readers import npy
from tests.files.file_samples import NAMES, LoadedTable, X, replace_line, save_file

OBJECTS = [dict(zip(NAMES, row, strict=True)) for row in X.tolist()]
FRAME = pd.DataFrame(X, columns=NAMES)


def format_json_lines(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def encode_parquet(columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, row_group_size=16)
    return file.getvalue()


NAMED = {
    "objects": format_json_lines(OBJECTS),
    "with labels": format_json_lines(
        {"id": n, "ts": 17e8, "op": "a", **o} for n, o in enumerate(OBJECTS)
    ),
    "shuffled keys": format_json_lines(
        [*OBJECTS[:30], *(dict(reversed(o.items())) for o in OBJECTS[30:])]
    ),
    "numbers in strings": format_json_lines({k: str(v) for k, v in o.items()} for o in OBJECTS),
    "null label": format_json_lines(
        {"op": None if n % 2 else "a", **o} for n, o in enumerate(OBJECTS)
    ),
    "indented array": json.dumps(OBJECTS, indent=1),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "Windows": "\ufeff" + format_json_lines(OBJECTS).replace("\n", "\r\n\r\n"),
    "Telegraf": format_json_lines(
        {"name": "m", "tags": {"host": "a"}, "fields": o, "timestamp": 17e8} for o in OBJECTS
    ),
    "gzip": gzip.compress(format_json_lines(OBJECTS).encode()),
    "Parquet": encode_parquet(FRAME),
    "Parquet, gzip": gzip.compress(encode_parquet(FRAME)),
    "Parquet with an index": FRAME.set_index(np.arange(40) ** 2).to_parquet(),
    "Parquet with labels": encode_parquet(
        FRAME.assign(id=1, when=pd.Timestamp(1), ok=True, op=pd.Categorical(["a"] * 40))
    ),
    "Parquet decimals": encode_parquet(FRAME.map(lambda value: Decimal(str(value)))),
    "Parquet strings": encode_parquet(FRAME.astype(str)),
}
UNNAMED = {
    "arrays": format_json_lines(X.tolist()),
    "values": format_json_lines({"id": 1, "values": row} for row in X.tolist()),
    "batches": format_json_lines(X.reshape(4, 10, 4).tolist()),
    "Parquet lists": encode_parquet({"n": range(40), "vector": X.tolist()}),
    "npy": encode_npy(X),
    "npy, column-major": encode_npy(np.asfortranarray(X)),
    "npy, big-endian": encode_npy(X.astype(">f8")),
    "npy, gzip": gzip.compress(encode_npy(X)),
}


@pytest.mark.parametrize("form", [*NAMED, *UNNAMED])
def test_all_formats_give_same_values_without_suffix(tmp_path, monkeypatch, form):
    monkeypatch.setattr(line_reader, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(npy, "BLOCK_VALUES", 50)
    table = LoadedTable(save_file(tmp_path, (NAMED | UNNAMED)[form], "data"))
    assert table.columns.has_names == (form in NAMED)
    assert table.features == (NAMES if form in NAMED else ("x0", "x1", "x2", "x3"))
    np.testing.assert_array_equal(table.values, X)
    assert table.values.flags.c_contiguous


def test_nested_fields_have_paths_and_labels_keep_their_types(tmp_path):
    rows = [{"id": n, "m": {"op": f"0{n}x", "a": n / 2, "b": None if n else 1}} for n in range(3)]
    for content in format_json_lines(rows), encode_parquet(pa.Table.from_pylist(rows)):
        table = LoadedTable(save_file(tmp_path, content, "data"))
        assert table.features == ("m.a", "m.b")
        np.testing.assert_array_equal(table.values, [[0, 1], [0.5, np.nan], [1, np.nan]])
        assert table.labels == {"id": [0, 1, 2], "m.op": ["00x", "01x", "02x"]}


def test_absent_field_is_missing_value(tmp_path):
    content = '{"a": 1}\n{"a": 2, "b": NaN}\n{"b": 4, "a": 3}\n'
    table = LoadedTable(save_file(tmp_path, content))
    np.testing.assert_array_equal(table.values, [[1, np.nan], [2, np.nan], [3, 4]])


@pytest.mark.parametrize("form", ["with labels", "Parquet with labels"])
def test_fields_ignore_case(tmp_path, form):
    path = save_file(tmp_path, NAMED[form], "data")
    np.testing.assert_array_equal(LoadedTable(path, fields=("POWER", "t*p")).values, X[:, [3, 0]])
    with pytest.raises(StreamPCAError, match="column 'tmep' not found"):
        LoadedTable(path, fields=("flow", "tmep"))


def test_fields_select_vector_or_positions(tmp_path):
    columns = {"first": X[::-1].tolist(), "second": X.tolist()}
    for content in encode_parquet(columns), format_json_lines(pa.table(columns).to_pylist()):
        path = save_file(tmp_path, content, "data")
        np.testing.assert_array_equal(LoadedTable(path, fields=("second",)).values, X)
    table = LoadedTable(save_file(tmp_path, encode_npy(X.astype("int16"))), fields=("x3", "x1"))
    np.testing.assert_array_equal(table.values, X.astype("int16")[:, [3, 1]])


class UnpicklingDetector:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


INVALID_FILES = {
    "word first": (
        format_json_lines([OBJECTS[0] | {"flow": "oops"}, *OBJECTS]),
        "line 1: .*'flow'.*'oops'",
    ),
    "word late": (
        format_json_lines([*OBJECTS * 30, OBJECTS[0] | {"flow": "x"}]),
        "line 1201: .*'flow'",
    ),
    "field late": (
        format_json_lines([*OBJECTS * 30, OBJECTS[0] | {"new": 1}]),
        "line 1201: 'new' has a",
    ),
    "not JSON": (
        "\n" + replace_line(format_json_lines(OBJECTS), 7, '{"temp": 1,'),
        "line 8: not JSON",
    ),
    "wrong length": (
        format_json_lines([[1, 2], *X.tolist()]),
        "line 1: 2 values where .* 4 values",
    ),
    "cut-off Parquet": (encode_parquet(FRAME)[:-30], "not a complete Parquet file"),
    "Parquet without rows": (encode_parquet(FRAME[:0]), "no rows"),
    "Parquet word": (encode_parquet({"a": ["1"] * 30 + ["x"]}), "row 31: 'x' in column 'a'"),
    "Parquet ragged": (encode_parquet({"v": [[1, 2]] * 20 + [[3]]}), "row 21: 1 values"),
    "Parquet with two lists": (encode_parquet({"v": [[1]], "w": [[2]]}), "name one in --fields"),
    "pickle": (encode_npy(np.array([UnpicklingDetector()])), "object items"),
    "complex": (encode_npy(X + 1j), "complex128 items"),
    "cube": (encode_npy(X.reshape(2, 20, 4)), r"shape \(2, 20, 4\)"),
    "cut-off npy": (encode_npy(X)[:-8], "truncated"),
    "damaged npy": (encode_npy(X).replace(b"shape", b"sh'pe"), "corrupt"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_error_names_location_and_cause(tmp_path, case):
    content, message = INVALID_FILES[case]
    with pytest.raises(StreamPCAError, match=message):
        LoadedTable(save_file(tmp_path, content, "data"))
