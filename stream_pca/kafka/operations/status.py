"""Determines whether a pipeline is making progress and, if it is not, the cause."""

import asyncio
import time
from typing import Literal, NamedTuple

import msgspec
from aiokafka import TopicPartition

from stream_pca.kafka.client import admin
from stream_pca.kafka.client.cluster import Cluster, list_partitions
from stream_pca.kafka.operations.lag import count_records
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.kafka.pipeline.settings_store import SettingsRecord, require_settings

_POLL_INTERVAL_SECONDS = 0.5

type ProblemKind = Literal[
    "missing-topic", "unfinished-replay", "data-loss", "no-worker", "open-transaction", "stalled"
]


class Problem(msgspec.Struct):
    kind: ProblemKind
    message: str


class PartitionStatus(msgspec.Struct):
    topic: str
    partition: int
    committed_offset: int | None
    stable_offset: int
    end_offset: int
    lag: int  # committed records that the pipeline has not processed


class PipelineStatus(msgspec.Struct):
    name: str
    topic: str
    state: Literal["progressing", "idle", "finished", "blocked"]
    workers: int
    problems: list[Problem]
    partitions: list[PartitionStatus] = []


class _Offsets(NamedTuple):
    first: int
    committed: int  # -1 if the group has none
    stable: int
    end: int


type _Sample = dict[TopicPartition, _Offsets]


async def get_pipeline_status(
    cluster: Cluster, names: TopicNames, timeout: float
) -> PipelineStatus:
    """Observe the pipeline until each partition with pending work advances, or for `timeout` s."""
    record, _ = await require_settings(cluster, names)
    input_topic = record.settings.topic
    group = await admin.describe_group(cluster, names.pipeline)
    problems = await _find_missing_topics(cluster, names, record)
    status = PipelineStatus(names.pipeline, input_topic, "blocked", group.member_count, problems)
    if record.replay is not None and not record.replay.finished:
        message = "this is an unfinished replay: if it is not running, repeat `stream-pca replay`"
        problems.append(Problem("unfinished-replay", message))
    if problems:
        return status
    if record.replay is not None:
        return msgspec.structs.replace(status, state="finished")

    partitions = list_partitions(await cluster.describe_topics(input_topic, names.journal))
    initial = latest = await _sample_offsets(cluster, names, partitions)
    initial_lags = await _count_lags(cluster, initial)
    problems += _find_data_loss(names, initial)
    if not group.member_count:
        message = f"no worker is running: start `stream-pca worker --name {names.pipeline}`"
        problems.append(Problem("no-worker", message))

    stalled = [partition for partition in partitions if initial_lags[partition]]
    blocked = [p for p, offsets in initial.items() if offsets.stable < offsets.end]
    deadline = time.monotonic() + timeout
    while not problems and (stalled or blocked):
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        latest = await _sample_offsets(cluster, names, partitions)
        stalled = [p for p in stalled if latest[p].committed == initial[p].committed]
        blocked = [p for p in blocked if latest[p].stable == initial[p].stable]
        if time.monotonic() >= deadline:
            for partition in blocked:
                offsets = latest[partition]
                problems.append(await _describe_transaction(cluster, partition, offsets, timeout))
            if stalled:
                group = await admin.describe_group(cluster, names.pipeline)
                problems.append(_describe_stall(stalled, group, timeout))

    lags = initial_lags if latest is initial else await _count_lags(cluster, latest)
    status.partitions = [
        PartitionStatus(
            p.topic, p.partition, None if o.committed < 0 else o.committed, o.stable, o.end, lags[p]
        )
        for p, o in sorted(latest.items())
    ]
    if not problems:
        status.state = "idle" if latest == initial else "progressing"
    return status


def format_status(status: PipelineStatus) -> str:
    lines = [f"{status.name}: {status.state}", f"  workers: {status.workers}"]
    for topic in dict.fromkeys(partition.topic for partition in status.partitions):
        lag = sum(partition.lag for partition in status.partitions if partition.topic == topic)
        lines.append(f"  lag of {topic}: {lag:,}")
    return "\n".join(lines + [f"  {p.kind}: {p.message}" for p in status.problems])


async def _find_missing_topics(
    cluster: Cluster, names: TopicNames, record: SettingsRecord
) -> list[Problem]:
    expected = {record.settings.topic, *names.outputs, *names.internal}
    if not record.settings.pipeline.alerts:
        expected.remove(names.alerts)
    problems = []
    for topic in sorted(expected - (await cluster.describe_topics(*expected)).keys()):
        remedy = "create it, then " if topic == record.settings.topic else ""
        message = f"{topic} does not exist: {remedy}run `stream-pca repair --name {names.pipeline}`"
        problems.append(Problem("missing-topic", message))
    return problems


async def _sample_offsets(
    cluster: Cluster, names: TopicNames, partitions: list[TopicPartition]
) -> _Sample:
    # In this order, committed <= stable <= end holds while the offsets advance.
    committed = await cluster.get_committed_offsets(names.pipeline, partitions)
    stable = await cluster.get_stable_offsets(partitions)
    watermarks = await cluster.get_watermarks(partitions)
    return {
        p: _Offsets(watermarks[p].first, committed[p].offset, stable[p], watermarks[p].end)
        for p in partitions
    }


async def _count_lags(cluster: Cluster, sample: _Sample) -> dict[TopicPartition, int]:
    return {
        p: await count_records(cluster, p, range(max(o.first, o.committed), o.stable))
        for p, o in sample.items()
    }


def _find_data_loss(names: TopicNames, sample: _Sample) -> list[Problem]:
    return [
        Problem(
            "data-loss",
            f"the committed offset {offsets.committed} of {_format_partition(partition)} is "
            f"outside its range, {offsets.first} to {offsets.end}: "
            f"run `stream-pca repair --name {names.pipeline}`",
        )
        for partition, offsets in sample.items()
        # A worker may commit and trim its journal between the requests of one sample.
        if partition.topic != names.journal
        and offsets.committed >= 0
        and not offsets.first <= offsets.committed <= offsets.end
    ]


async def _describe_transaction(
    cluster: Cluster, partition: TopicPartition, offsets: _Offsets, timeout: float
) -> Problem:
    owner = await admin.find_transaction_owner(cluster, partition, offsets.stable)
    producer = "" if owner.producer_id is None else f" of producer {owner.producer_id}"
    if owner.transactional_id is not None:
        producer += f" (transactional.id {owner.transactional_id!r})"
    return Problem(
        "open-transaction",
        f"a transaction{producer} has been open at offset {offsets.stable} of "
        f"{_format_partition(partition)} for at least {timeout:g} s, and blocks "
        f"{offsets.end - offsets.stable:,} offsets: restart its producer, wait for its "
        "transaction.timeout.ms, or check it with `kafka-transactions.sh find-hanging`",
    )


def _describe_stall(
    partitions: list[TopicPartition], group: admin.GroupDescription, timeout: float
) -> Problem:
    return Problem(
        "stalled",
        f"nothing was committed in {timeout:g} s for the pending records of "
        f"{', '.join(map(_format_partition, partitions))} (the group is {group.state}, with "
        f"{group.member_count} members): see the workers' logs",
    )


def _format_partition(partition: TopicPartition) -> str:
    return f"{partition.topic}[{partition.partition}]"
