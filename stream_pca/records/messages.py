"""The messages of the output topics. Class names and docstrings appear in docs/schemas."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

DEFAULT_MODEL = "default"

# Kafka Connect's dead-letter headers, so that Connect tooling can read these dead letters.
ERROR_TOPIC = "__connect.errors.topic"
ERROR_PARTITION = "__connect.errors.partition"
ERROR_OFFSET = "__connect.errors.offset"
ERROR_KIND = "__connect.errors.exception.class.name"
ERROR_CAUSE = "__connect.errors.exception.message"
ERROR_ROW = "stream-pca.row"
TRUNCATED = "stream-pca.truncated"  # holds the original's size in bytes
REBUILT = "stream-pca.rebuilt"

# A binary score's other fields are in this header, as JSON.
SCORE_HEADER = "stream-pca.score"


class Score(Struct, gc=False):
    """One row's scores, computed before the model learned the row."""

    partition: int
    offset: int
    model: str
    version: int
    scores: list[float] | None
    t2: float | None
    spe: float | None
    outlier: bool | None
    row: int | UnsetType = UNSET
    filled: int | UnsetType = UNSET
    fields: dict[str, Any] | UnsetType = UNSET
    anomaly_score: float | None = None
    time: int | UnsetType = UNSET
    residuals: list[float | None] | UnsetType | None = UNSET  # in the order of the features
    int8_scale: float | UnsetType = UNSET  # a score is this times its integer


class Limits(Struct):
    """A row above either limit is an outlier. `spe` is null if the residual variance is zero."""

    t2: float | None
    spe: float | None


class Pinned(Struct):
    """The version that produces scores, and the fraction of the variance that it loses."""

    version: int
    variance_lost: float | None
    variance_kept_at_pin: float | None = None  # of the rows that it was fitted to
    variance_kept: float | None = None  # of the last `recent_rows` rows
    recent_rows: int = 0


class Manifold(Struct):
    """A manifold model's method, and the components that its neighbour graph had before repair."""

    method: str
    n_graph_components: int


class Components(Struct, kw_only=True):
    """The model of the rows that it had learned at one version."""

    model: str
    version: int
    n_observations: int
    features: list[str] | None
    mean: list[float]
    scale: list[float]
    components: list[list[float]]
    explained_variance: list[float]
    explained_variance_ratio: list[float]
    limits: Limits | None  # null until the baseline is complete
    whiten: bool = False
    unit_length: bool = False
    time: int | None = None  # the latest event time of the model's rows, in Unix milliseconds
    exact: bool = True  # False for a low-rank or a manifold model
    estimated_loss: float | None = None  # low rank: the fraction of exact PCA's variance missed
    drift_degrees: float | None = None  # largest principal angle to the baseline subspace
    frozen: bool = False
    alarm: bool = False
    pinned: Pinned | None = None
    manifold: Manifold | None = None  # if set, `components` and its ratios are empty
    baseline_warnings: list[str] = []  # signs that the dynamic detector's baseline is unfit
    discarded_variance_ratio: list[float] = []  # of up to five further components
    inactive_features: list[int] = []  # indices of the features whose values scores ignore
    ended_features: list[int] = []  # indices of the features that have stopped reporting
    imputation_mean: list[float] | None = None  # only in a pinned version
    imputation_covariance: list[list[float]] | None = None
    excluded_fields: dict[str, str] = {}  # why each other field of the rows is not a feature


class Suspect(Struct):
    """One feature's contribution to an alarm."""

    feature: str
    observed: float | None
    expected: float | None
    share: float
    observed_values: list[float | None] = []  # at `Alert.times`
    expected_values: list[float | None] = []


class Alert(Struct):
    """An alarm that an input row raised, updated or cleared."""

    state: Literal["raised", "updated", "cleared"]
    model: str
    version: int
    partition: int
    offset: int
    timestamp: int  # the row's event time, in Unix milliseconds
    outliers: int  # outliers in the alarm so far
    t2: float | None
    spe: float | None
    features: list[Suspect]
    row: int | UnsetType = UNSET
    # The defaults apply to records of release 0.1.
    id: str = ""  # the same for all records of one alarm
    kind: Literal["fault", "drift", "stuck", "missing", "silent"] = "fault"
    started_at: int | None = None  # the event time of the first bad row
    anomaly_score: float | None = None
    times: list[int] = []  # the event times of each feature's observed and expected values
    start_index: int | None = None  # of the first bad row in `times`, if it is there
    mode: str | UnsetType = UNSET
