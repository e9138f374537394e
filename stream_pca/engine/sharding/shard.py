"""One shard of a model that is learned in parts.

A shard scores with the latest merged version that has reached it, learns a partial model, and
periodically sends that to the coordinator. It buffers rows while it cannot score them: until the
first merged version arrives, and while the coordinator decides on a schema that it proposed. All
messages are journal records, so recovery is exact.
"""

from stream_pca.engine.model_processor import ModelProcessor
from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.feature_schema import get_model_schema, unify_schemas
from stream_pca.engine.models.feature_selection import clear_sample, create_selection
from stream_pca.engine.models.schema_inference import create_schema_counts, observe_row
from stream_pca.engine.sharding.coordinator import COORDINATOR_SHARD, ShardCoordinator, can_score
from stream_pca.engine.storage import journal
from stream_pca.engine.storage.journal import (
    Admission,
    Command,
    MergedModel,
    PartialModel,
    Reply,
    SchemaDecision,
    SchemaProposal,
    ShardMessage,
)
from stream_pca.engine.storage.snapshot import CoordinatorState, ShardState
from stream_pca.errors import StreamPCAError
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection
from stream_pca.records.decoded_rows import FeatureSchema
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import RecordCollector
from stream_pca.records.row_batch import RowBatch


class Shard:
    def __init__(self, processor: ModelProcessor) -> None:
        self._processor, self._store = processor, processor.store
        self.coordinator = ShardCoordinator(processor)  # receives messages in one shard only
        self.state = ShardState(
            buffered_records=[],
            inference=create_schema_counts(),
            has_agreed_schema=False,
            is_schema_final=False,
            is_awaiting_decision=False,
        )
        self._sent_version = -1
        self._has_sent_proposal = False

    @property
    def _entry(self) -> ModelEntry | None:
        return self._store.entries.get(DEFAULT_MODEL)

    def restore(self, state: ShardState, coordinator_state: CoordinatorState) -> None:
        self.state = state
        self.coordinator.restore(coordinator_state)

    def process_rows(
        self, rows: RowBatch, admission: Admission, out: RecordCollector | None
    ) -> None:
        state, entry = self.state, self._entry
        is_scoring = entry is not None and entry.pinned_model is not None
        ready_count = len(rows)
        if state.is_awaiting_decision:
            ready_count = 0
        elif entry and (is_scoring or state.has_agreed_schema) and admission.has_shard_voting:
            ready_count = self._vote_on_schema(entry, rows, out)
        if ready_count:
            ready_rows = rows if ready_count == len(rows) else rows.take(slice(ready_count))
            if is_scoring:
                self._processor.process_rows(ready_rows, admission, out)
            elif scored := self._processor.score_rows(ready_rows, admission, out):
                state.buffered_records += journal.encode_rows(scored.rows, admission)
        if ready_count < len(rows):
            remaining_rows = rows.take(slice(ready_count, None))
            state.buffered_records += journal.encode_rows(remaining_rows, admission)

    def handle_message(self, message: ShardMessage, out: RecordCollector | None) -> None:
        match message:
            case PartialModel():
                self.coordinator.handle_partial_model(message, out or RecordCollector())
            case SchemaProposal():
                self.coordinator.handle_proposal(message, out or RecordCollector())
            case MergedModel():
                self._handle_merged_model(message, out)
            case SchemaDecision():
                self._handle_decision(message, out)

    def execute_command(self, command: Command, out: RecordCollector) -> Reply:
        return self.coordinator.execute_command(command, out)

    @property
    def has_unpublished_changes(self) -> bool:
        return (
            self._processor.has_unpublished_changes
            or self.coordinator.has_unpublished_changes
            or self._should_request_decision
        )

    @property
    def _should_request_decision(self) -> bool:
        """After a restart, because `repair` may have dropped the proposal with its partition."""
        return self.state.is_awaiting_decision and not self._has_sent_proposal

    def publish(self, out: RecordCollector) -> None:
        self._processor.assume_published()
        entry, shard = self._entry, self._processor.partition
        if entry and entry.model and entry.version != self._sent_version:
            self._sent_version = entry.version
            is_warm_up = entry.pinned_model is None
            if can_score(entry.model.snapshot()) if is_warm_up else entry.model.n_learned:
                message = PartialModel(shard, entry.model.to_bytes(), is_warm_up)
                journal.append_message(message, COORDINATOR_SHARD, out, f"partial/{shard}")
        if entry and self._should_request_decision:
            self._propose_schema(entry, entry.schema, 0, out)
        self.coordinator.publish(out)

    def assume_published(self) -> None:
        self._processor.assume_published()
        self.coordinator.has_unpublished_changes = False

    def skip_versions(self, min_version: int) -> None:
        self._processor.skip_versions(min_version)
        self.coordinator.state.version_base += min_version

    def _vote_on_schema(
        self, entry: ModelEntry, rows: RowBatch, out: RecordCollector | None
    ) -> int:
        """Return the number of rows before the first that causes a proposal."""
        counts = self.state.inference
        counts.accepted_count = max(counts.accepted_count, entry.require_learning_model().n_learned)
        excluded = entry.selection.excluded if entry.selection else {}
        schemas = (
            s if isinstance(s, int) else tuple(name for name in s if name not in excluded)
            for s in rows.schemas
        )
        if all(unify_schemas(entry.schema, schema) == entry.schema for schema in schemas):
            counts.accepted_count += len(rows)
            return len(rows)
        if self.state.is_schema_final and not isinstance(entry.schema, int):
            return len(rows)
        for index in range(len(rows)):
            row_schema = self._store.select_row_features(entry, *rows.get_row(index))
            if (schema := self._infer_schema(entry, row_schema)) != entry.schema:
                self._propose_schema(entry, schema, self.state.inference.accepted_count, out)
                return index
        return len(rows)

    def _infer_schema(self, entry: ModelEntry, row_schema: FeatureSchema) -> FeatureSchema:
        state, accepted_count = self.state, self.state.inference.accepted_count
        if schema := unify_schemas(entry.schema, row_schema):
            state.inference.accepted_count += 1
            return schema
        if state.is_schema_final or self._store.declared_schema:
            return entry.schema
        schema = observe_row(state.inference, entry.schema, row_schema)
        if schema != entry.schema:
            try:
                self._store.create_model(schema)
            except StreamPCAError:  # for example, fewer features than components
                state.inference = create_schema_counts(accepted_count)
                return entry.schema
        return schema

    def _propose_schema(
        self, entry: ModelEntry, schema: FeatureSchema, row_count: int, out: RecordCollector | None
    ) -> None:
        self.state.is_awaiting_decision = True
        shard = self._processor.partition
        if out is not None:
            self._has_sent_proposal = True
            proposal = SchemaProposal(shard, entry.schema, schema, row_count)
            journal.append_message(proposal, COORDINATOR_SHARD, out, f"proposal/{shard}")

    def _handle_decision(self, decision: SchemaDecision, out: RecordCollector | None) -> None:
        state, entry = self.state, self._entry
        if entry is None or entry.pinned_model is None:
            self._restart_partial_model(decision.schema)
        elif unify_schemas(entry.schema, decision.schema):
            entry.assign_feature_names(decision.schema)
            self._sent_version = -1  # the coordinator may have discarded the last part
            self._processor.mark_unpublished()
        elif (row_count := entry.require_learning_model().n_learned) > decision.row_count and (
            not decision.is_final
        ):
            # The coordinator had not yet received these rows, and they outvote its decision.
            self._propose_schema(entry, entry.schema, row_count, out)
            return
        else:
            self._restart_partial_model(decision.schema)
        state.inference = create_schema_counts(decision.row_count)
        state.has_agreed_schema, state.is_schema_final = True, decision.is_final
        state.is_awaiting_decision = False
        self._process_buffered_records(out)

    def _handle_merged_model(self, message: MergedModel, out: RecordCollector | None) -> None:
        state, entry = self.state, self._entry
        projection = Projection.from_npz(message.projection)
        schema = get_model_schema(projection)
        if entry and entry.pinned_model and unify_schemas(entry.schema, schema):
            if message.version <= entry.pinned_version:
                return
        elif state.is_awaiting_decision and entry and not unify_schemas(entry.schema, schema):
            return
        else:
            entry = self._restart_partial_model(schema)
        pinned_model = PCAModel.from_projection(projection, self._store.settings.model)
        entry.pin_merged_model(pinned_model, message.version)
        self._store.record_version(message.version)
        state.is_schema_final |= projection.limits is not None
        if not state.is_awaiting_decision:
            self._process_buffered_records(out)

    def _restart_partial_model(self, schema: FeatureSchema) -> ModelEntry:
        entry = ModelEntry(schema, self._store.create_model(schema), 0)
        if (previous := self._entry) is not None:
            self._store.remove_entry(DEFAULT_MODEL)
            entry.selection = previous.selection
        if entry.selection is not None:
            clear_sample(entry.selection)  # buffered rows are processed, and sampled, again
        elif self._store.selects_by_values and not isinstance(schema, int):
            entry.selection = create_selection()
        self._store.put_entry(DEFAULT_MODEL, entry)
        self._sent_version = -1
        return entry

    def _process_buffered_records(self, out: RecordCollector | None) -> None:
        records, self.state.buffered_records = self.state.buffered_records, []
        for value in records:
            message = journal.decode_record(value, {})
            assert isinstance(message, journal.Rows)
            self.process_rows(journal.decode_rows(message), message.admission, out)
