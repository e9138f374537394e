"""One model of a pipeline, as a state machine.

| State    | Scores with    | Learns | Left by                                |
| -------- | -------------- | ------ | -------------------------------------- |
| EMPTY    |                |        | load                                   |
| LEARNING | `model`        | yes    | pin, load of a projection              |
| PINNED   | `pinned_model` | yes    | unpin                                  |
| FIXED    | `pinned_model` | no     | load of a state                        |

Only the methods of `ModelEntry` change its models, schema and versions. Each does all that can
raise before its first assignment, so a rejected transition changes nothing.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stream_pca.engine.models.feature_schema import get_model_schema, unify_schemas
from stream_pca.engine.models.recent_variance import append_recent_rows
from stream_pca.engine.models.schema_inference import create_schema_counts, observe_row
from stream_pca.engine.storage.snapshot import (
    ArrivalState,
    EntrySnapshot,
    SchemaCounts,
    SelectionState,
)
from stream_pca.errors import InvalidInputError
from stream_pca.model.detection.events import DRIFT, AlarmTransition
from stream_pca.model.history import NO_TIME
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.score_batch import ScoreBatch
from stream_pca.records.decoded_rows import FeatureSchema
from stream_pca.records.messages import Alert


class EntryState(enum.Enum):
    """Keyed by (has `model`, has `pinned_model`)."""

    EMPTY = False, False
    LEARNING = True, False
    PINNED = True, True
    FIXED = False, True


@dataclass(slots=True)
class ModelEntry:
    schema: FeatureSchema
    model: PCAModel | None
    version_base: int  # the version minus model.n_learned
    inference: SchemaCounts | None = None  # None once the schema is final
    pinned_model: PCAModel | None = None
    pinned_version: int = 0
    previous_model: bytes | None = None  # what `reset --undo` restores
    open_alerts: dict[str, Alert] = field(default_factory=dict)  # each alarm's latest record
    last_seen_ms: int = 0
    n_bytes: int = 0  # counted against max_model_mb
    source_partition: int = -1  # with differences or lags: the only partition that may feed it
    peak_model_bytes: int = 0  # of the models that were replaced
    selection: SelectionState | None = None
    arrivals: ArrivalState | None = None  # with `silent` alarms
    time_ms: int = NO_TIME  # the latest event time of any accepted row
    recent_rows: bytearray = field(default_factory=bytearray)  # see `recent_variance`

    @property
    def state(self) -> EntryState:
        return EntryState((self.model is not None, self.pinned_model is not None))

    @property
    def version(self) -> int:
        return self.version_base + (self.model.n_learned if self.model else 0)

    @property
    def score_version_base(self) -> int:
        """A score's version is this plus its `ScoreBatch.n_learned`."""
        return self.version_base if self.pinned_model is None else self.pinned_version

    @property
    def scorer(self) -> PCAModel:
        scorer = self.pinned_model or self.model
        assert scorer is not None
        return scorer

    @property
    def watcher(self) -> PCAModel:
        """The model whose detector flags rows. A projection cannot hold a dynamic detector."""
        return self.model if self.model and self.model.dynamic_detector else self.scorer

    @property
    def mode(self) -> str:
        """The current operating mode; "" without one."""
        detector = self.watcher.dynamic_detector
        return detector.mode if detector else ""

    @property
    def is_in_alarm(self) -> bool:
        """Whether an alarm other than the notice `drift` is open. Any thread may read it."""
        return any(alert.kind != DRIFT for alert in list(self.open_alerts.values()))

    def require_learning_model(self) -> PCAModel:
        if self.model is None:
            raise InvalidInputError(
                "this model is a fixed projection with no learned state: "
                "`model load` a state file to give it one"
            )
        return self.model

    def estimate_peak_model_bytes(self) -> int:
        """Return the size of the largest model that this entry has had."""
        models = filter(None, [self.model, self.pinned_model])
        sizes = [PCAModel.estimate_bytes(model.options, model.n_features) for model in models]
        return max([self.peak_model_bytes, *sizes])

    def score_and_learn(
        self,
        rows: NDArray[np.float64],
        times_ms: NDArray[np.int64],
        scores: ScoreBatch,
        start: int,
        stop: int,
        residuals: bool = False,
    ) -> Sequence[AlarmTransition]:
        """Process rows[start:stop] into scores[start:stop]."""
        if self.pinned_model is None:
            assert self.model is not None
            return self.model.score_and_learn(rows, times_ms, scores.matrix, start, stop, residuals)
        transitions = self.pinned_model.score_and_learn(
            rows, times_ms, scores.matrix, start, stop, residuals
        )
        scores.n_learned[start:stop] = 0
        if self.model is not None and (projection := self.pinned_model.snapshot()):
            append_recent_rows(self.recent_rows, projection, scores[start:stop])
        if self.model is not None and self.model.dynamic_detector:
            batch, transitions = self.model.score_rows(rows[start:stop], times_ms[start:stop])
            scores.anomaly_score[start:stop] = batch.anomaly_score
            scores.outlier_flag[start:stop] = batch.outlier_flag
            return [transition._replace(row=start + transition.row) for transition in transitions]
        if self.model is not None:
            accepted_indices = start + np.flatnonzero(scores[start:stop].is_accepted)
            self.model.learn(rows[accepted_indices], times_ms[accepted_indices])
        return transitions

    # Transitions caused by rows.

    def end_inference_if_due(self) -> bool:
        """Make the schema final once the baseline is complete, and return whether it is final."""
        if self.scorer.baseline_complete:
            self.inference = None
        return self.inference is None

    def infer_schema(self, row_schema: FeatureSchema) -> FeatureSchema:
        """Count one row, and return the schema that the rows so far support."""
        if self.inference is None:
            return self.schema
        return observe_row(self.inference, self.schema, row_schema)

    def restart_inference(self) -> None:
        self.inference = create_schema_counts(self.scorer.n_learned)

    def assign_feature_names(self, schema: FeatureSchema) -> None:
        """Name the columns, if `schema` has names and this entry has none."""
        if isinstance(self.schema, int) and not isinstance(schema, int):
            for model in filter(None, [self.model, self.pinned_model]):
                model.features = schema
            self.schema = schema

    @property
    def accepts_new_features(self) -> bool:
        """A pinned or frozen model must keep its features, and inference may still replace them."""
        model = self.model
        if model is None or not model.options.add_features or self.pinned_model is not None:
            return False
        return not (model.frozen or model.features is None or self.inference)

    def add_features(self, names: Sequence[str]) -> None:
        model = self.require_learning_model()
        model.add_features(names)
        self.schema = get_model_schema(model)
        self._increment_version()

    def replace_model(self, model: PCAModel) -> None:
        """Learn with `model` from the next version on."""
        self.peak_model_bytes = self.estimate_peak_model_bytes()
        self.version_base = self.version + 1 - model.n_learned
        self.model, self.schema = model, get_model_schema(model)

    # Transitions caused by commands.

    def pin(self, *, keep_alarm: bool = True) -> None:
        model = self.require_learning_model()
        projection = model.snapshot()
        if projection is None or projection.n_observations <= len(projection.components):
            raise InvalidInputError(
                f"the model is still warming up ({model.n_learned} rows learned): "
                "send more rows, then pin it"
            )
        self._set_pinned_model(model.create_pinned_copy(), keep_alarm)
        self.pinned_version, self.inference = self._increment_version(), None

    def unpin(self, *, keep_alarm: bool = True) -> None:
        self.require_learning_model()
        if self.state is EntryState.PINNED:
            self._set_pinned_model(None, keep_alarm)
            self._increment_version()

    def freeze(self) -> None:
        if self.model is not None and not self.model.frozen:
            self.model.freeze()
            self.inference = None
            self._increment_version()

    def resume(self) -> None:
        model = self.require_learning_model()
        if model.frozen:
            model.resume()
            self._increment_version()

    def accept(self) -> None:
        model, version = self.require_learning_model(), self.version
        model.accept()
        self.version_base = version + 1 - model.n_learned

    def set_thresholds(self, thresholds: Mapping[str, int | float | None]) -> None:
        for model in filter(None, [self.model, self.pinned_model]):
            model.set_thresholds(thresholds)
        if self.model is not None:
            self._increment_version()

    def reset(self, empty_model: PCAModel) -> None:
        # A repeated reset must not overwrite `previous_model` with an empty model.
        if self.require_learning_model().n_learned:
            self._swap_model(empty_model)

    def load_state(self, model: PCAModel) -> None:
        self._name_unnamed_model(model)
        if self.state is EntryState.PINNED and get_model_schema(model) != self.schema:
            raise InvalidInputError(
                "the model's features differ from those of the pinned version: "
                "run `model unpin` first"
            )
        model.reset_alarm_state()
        was_fixed = self.state is EntryState.FIXED
        self._swap_model(model)
        if was_fixed:
            self.pinned_model = None

    def load_projection(self, pinned_model: PCAModel, empty_model: PCAModel | None) -> None:
        """Pin `pinned_model`. If `empty_model` is given, it replaces the learning model."""
        self._name_unnamed_model(pinned_model)
        self.peak_model_bytes = self.estimate_peak_model_bytes()
        if empty_model is not None:
            self._swap_model(empty_model)
        self.schema, self.inference = get_model_schema(pinned_model), None
        self.pinned_model, self.pinned_version = pinned_model, self._increment_version()
        self.recent_rows = bytearray()
        if self.model is not None:
            self._increment_version()

    def pin_merged_model(self, pinned_model: PCAModel, version: int) -> None:
        """Score with a version that the shard coordinator numbered."""
        self._name_unnamed_model(pinned_model)
        self.assign_feature_names(get_model_schema(pinned_model))
        self.pinned_model, self.pinned_version = pinned_model, version
        self.recent_rows = bytearray()

    def skip_versions(self, min_version: int) -> None:
        self.version_base += max(0, min_version - self.version)

    def get_loaded_schema(self, file_schema: FeatureSchema) -> FeatureSchema:
        """Return the schema after a load. A file without names keeps this entry's names."""
        return unify_schemas(file_schema, self.schema) or file_schema

    def _name_unnamed_model(self, model: PCAModel) -> None:
        schema = self.get_loaded_schema(get_model_schema(model))
        if not isinstance(schema, int):
            model.features = schema

    def _increment_version(self) -> int:
        self.version_base += 1
        return self.version

    def _swap_model(self, model: PCAModel) -> None:
        self.previous_model = self.model.to_bytes() if self.model else None
        self.replace_model(model)
        self.inference = None

    def _set_pinned_model(self, pinned_model: PCAModel | None, keep_alarm: bool) -> None:
        """The alarm state lives in the scorer, so it moves when the scorer changes."""
        previous_scorer, self.pinned_model = self.scorer, pinned_model
        self.recent_rows = bytearray()
        if keep_alarm:
            self.scorer.inherit_alarm_state(previous_scorer)
        else:
            self.scorer.reset_alarm_state()

    def create_snapshot(self) -> EntrySnapshot:
        return EntrySnapshot(
            schema=self.schema,
            model=self.model.to_bytes() if self.model else None,
            version_base=self.version_base,
            inference=self.inference,
            pinned_model=self.pinned_model.to_bytes() if self.pinned_model else None,
            pinned_version=self.pinned_version,
            previous_model=self.previous_model,
            open_alerts=self.open_alerts,
            last_seen_ms=self.last_seen_ms,
            n_bytes=self.n_bytes,
            source_partition=self.source_partition,
            peak_model_bytes=self.peak_model_bytes,
            selection=self.selection,
            arrivals=self.arrivals,
            time_ms=self.time_ms,
            recent_rows=self.recent_rows,
        )

    @classmethod
    def from_snapshot(cls, stored: EntrySnapshot) -> ModelEntry:
        entry = cls(
            schema=stored.schema,
            model=PCAModel.from_bytes(stored.model) if stored.model else None,
            version_base=stored.version_base,
            inference=stored.inference,
            pinned_model=PCAModel.from_bytes(stored.pinned_model) if stored.pinned_model else None,
            pinned_version=stored.pinned_version,
            previous_model=stored.previous_model,
            open_alerts=stored.open_alerts,
            last_seen_ms=stored.last_seen_ms,
            n_bytes=stored.n_bytes,
            source_partition=stored.source_partition,
            peak_model_bytes=stored.peak_model_bytes,
            selection=stored.selection,
            arrivals=stored.arrivals,
            time_ms=stored.time_ms,
            recent_rows=stored.recent_rows,
        )
        entry._repair_version_1_state()
        return entry

    def _repair_version_1_state(self) -> None:
        """Version 1 could store an alarm that had no alert, and a schema that lost its names."""
        is_dynamic = self.watcher.dynamic_detector is not None
        if not self.open_alerts and self.scorer.is_alarm_raised and not is_dynamic:
            self.scorer.reset_alarm_state()
        self.assign_feature_names(get_model_schema(self.scorer))
