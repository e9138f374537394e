import csv
import json

import numpy as np
import pytest
from pyarrow import parquet

from stream_pca.errors import StreamPCAError
from stream_pca.files.score_files import ScoreWriter

SUFFIXES = [".csv", ".tsv", ".jsonl", ".parquet"]


def read_scores(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_values_and_nulls_round_trip(tmp_path, suffix):
    path = tmp_path / f"scores{suffix}"
    reused = np.array([np.nan])
    with ScoreWriter(path) as writer:
        writer.write({"id": [None], "pc1": reused, "outlier": np.ma.array([False], mask=True)})
        reused[0] = 0.1 + 0.2
        writer.write({"id": ['007, "é"\n'], "pc1": reused, "outlier": np.array([True])})
        reused[0] = 7
    expected = [[None, None, None], ['007, "é"\n', 0.1 + 0.2, True]]
    if suffix in (".csv", ".tsv"):
        expected = [["", "", ""], ['007, "é"\n', "0.30000000000000004", "true"]]
    assert [list(row.values()) for row in read_scores(path)] == expected


def test_formulas_are_escaped(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =A1", "-cmd|' /C x'!A0"]
    plain = ["-5.5", "+1", "a=b", "0012"]
    for name in "scores.csv", "scores.jsonl":
        with ScoreWriter(tmp_path / name) as writer:
            writer.write({"=name": formulas + plain})
    escaped = [row["'=name"] for row in read_scores(tmp_path / "scores.csv")]
    assert escaped == [f"'{text}" for text in formulas] + plain
    assert [row["=name"] for row in read_scores(tmp_path / "scores.jsonl")] == formulas + plain


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_failure_keeps_old_file_and_removes_temporary_file(tmp_path, suffix):
    path = tmp_path / f"scores{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), ScoreWriter(path) as writer:
        writer.write({"pc1": np.ones(3)})
        assert path.read_text() == "old"
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_replaced_file_keeps_permissions(tmp_path):
    path = tmp_path / "scores.csv"
    path.touch(0o600)
    with ScoreWriter(path) as writer:
        writer.write({"id": [2**70, 1]})
    assert path.stat().st_mode & 0o777 == 0o600
    assert [row["id"] for row in read_scores(path)] == [str(2**70), "1"]


@pytest.mark.parametrize(
    ("name", "message"), [("s.xlsx", "end it in .csv"), ("absent/s.csv", "No such file")]
)
def test_invalid_path_is_rejected_on_open(tmp_path, name, message):
    with pytest.raises(StreamPCAError, match=message), ScoreWriter(tmp_path / name):
        pytest.fail("it was opened")


def test_parquet_rejects_column_type_change(tmp_path):
    with (
        pytest.raises(StreamPCAError, match="'id' changes"),
        ScoreWriter(tmp_path / "s.parquet") as out,
    ):
        out.write({"id": [7]})
        out.write({"id": ["007"]})
