"""Store of the models in one journal partition; enforces max_models and max_model_mb."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.options import get_declared_schema
from stream_pca.engine.alarms.modes import format_mode
from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.feature_schema import (
    SINGLE_READING_HINT,
    format_schema,
    get_model_schema,
)
from stream_pca.engine.models.feature_selection import create_selection, filter_row_schema
from stream_pca.engine.models.schema_inference import create_schema_counts
from stream_pca.engine.settings import Settings
from stream_pca.engine.storage.journal import Admission
from stream_pca.engine.storage.snapshot import StoreSnapshot
from stream_pca.errors import StreamPCAError
from stream_pca.model.constants import ACCEPTED
from stream_pca.model.detection.dynamic.layout import MAX_FEATURES as MAX_DYNAMIC_FEATURES
from stream_pca.model.detection.events import MAX_MODES
from stream_pca.model.inputs.feature_selection import (
    METADATA_NAME,
    NO_FEATURES_MESSAGE,
    PIPELINE_SAMPLE_ROWS,
    TEXT,
)
from stream_pca.model.inputs.field_names import describe_symbol_input, is_instrument_name
from stream_pca.model.model_file import read_model
from stream_pca.model.options import (
    MAX_FEATURES,
    MAX_LOW_RANK_FEATURES,
    ModelOptions,
    get_sequence_options,
    uses_low_rank,
    validate_options,
)
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.pca_result import F64
from stream_pca.model.projection import Projection
from stream_pca.model.row_status import Rejection
from stream_pca.records.decoded_rows import FeatureSchema, count_features

logger = logging.getLogger(__name__)

_ENTRY_OVERHEAD_BYTES = 2000  # the Python objects around a model
_MAX_LOGGED_MESSAGES = 1000


class AdmissionError(Exception):
    """No model can be created for a row, which becomes a dead letter."""

    def __init__(self, error_code: str, message: str) -> None:
        super().__init__(message)
        self.rejection = Rejection(error_code, message)


class ModelStore:
    def __init__(self, settings: Settings, initial_model: bytes | None) -> None:
        self.settings = settings
        is_preprocessed = settings.pipeline.preprocess is not None  # which can change the schema
        self.declared_schema = None if is_preprocessed else get_declared_schema(settings.input)
        self.selects_by_values = settings.input.selects_by_values
        self.skipped_modes = frozenset(map(format_mode, settings.input.skip_modes))
        self.entries: dict[str, ModelEntry] = {}
        self.n_bytes = 0
        self.first_version = 0  # a model that returns after expiry must not reuse a version
        self.version_high_watermark = 0  # above every version in an output
        self._logged_messages: set[str] = set()
        self._initial_model = None if initial_model is None else read_model(initial_model)
        self.thresholds: dict[str, int | float | None] = {}  # these override the settings
        if settings.fixed and isinstance(self._initial_model, PCAModel):
            if self._initial_model.dynamic_detector and not settings.stateless:
                self._initial_model.freeze()  # its projection would lose the detector
            else:
                self._initial_model = self._initial_model.snapshot()

    @property
    def model_options(self) -> ModelOptions:
        options = self.settings.model
        return replace(options, **self.thresholds) if self.thresholds else options  # type: ignore[arg-type]

    def set_thresholds(self, changes: Mapping[str, int | float | None]) -> None:
        """Apply `changes` to every present and future model."""
        validate_options(replace(self.model_options, **changes))  # type: ignore[arg-type]
        self.thresholds = self.thresholds | dict(changes)
        for entry in self.entries.values():
            entry.set_thresholds(changes)

    def configure_loaded_model(self, model: PCAModel) -> None:
        model.apply_runtime_options(self.settings.model)
        if self.thresholds:
            model.set_thresholds(self.thresholds)

    def create_model(self, schema: FeatureSchema) -> PCAModel:
        features = None if isinstance(schema, int) else schema
        return PCAModel(self.model_options, count_features(schema), features)

    def admit_model(
        self, name: str, row_schema: FeatureSchema, admission: Admission, row: F64 | None = None
    ) -> ModelEntry:
        """Create the entry of a new model whose first row has `row_schema` and the values `row`."""
        if len(self.entries) >= admission.max_models:
            message = f"cannot create model {name!r}: --max-models is {admission.max_models}"
            raise AdmissionError("too-many-models", message)
        if self._initial_model is not None:
            self._check_memory_limit(name, get_model_schema(self._initial_model), admission)
            entry = self._create_initial_entry(self._initial_model)
        else:
            schema, selection = self.declared_schema or row_schema, None
            if self.selects_by_values and isinstance(schema, tuple) and row is not None:
                selection = create_selection()
                schema = filter_row_schema(selection, (), schema, row)
                self._reject_instrument_fields(selection.excluded)
            self._check_memory_limit(name, schema, admission)
            inference = None if self.declared_schema else create_schema_counts()
            entry = ModelEntry(
                schema, self._create_row_model(schema), self.first_version, inference
            )
            entry.selection = selection
            self.log_once(f"features: {format_schema(schema)}")
        self.put_entry(name, entry)
        return entry

    def change_schema(
        self,
        name: str,
        schema: FeatureSchema,
        admission: Admission,
        sample: tuple[F64, NDArray[np.int64]] | None = None,
    ) -> None:
        """Restart a model with `schema`. It first learns `sample`: rows and their event times."""
        entry = self.entries[name]
        self._check_memory_limit(name, schema, admission, released_bytes=entry.n_bytes)
        model, reason = (
            self._create_row_model(schema),
            "most rows differ from the first row's schema",
        )
        if model.dynamic_detector:
            model.dynamic_detector.select_mode(entry.mode)
        if sample is not None and entry.mode not in self.skipped_modes:
            rows, times_ms = sample
            is_accepted = model.get_row_statuses(rows) == ACCEPTED
            model.learn(rows[is_accepted], times_ms[is_accepted])
            reason = "the first rows' values changed the selection"
        entry.replace_model(model)
        self.put_entry(name, entry)
        self.log_once(f"{reason}; features: {format_schema(schema)}")

    def add_features(self, name: str, new_names: tuple[str, ...], admission: Admission) -> None:
        """Add features to a running model, or log why it keeps its present ones."""
        entry = self.entries[name]
        assert isinstance(entry.schema, tuple)
        try:
            schema = entry.schema + new_names
            self._check_memory_limit(name, schema, admission, released_bytes=entry.n_bytes)
            entry.add_features(new_names)
        except (AdmissionError, StreamPCAError) as error:
            self.log_once(f"cannot add the features {format_schema(new_names)}: {error}")
        else:
            self.put_entry(name, entry)
            self.log_once(f"added the features {format_schema(new_names)}")

    def select_row_features(
        self, entry: ModelEntry, row_schema: FeatureSchema, row: F64
    ) -> FeatureSchema:
        """Return `row_schema` without the fields that the entry's selection excludes."""
        if not self.selects_by_values or isinstance(row_schema, int):
            return row_schema
        if entry.selection is None:  # the model began with unnamed rows, or from a file
            entry.selection = create_selection(is_final=True)
        return filter_row_schema(entry.selection, entry.schema, row_schema, row)

    def put_entry(self, name: str, entry: ModelEntry) -> None:
        """Add an entry, or update its memory usage after a transition."""
        detector = entry.watcher.dynamic_detector
        n_modes = max(len(detector.modes), 1) if detector else 1
        n_bytes = n_modes * self._estimate_bytes(entry.schema) + len(entry.previous_model or b"")
        self.n_bytes += n_bytes - entry.n_bytes
        entry.n_bytes, self.entries[name] = n_bytes, entry

    def admit_mode(self, name: str, mode: str, admission: Admission) -> None:
        """Check that a model can have a baseline for `mode`, and count its memory."""
        entry = self.entries[name]
        detector = entry.watcher.dynamic_detector
        if detector is None and mode:
            message = (
                f"model {name!r} cannot have a baseline for mode {mode!r}, because --mode-field "
                f"needs the dynamic detector: at most {MAX_DYNAMIC_FEATURES} features, and a "
                "model that is not a projection"
            )
            raise AdmissionError("too-wide", message)
        if detector is None or mode in detector.modes:
            return
        if len(detector.modes) >= MAX_MODES:
            message = f"model {name!r} has {MAX_MODES} modes already, so it cannot add {mode!r}"
            raise AdmissionError("too-many-models", message)
        if detector.modes:
            self._check_memory_limit(name, entry.schema, admission)
        detector.add_mode(mode)
        self.put_entry(name, entry)

    def remove_entry(self, name: str) -> None:
        entry = self.entries.pop(name)
        self.n_bytes -= entry.n_bytes
        self.first_version = max(self.first_version, entry.version + 1)

    def record_version(self, version: int) -> None:
        """Record that `version` appears in an output."""
        self.version_high_watermark = max(self.version_high_watermark, version + 1)

    def log_once(self, message: str) -> None:
        """Log `message` once in the partition's lifetime, across restarts."""
        logged = self._logged_messages
        if message not in logged and len(logged) < _MAX_LOGGED_MESSAGES:
            logged.add(message)
            logger.info("%s", message)

    def create_snapshot(self) -> StoreSnapshot:
        entries = {name: entry.create_snapshot() for name, entry in self.entries.items()}
        versions = self.first_version, self.version_high_watermark
        return StoreSnapshot(entries, *versions, sorted(self._logged_messages), self.thresholds)

    def restore(self, snapshot: StoreSnapshot) -> None:
        self.entries = {name: ModelEntry.from_snapshot(e) for name, e in snapshot.entries.items()}
        self.n_bytes = sum(entry.n_bytes for entry in self.entries.values())
        self.first_version = snapshot.first_version
        self.version_high_watermark = snapshot.version_high_watermark
        self._logged_messages, self.thresholds = set(snapshot.logged_messages), snapshot.thresholds

    def _reject_instrument_fields(self, excluded: Mapping[str, str]) -> None:
        """Raise if consecutive rows may be ticks of different symbols, and the model relates them.

        Rows do not carry their text values, so a topic of one symbol is rejected too.
        """
        options = self.settings.input
        is_sequence = bool(get_sequence_options(self.settings.model))
        if options.interval or options.has_model_per_symbol or not is_sequence:
            return
        labels = (name for name, reason in excluded.items() if reason in (TEXT, METADATA_NAME))
        if field := next(filter(is_instrument_name, labels), None):
            raise AdmissionError("ambiguous", describe_symbol_input(field))

    def _estimate_bytes(self, schema: FeatureSchema) -> int:
        if isinstance(self._initial_model, Projection):
            n_bytes = 4 * self._initial_model.components.nbytes
            if imputation := self._initial_model.pca_result.imputation:
                n_bytes += 3 * imputation.covariance.nbytes  # with its inverse and scratch space
            return _ENTRY_OVERHEAD_BYTES + n_bytes
        n_features = min(max(count_features(schema), 1), MAX_LOW_RANK_FEATURES)
        if not uses_low_rank(self.settings.model, n_features):
            n_features = min(n_features, MAX_FEATURES)
        n_bytes = PCAModel.estimate_bytes(self.settings.model, n_features)
        # Counted permanently: the time of its release would depend on batch boundaries.
        if self.selects_by_values and isinstance(schema, tuple):
            n_bytes += 8 * PIPELINE_SAMPLE_ROWS * (n_features + 1)
        return _ENTRY_OVERHEAD_BYTES + n_bytes

    def _get_max_features(self, schema: FeatureSchema) -> int:
        is_wide_allowed = isinstance(schema, int) and self.settings.model.solver != "covariance"
        return MAX_LOW_RANK_FEATURES if is_wide_allowed else MAX_FEATURES

    def _check_memory_limit(
        self, name: str, schema: FeatureSchema, admission: Admission, released_bytes: int = 0
    ) -> None:
        used_bytes = self.n_bytes - released_bytes
        # The limit guards against unbounded key cardinality, so the first model is exempt.
        if used_bytes and used_bytes + self._estimate_bytes(schema) > admission.max_bytes:
            message = f"cannot create model {name!r}: --max-model-mb is {admission.max_bytes >> 20}"
            raise AdmissionError("too-many-models", message)

    def _create_row_model(self, schema: FeatureSchema) -> PCAModel:
        if schema == ():
            raise AdmissionError("no-features", NO_FEATURES_MESSAGE)
        if (n_features := count_features(schema)) > (limit := self._get_max_features(schema)):
            message = f"a row of {n_features:,} features exceeds the limit of {limit:,}"
            raise AdmissionError("too-wide", message)
        try:
            return self.create_model(schema)
        except StreamPCAError as error:
            if n_features > MAX_FEATURES:
                raise AdmissionError("too-wide", str(error)) from error
            message = f"wrong length for a model: {error}"
            if isinstance(schema, tuple) and n_features == 1:
                message += f"; {SINGLE_READING_HINT}"
            raise AdmissionError("wrong-length", message) from error

    def _create_initial_entry(self, initial_model: PCAModel | Projection) -> ModelEntry:
        schema = get_model_schema(initial_model)
        if isinstance(initial_model, PCAModel):
            model = PCAModel.from_bytes(initial_model.to_bytes())
            self.configure_loaded_model(model)
            if model.is_alarm_raised or model.dynamic_detector:  # this pipeline has no alerts yet
                model.reset_alarm_state()
            return ModelEntry(schema, model, self.first_version)
        pinned_model = PCAModel.from_projection(initial_model, self.model_options)
        version = initial_model.version
        return ModelEntry(schema, None, version, pinned_model=pinned_model, pinned_version=version)
