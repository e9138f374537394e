"""A NumPy backend without a covariance matrix works behind PCAModel, through the protocol alone."""

import numpy as np
import pytest

from stream_pca.errors import InvalidOptionsError
from stream_pca.model.composition import parts, storage
from stream_pca.model.constants import ACCEPTED
from stream_pca.model.kernels.run_counters import count_flag
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.model.serialization.named_state import NamedState
from tests.model.covariance.helpers import NO_TIMES


class RunningMeanBackend:
    """Flags a row whose squared distance from the running mean exceeds 1."""

    section_name, max_scores, baseline_complete = "running_mean", 0, True

    def __init__(self, mean, n_learned):
        self.mean, self.n_learned, self.n_features = mean.copy(), n_learned, len(mean)

    @classmethod
    def create(cls, options, n_features, sign_anchor):
        return cls(np.zeros(n_features), 0)

    @classmethod
    def from_state(cls, options, n_features, state):
        return cls(state.get_array("mean", (n_features,)), state.scalars["n_learned"])

    def get_state(self):
        return NamedState({"n_learned": self.n_learned}, {"mean": self.mean})

    def learn(self, rows, times_ms, weights=None):
        for row in rows:
            self.n_learned += 1
            self.mean += (row - self.mean) / self.n_learned

    def score_and_learn(self, rule, rows, times_ms, out, start, stop, residuals=False):
        batch, transitions = ScoreBatch(out), []
        for index in range(start, stop):
            squares = (rows[index] - self.mean) ** 2
            batch.mark_unscored(index, ACCEPTED, self.n_learned)
            batch.outlier_flag[index] = is_outlier = squares.sum() > 1
            is_run_complete = count_flag(rule.counters, is_outlier, self.n_features)
            if is_outlier:
                rule.contributions[:] += squares
                rule.last_outlier[:] = rows[index]
            if is_run_complete:
                transitions.append(rule.toggle(index, lambda row, masked: self.mean[masked[0]]))
            self.learn(rows[index : index + 1], times_ms)
        return transitions


def test_another_backend_gets_preprocessing_alarms_and_storage(monkeypatch):
    for module in parts, storage:
        monkeypatch.setattr(module, "select_backend", lambda options, n: RunningMeanBackend)
    steps = np.zeros((110, 2))
    steps[100:104, 1] = 5
    rows = steps.cumsum(axis=0)
    model = PCAModel(ModelOptions(1, difference=True, alarm_run=3), 2, ("temp", "flow"))
    model.learn(rows[:100], NO_TIMES)
    assert not model.score_rows(rows[100:102], NO_TIMES)[1]
    model = PCAModel.from_bytes(model.to_bytes())
    batch, (raised, cleared) = model.score_rows(rows[102:], NO_TIMES)
    assert batch.n_learned.tolist() == list(range(101, 109))
    assert (raised[:3], cleared[:3]) == ((0, True, 3), (4, False, 4))
    assert model.get_feature_name(raised.contributions[0].feature) == "flow"
    with pytest.raises(InvalidOptionsError, match="running_mean model keeps no covariance"):
        model.get_covariance()
