"""The T² and SPE limits on wide rows that are not Gaussian."""

import numpy as np
import pytest

from stream_pca import StreamingPCA
from tests.shared_data import get_shared_file


def make_wide_rows(n_rows, degrees_of_freedom=None):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n_rows, 96)) / np.sqrt(np.arange(1, 97))
    if degrees_of_freedom:
        rows /= np.sqrt(rng.chisquare(degrees_of_freedom, (n_rows, 1)) / degrees_of_freedom)
    return rows


@pytest.mark.parametrize("standardize", [False, True])
def test_embeddings_are_flagged_within_twice_the_nominal_rate(standardize):
    glosses, rates = np.load(get_shared_file("embeddings/glosses.npy")), []
    for seed in range(3):  # one shuffle has only about 20 outliers
        rows = np.random.default_rng(seed).permutation(glosses)
        model = StreamingPCA(32, baseline=2000, standardize=standardize).fit(rows[:2000])
        rates.append(model.update_many(rows[2000:]).outlier.mean())
    assert 0.01 <= np.mean(rates) <= max(rates) <= 0.04


@pytest.mark.parametrize("degrees_of_freedom", [None, 30, 8])
def test_heavy_tails_are_flagged_within_twice_the_nominal_rate(degrees_of_freedom):
    results = StreamingPCA(8).update_many(make_wide_rows(5000, degrees_of_freedom))
    assert 0.01 <= results.outlier[results.judged].mean() <= 0.04


def test_limits_do_not_depend_on_batches_restores_or_scoring():
    rows, model = make_wide_rows(1000, 8), StreamingPCA(8)
    for block in np.split(rows, [1, 100, 300, 959]):
        model = StreamingPCA.from_bytes(model.partial_fit(block).to_bytes())
    scored = StreamingPCA(8)
    scored.update_many(rows)
    assert model.limits_ == scored.limits_
