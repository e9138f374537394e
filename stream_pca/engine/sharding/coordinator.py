"""The shard coordinator: merges partial models, and decides the feature schema of all shards."""

import logging

from stream_pca.engine.model_processor import ModelProcessor
from stream_pca.engine.models.entry import ModelEntry
from stream_pca.engine.models.feature_schema import format_schema, get_model_schema, unify_schemas
from stream_pca.engine.storage.journal import (
    Command,
    MergedModel,
    PartialModel,
    Reply,
    SchemaDecision,
    SchemaProposal,
    append_message,
)
from stream_pca.engine.storage.snapshot import CoordinatorState
from stream_pca.errors import InvalidInputError
from stream_pca.model.pca_model import PCAModel
from stream_pca.model.projection import Projection
from stream_pca.model.signs import align_signs
from stream_pca.records.messages import DEFAULT_MODEL
from stream_pca.records.record_batch import RecordCollector

logger = logging.getLogger(__name__)

COORDINATOR_SHARD = 0


def can_score(projection: Projection | None) -> bool:
    return projection is not None and projection.n_observations > len(projection.components) + 1


class ShardCoordinator:
    """Runs in the journal partition of COORDINATOR_SHARD, whose processor is `processor`."""

    def __init__(self, processor: ModelProcessor) -> None:
        self._store, self._components = processor.store, processor.components
        self._shard_count = processor.store.settings.pipeline.shards
        self.state = CoordinatorState(
            parts={},
            part_row_counts={},
            schema=None,
            schema_votes={},
            is_schema_final=False,
            is_initialized=False,
            version_base=0,
            is_pinned=False,
        )
        self.has_unpublished_changes = False

    def restore(self, state: CoordinatorState) -> None:
        self.state = state
        if state.schema is None:  # version 1 stored only the parts
            parts, state.parts = state.parts, {}
            for shard, part in sorted(parts.items()):
                self._add_part(shard, part)
        self.has_unpublished_changes = bool(state.parts)

    def handle_partial_model(self, message: PartialModel, out: RecordCollector) -> None:
        state = self.state
        if not message.is_warm_up:
            self._add_part(message.shard, message.model)
        elif not state.is_initialized:
            model = PCAModel.from_bytes(message.model)
            if self._accept_model(message.shard, model):
                self._publish_entry(self._create_entry(model, -model.n_learned), out)

    def handle_proposal(self, proposal: SchemaProposal, out: RecordCollector) -> None:
        """Accept names for unnamed columns, or a schema with more rows than the other shards'."""
        state = self.state
        schema = state.schema or proposal.current_schema
        if state.parts and self._merge_parts().scorer.baseline_complete:
            state.is_schema_final = True
        other_votes = sum(n for shard, n in state.schema_votes.items() if shard != proposal.shard)
        state.schema = unify_schemas(schema, proposal.schema)
        if state.schema is None and not state.is_schema_final and proposal.row_count > other_votes:
            state.schema, state.schema_votes = proposal.schema, {proposal.shard: proposal.row_count}
            state.version_base += sum(state.part_row_counts.values()) + 1
            state.parts, state.part_row_counts, state.is_initialized = {}, {}, False
            self.has_unpublished_changes = False
            self._store.log_once(
                f"most rows differ from the first row's schema; features: "
                f"{format_schema(state.schema)}"
            )
        state.schema = state.schema or schema
        row_count = max(1, sum(state.schema_votes.values()))
        decision = SchemaDecision(state.schema, row_count, state.is_schema_final)
        for shard in range(self._shard_count) if state.schema != schema else [proposal.shard]:
            append_message(decision, shard, out, "decision")

    def execute_command(self, command: Command, out: RecordCollector) -> Reply:
        state = self.state
        if command.action not in ("export", "pin", "unpin"):
            raise InvalidInputError(
                f"a model with --shards cannot {command.action}: only export, pin and unpin apply"
            )
        if command.model != DEFAULT_MODEL or not state.parts:
            raise InvalidInputError(
                f"the pipeline has no merged model {command.model!r} yet: see `model list`"
            )
        if command.action == "export":
            entry = self._merge_parts()
            return Reply(entry.version, payload=entry.scorer.to_bytes())
        should_pin = command.action == "pin"
        state.version_base += 1
        state.is_pinned = False
        entry = self._merge_parts()
        self._publish_entry(entry, out, should_pin=should_pin)
        state.is_pinned = should_pin
        state.is_schema_final |= should_pin
        return Reply(entry.version)

    def publish(self, out: RecordCollector) -> None:
        if self.has_unpublished_changes and self.state.parts:
            self._publish_entry(self._merge_parts(), out)
        self.has_unpublished_changes = False

    def _accept_model(self, shard: int, model: PCAModel) -> bool:
        """Count the model's rows as votes, unless its schema conflicts with the agreed schema."""
        state, model_schema = self.state, get_model_schema(model)
        if (schema := unify_schemas(state.schema or model_schema, model_schema)) is None:
            return False
        state.schema, state.is_initialized = schema, True
        state.schema_votes[shard] = max(state.schema_votes.get(shard, 0), model.n_learned)
        return True

    def _add_part(self, shard: int, part: bytes) -> None:
        state, model = self.state, PCAModel.from_bytes(part)
        state.parts.pop(shard, None)
        previous_count = state.part_row_counts.pop(shard, 0)
        if self._accept_model(shard, model):
            state.parts[shard], state.part_row_counts[shard] = part, model.n_learned
            if model.n_learned < previous_count:  # the merged version must still increase
                state.version_base += previous_count - model.n_learned + 1
        else:
            state.version_base += max(previous_count, model.n_learned) + 1
            logger.warning(
                "discarding the partial model of shard %d (%d rows), because its features (%s) "
                "are not those of the merged model",
                *(shard, model.n_learned, format_schema(get_model_schema(model))),
            )
        self.has_unpublished_changes = True

    def _create_entry(self, model: PCAModel, version_shift: int = 0) -> ModelEntry:
        entry = ModelEntry(get_model_schema(model), model, self.state.version_base + version_shift)
        entry.assign_feature_names(self.state.schema or entry.schema)
        return entry

    def _merge_parts(self) -> ModelEntry:
        merged, *others = (PCAModel.from_bytes(p) for _, p in sorted(self.state.parts.items()))
        for other in others:
            merged.merge(other)
        return self._create_entry(merged)

    def _publish_entry(
        self, entry: ModelEntry, out: RecordCollector, *, should_pin: bool = False
    ) -> None:
        """Publish a merged version, and send it to all shards unless an older one is pinned."""
        self.has_unpublished_changes = False
        projection, local_entry = entry.scorer.snapshot(), self._store.entries.get(DEFAULT_MODEL)
        assert projection is not None
        entry.selection = local_entry.selection if local_entry else None
        scoring_model = local_entry.pinned_model if local_entry else None
        if scoring_model and (previous := scoring_model.snapshot()):
            projection = _align_projection(projection, previous)
        if self.state.is_pinned and local_entry and scoring_model:
            entry.pin_merged_model(scoring_model, local_entry.pinned_version)
            entry.recent_rows = local_entry.recent_rows  # this shard's rows stand for all
        elif can_score(projection):
            message = MergedModel(entry.version, projection.to_npz())
            for shard in range(self._shard_count):
                append_message(message, shard, out, f"merged/{entry.version}")
        if should_pin:
            pinned_model = PCAModel.from_projection(projection, self._store.settings.model)
            entry.pin_merged_model(pinned_model, entry.version)
            self._components.write_pinned(DEFAULT_MODEL, entry, out)
        self._components.write_latest(DEFAULT_MODEL, entry, projection, out)


def _align_projection(projection: Projection, previous: Projection) -> Projection:
    if projection.components.shape[1] != previous.components.shape[1]:
        return projection
    return projection.replace(components=align_signs(projection.components, previous.components))
