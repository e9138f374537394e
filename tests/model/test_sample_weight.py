"""`sample_weight`, against repeated rows and NumPy's weighted covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from stream_pca import InvalidInputError, StreamingPCA
from tests.model.samples import assert_close, correlated

ROWS = correlated(300)
COUNTS = np.random.default_rng(0).integers(0, 5, len(ROWS))
TIMES = 1.7e9 + np.arange(len(ROWS))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 0.9},
        {"standardize": True, "whiten": True},
        {"center": False},
        {"update_every": 7},
        {"kernel": "rbf", "kernel_features": 40},
        {"half_life": 80},
        {"half_life": "80s"},
        {"window": 90},
        {"robust": True},
        {"learn": "normal"},
    ],
    ids=str,
)
def test_integer_weights_equal_repeated_rows(options):
    weighted, repeated = (
        StreamingPCA(**{"n_components": 2, "limits": "textbook"} | options) for _ in range(2)
    )
    weighted.fit(ROWS, times=TIMES, sample_weight=COUNTS)
    repeated.fit(ROWS.repeat(COUNTS, axis=0), times=TIMES.repeat(COUNTS))
    assert weighted.n_samples_seen_ == repeated.n_samples_seen_
    for name in "mean_", "scale_", "singular_values_", "noise_variance_", "limits_":
        assert_close(getattr(weighted, name), getattr(repeated, name))
    assert_close(weighted.get_covariance(), repeated.get_covariance())
    assert_close(np.abs(weighted.transform(ROWS)), np.abs(repeated.transform(ROWS)))


def test_weighted_fit_in_a_pipeline_matches_scikit_learn_on_repeated_rows():
    pipeline = make_pipeline(StreamingPCA(2))
    scores = pipeline.fit_transform(ROWS, streamingpca__sample_weight=COUNTS)
    expected = PCA(2).fit(ROWS.repeat(COUNTS, axis=0))
    assert_close(np.abs(scores), np.abs(expected.transform(ROWS)))
    assert_close(pipeline.score(ROWS), expected.score(ROWS))


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-60])
def test_weights_up_to_1_are_reliability_weights(scale):
    weights = scale * np.random.default_rng(0).random(len(ROWS))
    model = StreamingPCA(2, baseline=100).fit(ROWS, sample_weight=weights)
    assert_close(model.mean_, np.average(ROWS, axis=0, weights=weights))
    assert_close(model.get_covariance(), np.cov(ROWS.T, aweights=weights))
    assert model.freeze().update_many(correlated(1000, seed=1)).outlier.mean() < 0.05


@pytest.mark.parametrize("maximum", [3, 1e9])
def test_weights_from_1_are_frequency_weights(maximum):
    weights = np.random.default_rng(0).uniform(1, maximum, len(ROWS))
    model = StreamingPCA(2).fit(ROWS, sample_weight=weights)
    expected = np.cov(ROWS.T, aweights=weights, ddof=0) * weights.sum() / (weights.sum() - 1)
    assert_close(model.get_covariance(), expected)
    assert_close(model.snapshot().pca_result.effective_size, weights.sum())


def test_weight_applies_to_the_difference_that_ends_at_its_row():
    model = StreamingPCA(2, difference=True).fit(ROWS, sample_weight=COUNTS)
    assert_close(model.get_covariance(), np.cov(np.diff(ROWS, axis=0).T, fweights=COUNTS[1:]))


def test_state_is_independent_of_batch_size_and_scores_track_the_weighted_pca():
    rows = correlated(3000)
    rows[100::50, 2] = np.nan
    weights = np.random.default_rng(0).integers(0, 8, len(rows)) / 2
    unsplit, split = StreamingPCA(2).partial_fit(rows, sample_weight=weights), StreamingPCA(2)
    for start in range(0, len(rows), 7):
        split.partial_fit(rows[start : start + 7], sample_weight=weights[start : start + 7])
        if start % 700 == 0:
            split = StreamingPCA.from_bytes(split.to_bytes())
    exact = unsplit.transform(ROWS[:1])[0]
    scores = unsplit.update_many(ROWS).scores
    assert_array_equal(split.update_many(ROWS).scores, scores)
    assert_allclose(scores[0], exact, atol=0.01)


@pytest.mark.parametrize(
    ("options", "weight", "message"),
    [
        ({}, -1, r"\[1\] must be from 0 to 1e\+09, got -1"),
        ({}, np.nan, "got nan"),
        ({}, 1e10, r"from 0 to 1e\+09"),
        ({}, "heavy", "must hold numbers"),
        ({"window": 50}, 0.5, "an integer from 0 to 10000 with window"),
        ({"half_life": 50}, 1e6, "an integer from 0 to 10000 with half_life"),
    ],
)
def test_invalid_weight_raises_and_preserves_state(options, weight, message):
    model = StreamingPCA(2, **options).fit(ROWS)
    state = model.to_bytes()
    with pytest.raises(InvalidInputError, match=f"sample_weight.*{message}"):
        model.partial_fit(ROWS[:2], sample_weight=[1, weight])
    assert model.to_bytes() == state


def test_fit_rejects_an_unknown_keyword():
    with pytest.raises(TypeError, match="sample_weights"):
        StreamingPCA(2).fit(ROWS, sample_weights=COUNTS)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_sample_weights_pandas_series,
        estimator_checks.check_sample_weights_not_an_array,
        estimator_checks.check_sample_weights_list,
        estimator_checks.check_sample_weights_shape,
        estimator_checks.check_sample_weights_not_overwritten,
        estimator_checks.check_all_zero_sample_weights_error,
    ],
)
def test_scikit_learn_checks_that_do_not_shuffle_rows(check):
    check("StreamingPCA", StreamingPCA())
