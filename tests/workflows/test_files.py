"""`fit --recall`, `--history` and `--residuals`, and `model map`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from stream_pca import StreamingPCA
from stream_pca.cli.main import main
from stream_pca.model.compression.recall import RecallEvaluator, measure_recall
from tests.batch_pca import make_correlated_rows
from tests.shared_data import get_shared_file


@pytest.fixture(autouse=True)
def write_inputs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(make_correlated_rows(1500, 4), columns=list("abcd"))
    frame.insert(0, "date", pd.date_range("2000-01-01", periods=1500))
    frame[::-1].to_csv("rows.csv", index=False)  # newest first
    return frame


def run_command(line, exit_code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_recall_matches_scikit_learn():
    indexed, queries = np.split(make_correlated_rows(600, 12), [500])
    pca = PCA(4).fit(indexed)
    true, found = (
        NearestNeighbors(n_neighbors=10, metric="cosine").fit(a).kneighbors(b)[1]
        for a, b in [(indexed, queries), (pca.transform(indexed), pca.transform(queries))]
    )
    expected = np.mean([np.isin(a, b) for a, b in zip(true, found, strict=True)])
    assert next(measure_recall(indexed, queries, [4])).recall == pytest.approx(expected, abs=0.01)


def test_recall_of_real_embeddings():
    output = run_command(
        f"fit {get_shared_file('embeddings/glosses.npy')} --recall --target-recall 0.8"
    )
    table = {int(r[0]): list(map(float, r[3:])) for r in map(str.split, output.splitlines()[4:-2])}
    for k, faiss_recall in (32, 0.50), (64, 0.67), (128, 0.81):
        assert table[k][0] == pytest.approx(faiss_recall, abs=0.03)
        assert table[k][1] > table[k][0] - 0.01 and table[k][3] > table[k][2] - 0.01
    assert re.search(r"0.8: -k 128 --no-center --unit-length --output int8", output)


@pytest.mark.parametrize("center", [True, False])
def test_map_moves_an_index_of_real_embeddings(center):
    glosses, quotations = (
        np.load(get_shared_file(f"embeddings/{n}.npy")) for n in ("glosses", "quotations")
    )
    indexed, queries = glosses[:2700], glosses[2700:]
    old, new = (
        StreamingPCA(32, center=center).fit(rows).snapshot().replace(unit_length=True)
        for rows in (indexed, np.vstack([indexed, quotations]))
    )
    Path("old.npz").write_bytes(old.to_npz())
    Path("new.json").write_text(new.to_json())
    assert "lies in the subspace" in run_command("model map old.npz new.json map.npz")
    with np.load("map.npz") as mapping:
        mapped = old.transform(indexed) @ mapping["A"].T + mapping["b"]
    evaluator = RecallEvaluator(indexed, queries)
    stale, moved, best = (
        evaluator.compute_recall(scores, new.transform(queries))
        for scores in (old.transform(indexed), mapped, new.transform(indexed))
    )
    assert stale + 0.15 < moved and moved > best - 0.05


def test_map_is_exact_at_full_rank_and_matches_names():
    frame = pd.DataFrame(make_correlated_rows(200, 3), columns=list("abc"))
    old = StreamingPCA(3, standardize=True, whiten=True).fit(frame[:100])
    new = StreamingPCA(2).fit(frame[list("cab")])
    Path("old.state").write_bytes(old.to_bytes())
    Path("new.state").write_bytes(new.to_bytes())
    run_command("model map old.state new.state map.json")
    mapping = json.loads(Path("map.json").read_text())
    mapped = old.transform(frame) @ np.transpose(mapping["A"]) + mapping["b"]
    np.testing.assert_allclose(mapped, new.transform(frame), atol=1e-9)
    assert mapping["overlap"] == pytest.approx(1)


def test_history_is_batch_pca_of_each_prefix(write_inputs):
    run_command(
        "fit rows.csv -k 2 --time-field date --history-every 1d --history h.csv --report r.html"
    )
    history = pd.read_csv("h.csv", parse_dates=["time"])
    assert len(history) == 2 * 1498
    for time, group in list(history.groupby("time"))[10::400]:
        pca = PCA(2).fit(write_inputs[write_inputs.date <= time.tz_localize(None)][list("abcd")])
        np.testing.assert_allclose(group.share, pca.explained_variance_ratio_)
        np.testing.assert_allclose(
            abs(group.filter(like="loading_")), abs(pca.components_), atol=1e-8
        )
    times = list(map(int, re.findall(r'\{"time":(\d+),"ratios"', Path("r.html").read_text())))
    assert 300 <= len(times) <= 602 and len(set(np.diff(times[:-1]))) == 1
    assert times[-1] == history.time.iloc[-1].timestamp() * 1000


@pytest.mark.parametrize("flags", ["", "--streamed", "--alerts"])
def test_residuals_sum_to_spe(flags):
    run_command(f"fit rows.csv -k 2 --scores s.csv --residuals {flags}")
    scores = pd.read_csv("s.csv")
    squares = scores[[f"residual_{name}" for name in "abcd"]] ** 2
    np.testing.assert_allclose(squares.sum(axis=1, skipna=False), scores.spe, atol=1e-9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit rows.csv --residuals", "add --scores"),
        ("fit rows.csv --history h.csv", "add --history-every"),
        ("fit rows.csv --history h.csv --history-every 1d", "add --time-field"),
        ("fit rows.csv --recall --whiten", "omit --whiten"),
        ("model map absent.npz rows.csv", "cannot read absent.npz"),
        ("model map a.npz b.npz a.npz", "overwrite"),
        ("model export -t a --at yesterday", "ISO 8601"),
    ],
)
def test_invalid_options_name_the_remedy(line, message):
    assert message in run_command(line, exit_code=1)
