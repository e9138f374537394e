"""ScoreBatch's named columns."""

import numpy as np

from stream_pca.model.constants import TOO_LARGE
from stream_pca.model.score_batch import ScoreBatch


def test_unscored_rows_and_missing_columns_are_padded_with_nan():
    batch = ScoreBatch(np.zeros_like(ScoreBatch.allocate(3, 2).matrix))
    batch.scores[:], batch.n_scores[:] = [[1, 2], [3, 4], [5, 6]], [2, 1, 2]
    batch.outlier_flag[0] = 1
    batch.mark_unscored([2], TOO_LARGE, n_learned=7)
    expected = np.array([[1, 2, np.nan], [3, np.nan, np.nan], [np.nan] * 3])
    np.testing.assert_array_equal(batch.get_padded_scores(3), expected)
    np.testing.assert_array_equal(batch.get_padded_scores(), expected[:, :2])
    np.testing.assert_array_equal(batch[1:].get_padded_scores(), expected[1:, :1])
    assert batch.is_accepted.tolist() == batch.has_limits.tolist() == [True, True, False]
    assert batch.is_outlier.tolist() == [True, False, False]
    assert batch.n_learned[2] == 7 and np.isnan([batch.t2[2], batch.spe[2]]).all()
