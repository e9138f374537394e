"""Labelled public data, and the accuracy of a detector on it. No figure uses point adjustment."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca import Results, StreamingPCA

Matrix = NDArray[np.float64]
Mask = NDArray[np.bool_]

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
ALERT_DEFAULTS: dict[str, Any] = {"detector": "dynamic", "standardize": True, "learn": "normal"}
_FAULT_START = 160  # in each Tennessee Eastman run
_GRACE_ROWS = 10  # after an event's end, in which a new alarm still counts for it


class Run(NamedTuple):
    train: Matrix
    test: Matrix
    label: Mask
    events: list[tuple[int, int, list[int]]]  # start, stop and the labelled causes


def read_runs(path: Path) -> dict[str, Run]:
    with np.load(path) as arrays:
        names = sorted({key.split("/")[0] for key in arrays if "/" in key})
        return {
            name: Run(
                arrays.get(f"{name}/train", arrays.get("train")).astype(float),
                arrays[f"{name}/test"].astype(float),
                arrays[f"{name}/label"],
                json.loads(str(arrays.get(f"{name}/causes", "[]"))),
            )
            for name in names
        }


def read_tennessee_eastman(directory: Path, name: str) -> Matrix:
    return np.loadtxt(directory / "tennessee-eastman" / f"{name}.csv", delimiter=",", skiprows=1)


def score_runs(train: Matrix, tests: list[Matrix], **options: Any) -> Iterator[Results]:
    """Score each test with its own copy of a model whose baseline is `train` by default."""
    model = StreamingPCA(**{"standardize": True, "baseline": len(train)} | options).fit(train)
    state = model.to_bytes()
    return (StreamingPCA.from_bytes(state).update_many(test) for test in tests)


def measure_skab(directory: Path, detector: str) -> tuple[float, float]:
    """Return the F1 score and the false alarm rate of the outlier flags."""
    runs = read_runs(directory / "skab" / "runs.npz").values()
    options = {"detector": detector, "learn": "baseline"}
    flags = np.hstack([next(score_runs(run.train, [run.test], **options)).outlier for run in runs])
    labels = np.hstack([run.label for run in runs])
    return 2 * (flags & labels).sum() / (flags.sum() + labels.sum()), flags[~labels].mean()


def measure_tennessee_eastman(directory: Path, detector: str) -> float:
    """Return the mean detection rate of 21 faults, at the threshold that 1% of normal rows pass."""
    names = ["train", "normal", *(f"fault_{number:02}" for number in range(1, 22))]
    train, *tests = (read_tennessee_eastman(directory, name) for name in names)
    normal, *faults = score_runs(train, tests, detector=detector, learn="baseline")
    threshold = np.quantile(normal.anomaly_score, 0.99)
    return float(np.mean([fault.anomaly_score[_FAULT_START:] > threshold for fault in faults]))


def measure_batadal(directory: Path, detector: str) -> tuple[int, float, float]:
    """Return the attacks of both sets that raise a new alarm, and the competition's test score
    for the outlier flags and for the alarm.
    """
    runs = read_runs(directory / "batadal" / "runs.npz")
    tests = [runs["dev"].test, runs["test"].test]
    results = list(score_runs(runs["dev"].train, tests, detector=detector, learn="baseline"))
    n_found = sum(
        bool(_find_raises(result, start, stop + _GRACE_ROWS))
        for result, run in zip(results, runs.values(), strict=True)
        for start, stop, _ in run.events
    )
    scores = (
        _score_batadal(flags, runs["test"]) for flags in (results[1].outlier, results[1].alarm)
    )
    return n_found, next(scores), next(scores)


def _score_batadal(flags: Mask, run: Run) -> float:
    label, events = run.label, run.events
    delays = [np.argmax([*flags[start:stop], True]) / (stop - start) for start, stop, _ in events]
    balanced_accuracy = (flags[label].mean() + 1 - flags[~label].mean()) / 2
    return float(1 - np.mean(delays) + balanced_accuracy) / 2


def _find_raises(results: Results, start: int, stop: int, kind: str | None = "fault") -> list[Any]:
    return [
        alarm
        for alarm in results.alarms
        if alarm.raised and not alarm.updated and kind in (None, alarm.kind)
        if start <= alarm.row < stop
    ]


class ServerAccuracy(NamedTuple):
    normal_time_in_alarm: float
    false_alarms_per_1000_rows: float
    events_found: float
    first_feature_correct: float


def measure_servers(directory: Path, **options: Any) -> ServerAccuracy:
    """Learn each server's training rows with the alert defaults, then watch its test rows."""
    alarm_masks, n_false_alarms, n_events, is_correct = [], 0, 0, []
    for run in read_runs(directory / "server-machines" / "runs.npz").values():
        results = next(score_runs(run.train, [run.test], **ALERT_DEFAULTS | options))
        is_event = np.zeros(len(run.test), bool)
        for start, stop, causes in run.events:
            is_event[start : stop + _GRACE_ROWS] = True
            if raises := _find_raises(results, start, stop + _GRACE_ROWS):
                is_correct.append(int(raises[0].features[0].feature.lstrip("x")) in causes)
        n_events += len(run.events)
        is_event |= run.label
        n_false_alarms += sum(not is_event[a.row] for a in _find_raises(results, 0, len(run.test)))
        alarm_masks.append(results.alarm[~run.label])
    in_alarm = np.hstack(alarm_masks)
    return ServerAccuracy(
        float(in_alarm.mean()),
        1000 * n_false_alarms / len(in_alarm),
        len(is_correct) / n_events,
        float(np.mean(is_correct)),
    )


def measure_fault_free_run(directory: Path, **options: Any) -> float:
    """Return the fraction of SKAB's fault-free run that `fault` alarms cover."""
    (run,) = read_runs(directory / "skab" / "fault_free.npz").values()
    return float(next(score_runs(run.train, [run.test], **ALERT_DEFAULTS | options)).alarm.mean())


def measure_injected_biases(
    directory: Path, start_rows: tuple[int, ...], **options: Any
) -> tuple[float, float]:
    """Bias each Tennessee Eastman sensor by 3 standard deviations, from each of `start_rows`.

    Return the fraction that raises an alarm, and the fraction of those that it names first.
    """
    train, normal = (read_tennessee_eastman(directory, name) for name in ("train", "normal"))
    cases = [(feature, start) for feature in range(train.shape[1]) for start in start_rows]
    tests = [normal[: start + 400].copy() for _, start in cases]
    for test, (feature, start) in zip(tests, cases, strict=True):
        test[start:, feature] += (-1) ** (feature + start) * 3 * train[:, feature].std()
    all_results = score_runs(train, tests, **ALERT_DEFAULTS | options)
    is_correct = [
        raises[0].features[0].feature == f"x{feature}"
        for results, (feature, start) in zip(all_results, cases, strict=True)
        if (raises := _find_raises(results, start, len(results), kind=None))
    ]
    return len(is_correct) / len(cases), sum(is_correct) / max(len(is_correct), 1)


def count_stuck_sensors_found(directory: Path, **options: Any) -> int:
    """Hold each Tennessee Eastman sensor for 60 rows, and count those that `stuck` names first."""
    train, normal = (read_tennessee_eastman(directory, name) for name in ("train", "normal"))
    tests = [normal[: _FAULT_START + 60].copy() for _ in train.T]
    for feature, test in enumerate(tests):
        test[_FAULT_START:, feature] = test[_FAULT_START, feature]
    return sum(
        alarm.features[0].feature == f"x{feature}"
        for feature, results in enumerate(score_runs(train, tests, **ALERT_DEFAULTS | options))
        for alarm in _find_raises(results, _FAULT_START, len(results), "stuck")
    )
