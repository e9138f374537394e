"""Inputs of the fixtures `model-1/resume-*.npz`, which release 0.1.0 wrote.

Each holds a model's `state` after `n_stored` rows, and that release's `resume` output for the rest.
"""

from typing import NamedTuple

import numpy as np

from stream_pca import StreamingPCA


def make_rows(n_rows, n_features, fault=slice(0), missing=slice(0)):
    """Two factors plus noise, from a formula because NumPy's generators may change."""
    time, feature = np.arange(1.0, n_rows + 1)[:, None], np.arange(1.0, n_features + 1)
    rows = 3 * np.sin(0.7 * time**2) * np.cos(feature) + 2 * np.sin(1.3 * time**2) * np.sin(feature)
    rows += 0.2 * np.sin(time**2 * np.sqrt(feature + 0.5)) + feature
    rows[fault, 1] += 6
    rows[missing, 2] = np.nan
    return rows


class ResumeCase(NamedTuple):
    options: dict
    rows: np.ndarray
    n_stored: int = 150
    times: np.ndarray | None = None
    is_fixed: bool = False


FAULTY_ROWS = make_rows(220, 6, fault=slice(135, 170))
# The last stored row starts a time jump, which the next row confirms.
JUMPING_TIMES = 1.7e9 + np.arange(220.0) + 1000 * (np.arange(220) >= 149)
CASES = {
    "wide": ResumeCase({}, make_rows(260, 128), 170),
    "stable-basis": ResumeCase({"stable_basis": True, "whiten": True}, make_rows(220, 6)),
    "event-time": ResumeCase({"half_life": "60s"}, make_rows(220, 6), times=JUMPING_TIMES),
    "update-every": ResumeCase({"update_every": 7}, make_rows(220, 6)),
    "mid-baseline": ResumeCase({}, make_rows(220, 6, missing=slice(60, None, 4)), 70),
    "alarm-raised": ResumeCase({"learn": "normal"}, FAULTY_ROWS),
    "alarm-pending": ResumeCase({"learn": "normal"}, FAULTY_ROWS, 141),
    "alarm-clearing": ResumeCase({"learn": "baseline"}, FAULTY_ROWS, 174),
    "fixed": ResumeCase({"standardize": True}, FAULTY_ROWS, 120, is_fixed=True),
}


def resume(case, state):
    """Restore `state`, process the remaining rows, and return all outputs as arrays."""
    model = StreamingPCA.from_bytes(state)
    was_raised = model.alarm_
    times = None if case.times is None else case.times[case.n_stored :]
    results = model.update_many(case.rows[case.n_stored :], times)
    features = [feature for alarm in results.alarms for feature in alarm.features]
    columns = "scores", "t2", "spe", "outlier", "judged", "filled"
    return {name: getattr(results, name) for name in columns} | {
        "was_raised": np.array(was_raised),
        "alarms": np.array([(each.row, each.raised, each.n_outliers) for each in results.alarms]),
        "alarm_features": np.array([int(each.feature[1:]) for each in features]),
        "alarm_values": np.array([(each.observed, each.expected, each.share) for each in features]),
        "components": model.components_,
        "explained_variance": model.explained_variance_,
        "limits": np.array(model.limits_),
    }
