"""Numerical edge cases, and comparisons with published values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca import StreamingPCA
from tests.model.samples import assert_close, assert_is_batch_pca, correlated
from tests.shared_data import get_shared_file


def test_scores_are_nan_during_warm_up_for_any_batch_size():
    rows, model = correlated(102), StreamingPCA(3)
    assert model.update(rows[0]).scores is None
    batches = [model.update_many(rows[start : start + 10]) for start in range(1, 102, 10)]
    scores = np.vstack([batch.scores for batch in batches])
    assert np.isnan(scores[:3]).all()
    assert np.isfinite(scores[3:]).all()
    assert model.update_many(np.empty((0, 6))).scores.shape == (0, 3)
    assert_is_batch_pca(model, rows)


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_column_has_scale_1_and_is_logged_once(standardize, caplog):
    table = pd.DataFrame({"flow": [1, 2, 3], "stuck": [5, 5, 5]})
    model = StreamingPCA(1, standardize=standardize).fit(table)
    assert_close(np.abs(model.components_), [[1, 0]])
    assert_close(model.explained_variance_, [1])
    assert model.partial_fit(table).scale_[1] == 1
    (line,) = caplog.messages
    assert "'stuck'" in line
    assert "flow" not in line


def test_results_are_translation_invariant():
    rows = np.random.default_rng(0).normal(size=(2000, 4)) * [1.3, 1.1, 0.9, 0.7]
    reference, shifted = StreamingPCA(4).fit(rows), StreamingPCA(4).fit(rows + 1e9)
    assert_allclose(shifted.explained_variance_, reference.explained_variance_, rtol=1e-6)
    assert_allclose(shifted.transform(rows + 1e9), reference.transform(rows), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-10, 1e60])
def test_results_are_scale_invariant(unit):
    rows = correlated(700)
    reference, scaled = StreamingPCA(3, whiten=True), StreamingPCA(3, whiten=True)
    expected, actual = reference.update_many(rows), scaled.update_many(rows * unit)
    assert_close(scaled.explained_variance_ / unit**2, reference.explained_variance_)
    assert_allclose(actual.scores, expected.scores, atol=1e-7)
    assert_array_equal(actual.outlier, expected.outlier)


def test_the_mean_is_not_a_component():
    (component,) = StreamingPCA(1).fit([[10001, 10000], [10000, 10001]]).components_
    assert_close(component * np.sign(component[0]), np.array([1, -1]) / np.sqrt(2))


def test_zero_variance_component_scores_0_when_whitened():
    pairs = np.random.default_rng(0).normal(size=(200, 2))
    rows = np.column_stack([pairs, pairs.sum(axis=1)])
    model = StreamingPCA(3, whiten=True)
    assert (model.update_many(rows).scores[10:, 2] == 0).all()
    scores = model.transform(rows)
    assert_close(scores.std(axis=0, ddof=1), [1, 1, 0])
    assert_close(model.inverse_transform(scores), rows)


@pytest.mark.parametrize(
    ("rows", "k"),
    [
        (np.ones((20, 4)), 2),
        (np.tile(np.vstack([np.eye(4), -np.eye(4)]), (5, 1)), 3),
        (correlated(50), 6),
        (correlated(50, 1), 1),
        (correlated(5, 12), 3),
    ],
    ids=["identical rows", "equal eigenvalues", "k = d", "d = 1", "fewer rows than columns"],
)
def test_degenerate_data_is_exact(rows, k):
    model = StreamingPCA(k)
    assert np.isfinite(model.update_many(rows).scores[k + 1 :]).all()
    components, covariance = model.components_, np.atleast_2d(np.cov(rows.T))
    assert_close(components @ components.T, np.eye(k))
    assert_close(model.explained_variance_, np.linalg.eigvalsh(covariance)[::-1][:k])
    assert_close(components @ covariance, model.explained_variance_[:, None] * components)
    assert np.isfinite(model.explained_variance_ratio_).all()


def test_variance_ratios_sum_to_at_most_1_for_distant_batches():
    rows = np.vstack([correlated(100), correlated(100, seed=1) + 1000])
    model = StreamingPCA(6).partial_fit(rows[:100]).partial_fit(rows[100:])
    assert 1 - 1e-12 < model.explained_variance_ratio_.sum() <= 1 + 1e-15
    assert_close(model.get_covariance(), np.cov(rows.T))


def test_row_counts_exceed_int32():
    rows = correlated(1000)
    model = StreamingPCA(2).fit(rows)
    for _ in range(23):
        model.merge(model)
    model = StreamingPCA.from_bytes(model.to_bytes())
    model.update(rows.mean(axis=0))
    assert model.n_samples_seen_ == model.snapshot().n_observations == 1000 * 2**23 + 1
    assert_allclose(model.get_covariance(), np.cov(rows.T, ddof=0), rtol=1e-8)


def make_read_only(rows):
    rows = rows.astype(float)
    rows.flags.writeable = False
    return rows


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.astype(np.int8),
        lambda rows: rows.astype(np.float32),
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.astype(object),
        lambda rows: np.asfortranarray(rows, float),
        lambda rows: np.repeat(rows.astype(float), 2, axis=1)[:, ::2],
        lambda rows: np.frombuffer(b"_" + rows.astype(float).tobytes(), offset=1).reshape(-1, 4),
        np.ndarray.tolist,
        make_read_only,
    ],
)
def test_any_dtype_and_layout_matches_float64(convert):
    rows = np.random.default_rng(0).integers(-128, 128, size=(60, 4))
    converted, reference, model = convert(rows), StreamingPCA(2), StreamingPCA(2)
    expected = reference.update_many(rows.astype(float)).scores
    model.partial_fit(converted[:20])
    assert_close(model.update_many(converted[20:40]).scores, expected[20:40])
    assert_close([model.update(row).scores for row in converted[40:]], expected[40:])
    assert_close(model.transform(converted), reference.transform(rows))
    assert_array_equal(converted, rows)


def test_signs_are_continuous_when_the_largest_loading_changes():
    model, first_components = StreamingPCA(1), []
    for row in [[0.71, -0.70]] * 5 + [[0.70, -0.71]] * 30:
        model.update(row)
        model.update(-np.array(row))
        first_components.append(model.components_[0])
    assert abs(first_components[0][0]) > abs(first_components[0][1])
    assert abs(first_components[-1][0]) < abs(first_components[-1][1])
    assert (np.array(first_components) @ first_components[0] > 0.99).all()


def test_feature_is_still_monitored_after_a_missing_value():
    rows = correlated(800)
    rows[600, 2] = np.nan
    model = StreamingPCA(2)
    assert np.flatnonzero(model.update_many(rows).filled).tolist() == [600]
    assert np.isfinite(model.mean_).all()
    assert model.update([20, 20, 1e6, 20, 20, 20]).outlier is True


def test_result_and_snapshot_are_unaffected_by_later_updates():
    rows = correlated(700)
    model = StreamingPCA(2).fit(rows[:600])
    result, snapshot = model.update(rows[600]), model.snapshot()
    before = repr(result), snapshot.to_json()
    model.update(rows[601] * 50)
    model.update_many(rows[602:])
    assert (repr(result), snapshot.to_json()) == before


def test_persistent_fault_stays_flagged_and_alarm_names_the_feature():
    train, fault = (
        pd.read_csv(get_shared_file(f"tennessee-eastman/{name}.csv"))
        for name in ("train", "fault_04")
    )
    model = StreamingPCA(standardize=True, learn="normal", baseline=500).fit(train)
    results = model.update_many(fault)
    assert results.outlier[160:].mean() > 0.99
    alarm = results.alarms[-1]
    assert (alarm.raised, alarm.features[0].feature, model.alarm_) == (True, "xmv_10", True)
    assert alarm.features[0].observed > alarm.features[0].expected


def test_sp500_eigenvalues_match_published_values():
    table = pd.read_csv(get_shared_file("sp500-ratios/ratios.csv")).select_dtypes("number")
    model = StreamingPCA(5, standardize=True).fit(table)
    published = [2.5321, 1.0350, 0.7438, 0.5218, 0.3284]
    assert_allclose(model.explained_variance_ * 32 / 31, published, atol=1e-4)
    component_counts = [
        StreamingPCA(standardize=True).fit(table.iloc[:, :d]).n_components_ for d in (5, 4, 3)
    ]
    assert component_counts == [4, 3, 3]
