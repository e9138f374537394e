"""Run this module to write the fixture of a new state format. Never rewrite a released one."""

import numpy as np

from stream_pca import StreamingPCA
from stream_pca.model.serialization.state_format import VERSION
from tests.model.stored_models import get_fixture_path

# From a formula, since a generator's numbers may change with NumPy.
ROWS = np.sin(np.arange(400.0)[:, None] ** 2 * [0.3, 0.7, 1.1])
ROWS[150:] += [8, 0, 0]
ROWS[230:300] += [0, 8, 0]


def fit_model():
    """Stop during a fault that follows `accept`, so that the state has a chart and a learner."""
    model = StreamingPCA(2, detector="dynamic", learn="normal", baseline=100)
    return model.fit(ROWS[:200]).accept().partial_fit(ROWS[200:250])


def test_format_2_state_resumes():
    stored = StreamingPCA.from_bytes(get_fixture_path(2, "dynamic", "state").read_bytes())
    assert stored.alarm_
    actual, expected = (model.update_many(ROWS[250:]) for model in (stored, fit_model()))
    np.testing.assert_allclose(actual.anomaly_score, expected.anomaly_score, rtol=1e-6)
    assert [(alarm.kind, alarm.raised) for alarm in actual.alarms] == [("fault", False)]


if __name__ == "__main__":
    get_fixture_path(VERSION, "dynamic", "state").write_bytes(fit_model().to_bytes())
