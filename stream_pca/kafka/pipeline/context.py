"""Creates and opens a pipeline: validates its options, and stores its settings and topics."""

import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import RegistrySettings, get_declared_schema
from stream_pca.decoding.sampling import select_sample_features
from stream_pca.decoding.user_function import UserFunction
from stream_pca.engine.factory import EngineFactory
from stream_pca.engine.models.feature_schema import format_schema
from stream_pca.engine.models.store import ModelStore
from stream_pca.engine.settings import Settings, create_settings, reconcile_settings
from stream_pca.errors import DataLossError, InvalidOptionsError, StreamPCAError, UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.requests import Topic
from stream_pca.kafka.pipeline import settings_store, topics
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.settings_store import ReplayRange, SettingsRecord
from stream_pca.kafka.pipeline.transactions import TransactionalProducer
from stream_pca.model.options import get_sequence_options
from stream_pca.option_spec import flag
from stream_pca.records.decoded_rows import DecoderUnavailableError, FeatureSchema

_SAMPLED_PARTITIONS = 4
_SAMPLED_MESSAGES = 200


@dataclass(frozen=True)
class PipelineRequest:
    """A command's arguments. `explicit_options` has only the options that the user set."""

    names: TopicNames
    topic: str | None
    explicit_options: Mapping[str, Any]
    initial_model: bytes | None = None
    registry: RegistrySettings | None = None
    topic_config: Mapping[str, str] = field(default_factory=dict)
    user_function: UserFunction | None = None  # of --preprocess
    reads_input: bool = True


@dataclass(frozen=True)
class PipelineContext:
    """An opened pipeline, with the metadata of its input topic and of its own topics."""

    cluster: Cluster
    names: TopicNames
    settings_record: SettingsRecord
    engine_factory: EngineFactory
    topics: Mapping[str, Topic]
    registry: RegistrySettings | None = None
    user_function: UserFunction | None = None

    @property
    def input_topic(self) -> str:
        return self.settings_record.settings.topic

    def with_settings(self, record: SettingsRecord) -> PipelineContext:
        factory = replace(self.engine_factory, settings=record.settings)
        return replace(self, settings_record=record, engine_factory=factory)

    def create_decoder(self) -> Decoder:
        return Decoder(self.settings_record.settings.input, self.registry)

    def create_producer(self, source: str) -> TransactionalProducer:
        return TransactionalProducer(self.cluster.connection, self.names, self.topics, source)


async def require_input_topic(cluster: Cluster, name: str | None) -> Topic:
    if name is None:
        raise InvalidOptionsError("a new pipeline needs its input: give -t/--topic")
    metadata = await cluster.describe_topics(name)
    if name not in metadata:
        raise UnavailableError(
            f"the input topic {name} does not exist: check --topic, or create it"
        )
    return metadata[name]


async def create_pipeline(
    cluster: Cluster, request: PipelineRequest, replay: ReplayRange | None = None
) -> None:
    """Validate a new pipeline against its input, and append its settings as revision 0."""
    input_metadata = await require_input_topic(cluster, request.topic)
    assert request.topic is not None
    names = request.names
    settings = create_settings(
        request.topic, request.explicit_options, request.initial_model, is_fixed=replay is not None
    )
    sequence_options = get_sequence_options(settings.model)
    is_ordered = settings.uses_event_order or settings.input.model_by
    if sequence_options and input_metadata.n_partitions > 1 and not is_ordered:
        raise InvalidOptionsError(
            f"{flag(sequence_options[0])} needs a total order of rows, and {request.topic} has "
            f"{input_metadata.n_partitions} partitions: omit --no-merge-partitions"
        )
    decoder = Decoder(settings.input, request.registry)
    if request.initial_model is None and not settings.pipeline.preprocess:
        await _validate_against_input(cluster, settings, decoder)
    metadata = await topics.ensure_control_topics(cluster, names, request.topic_config)
    watermarks = await cluster.get_watermarks(await cluster.get_partitions(names.progress))
    if any(offsets.end for offsets in watermarks.values()):
        if (await settings_store.read_settings(cluster, names))[0] is not None:
            return  # another worker has just created it
        raise DataLossError(
            f"{names.pipeline} has run before, but {names.settings} was deleted: choose another "
            f"--name, or run `stream-pca delete --name {names.pipeline}` to start again"
        )
    record = SettingsRecord(
        id=uuid.uuid4().hex,
        progress_topic_id=metadata[names.progress].id,
        settings=settings,
        replay=replay,
    )
    await settings_store.append_revision(cluster, names, record, request.initial_model)


async def open_pipeline(cluster: Cluster, request: PipelineRequest) -> PipelineContext:
    """Reconcile `request` with the stored settings, and create or validate every topic."""
    names = request.names
    while True:
        record, initial_model = await settings_store.require_settings(cluster, names)
        settings = reconcile_settings(
            record.settings, request.topic, request.explicit_options, request.initial_model
        )
        if settings.pipeline.preprocess and request.reads_input and not request.user_function:
            raise InvalidOptionsError(
                f"{names.pipeline} was created with --preprocess "
                f"{settings.pipeline.preprocess!r:.200}, and a name stored in Kafka is never "
                "imported: give the option at every start"
            )
        if settings == record.settings:
            break
        await settings_store.revise_settings(cluster, names, record, settings=settings)
    Decoder(settings.input, request.registry)  # validates the input and registry options
    input_metadata = await require_input_topic(cluster, settings.topic)
    metadata = await topics.ensure_control_topics(cluster, names, request.topic_config)
    metadata |= await topics.ensure_data_topics(
        cluster,
        names,
        settings,
        input_metadata,
        request.topic_config,
        retain_outputs=record.replay is not None,
    )
    return PipelineContext(
        cluster,
        names,
        record,
        EngineFactory(settings, initial_model),
        {settings.topic: input_metadata, **metadata},
        request.registry,
        request.user_function,
    )


async def open_for_worker(cluster: Cluster, request: PipelineRequest) -> PipelineContext:
    record, _ = await settings_store.read_settings(cluster, request.names)
    if record is None:
        await create_pipeline(cluster, request)
    context = await open_pipeline(cluster, request)
    if context.settings_record.replay is None:
        return context
    if not context.settings_record.replay.finished:
        raise InvalidOptionsError(
            f"{request.names.pipeline} is a replay that has not finished: "
            "run `stream-pca replay` under that --name until it does"
        )
    await settings_store.revise_settings(
        cluster, request.names, context.settings_record, replay=None
    )
    return await open_pipeline(cluster, request)


async def _validate_against_input(cluster: Cluster, settings: Settings, decoder: Decoder) -> None:
    """Reject options that cannot be applied to the rows already in the input topic."""
    if declared_schema := get_declared_schema(settings.input):
        schema_counts = Counter([declared_schema])
    elif settings.input.interval:  # a message holds only a part of a row
        return
    else:
        schema_counts = await _sample_schemas(cluster, settings, decoder)
    store, errors = ModelStore(settings, None), []
    for schema, _ in schema_counts.most_common(None if settings.input.model_by else 1):
        try:
            store.create_model(schema)
            return
        except StreamPCAError as error:
            errors.append(f"{error} (the rows of {settings.topic} have {format_schema(schema)})")
    if errors:
        raise InvalidOptionsError(errors[0])


async def _sample_schemas(
    cluster: Cluster, settings: Settings, decoder: Decoder
) -> Counter[FeatureSchema]:
    schema_counts: Counter[FeatureSchema] = Counter()
    partitions = await cluster.get_partitions(settings.topic)
    watermarks = await cluster.get_watermarks(partitions)
    ends = await cluster.get_stable_offsets(partitions)
    nonempty = [p for p in partitions if watermarks[p].first < ends[p]]
    for partition in nonempty[:_SAMPLED_PARTITIONS]:
        batch, _ = await cluster.read_batch(partition, watermarks[partition].first)
        batch = batch.take(slice(_SAMPLED_MESSAGES))
        try:
            rows = decoder.decode(batch.values, batch.keys, batch.headers)
        except DecoderUnavailableError:
            break  # the worker retries, and logs the outage
        if settings.input.selects_by_values:
            rows, _ = select_sample_features(rows)
        schema_counts.update(rows.schemas[code] for code in rows.schema_codes.tolist())
    return schema_counts
