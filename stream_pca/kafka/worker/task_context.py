"""The resources that the tasks of one assignment share."""

import asyncio
from collections.abc import Callable, Mapping, MutableMapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

from stream_pca.kafka.adapters.fetch_position import BufferedBytes
from stream_pca.kafka.pipeline.checkpoints import RecordWriter
from stream_pca.kafka.pipeline.committer import TransactionLimits
from stream_pca.kafka.pipeline.context import PipelineContext
from stream_pca.kafka.worker.alignment import BacklogAligner
from stream_pca.kafka.worker.journal_lag import JournalLagLimiter
from stream_pca.kafka.worker.metrics import STAGES, Metrics


@dataclass
class TaskContext:
    pipeline: PipelineContext
    metrics: Metrics
    executors: Mapping[str, Executor]  # by stage
    transaction_limits: Mapping[str, TransactionLimits]  # by transactional id, without NAME
    checkpoint_table: MutableMapping[bytes, bytes]
    write_checkpoint_record: RecordWriter
    wake_consumer: Callable[[], None]
    journal_lag: JournalLagLimiter = field(default_factory=JournalLagLimiter)
    backlog_aligner: BacklogAligner = field(default_factory=BacklogAligner)
    buffered_bytes: Mapping[str, BufferedBytes] = field(
        default_factory=lambda: {stage: BufferedBytes() for stage in STAGES}
    )
    # A checkpoint copies its partition's models, so a worker writes one at a time.
    checkpoint_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    partitions_with_models: set[int] = field(default_factory=set)
