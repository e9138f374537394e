"""The low-rank solver against gensim's LSI and IncrementalPCA, on TF-IDF and on dense rows.

`--size 0.085 --only 'shuffled'` takes about a minute. gensim has no build for Python 3.14: set
GENSIM_PYTHON to an interpreter that has it.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA, IncrementalPCA

from benchmarks.measurement import measure_seconds, print_table
from benchmarks.text_data import (
    compute_captured_variance,
    compute_exact_variance,
    load_wordnet_tfidf,
)
from stream_pca import StreamingPCA

K = 50
DENSE_FEATURES = 50_000
# IncrementalPCA needs hours for all rows. Its cost for each row does not depend on their number.
MAX_INCREMENTAL_VALUES = 600_000_000
INCREMENTAL_BATCH_ROWS = 250
GENSIM_SCRIPT = Path(__file__).parents[1] / "peers" / "gensim_lsi.py"


def fit_low_rank(rows):
    model = StreamingPCA(K)
    return measure_seconds(lambda: model.fit(rows)), model


def fit_incremental_pca(rows):
    model = IncrementalPCA(K, batch_size=INCREMENTAL_BATCH_ROWS)
    return measure_seconds(lambda: model.fit(rows)), model.components_


def fit_gensim(directory, rows):
    """Return None if gensim is not installed."""
    python = os.environ.get("GENSIM_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import gensim"], capture_output=True).returncode:
        return None
    input_path, output_path = directory / "rows.npz", directory / "components.npy"
    scipy.sparse.save_npz(input_path, scipy.sparse.csr_matrix(rows), compressed=False)
    command = [python, GENSIM_SCRIPT, input_path, str(K), output_path]
    return float(subprocess.check_output(command)), np.load(output_path)


def compute_exact_dense_variance(rows, k):
    return PCA(k, svd_solver="arpack", random_state=0).fit(rows).explained_variance_.sum()


def make_dense_rows(n_rows):
    """Return 300 factors with variances 1/i, plus noise of the same total variance."""
    rng = np.random.default_rng(0)
    deviations = np.arange(1, 301) ** -0.5
    rows = rng.normal(size=(n_rows, 300)) * deviations @ rng.normal(size=(300, DENSE_FEATURES))
    rows += rng.normal(10, np.linalg.norm(deviations), rows.shape)
    return rows


def compare_on_rows(harness, case, rows):
    """Yield a line for each peer. IncrementalPCA is compared on an evenly spaced sample."""
    is_sparse = scipy.sparse.issparse(rows)
    compute_exact = compute_exact_variance if is_sparse else compute_exact_dense_variance
    n_sample_rows = max(500, harness.scale_count(MAX_INCREMENTAL_VALUES // rows.shape[1]))
    sample = rows[:: -(-rows.shape[0] // n_sample_rows)]
    peers = [("gensim LSI", partial(fit_gensim, harness.directory), rows)] if is_sparse else []
    for peer, fit_peer, peer_rows in [*peers, ("IncrementalPCA", fit_incremental_pca, sample)]:
        if not harness.is_selected(f"{case}, {peer}"):
            continue
        n_rows, exact = peer_rows.shape[0], compute_exact(peer_rows, K)
        seconds, model = fit_low_rank(peer_rows)
        captured = compute_captured_variance(peer_rows, model.components_) / exact
        line = case, f"{n_rows:,}", f"{captured:.4f}", f"{1 - model.estimated_loss_:.4f}"
        line += f"{seconds / n_rows * 1e6:,.0f}", peer
        if (result := fit_peer(peer_rows)) is None:
            yield *line, "not installed", "", ""
            continue
        peer_seconds, components = result
        peer_captured = compute_captured_variance(peer_rows, components) / exact
        peer_us, ratio = peer_seconds / n_rows * 1e6, peer_seconds / seconds
        yield *line, f"{peer_captured:.4f}", f"{peer_us:,.0f}", f"{ratio:.1f}x"


def is_case_selected(harness, case):
    return any(harness.is_selected(f"{case}, {peer}") for peer in ("gensim LSI", "IncrementalPCA"))


def generate_rows(harness):
    StreamingPCA(1, solver="low_rank").fit(np.eye(3))  # loads the kernel
    for n_features in 20_000, 100_000:
        matrix = None
        for order in "shuffled", "sorted":
            if is_case_selected(harness, case := f"TF-IDF {n_features}, {order}"):
                matrix = load_wordnet_tfidf(n_features) if matrix is None else matrix
                indices = np.random.default_rng(0).permutation(matrix.shape[0])
                indices = indices[: max(500, harness.scale_count(len(indices)))]
                rows = matrix[np.sort(indices) if order == "sorted" else indices]
                yield from compare_on_rows(harness, case, rows)
    if is_case_selected(harness, case := f"dense {DENSE_FEATURES}"):
        yield from compare_on_rows(
            harness, case, make_dense_rows(max(500, harness.scale_count(2000)))
        )


def run_suite(harness):
    header = "Data", "Rows", "Captured", "Own estimate", "µs a row"
    header += "Peer", "Peer captured", "Peer µs a row", "Speed ratio"
    title = f"Low rank, k={K}: variance captured, as a fraction of exact PCA's"
    print_table(title, header, generate_rows(harness))
