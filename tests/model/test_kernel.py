"""Kernel PCA against scikit-learn's, which keeps every row."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.datasets import make_circles
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from stream_pca import StreamingPCA
from stream_pca.model.options import ModelOptions
from stream_pca.model.preprocessing import preprocessor
from stream_pca.model.preprocessing.feature_map import count_map_features, make_feature_map
from tests.model.samples import assert_close, correlated

CIRCLES = make_circles(2000, factor=0.3, noise=0.05, shuffle=False, random_state=0)[0]


def compute_min_canonical_correlation(first, second):
    return np.cos(subspace_angles(first - first.mean(0), second - second.mean(0)).max())


@cache
def compute_exact_scores(gamma):
    return KernelPCA(3, kernel="rbf", gamma=gamma, random_state=0).fit_transform(CIRCLES)


@pytest.mark.parametrize("gamma", [2, 10])
@pytest.mark.parametrize("shuffled", [True, False])
def test_rbf_scores_match_kernel_pca_on_circles(gamma, shuffled):
    rows = np.random.default_rng(0).permutation(CIRCLES) if shuffled else CIRCLES
    scores = StreamingPCA(3, kernel="rbf", gamma=gamma).fit(rows).transform(CIRCLES)
    assert compute_min_canonical_correlation(scores, compute_exact_scores(gamma)) > 0.99


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_wider_data_is_approximated(kernel):
    rows = np.random.default_rng(0).normal(size=(600, 16)) * [2, 1.7, 1.4, *[0.5] * 13]
    exact = KernelPCA(3, kernel=kernel, gamma=0.03).fit_transform(rows)
    scores = StreamingPCA(3, kernel=kernel, gamma=0.03).fit_transform(rows)
    assert compute_min_canonical_correlation(scores, exact) > 0.97


@pytest.mark.parametrize(("degree", "coef0"), [(1, 1), (2, 0), (3, 1), (4, 0.3)])
def test_polynomial_map_is_exact_when_all_monomials_fit(degree, coef0):
    rows = correlated(200, 4) - 20
    options = {"kernel": "poly", "degree": degree, "coef0": coef0}
    features = make_feature_map(ModelOptions(**options), 4).transform(rows)
    assert_close(features @ features.T, polynomial_kernel(rows, degree=degree, coef0=coef0))
    scores = StreamingPCA(3, **options).fit_transform(rows)
    assert_close(np.abs(scores), np.abs(KernelPCA(3, **options).fit_transform(rows)))


@pytest.mark.parametrize("n_features", [1, 2, 5, 40])
def test_fourier_features_approximate_the_rbf_kernel(n_features):
    rows = np.random.default_rng(0).normal(size=(50, n_features)) / 2
    features = make_feature_map(ModelOptions(kernel="rbf"), n_features).transform(rows)
    assert np.abs(features @ features.T - rbf_kernel(rows)).mean() < 0.02


@pytest.mark.parametrize("n_features", [1, 7, 300])
@pytest.mark.parametrize("size", [12, 33, 256])
@pytest.mark.parametrize("kernel_options", [{"kernel": "rbf"}, {"kernel": "poly", "degree": 10}])
def test_map_dimension_is_at_most_kernel_features(n_features, size, kernel_options):
    options = ModelOptions(kernel_features=size, **kernel_options)
    assert (
        make_feature_map(options, n_features).n_output_features
        == count_map_features(options, n_features)
        <= size
    )


def test_restored_model_uses_the_stored_map(monkeypatch):
    model = StreamingPCA(3, kernel="rbf", gamma=2, kernel_features=32).fit(CIRCLES)
    monkeypatch.delattr(preprocessor, "make_feature_map")
    restored = StreamingPCA.from_bytes(model.to_bytes())
    assert_close(restored.transform(CIRCLES), model.transform(CIRCLES))


def test_scores_can_be_computed_from_the_components_message():
    model = StreamingPCA(3, kernel="rbf", gamma=2, kernel_features=32).fit(CIRCLES)
    message = json.loads(model.snapshot().to_json())
    angles = np.column_stack([CIRCLES, np.ones(2000)]) @ message["kernel_weights"][0]
    features = np.hstack([np.cos(angles), np.sin(angles)]) / 4
    scores = (features - message["mean"]) @ np.transpose(message["components"])
    assert_close(scores, model.transform(CIRCLES))


def test_unsupported_kernel_operations_raise():
    model = StreamingPCA(2, kernel="poly").fit(CIRCLES)
    with pytest.raises(ValueError, match="cannot impute"):
        model.update([1, None])
    with pytest.raises(ValueError, match="overflow"):
        model.update([1, 1e40])
    with pytest.raises(ValueError, match="no inverse_transform"):
        model.inverse_transform([[0, 0]])
    with pytest.raises(ValueError, match="not A x"):
        model.snapshot().affine()
    with pytest.raises(ValueError, match="kernels differ"):
        model.merge(StreamingPCA(2, kernel="poly", gamma=3).fit(CIRCLES))
    assert model.n_samples_seen_ == 2000
