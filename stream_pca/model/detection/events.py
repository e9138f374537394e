"""The events that a detector reports."""

from typing import Final, Literal, NamedTuple

AlarmKind = Literal["fault", "drift", "stuck", "missing", "silent"]

FAULT: Final = "fault"
DRIFT: Final = "drift"
STUCK: Final = "stuck"
MISSING: Final = "missing"
SILENT: Final = "silent"

MAX_LISTED_FEATURES = 5
MAX_MODES = 16  # of one model


class FeatureContribution(NamedTuple):
    """One feature's contribution to a run of outliers. Values are in the analysed row's units."""

    feature: int
    observed: float
    expected: float
    share: float  # fraction of all features' contributions; named as in alert records
    observed_values: tuple[float, ...] = ()  # at `AlarmTransition.times_ms`
    expected_values: tuple[float, ...] = ()


class AlarmTransition(NamedTuple):
    """An alarm that the row at index `row` raised, updated or cleared. Unknown times are 0."""

    row: int
    raised: bool
    n_outliers: int
    contributions: tuple[FeatureContribution, ...]
    kind: AlarmKind = FAULT
    started_ms: int = 0
    times_ms: tuple[int, ...] = ()
    is_update: bool = False  # the alarm was already raised, and its features changed
    start_index: int | None = None  # of the first bad row in `times_ms`, if it is there

    @property
    def state(self) -> Literal["raised", "updated", "cleared"]:
        return "updated" if self.is_update else "raised" if self.raised else "cleared"
