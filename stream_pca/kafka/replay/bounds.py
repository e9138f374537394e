"""Resolves `--from` and `--to` to offsets."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from aiokafka import TopicPartition

from stream_pca.decoding.times import to_epoch_ms
from stream_pca.errors import DataLossError, InvalidOptionsError
from stream_pca.kafka.client.cluster import Cluster, OffsetRange
from stream_pca.kafka.pipeline.context import require_input_topic
from stream_pca.kafka.pipeline.progress import format_partition
from stream_pca.kafka.pipeline.settings_store import ReplayRange
from stream_pca.option_spec import parse_duration_seconds

# One offset for every partition, offsets by partition, or a time.
type Bound = int | dict[int, int] | datetime


def parse_bound(text: str, option_name: str) -> Bound:
    text = text.strip()
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"\d+:\d+(, ?\d+:\d+)*", text):
        return {int(index): int(offset) for index, offset in re.findall(r"(\d+):(\d+)", text)}
    try:
        if text.lower() == "now":
            seconds = time.time()
        elif text.lower().endswith("ago"):
            seconds = time.time() - parse_duration_seconds(text[:-3])
        else:
            seconds = to_epoch_ms(datetime.fromisoformat(text)) / 1000
        return datetime.fromtimestamp(max(seconds, 0), UTC)
    except ValueError as error:
        raise InvalidOptionsError(
            f"{option_name} must be an offset (1000), offsets by partition (0:1000,1:950), "
            f"a time (2026-03-01T08:00Z) or an age ('2h ago'), got {text!r}"
        ) from error


async def resolve_range(
    cluster: Cluster,
    topic: str | None,
    start: Bound | None,
    end: Bound | None,
    file_name: str | None,
) -> ReplayRange:
    """Both bounds are clamped to the last stable offsets, so open transactions are excluded."""
    topic_id = (await require_input_topic(cluster, topic)).id
    partitions = await cluster.get_partitions(str(topic))
    watermarks = await cluster.get_watermarks(partitions)
    stable_offsets = await cluster.get_stable_offsets(partitions)

    async def resolve_bound(
        bound: Bound | None, default: Mapping[TopicPartition, int]
    ) -> list[int]:
        offsets = dict(default)
        if isinstance(bound, datetime):
            matches = await cluster.get_offsets_for_time(partitions, to_epoch_ms(bound))
            offsets = stable_offsets | matches
        elif isinstance(bound, int):
            offsets = dict.fromkeys(partitions, bound)
        elif bound is not None:
            if max(bound) >= len(partitions):
                raise InvalidOptionsError(
                    f"{topic} has no partition {max(bound)}: check --from and --to"
                )
            offsets |= {partitions[index]: offset for index, offset in bound.items()}
        return [min(offsets[partition], stable_offsets[partition]) for partition in partitions]

    first_offsets = {partition: offsets.first for partition, offsets in watermarks.items()}
    starts = await resolve_bound(start, first_offsets)
    ends = list(map(max, starts, await resolve_bound(end, stable_offsets), strict=True))
    for partition, offset in zip(partitions, starts, strict=True):
        await _check_retained(cluster, partition, watermarks[partition], offset, start)
    if starts == ends:
        hint = ", or retention has removed them" if any(first_offsets.values()) else ""
        raise InvalidOptionsError(
            f"{topic} has no records in that range{hint}: check --from and --to"
        )
    return ReplayRange(starts, ends, topic_id, file_name)


async def _check_retained(
    cluster: Cluster,
    partition: TopicPartition,
    offset_range: OffsetRange,
    offset: int,
    bound: Bound | None,
) -> None:
    is_removed, log_start = offset < offset_range.first, f"offset {offset_range.first}"
    if isinstance(bound, datetime) and 0 < offset_range.first == offset < offset_range.end:
        timestamps = (await cluster.read_batch(partition, offset))[0].timestamps
        if is_removed := bool(len(timestamps) and timestamps[0] > to_epoch_ms(bound)):
            log_start += f", {datetime.fromtimestamp(timestamps[0] / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
    if is_removed:
        raise DataLossError(
            f"retention has removed the start of that range: {format_partition(partition)} now "
            f"begins at {log_start}. Use a later --from, or omit it"
        )
