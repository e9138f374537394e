"""Decides when a model that has had no rows is `silent`.

The usual interval is in event time, so a backfill does not shorten it. Silence is measured on the
workers' clocks, which the journal carries.
"""

from stream_pca.engine.storage.snapshot import ArrivalState

MIN_TIMEOUT_MS = 30_000
_WINDOW_ROWS = 16
_INTERVAL_FACTOR, _PAUSE_FACTOR = 10, 3
MIN_PAUSE_MS = MIN_TIMEOUT_MS // _PAUSE_FACTOR


def record_pause(state: ArrivalState, pause_ms: int, now_ms: int) -> None:
    """Record a pause over MIN_PAUSE_MS. Two long ones in a row are a regular upload."""
    state.regular_pause_ms = min(pause_ms, state.last_pause_ms)
    state.last_pause_ms, state.last_pause_end_ms = pause_ms, now_ms


def count_rows(state: ArrivalState, n_rows: int) -> range:
    """Count `n_rows`, and return the indices among them of the last two that end a window."""
    first = -(state.n_rows + 1) % _WINDOW_ROWS
    state.n_rows += n_rows
    return range(first, n_rows, _WINDOW_ROWS)[-2:]


def end_window(state: ArrivalState, time_ms: int) -> None:
    if state.window_end_ms is not None:
        state.interval_ms = abs(time_ms - state.window_end_ms) // _WINDOW_ROWS
    state.window_end_ms = time_ms


def get_timeout_ms(state: ArrivalState, last_seen_ms: int) -> int | None:
    """Return how long the model may have no rows, or None until its interval is known."""
    if state.interval_ms is None:
        return None
    pause_timeout_ms = _PAUSE_FACTOR * state.regular_pause_ms
    if last_seen_ms - state.last_pause_end_ms > pause_timeout_ms:  # the pauses have ended
        pause_timeout_ms = 0
    return max(MIN_TIMEOUT_MS, _INTERVAL_FACTOR * state.interval_ms, pause_timeout_ms)
