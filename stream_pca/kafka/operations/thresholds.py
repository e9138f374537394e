"""Reads and changes a running pipeline's thresholds, which each journal partition holds."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.operations.command_client import send_model_command
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.scheduling import run_concurrently
from stream_pca.kafka.pipeline.settings_store import require_settings
from stream_pca.model.options import ModelOptions, validate_options


async def configure_thresholds(
    cluster: Cluster,
    names: TopicNames,
    changes: Mapping[str, Any],
    *,
    timeout: float,
    after_backlog: bool,
) -> ModelOptions:
    """Apply `changes`, which may be empty, and return the model options that are then in force."""
    record, _ = await require_settings(cluster, names)
    settings = record.settings
    validate_options(dataclasses.replace(settings.model, **changes))
    has_fixed_limits = settings.fixed and settings.model.detector == "pca"
    if changes and settings.pipeline.shards > 1:
        raise InvalidOptionsError("config set cannot change a pipeline with --shards")
    if "confidence" in changes and has_fixed_limits:
        raise InvalidOptionsError(
            "this pipeline's limits are those of its --model file: fit that with --confidence"
        )
    if not changes and (settings.stateless or settings.pipeline.shards > 1 or record.replay):
        return settings.model
    payload = json.dumps(changes).encode()
    replies = await run_concurrently(
        send_model_command(
            cluster, names, "configure", "", payload,
            timeout=timeout, after_backlog=after_backlog, partition=partition,
        )
        for partition in range(settings.pipeline.journal_partitions)
    )  # fmt: skip
    options = {dataclasses.replace(settings.model, **json.loads(r.payload)) for r in replies}
    if len(options) > 1:
        raise UnavailableError(
            "the journal partitions have different thresholds, because a `config set` is in "
            "progress or was interrupted: repeat it"
        )
    return options.pop()
