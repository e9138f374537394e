import csv
import gzip
import json
import logging
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA

from stream_pca import Projection, StreamingPCA
from stream_pca.cli.main import main
from stream_pca.files import line_reader
from tests.files.file_samples import NAMES, format_csv, prepend_column, replace_line, save_file
from tests.shared_data import get_shared_file

_rng = np.random.default_rng(3)
X = _rng.normal(size=(700, 4)) * [5, 3, 1, 0.5] @ np.linalg.qr(_rng.normal(size=(4, 4))).Q + 50
IDS = [f"{n:05}" for n in range(700)]
PLAIN = format_csv(X)
LABELLED = prepend_column(prepend_column(PLAIN, ["note", "=1+1", *["ok"] * 699]), ["id", *IDS])


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(line_reader, "CHUNK_BYTES", 9000)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    save_file(tmp_path, LABELLED)


def invoke_fit(arguments, stdin=None):
    words = arguments.split() if isinstance(arguments, str) else map(str, arguments)
    return CliRunner().invoke(main, ["fit", *words], input=stdin, catch_exceptions=False)


def run_fit(arguments, stdin=None):
    result = invoke_fit(arguments, stdin)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_scores(path):
    return pd.read_csv(path).filter(regex=r"^pc\d+$").to_numpy()


def assert_same_up_to_sign(columns, expected):
    signs = np.sign(np.sum(columns * expected, axis=0))
    np.testing.assert_allclose(columns * signs, expected, rtol=0, atol=1e-9)


def test_json_is_a_components_message_equal_to_batch_pca():
    message, batch = json.loads(run_fit("data.csv -k 3 --json")), PCA(3).fit(X)
    assert (message["features"], message["n_observations"]) == (list(NAMES), 700)
    np.testing.assert_allclose(message["explained_variance"], batch.explained_variance_, 1e-11)
    assert_same_up_to_sign(np.transpose(message["components"]), batch.components_.T)


def test_spectrum_matches_published_values():
    output = run_fit([get_shared_file("sp500-ratios/ratios.csv"), "--standardize"])
    rows = [line.split() for line in output.splitlines() if line.startswith("pc")]
    variances = [float(row[1]) * 32 / 31 for row in rows]
    np.testing.assert_allclose(variances, [2.5321, 1.0350, 0.7438, 0.5218, 0.3284], atol=1e-4)
    assert [row[3] for row in rows] == ["49.1%", "69.1%", "83.5%", "93.6%", "100.0%"]
    assert "k = 4, which keeps 93.6%" in output


def test_daily_differences_of_treasury_yields():
    path = get_shared_file("treasury-yields/yields.csv")
    output = run_fit([path, "-k", 3, "--difference", "--fields", "BC_6MONTH,BC_?YEAR,BC_10YEAR"])
    shares = [line.split()[2] for line in output.splitlines() if line.startswith("pc")]
    assert shares[:3] == ["85.1%", "9.4%", "3.0%"]


def test_scores_use_final_basis_and_keep_labels():
    run_fit("data.csv -k 2 --scores out.csv")
    with open("out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == [
        "id",
        "note",
        "pc1",
        "pc2",
        "t2",
        "spe",
        "outlier",
        "filled",
        "anomaly_score",
    ]
    assert [row["id"] for row in rows] == IDS
    assert [row["note"] for row in rows[:2]] == ["'=1+1", "ok"]
    batch = PCA(2).fit(X)
    expected = batch.transform(X)
    assert_same_up_to_sign(read_scores("out.csv"), expected)
    t2 = (expected**2 / batch.explained_variance_).sum(axis=1)
    spe = ((X - batch.inverse_transform(expected)) ** 2).sum(axis=1)
    np.testing.assert_allclose([float(row["t2"]) for row in rows], t2, atol=1e-9)
    np.testing.assert_allclose([float(row["spe"]) for row in rows], spe, atol=1e-9)
    assert 0 < [row["outlier"] for row in rows].count("true") < 35


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl"])
def test_parquet_and_json_scores_keep_text_unescaped(name):
    run_fit(f"data.csv -k 2 --scores {name}")
    scores = (
        pd.read_parquet(name) if "parquet" in name else pd.read_json(name, lines=True, dtype=False)
    )
    assert list(scores["id"]) == IDS
    assert scores["note"][0] == "=1+1"
    assert_same_up_to_sign(scores[["pc1", "pc2"]].to_numpy(), PCA(2).fit_transform(X))


@pytest.mark.parametrize("k", [2, 0.9])
def test_streamed_scores_equal_library(k):
    run_fit(f"data.csv -k {k} --scores out.csv --streamed")
    expected = StreamingPCA(k).update_many(X)
    assert np.isnan(expected.scores[0]).all()
    np.testing.assert_allclose(read_scores("out.csv"), expected.scores, rtol=0, atol=1e-9)
    assert list(pd.read_csv("out.csv")["outlier"].notna()) == list(expected.judged)


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True, "whiten": True},
        {"window": 100},
        {"half_life": 50},
        {"log_returns": True, "lags": 1},
        {"kernel": "rbf", "kernel_features": 16, "gamma": 0.01},
        {"robust": True},
        {"learn": "normal", "baseline": 100},
    ],
    ids=lambda options: next(iter(options)),
)
def test_model_flags_match_library(options):
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    run_fit(["data.csv", "-k", 2, "--scores", "out.csv", *flags])
    expected = StreamingPCA(2, **options).fit_transform(X)
    np.testing.assert_allclose(read_scores("out.csv"), expected, rtol=0, atol=1e-9)


def test_half_life_in_event_time(tmp_path):
    days = pd.date_range("2020-01-01", periods=700).strftime("%Y-%m-%d")
    dated = prepend_column(PLAIN, ["When", *days])
    save_file(tmp_path, dated)
    message = json.loads(run_fit("data.csv -k 4 --json --half-life 30d --time-field when"))
    covariance = np.cov(X.T, aweights=2 ** (np.arange(-699, 1) / 30))
    expected = np.linalg.eigvalsh(covariance)[::-1]
    np.testing.assert_allclose(message["explained_variance"], expected, 1e-9)
    save_file(tmp_path, replace_line(dated, 300, "01/02/2020,1,2,3,4"))
    output = invoke_fit("data.csv --half-life 30d --time-field when").output
    assert "line 300: '01/02/2020' in column 'When' is an ambiguous date" in output


def test_missing_values_are_imputed_and_counted(tmp_path, caplog):
    save_file(tmp_path, replace_line(replace_line(PLAIN, 400, "50,,50,50"), 401, "NA,-9999,50,50"))
    run_fit("data.csv -k 2 --missing -9999 --scores out.csv")
    scores = pd.read_csv("out.csv")
    assert list(scores["filled"][397:401]) == [0, 1, 2, 0]
    assert scores["pc1"].abs().max() < 25
    assert "3 missing values" in caplog.text


@pytest.mark.parametrize("kind", ["state", "json"])
def test_saved_model_matches_columns_by_name(tmp_path, kind):
    save_file(tmp_path, run_fit("data.csv -k 2 --json --save model.state"), "model.json")
    saved = StreamingPCA.from_bytes((tmp_path / "model.state").read_bytes())
    assert saved.n_samples_seen_ == 700
    other = format_csv(X[:9, ::-1] + 1, [name.upper() for name in NAMES[::-1]])
    save_file(tmp_path, prepend_column(other, ["t2", *range(9)]), "other.csv")
    run_fit(f"other.csv --model model.{kind} --scores out.csv")
    expected = Projection.from_json((tmp_path / "model.json").read_text()).transform(X[:9] + 1)
    np.testing.assert_allclose(read_scores("out.csv"), expected, rtol=0, atol=1e-9)
    assert list(pd.read_csv("out.csv")["t2_input"]) == list(range(9))

    save_file(tmp_path, format_csv(X[:, :3], NAMES[:3]), "other.csv")
    assert (
        "--model: column 'power' not found" in invoke_fit(f"other.csv --model model.{kind}").output
    )
    save_file(tmp_path, format_csv(X[:, :3], ()), "other.csv")
    assert "takes 4 features" in invoke_fit(f"other.csv --model model.{kind}").output
    assert "omit --whiten" in invoke_fit(f"data.csv --model model.{kind} --whiten").output


def test_subsets_are_printed_and_reported(tmp_path):
    output = run_fit("data.csv --report out.html --subset pair=temp,flow --subset all=*")
    [pair] = [line.split() for line in output.splitlines() if line.startswith("pair")]
    first_share = PCA().fit(X[:, :2]).explained_variance_ratio_[0]
    assert pair == ["pair", "2", f"{first_share:.1%}", "100.0%"]
    assert str(first_share)[:9] in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_factors_recover_generating_groups(tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 2)).repeat(3, axis=1) + 0.3 * random.normal(size=(2000, 6))
    save_file(tmp_path, format_csv(rows, "abcdef"))
    table = run_fit("data.csv --standardize --factors 2").splitlines()[-6:]
    loadings = np.abs([[float(cell) for cell in line.split()[1:3]] for line in table])
    groups = np.eye(2)[:: 1 if loadings[0, 0] > 0.5 else -1].repeat(3, axis=0)
    np.testing.assert_allclose(loadings, groups / 1.09**0.5, atol=0.05)


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ("1,1e200,3,4", "", "line 650: a value is infinite, or .*'flow' is 1e\\+200"),
        ("1,2,3,-inf", "", "line 650: .*'power' is -inf"),
        ("1,2,0,4", "--log-returns", "line 650: .*above zero; column 'level' is 0"),
        ("1,2,x,4", "", "line 650: 'x' in column 'level'"),
    ],
)
def test_rejected_row_fails_without_output_files(tmp_path, row, flags, message):
    path = save_file(tmp_path, replace_line(PLAIN, 650, row))
    result = invoke_fit(f"data.csv --scores s.csv --save m.state --report r.html --json {flags}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.search(message, result.stderr)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "cannot read absent.csv"),
        (".", "cannot read ."),
        ("data.csv -k 5", "only 4 features"),
        ("data.csv --scores ./data.csv", "--scores and the input are the same file"),
        ("data.csv --half-life 1d", "add --time-field"),
        ("data.csv --model data.csv", "same file"),
        ("data.csv --model absent", "cannot read absent"),
        ("data.csv --streamed", "add --scores"),
        ("data.csv --json --factors 1", "only a components message"),
        ("data.csv --subset a=id", "--subset a: feature 'id' not found"),
        ("data.csv --subset temp", "a new name and its fields"),
        ("data.csv --encoding zip", "not a text encoding"),
        ("-", "too few to fit"),
    ],
)
def test_invalid_options_print_one_error_line(tmp_path, arguments, message):
    result = invoke_fit(arguments, stdin="a,b\n1,2\n")
    assert result.exit_code != 0
    assert message in result.stderr
    assert (tmp_path / "data.csv").read_text() == LABELLED


_PRINT_IMPORTED_MODULES = """
import sys
from stream_pca.cli.main import main
main(sys.argv[1:], standalone_mode=False)
print(sorted({"pandas", "aiokafka", "rich", "sklearn"} & sys.modules.keys()), file=sys.stderr)
"""


def test_gzip_pipe_is_scored_without_heavy_imports():
    process = subprocess.run(
        [
            sys.executable,
            "-c",
            _PRINT_IMPORTED_MODULES,
            "fit",
            "-",
            "-k2",
            "--json",
            "--scores=out.csv",
        ],
        input=gzip.compress(LABELLED.encode()),
        capture_output=True,
        check=True,
    )
    assert json.loads(process.stdout)["n_observations"] == 700
    assert process.stderr.endswith(b"\n[]\n")
    assert b"\x1b" not in process.stderr
    assert_same_up_to_sign(read_scores("out.csv"), PCA(2).fit_transform(X))


_PRINT_PEAK_MEMORY = """
from stream_pca.cli.main import main
main(["fit", "-", "-k", "4"], standalone_mode=False)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")), end="")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_million_rows_use_under_400_mb():
    run_fit("data.csv")  # compiling the kernels, which happens once, is not what this measures
    thousand = format_csv(np.random.default_rng(0).normal(size=(1000, 16)), ()).encode()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _PRINT_PEAK_MEMORY], **pipes) as process:
        process.stdin.writelines([thousand] * 1000)
        output = process.communicate()[0]
    assert output.startswith(b"1,000,000 observations of 16 features")
    assert int(output.split()[-2]) * 1024 < 400e6
