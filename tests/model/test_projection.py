"""Imputation by a projection, and the keys of its format."""

import json

import numpy as np
import pytest

from stream_pca import InvalidInputError, Projection, StreamingPCA
from stream_pca.model.inputs.event_times import NO_TIMES
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_model import PCAModel
from tests.model.samples import assert_close, correlated
from tests.project import ROOT


def make_incomplete_rows(seed):
    rows = correlated(200, 8, seed)
    rows[np.random.default_rng(seed).random(rows.shape) < 0.2] = np.nan
    return rows


def test_imputation_is_the_conditional_mean_under_probabilistic_pca():
    projection = StreamingPCA(3).fit(correlated(300, 8)).snapshot().drop_imputation()
    components, noise = projection.components, projection.noise_variance
    covariance = components.T * (projection.explained_variance - noise) @ components
    covariance += noise * np.eye(8)
    rows = make_incomplete_rows(1)
    for centered, scores in zip(rows - projection.mean, projection.transform(rows), strict=True):
        observed = ~np.isnan(centered)
        weights = np.linalg.solve(covariance[observed][:, observed], centered[observed])
        expected = components @ covariance[:, observed] @ weights
        assert_close(scores, expected if observed.sum() >= 4 else np.nan)


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True, "whiten": True},
        {"stable_basis": True},
        {"center": False},
        {"log_returns": True, "lags": 1},
    ],
    ids=str,
)
def test_projection_imputes_like_a_pinned_model(options):
    projection = StreamingPCA(3, **options).fit(correlated(300, 8)).snapshot()
    rows = make_incomplete_rows(2)
    batch, _ = PCAModel.from_projection(projection, ModelOptions()).score_rows(rows, NO_TIMES)
    assert_close(projection.transform(rows), batch.get_padded_scores())


@pytest.mark.parametrize("name", ["plain", "window", "kernel"])
def test_released_message_keeps_its_keys_and_values(name):
    text = (ROOT / "tests" / "fixtures" / "model-1" / f"{name}.json").read_text()
    assert json.loads(Projection.from_json(text).to_json()).items() >= json.loads(text).items()


@pytest.mark.parametrize(("version", "message"), [(0, "format 0$"), (99, "format 99: upgrade")])
def test_only_a_newer_format_asks_for_an_upgrade(version, message):
    fields = StreamingPCA(2).fit(correlated(20)).snapshot().to_dict()
    with pytest.raises(InvalidInputError, match=message):
        Projection.from_dict(fields | {"format": version})
