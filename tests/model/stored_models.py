"""Writes the fixtures of a new state format: `python -m tests.model.stored_models`.

The fixtures of a released format must never be rewritten.
"""

from pathlib import Path

import numpy as np

from stream_pca import StreamingPCA
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.serialization.state_format import VERSION

OPTIONS = {
    "plain": {"standardize": True, "whiten": True},
    "window": {"window": 40, "log_returns": True, "lags": 1, "robust": True},
    "kernel": {"kernel": "rbf", "kernel_features": 12, "half_life": 50},
}
# From a formula, since a generator's numbers may change with NumPy.
ROWS = 5 + np.sin(np.arange(120.0)[:, None] ** 2 * [0.3, 0.7, 1.1]).cumsum(axis=1)
N_LEARNED = 100


def get_fixture_path(version, name, suffix):
    return Path(__file__).parents[1] / "fixtures" / f"model-{version}" / f"{name}.{suffix}"


def fit_model(name):
    return StreamingPCA(2, baseline=60, **OPTIONS[name]).fit(ROWS[:N_LEARNED])


def write_fixtures(name):
    model = PCAModel.from_bytes(fit_model(name).to_bytes())
    model.features = ("temp", "flow", "level")
    files = {
        "state": model.to_bytes(),
        "pinned": model.create_pinned_copy().to_bytes(),
        "json": model.snapshot().to_json().encode(),
        "npz": model.snapshot().to_npz(),
    }
    for suffix, content in files.items():
        file = get_fixture_path(VERSION, name, suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


if __name__ == "__main__":
    for name in OPTIONS:
        write_fixtures(name)
