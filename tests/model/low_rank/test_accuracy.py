"""The low-rank solver against batch PCA."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA

from stream_pca import StreamingPCA
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from tests.sparse_samples import compute_captured_fraction, make_documents, shuffle_rows

NARROW = shuffle_rows(make_documents(900, 24))  # the sketch keeps all 24 directions


def create_model(k=3, **options):
    return StreamingPCA(k, solver="low_rank", **options)


@pytest.mark.parametrize("reorder", [shuffle_rows, lambda rows: rows], ids=["shuffled", "sorted"])
def test_wide_sparse_rows_and_their_loss_estimate(reorder):
    rows = reorder(make_documents(6000, 5000, n_topics=60))
    model = StreamingPCA(10).fit(rows)
    loss = 1 - compute_captured_fraction(rows, model.components_)
    assert 0 < loss < 0.02
    assert loss / 4 < model.estimated_loss_ < 4 * loss
    assert_allclose(model.mean_, rows.mean(axis=0), atol=1e-14)
    total = (rows.power(2).sum() - 6000 * model.mean_ @ model.mean_) / 5999
    assert_allclose(model.explained_variance_ / model.explained_variance_ratio_, total)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e9), (1e90, 0), (1e-90, 0)])
def test_wide_dense_rows(scale, offset):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(200, 40)) / np.arange(1, 41) ** 0.5
    rows = (factors @ rng.normal(size=(40, 4200)) + rng.normal(size=(200, 4200))) * scale + offset
    model = StreamingPCA(5).fit(rows)
    assert compute_captured_fraction(rows, model.components_) > 0.999


def test_full_rank_sketch_equals_batch_pca():
    model, oracle = create_model().fit(NARROW), PCA(3).fit(NARROW.toarray())
    assert_allclose(model.explained_variance_, oracle.explained_variance_, rtol=1e-6)
    assert_allclose(np.abs(model.transform(NARROW)), np.abs(oracle.transform(NARROW)), atol=1e-4)
    assert_allclose(model.score_samples(NARROW), oracle.score_samples(NARROW.toarray()), rtol=1e-5)
    assert model.estimated_loss_ < 1e-6


def test_large_mean_in_one_column_of_sparse_rows():
    rows = make_documents(1200, 300)
    shifted = sparse.hstack([rows, np.full((1200, 1), 1e10)], format="csr")
    expected = create_model().fit(rows).explained_variance_
    assert_allclose(create_model().fit(shifted).explained_variance_, expected, rtol=1e-3)


@pytest.mark.parametrize("half_life", [100, "100s"])
def test_half_life_matches_the_exact_solver(half_life):
    times = 1.7e9 + np.arange(900) + np.random.default_rng(0).uniform(-3, 3, 900)
    model = create_model(half_life=half_life).fit(NARROW, times=times)
    oracle = StreamingPCA(3, half_life=half_life).fit(NARROW.toarray(), times=times)
    assert_allclose(model.explained_variance_, oracle.explained_variance_, rtol=1e-6)
    assert_allclose(model.mean_, oracle.mean_)


@pytest.mark.parametrize("index", [0, 500])
def test_one_wrong_timestamp_erases_nothing(index):
    times = 1.7e9 + np.arange(900.0)
    expected = create_model(half_life="300s").fit(NARROW, times=times).explained_variance_
    times[index] = 4e9
    actual = create_model(half_life="300s").fit(NARROW, times=times).explained_variance_
    assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("half_life", [None, 500])
def test_integer_weights_equal_repeated_rows(half_life):
    weights = np.random.default_rng(0).integers(4, size=900)
    weighted = create_model(half_life=half_life).fit(NARROW, sample_weight=weights)
    repeated = create_model(half_life=half_life).fit(NARROW[np.arange(900).repeat(weights)])
    assert weighted.n_samples_seen_ == repeated.n_samples_seen_
    assert_allclose(weighted.explained_variance_, repeated.explained_variance_, rtol=1e-6)


def test_merge():
    rows = make_documents(1500, 4500)
    first, second = StreamingPCA(5).fit(rows[:700]), StreamingPCA(5).fit(rows[700:])
    state = second.to_bytes()
    merged = StreamingPCA(5).merge(first).merge(second)
    assert second.to_bytes() == state
    assert merged.n_samples_seen_ == 1500
    assert merged.limits_.spe > 0
    assert compute_captured_fraction(rows, merged.components_) > 0.999
    assert_allclose(merged.mean_, rows.mean(axis=0), atol=1e-14)
    with pytest.raises(InvalidOptionsError, match="solver=low_rank"):
        create_model().fit(NARROW).merge(StreamingPCA(3).fit(NARROW))


@pytest.mark.parametrize("rank", [0, 1])
def test_rank_below_n_components(rank):
    rows = np.outer(np.arange(700) % 7 * rank, np.arange(30)) + 0.1
    model = create_model()
    results = model.update_many(rows)
    assert np.count_nonzero(model.explained_variance_) == rank
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)
    assert np.isfinite(results.t2[4:]).all()
    assert not results.outlier.any()


def test_false_alarm_rate_follows_confidence():
    results = StreamingPCA(5).update_many(shuffle_rows(make_documents(12_000, 4200)))
    assert 0.01 < results.outlier[2000:].mean() < 0.03  # two limits, each at 0.99


def test_a_million_features_are_never_dense():
    rows = make_documents(300, 1_000_000)
    tracemalloc.start()
    try:
        model = StreamingPCA(1, baseline=1000).partial_fit(rows[:3]).freeze()
        assert model.update_many(rows).scores.shape == model.transform(rows).shape == (300, 1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 300 * 1_000_000 * 8 / 3


@pytest.mark.parametrize("options", [{}, {"difference": True}, {"kernel": "rbf"}], ids=str)
def test_exact_solver_takes_sparse_matrices(options, monkeypatch):
    monkeypatch.setattr("stream_pca.model.inputs.sparse_rows._VALUES_PER_CHUNK", 5000)
    model, oracle = (StreamingPCA(3, baseline=100, alarm_run=1, **options) for _ in range(2))
    actual, expected = model.update_many(NARROW), oracle.update_many(NARROW.toarray())
    assert_allclose(actual.scores, expected.scores, atol=1e-9)
    assert [alarm.row for alarm in actual.alarms] == [alarm.row for alarm in expected.alarms]
    model.partial_fit(NARROW.tolil())
    oracle.partial_fit(NARROW.toarray())
    assert_allclose(model.transform(NARROW), oracle.transform(NARROW.toarray()), atol=1e-9)
    assert not model.snapshot().is_low_rank


def test_duplicates_are_summed_and_invalid_indices_rejected():
    rows = sparse.csr_array(([1, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    assert_array_equal(create_model(1).fit(rows).mean_, [1, 2, 2])
    assert rows.indices.tolist() == [2, 0, 2, 1]
    rows.indices[0] = 7
    with pytest.raises(InvalidInputError, match="malformed"):
        create_model(1).fit(rows)
