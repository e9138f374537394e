"""The checkpointed state of one journal partition. Field names are the stored keys."""

import msgspec

from stream_pca.model.history import NO_TIME
from stream_pca.records.decoded_rows import FeatureSchema
from stream_pca.records.messages import Alert


class StoredStruct(msgspec.Struct, forbid_unknown_fields=True):
    """A stored structure. An unknown key is an error, so a renamed field cannot drop state."""


class SchemaCounts(StoredStruct):
    """The row counts from which a model's feature schema is inferred."""

    accepted_count: int
    absent_counts: dict[str, int]  # by feature: accepted rows that lacked it
    extra_counts: dict[str, int]  # by field that is not a feature: accepted rows that had it
    candidate_schemas: list[tuple[FeatureSchema, int]]  # rejected schemas and their row counts


class SampleRun(StoredStruct):
    """Consecutive sampled rows of one schema."""

    schema: FeatureSchema
    values: bytearray  # float64
    times_ms: bytearray  # int64


class SelectionState(StoredStruct):
    """Which fields of a model's rows are not features, and the sample that decides it."""

    excluded: dict[str, str]  # the reason, by field
    unverified: tuple[str, ...]  # features that had no number in the sample
    sample: list[SampleRun]
    sample_count: int
    revise_at: int  # the sample_count of the next revision; 0 once the selection is final


class ArrivalState(StoredStruct):
    """How a model's rows usually arrive, and the position of its latest row."""

    n_rows: int = 0
    window_end_ms: int | None = None  # the event time that ended the last window of rows
    interval_ms: int | None = None  # the mean interval in that window
    last_pause_ms: int = 0
    last_pause_end_ms: int = 0
    regular_pause_ms: int = 0
    partition: int = 0
    offset: int = 0
    time_ms: int = 0


class EntrySnapshot(StoredStruct):
    """A `ModelEntry`, with its models serialized."""

    schema: FeatureSchema
    model: bytes | None
    version_base: int
    inference: SchemaCounts | None
    pinned_model: bytes | None
    pinned_version: int
    previous_model: bytes | None
    open_alerts: dict[str, Alert]
    last_seen_ms: int
    n_bytes: int
    source_partition: int
    peak_model_bytes: int
    selection: SelectionState | None = None  # None for unnamed rows and with --fields
    arrivals: ArrivalState | None = None
    time_ms: int = NO_TIME
    recent_rows: bytearray = bytearray()


class StoreSnapshot(StoredStruct):
    entries: dict[str, EntrySnapshot]
    first_version: int
    version_high_watermark: int
    logged_messages: list[str]
    thresholds: dict[str, int | float | None] = {}  # set by `config set`


class ProgressState(StoredStruct):
    partition_count: int  # of the input topic
    read_through_ms: dict[int, int]  # by input partition


class ShardState(StoredStruct):
    buffered_records: list[bytes]  # journal records whose rows have no output yet
    inference: SchemaCounts
    has_agreed_schema: bool  # the coordinator has sent a SchemaDecision
    is_schema_final: bool
    is_awaiting_decision: bool


class CoordinatorState(StoredStruct):
    parts: dict[int, bytes]  # by shard: its latest partial model
    part_row_counts: dict[int, int]
    schema: FeatureSchema | None
    schema_votes: dict[int, int]  # by shard: rows known to have `schema`
    is_schema_final: bool
    is_initialized: bool  # a model with `schema` has reached the coordinator
    version_base: int  # the merged version minus the rows in `parts`
    is_pinned: bool


class PartitionSnapshot(StoredStruct):
    store: StoreSnapshot
    chunks: dict[str, list[bytes]]  # of incomplete journal messages, by message id
    progress: ProgressState
    stage: bytes | None
    shard: ShardState | None
    coordinator: CoordinatorState | None
