"""Turns the events that the row loop reports into alarm transitions."""

import math

import numpy as np

from stream_pca.model.detection.dynamic import layout
from stream_pca.model.detection.dynamic.attribution import RowWindow, describe_features
from stream_pca.model.detection.dynamic.layout import (
    N_OUTLIERS,
    RAISED,
    START_MS,
    START_ROW,
    TOP_FEATURE,
)
from stream_pca.model.detection.dynamic.state import ChartState
from stream_pca.model.detection.events import (
    DRIFT,
    FAULT,
    MAX_LISTED_FEATURES,
    MISSING,
    STUCK,
    AlarmKind,
    AlarmTransition,
)

KINDS: tuple[AlarmKind, ...] = (FAULT, DRIFT, STUCK, MISSING)  # by row of the region `alarms`
_REVIEW_ROWS = 16
_MIN_CAUSE_CONTRIBUTION = 16.0  # per row; a normal feature has about 2
_MIN_TOP_RATIO = 2.0  # by which a feature must exceed the reported top feature to replace it


def collect_transitions(state: ChartState, pending: int, row: int) -> list[AlarmTransition]:
    """Return the transitions of the row at index `row`, which set the bits `pending`."""
    transitions: list[AlarmTransition | None] = []
    for index in layout.FAULT_INDEX, layout.DRIFT_INDEX:
        if pending & 1 << index:
            create = _raise_alarm if state["alarms"][index, RAISED] else _create_transition
            transitions.append(create(state, index, row))
        elif pending & 1 << (layout.REVIEW_SHIFT + index):
            transitions.append(_review_alarm(state, index, row))
    for index in layout.STUCK_INDEX, layout.MISSING_INDEX:
        if pending & 1 << index:
            transitions.append(_update_run_alarm(state, index, row))
    return list(filter(None, transitions))


def _create_transition(state: ChartState, index: int, row: int) -> AlarmTransition:
    alarm = state["alarms"][index]
    return AlarmTransition(
        row, bool(alarm[RAISED]), int(alarm[N_OUTLIERS]), (), KINDS[index], int(alarm[START_MS])
    )


def _select_predictor(state: ChartState, index: int) -> str:
    """`fault` uses the predictor that scored it, so a standing drift does not hide a new cause."""
    h = state.h
    fits_baseline = h.baseline_level < h.adaptive_level - h.baseline_spread
    return "baseline" if index == layout.DRIFT_INDEX or fits_baseline else "adaptive"


def _create_window(state: ChartState, predictor: str, rows: np.ndarray) -> RowWindow:
    """Treat stuck values as missing, as the row loop does, so that they hide no other cause."""
    runs = state["stuck_runs"]
    is_stuck = runs[layout.RUN_LENGTH] >= runs[layout.RUN_LIMIT]
    if 2 * (is_stuck | np.isnan(rows[-1])).sum() <= len(is_stuck):
        rows = np.where(is_stuck, np.nan, rows)
    return RowWindow(state, predictor, rows)


def _find_causes(top_features: list[int], contributions: np.ndarray) -> list[int]:
    return top_features[:1] + [
        feature for feature in top_features[1:] if contributions[feature] > _MIN_CAUSE_CONTRIBUTION
    ]


def _report_features(
    state: ChartState,
    index: int,
    row: int,
    ranking: tuple[list[int], np.ndarray],
    windows: tuple[RowWindow, RowWindow],
    times_ms: np.ndarray,
) -> AlarmTransition:
    top_features, contributions = ranking
    causes = _find_causes(top_features, contributions)
    shares = contributions / (contributions.sum() or 1.0)
    features = describe_features(top_features, causes, shares, *windows)
    state["reported_causes"][index, causes] = 1
    state["alarms"][index, TOP_FEATURE] = features[0].feature
    return _create_transition(state, index, row)._replace(
        contributions=features, times_ms=tuple(map(int, times_ms))
    )


def _raise_alarm(state: ChartState, index: int, row: int) -> AlarmTransition:
    alarm, predictor = state["alarms"][index], _select_predictor(state, index)
    rows, times_ms, first_row = state.get_history(index)
    onset_window = _create_window(state, predictor, rows)
    normal_statistic = math.exp(getattr(state.h, f"{predictor}_median"))
    first_outlier = int(alarm[START_ROW]) - first_row
    start_index = onset_window.find_onset(first_outlier, normal_statistic)
    alarm[START_MS] = times_ms[start_index]
    if first_row + len(rows) == state.h.n_rows:
        latest_window = onset_window
        ranking = latest_window.rank_features(latest_window.find_step_onset(first_outlier), True)
    else:
        latest_window = _create_window(state, predictor, state.get_history()[0])
        n_rows = min(state.h.n_rows - int(alarm[START_ROW]), _REVIEW_ROWS)
        ranking = latest_window.rank_features(-n_rows, False)
    state["onset_histories"][index] = state["reported_causes"][index] = 0
    windows = latest_window, onset_window
    transition = _report_features(state, index, row, ranking, windows, times_ms)
    return transition._replace(start_index=start_index)


def _review_alarm(state: ChartState, index: int, row: int) -> AlarmTransition | None:
    """Return an update if the recent rows have a new cause or another top feature."""
    rows, times_ms, _ = state.get_history()
    window = _create_window(state, _select_predictor(state, index), rows)
    top_features, contributions = ranking = window.rank_features(-_REVIEW_ROWS, False)
    if contributions[top_features[0]] <= _MIN_CAUSE_CONTRIBUTION:
        return None
    previous_top = int(state["alarms"][index, TOP_FEATURE])
    has_moved = contributions[top_features[0]] > _MIN_TOP_RATIO * contributions[previous_top]
    if not has_moved and state["reported_causes"][index, _find_causes(*ranking)].all():
        return None
    update = _report_features(state, index, row, ranking, (window, window), times_ms)
    return update._replace(is_update=True)


def _update_run_alarm(state: ChartState, index: int, row: int) -> AlarmTransition:
    """Raise, update or clear `stuck` or `missing`. The newest runs are listed first."""
    alarm, runs = state["alarms"][index], state[f"{KINDS[index]}_runs"]
    lengths = runs[layout.RUN_LENGTH]
    runs[layout.RUN_FLAG] = lengths >= runs[layout.RUN_LIMIT]
    flagged = np.flatnonzero(runs[layout.RUN_FLAG])
    was_raised, alarm[RAISED] = bool(alarm[RAISED]), len(flagged) > 0
    if not len(flagged):
        return _create_transition(state, index, row)
    if not was_raised:
        alarm[START_MS] = runs[layout.RUN_START_MS, flagged].min()
    alarm[N_OUTLIERS] = lengths[flagged].max()
    listed = flagged[np.argsort(lengths[flagged], kind="stable")][:MAX_LISTED_FEATURES].tolist()
    rows, times_ms, _ = state.get_history()
    window = RowWindow(state, "adaptive", rows)
    shares = runs[layout.RUN_FLAG] / len(flagged)
    features = describe_features(listed, flagged.tolist(), shares, window, window)
    if index == layout.MISSING_INDEX:  # the history omits mostly missing rows
        features = tuple(feature._replace(observed=math.nan) for feature in features)
    start_index = len(rows) - int(alarm[N_OUTLIERS])
    return _create_transition(state, index, row)._replace(
        contributions=features,
        times_ms=tuple(map(int, times_ms)),
        is_update=was_raised,
        start_index=start_index
        if start_index >= 0 and times_ms[start_index] == alarm[START_MS]
        else None,
    )
