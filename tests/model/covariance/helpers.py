"""Data, a batch PCA oracle and a thin driver for the tests of the covariance backend."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from stream_pca.model import constants
from stream_pca.model.backends.covariance.covariance_pca import CovariancePCA
from stream_pca.model.detection.control_limits import ControlLimitDetector
from stream_pca.model.kernels.layout import SCORE
from stream_pca.model.options import ModelOptions
from stream_pca.model.score_batch import ScoreBatch
from tests.shared_data import get_shared_file

NO_TIMES = np.empty(0, np.int64)


def create_backend(n_features, sign_anchor=-1, **options):
    return CovariancePCA.create(ModelOptions(**options), n_features, sign_anchor)


_DETECTORS = WeakKeyDictionary()


def get_detector(backend):
    """Return the detector that holds the alarm state of `backend`."""
    if backend not in _DETECTORS:
        _DETECTORS[backend] = ControlLimitDetector(backend._driver.options, backend)
    return _DETECTORS[backend]


def round_trip_state(backend):
    copy = CovariancePCA.from_state(
        backend._driver.options, backend.n_features, backend.get_state()
    )
    get_detector(copy).restore_state(get_detector(backend).get_state())
    return copy


class ScoringResult(ScoreBatch):
    """Scores and learns `rows`, and holds the output and the alarm transitions."""

    def __init__(self, backend, rows, times=NO_TIMES):
        rows = np.ascontiguousarray(rows, np.float64)
        super().__init__(np.zeros((len(rows), constants.SCORES + backend.max_scores)))
        self.alarms = get_detector(backend).score_and_learn(rows, times, self.matrix, 0, len(rows))


def fit_backend(rows, times=NO_TIMES, **options):
    backend = create_backend(np.shape(rows)[1], **options)
    ScoringResult(backend, rows, times)
    return backend


def make_gaussian_rows(n, deviations, seed=0):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((len(deviations), len(deviations))))[0]
    return (rng.standard_normal((n, len(deviations))) * deviations) @ axes


def make_spiked_spectrum(n_features, k, noise=0.5):
    return np.hypot(np.r_[np.linspace(5, 2, k), np.zeros(n_features - k)], noise)


def make_harmonic_spectrum(n_features):
    return np.arange(1, n_features + 1) ** -0.5


def compute_batch_pca(rows, standardize=False, center=True, weights=None):
    """Return descending eigenvalues, eigenvectors in rows, and the decomposed matrix."""
    matrix = np.atleast_2d(np.cov(rows.T, aweights=weights))
    scale = np.sqrt(matrix.diagonal()) if standardize else np.ones(len(matrix))
    if not center:
        matrix = rows.T @ rows / (len(rows) - 1)
    matrix = matrix / scale / scale[:, None]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1], matrix


def assert_is_batch_pca(solution, rows, **pca_options):
    values, vectors, _ = compute_batch_pca(rows, **pca_options)
    k = len(solution.components)
    assert np.abs(solution.explained_variance - values[:k]).max() <= 1e-11 * values[0]
    assert np.abs(solution.components @ solution.components.T - np.eye(k)).max() < 1e-12
    for value, component in zip(values, solution.components, strict=False):
        tied = vectors[np.abs(values - value) < 1e-5 * values[0]]
        assert np.abs(component - component @ tied.T @ tied).max() < 1e-9


def get_row_basis(backend):
    """Return the components that score the next row, in current z-scores. Needs whiten=False."""
    solution = backend.solve()
    probes = solution.mean + np.vstack([np.zeros(backend.n_features), np.diag(solution.scale)])
    batch = ScoreBatch.allocate(len(probes), backend.max_scores)
    driver = round_trip_state(backend)._driver
    driver.score_and_learn(None, probes, NO_TIMES, batch.matrix, 0, len(probes), mode=SCORE)
    scores = batch.get_padded_scores()
    return (scores[1:] - scores[0]).T


def compute_variance_loss(backend):
    """Return the fraction of exact PCA's captured variance that the per-row basis misses."""
    scale = backend.solve().scale
    matrix = backend.get_covariance() / scale / scale[:, None]
    basis = np.linalg.qr(get_row_basis(backend).T)[0]
    best = np.linalg.eigvalsh(matrix)[-basis.shape[1] :].sum()
    return 1 - np.trace(basis.T @ matrix @ basis) / best


def compute_angle_degrees(a, b):
    return np.degrees(np.arccos(min(1, np.linalg.svd(a @ b.T, compute_uv=False).min())))


def read_table(name, names=None):
    data = pd.read_csv(get_shared_file(name))
    return (data[names] if names else data).to_numpy(np.float64)


PLANT_COLUMNS = [f"xmeas_{i}" for i in range(1, 23)] + [f"xmv_{i}" for i in range(1, 12)]


def read_tennessee_eastman(name, names=None):
    return read_table(f"tennessee-eastman/{name}.csv", names)
