"""The dynamic detector obeys the contract of every option."""

from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca import StreamingPCA
from stream_pca.errors import InvalidInputError, StreamPCAError
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.serialization import state_format
from tests.model.detection.support import create_model, make_plant_rows

TIMES = 1.7e9 + 60 * np.arange(3000)


def make_eventful_rows():
    rows = make_plant_rows(3000, (900, 1500, 8, 2.2), (1000, 1100, 3, 2.2), (2500, 2600, 2, 3))
    rows[np.random.default_rng(0).random(rows.shape) < 0.01] = np.nan
    rows[1700:1750, 4], rows[1800:1850, 5], rows[[100, 1900]] = 2.8, np.nan, np.nan
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"baseline": 700},
        {"baseline": "2h"},
        {"baseline": "12h", "learn": "baseline"},
        {"baseline": "12h", "detector": "pca"},
        {"difference": True, "learn": "all", "alarm_run": 20},
    ],
    ids=str,
)
def test_results_do_not_depend_on_batches_or_restores(options):
    rows, rng, outcomes = make_eventful_rows(), np.random.default_rng(1), []
    for cuts in [1400], sorted({1400, *rng.integers(1, 3000, 60).tolist(), *range(495, 505)}):
        model, scores, alarms = create_model(**options), [], []
        for start, stop in zip([0, *cuts], [*cuts, 3000], strict=True):
            results = model.update_many(rows[start:stop], TIMES[start:stop])
            scores.append(results.anomaly_score)
            alarms += [repr(alarm._replace(row=start + alarm.row)) for alarm in results.alarms]
            if stop == 1400 and model.detector == "dynamic":
                model.accept()
            model = StreamingPCA.from_bytes(model.to_bytes())
        outcomes.append((np.hstack(scores).tobytes(), alarms, model.to_bytes()))
    assert len(outcomes[0][1]) >= 2
    assert outcomes[0] == outcomes[1]


def test_pca_outputs_are_unchanged():
    rows = make_eventful_rows()
    models = create_model(), create_model(detector="pca")
    dynamic, pca = (model.update_many(rows) for model in models)
    for name in "scores", "t2", "spe":
        assert_array_equal(getattr(dynamic, name), getattr(pca, name))
    assert_array_equal(models[0].components_, models[1].components_)


def test_statistic_matches_least_squares_oracle():
    rows = make_plant_rows(900, (700, 750, 8, 2))
    z = (rows - rows[:500].mean(axis=0)) / rows[:500].std(axis=0)
    lagged = np.hstack([z[2:], z[1:-1], z[:-2]])
    lagged -= lagged[:498].mean(axis=0)
    current, past = lagged[:, :12], lagged[:, 12:]
    design = np.vstack([past[:498], np.sqrt(498e-3) * np.eye(24)])
    coefficients = np.linalg.lstsq(design, np.vstack([current[:498], np.zeros((24, 12))]))[0]
    residuals = current - past @ coefficients
    precision = np.linalg.inv(np.cov(residuals[:498].T, ddof=0) + 1e-3 * np.eye(12))
    expected = np.log((residuals @ precision * residuals).sum(axis=1))[499:]
    levels = np.log(create_model(learn="baseline").update_many(rows).anomaly_score[500:])
    unsmoothed = (levels[1:] - 0.85 * levels[:-1]) / 0.15
    assert_allclose(unsmoothed - unsmoothed.mean(), expected - expected.mean(), atol=2e-3)


def test_results_do_not_depend_on_units():
    rows, factors = make_plant_rows(1200, (1000, 1100, 8, 2.2)), 10.0 ** np.arange(-30, 30, 5)
    expected, actual = (create_model().update_many(x) for x in (rows, (rows + 1e4) * factors))
    assert_allclose(actual.anomaly_score, expected.anomaly_score, rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_extreme_rows_give_finite_scores(seed):
    rng = np.random.default_rng(seed)
    n_features = int(rng.choice([1, 2, 5, 9]))
    rows = rng.normal(size=(900, n_features)) * 10.0 ** rng.integers(-90, 90, n_features)
    rows[:, rng.random(n_features) < 0.3] = 1.0
    for value in 0.0, np.nan, 1e100, -1e100:
        start = rng.integers(900)
        rows[start : start + rng.choice([1, 40, 400]), rng.integers(n_features)] = value
    results = create_model(n_components=1, baseline=int(rng.choice([5, 60, 200]))).update_many(rows)
    assert results.judged.any()
    assert np.isfinite(results.anomaly_score[results.judged]).all()
    assert np.isfinite([item.share for alarm in results.alarms for item in alarm.features]).all()


@pytest.mark.parametrize("detector", ["pca", "dynamic"])
@pytest.mark.parametrize(
    ("baseline", "n_rows"), [("1d", 1440), (timedelta(hours=2), 120), ("1m", 50)]
)
def test_baseline_duration(detector, baseline, n_rows):
    rows = make_plant_rows(3000)
    model = create_model(detector=detector, baseline=baseline, learn="baseline")
    with pytest.raises(InvalidInputError, match="time"):
        model.update_many(rows)
    assert model.update_many(rows, TIMES).judged.tolist() == [False] * n_rows + [True] * (
        3000 - n_rows
    )
    assert_allclose(model.mean_, rows[:n_rows].mean(axis=0))


def test_state_size_is_bounded():
    rows = np.random.default_rng(0).normal(size=(30_000, 16))
    model = create_model(baseline=20_000)
    limit = PCAModel.estimate_bytes(create_model().fit(rows[:5])._model.options, 16)
    assert limit < 110_000
    for block in np.split(rows, [499, 10_000, 25_000]):
        assert len(model.partial_fit(block).to_bytes()) < limit


def test_wide_rows_drop_lags_and_then_use_t2_and_spe():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 3)) @ rng.normal(size=(3, 513)) + rng.normal(size=(700, 513))
    rows[650:, 7] += 40
    alarm = create_model(baseline=600).update_many(rows[:, :130]).alarms[0]
    assert (alarm.row, alarm.features[0].feature) == (652, "x7")
    dynamic, pca = (
        create_model(baseline=600, detector=name, limits="textbook") for name in ("dynamic", "pca")
    )
    assert_array_equal(dynamic.update_many(rows).outlier, pca.update_many(rows).outlier)


def test_invalid_state_is_rejected():
    model = create_model().fit(make_plant_rows(600)).accept().partial_fit(make_plant_rows(30))
    settings, sections = state_format.unpack(model.to_bytes())
    for name, section in sections.items():
        variants = [section._replace(scalars={}), section._replace(arrays={"other": np.zeros(1)})]
        variants += [
            section._replace(arrays=section.arrays | {key: np.append(array, 0)})
            for key, array in section.arrays.items()
        ]
        for variant in variants[: 1 if name.endswith("diagnosis") else None]:
            with pytest.raises(StreamPCAError):
                StreamingPCA.from_bytes(state_format.pack(settings, sections | {name: variant}))
