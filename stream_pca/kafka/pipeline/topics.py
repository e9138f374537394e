"""The configuration of a pipeline's topics, and the validation of existing ones."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from stream_pca.errors import InvalidOptionsError
from stream_pca.kafka.client.admin import get_topic_configs
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.requests import Topic
from stream_pca.kafka.client.topic_creation import TopicSpec, check_replication, create_topics
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.records.chunking import MAX_RECORD_BYTES

if TYPE_CHECKING:
    from stream_pca.engine.settings import Settings

logger = logging.getLogger(__name__)

UNLIMITED = 2**63 - 1
MAX_TIMESTAMP_AGE = "message.timestamp.before.max.ms"
MAX_TIMESTAMP_LEAD = "message.timestamp.after.max.ms"
MAX_TIMESTAMP_DIFFERENCE = "message.timestamp.difference.max.ms"  # both limits, before Kafka 3.6

_INFINITE_RETENTION = -1
_DEFAULT_MAX_MESSAGE_BYTES = "1048588"
_RETENTION_KEYS = ("retention.ms", "retention.bytes")
_FIXED_KEYS = ("cleanup.policy", "message.timestamp.type")
_EXPIRING = {"cleanup.policy": "delete"}
_PERMANENT = {**_EXPIRING, **dict.fromkeys(_RETENTION_KEYS, str(_INFINITE_RETENTION))}
_COMPACTED = {"cleanup.policy": "compact"}
# The active segment is never compacted or deleted, so small segments bound the disk usage.
_COMPACTION_TUNING = {
    "segment.bytes": str(16 * 2**20),
    "segment.ms": "3600000",
    "min.cleanable.dirty.ratio": "0.3",
}


async def ensure_control_topics(
    cluster: Cluster, names: TopicNames, topic_config: Mapping[str, str]
) -> dict[str, Topic]:
    """Create or validate the topics whose configuration does not depend on the settings."""
    progress_tuning = {**_COMPACTION_TUNING, "segment.bytes": str(2 * 2**20)}
    specs = {
        names.settings: TopicSpec(1, _PERMANENT),
        names.progress: TopicSpec(1, _COMPACTED, progress_tuning),
        names.replies: TopicSpec(1, _EXPIRING),
    }
    return await _ensure_topics(cluster, names, specs, topic_config)


async def ensure_data_topics(
    cluster: Cluster,
    names: TopicNames,
    settings: Settings,
    input_topic: Topic,
    topic_config: Mapping[str, str],
    *,
    retain_outputs: bool,
) -> dict[str, Topic]:
    """Create or validate the other topics. `retain_outputs` disables the outputs' retention."""
    input_config, defaults = await get_topic_configs(cluster, settings.topic, names.replies)
    # Outputs have their input's timestamps, so a shorter retention could delete them on arrival.
    retentions = [get_retention_ms(input_config), get_retention_ms(defaults)]
    retention_ms = _INFINITE_RETENTION if _INFINITE_RETENTION in retentions else max(retentions)
    output_config = {
        **(_PERMANENT if retain_outputs else {**_EXPIRING, "retention.ms": str(retention_ms)}),
        "message.timestamp.type": "CreateTime",
    }
    timestamp_limits = MAX_TIMESTAMP_AGE, MAX_TIMESTAMP_LEAD, MAX_TIMESTAMP_DIFFERENCE
    output_tuning = {key: str(UNLIMITED) for key in timestamp_limits if key in input_config}
    partition_count = settings.pipeline.journal_partitions
    specs = {
        names.scores: TopicSpec(input_topic.n_partitions, output_config, output_tuning),
        names.dead_letters: TopicSpec(1, output_config, output_tuning),
        names.components: TopicSpec(1, _COMPACTED, _COMPACTION_TUNING),
        names.journal: TopicSpec(partition_count, _PERMANENT, {"segment.bytes": str(32 * 2**20)}),
        names.checkpoints: TopicSpec(partition_count, _COMPACTED, _COMPACTION_TUNING),
    }
    if settings.pipeline.alerts:
        specs[names.alerts] = TopicSpec(1, _EXPIRING)
    return await _ensure_topics(cluster, names, specs, topic_config)


def get_retention_ms(config: Mapping[str, str]) -> int:
    expires = "delete" in config.get("cleanup.policy", "delete")
    return int(config.get("retention.ms", _INFINITE_RETENTION)) if expires else _INFINITE_RETENTION


async def _ensure_topics(
    cluster: Cluster,
    names: TopicNames,
    default_specs: Mapping[str, TopicSpec],
    topic_config: Mapping[str, str],
) -> dict[str, Topic]:
    if fixed_keys := topic_config.keys() & _FIXED_KEYS:
        raise InvalidOptionsError(
            f"--topic-config cannot set {min(fixed_keys)}, on which the pipeline's guarantees "
            "depend: omit it"
        )
    specs = {}
    for name, spec in default_specs.items():
        # Retention on an internal topic would delete state, so --topic-config cannot override it.
        required = {} if name in names.outputs else spec.config
        specs[name] = spec._replace(
            config={**spec.config, **topic_config, **required},
            tuning={**spec.tuning, "max.message.bytes": _DEFAULT_MAX_MESSAGE_BYTES},
        )
    topics = await cluster.describe_topics(*specs)
    if missing := {name: spec for name, spec in specs.items() if name not in topics}:
        topics |= await create_topics(cluster, missing)
    for name, config in zip(specs, await get_topic_configs(cluster, *specs), strict=True):
        await check_replication(cluster, name, topics[name].replication_factor, config)
        is_output = name in names.outputs
        spec = specs[name] if is_output else default_specs[name]
        _validate_topic(name, spec, topics[name], config, is_output=is_output)
    return topics


def _validate_topic(
    name: str, spec: TopicSpec, topic: Topic, config: Mapping[str, str], *, is_output: bool
) -> None:
    if not is_output and topic.n_partitions != spec.n_partitions:
        raise InvalidOptionsError(
            f"the topic {name} has {topic.n_partitions} partitions, and this pipeline needs "
            f"{spec.n_partitions}: match --journal-partitions to it, or choose another --name"
        )
    expected = {key: spec.config[key] for key in _FIXED_KEYS if key in spec.config}
    for key in _RETENTION_KEYS:
        minimum = int(spec.config.get(key, 0))
        if minimum == _INFINITE_RETENTION or 0 <= int(config.get(key, minimum)) < minimum:
            expected[key] = str(minimum)
    if int(config.get("max.message.bytes", UNLIMITED)) < MAX_RECORD_BYTES + 1000:
        expected["max.message.bytes"] = _DEFAULT_MAX_MESSAGE_BYTES
    for key, value in expected.items():
        if config.get(key, value) == value:  # not every implementation of Kafka reports every key
            continue
        mismatch = f"the topic {name} has {key}={config[key]}, and should have {value}"
        if not (is_output and key in _RETENTION_KEYS):
            raise InvalidOptionsError(
                f"{mismatch}: change it with kafka-configs, or choose another --name"
            )
        logger.warning("%s: records may expire before they are read", mismatch)
