"""The size-dependent fast paths give the same results as the general ones."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from stream_pca.model.backends.blas_threads import limit_blas_threads
from tests.model.covariance.helpers import (
    ScoringResult,
    compute_batch_pca,
    fit_backend,
    make_gaussian_rows,
    make_harmonic_spectrum,
    round_trip_state,
)


@pytest.mark.parametrize("n_features", [7, 8, 9, 24, 45, 64])
def test_with_every_direction_tracked_each_rotation_is_exact(n_features):
    rows = make_gaussian_rows(3 * n_features + 30, make_harmonic_spectrum(n_features))
    result = ScoringResult(fit_backend(rows[:-20], n_components=n_features), rows[-20:])
    for index, scores in zip(range(len(rows) - 20, len(rows)), result.scores, strict=True):
        expected = compute_batch_pca(rows[:index])[1] @ (rows[index] - rows[:index].mean(axis=0))
        np.testing.assert_allclose(np.abs(scores), np.abs(expected), atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "whiten": True}, {"center": False}], ids=str
)
def test_frozen_matrix_product_matches_per_row_scoring(options):
    rows = make_gaussian_rows(900, make_harmonic_spectrum(140)) + 3
    backend = fit_backend(rows[:700], n_components=5, baseline=600, missing=(-9999.0,), **options)
    backend.freeze()
    solution, new_rows = backend.solve(), rows[700:]
    new_rows[3, 7], new_rows[4, 8], new_rows[5, 9] = np.nan, -9999, np.inf
    new_rows[6] = solution.mean + solution.components[0] * solution.scale  # it has no residual
    new_rows[100:130, 0] += 50
    single = round_trip_state(backend)
    batch, row_results = (
        ScoringResult(backend, new_rows),
        [ScoringResult(single, row[None]) for row in new_rows],
    )
    expected = np.vstack([result.matrix for result in row_results])
    accepted = batch.status == 0
    assert np.flatnonzero(~accepted).tolist() == [5] and batch.spe[6] < 1e-20
    np.testing.assert_allclose(batch.matrix[accepted], expected[accepted], rtol=1e-9, atol=1e-11)
    assert [alarm.row for alarm in batch.alarms] == [
        i for i, r in enumerate(row_results) if r.alarms
    ]
    assert len(batch.alarms) == 2


def test_blas_runs_on_one_thread_only_during_a_kernel():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        has_two_pools = sum(pool["user_api"] == "blas" for pool in threadpool_info()) > 1
        assert limit_blas_threads(get_thread_counts)() == {1 if has_two_pools else 2}
        with pytest.raises(ZeroDivisionError):
            limit_blas_threads(lambda: 1 // 0)()
        assert get_thread_counts() == {2}
