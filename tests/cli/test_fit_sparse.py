"""`fit` on files of sparse and wide rows."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA
from stream_pca.cli.main import main
from tests.sparse_samples import encode_sparse_messages, make_documents

ROWS = make_documents(80, 4500)
MESSAGES = encode_sparse_messages(ROWS)
HEADER = b"%%MatrixMarket matrix coordinate real general\n"


def encode_file(write):
    write(file := io.BytesIO())
    return file.getvalue()


def encode_lines(messages):
    return "\n".join(map(json.dumps, messages)).encode()


MATRIX_MARKET = encode_file(lambda file: scipy.io.mmwrite(file, ROWS))
NPZ = encode_file(lambda file: scipy.sparse.save_npz(file, ROWS))
FILES = {
    "csr": NPZ,
    "csc": encode_file(lambda file: scipy.sparse.save_npz(file, ROWS.tocsc(), compressed=False)),
    "dense npz": encode_file(lambda file: np.savez_compressed(file, X=ROWS.toarray())),
    "Matrix Market": MATRIX_MARKET,
    "Matrix Market, gzip and CRLF": gzip.compress(MATRIX_MARKET.replace(b"\n", b"\r\n")),
    "Matrix Market, byte order mark": b"\xef\xbb\xbf" + MATRIX_MARKET.rstrip(),
    "JSON Lines": encode_lines([ROWS[:1].toarray()[0].tolist(), *MESSAGES[1:]]),
    "Parquet": encode_file(lambda f: pa.parquet.write_table(pa.table({"features": MESSAGES}), f)),
}


def invoke_fit(tmp_path, content, *arguments):
    (path := tmp_path / "rows").write_bytes(content)
    arguments = ["fit", str(path), *map(str, arguments)]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("name", FILES)
def test_file_gives_the_library_result(name, tmp_path):
    result = invoke_fit(tmp_path, FILES[name], "-k", 3, "--scores", tmp_path / "scores.csv")
    assert "Not exact (low-rank solver)" in result.output
    scores = pd.read_csv(tmp_path / "scores.csv")[["pc1", "pc2", "pc3"]]
    assert_allclose(scores, StreamingPCA(3).fit_transform(ROWS), atol=1e-9)


def test_saved_model_scores_another_file(tmp_path):
    model, report = tmp_path / "model", tmp_path / "report.html"
    assert invoke_fit(tmp_path, NPZ, "-k", 3, "--save", model, "--report", report).exit_code == 0
    result = invoke_fit(tmp_path, MATRIX_MARKET, "--model", model, "--json")
    assert json.loads(result.stdout)["exact"] is False


def test_sparse_rows_are_sorted_by_time(tmp_path):
    messages = [{"time": 1.7e9 + index, "features": row} for index, row in enumerate(MESSAGES)]
    options = "-k", 3, "--half-life", "20s", "--time-field", "time", "--json"
    result = invoke_fit(tmp_path, encode_lines(messages[::-1]), *options)
    expected = StreamingPCA(3, half_life="20s").fit(ROWS, times=1.7e9 + np.arange(80))
    assert_allclose(json.loads(result.stdout)["explained_variance"], expected.explained_variance_)


def test_narrow_sparse_matrix_is_exact(tmp_path):
    rows = make_documents(80, 20)
    content = encode_file(lambda file: scipy.sparse.save_npz(file, rows))
    model = json.loads(invoke_fit(tmp_path, content, "-k", 2, "--json").stdout)
    assert "exact" not in model
    assert_allclose(
        model["explained_variance"], np.linalg.eigvalsh(np.cov(rows.toarray().T))[:-3:-1]
    )


INVALID_FILES = {
    "as an .npz file": NPZ[:-40],
    "save only the matrix": encode_file(lambda file: np.savez(file, X=[[1]], y=[1])),
    "malformed": encode_file(
        lambda f: np.savez(f, format="csr", shape=[1, 2], data=[1], indices=[9], indptr=[0, 1])
    ),
    "as a Matrix Market file": MATRIX_MARKET[:-200],
    "declares 10,000,000,000 entries": HEADER + b"5 5 10000000000\n1 1 1\n",
    "rows are empty": HEADER + b"2000000000 5 1\n1 1 1\n",
    "1 to 1,048,576 columns": HEADER + b"5 2000000 1\n1 1 1\n",
    "row 2: a value is infinite": HEADER + b"5 5000 1\n2 7 1e200\n",
    "Complex data": HEADER.replace(b"real", b"complex") + b"5 5 1\n1 1 1 1\n",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file(message, tmp_path):
    result = invoke_fit(tmp_path, INVALID_FILES[message], "-k", 1)
    assert result.exit_code == 1
    assert message in result.output
