"""Classification of columns by their values."""

import numpy as np
import pytest

from stream_pca.model.inputs.feature_selection import find_non_features

N = 64
_rng = np.random.default_rng(0)
INDEX = np.arange(N)
NOISE = _rng.normal(size=N)

NON_FEATURES = {
    "row number": INDEX + 1,
    "countdown": 500 - INDEX,
    "row number with gaps": np.delete(np.arange(N + 4), [5, 20, 21, 40]),
    "shuffled row number": _rng.permutation(N),
    "cycle number": INDEX % 15 + 1,
    "device number": INDEX % 3,
    "unit number": INDEX // 40 + 1,
    "elapsed seconds": INDEX * 0.1,
    "rounded elapsed minutes": (INDEX / 60).round(3),
    "clock of a panel": INDEX // 4 * 2.5,
    "irregular epoch seconds": 1.7e9 + _rng.exponential(size=N).cumsum(),
    "slightly unordered epoch ms": 1.7e12 + (INDEX * 1000 + NOISE * 500).round(),
    "yyyymm": 202001 + INDEX // 12 * 100 + INDEX % 12,
    "yyyymmdd": 20240101 + INDEX // 10 * 100 + INDEX % 10 * 3 + INDEX % 2,
    "packet counter": _rng.integers(1, 1000, N).cumsum(),
}
MEASUREMENTS = {
    "noise": NOISE,
    "random walk": NOISE.cumsum(),
    "warming curve": 80 - 60 * np.exp(-INDEX / 30) + NOISE * 0.01,
    "integer readings": (20 + 3 * NOISE).round(),
    "slow integer rise": 20 + INDEX // 23,
    "valve state": (NOISE > 0).astype(float),
    "two-speed fan": 1 + (NOISE > 0),
    "rare events": np.resize([0, 0, 1, 0, 0, 1, 2, 0, 0, 0, 1], N),
    "constant": np.full(N, 5.0),
    "bytes in use": (1.7e9 + NOISE * 1e7).round(),
    "slow sine": np.sin(INDEX / 100),
}


def classify(name, values, **options):
    return find_non_features([name], np.array(values, float)[:, None], **options).get(name)


@pytest.mark.parametrize("case", NON_FEATURES)
def test_counters_clocks_and_ids_are_excluded_under_any_name(case):
    assert classify("temp", NON_FEATURES[case])


@pytest.mark.parametrize("case", MEASUREMENTS)
def test_measurements_are_kept(case):
    assert classify("x", MEASUREMENTS[case]) is None


@pytest.mark.parametrize("name", ["T", "AT", "NO", "KEY", "key", "id", "time", "index", "label"])
def test_fractional_measurements_are_kept_under_any_name(name):
    assert classify(name, NOISE) is None


def test_names_break_ties():
    integers, flags = MEASUREMENTS["integer readings"], MEASUREMENTS["valve state"]
    assert [name for name in ("T", "NO", "no", "rpm") if classify(name, integers)] == []
    assert all(classify(name, integers) for name in ("user_id", "class", "status_code"))
    assert all(classify(name, flags) for name in ("anomaly", "is_fault", "ATT_FLAG", "y"))
    assert classify("Time [min]", MEASUREMENTS["warming curve"])
    assert classify("T", MEASUREMENTS["warming curve"]) is None
    assert classify("version", np.full(N, 2.1))


def test_missing_values_are_ignored():
    values = np.where(INDEX % 10 == 3, np.nan, INDEX)
    assert classify("x", values)
    assert classify("x", np.full(N, np.nan)) is None


@pytest.mark.parametrize("n_rows", [12, 24, 64])
def test_random_integer_measurements_are_rarely_excluded(n_rows):
    rng = np.random.default_rng(n_rows)
    walks = (50 + rng.normal(size=(n_rows, 300)).cumsum(axis=0)).round()
    sample = np.hstack([walks, rng.poisson(3, (n_rows, 300))])
    reasons = find_non_features([f"x{i}" for i in range(600)], sample)
    assert len(reasons) <= (3 if n_rows == 12 else 0)
