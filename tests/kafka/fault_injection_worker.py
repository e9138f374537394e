"""`stream-pca` with fault injection, configured by environment variables.

KILL_AT_STEP, KILL_AT_COUNT: SIGKILL the process the KILL_AT_COUNT-th time that it reaches the step.
SILENCE_TIMEOUT_SECONDS, MAX_STALL_SECONDS, REVOKE_TIMEOUT_SECONDS: override those constants.
"""

import asyncio
import logging
import os
import signal
import sys
from functools import wraps

PROGRAM = (sys.executable, "-m", "tests.kafka.fault_injection_worker")


def install_kill(source, kill_count, owner, method_name, before=False):
    original, call_count = getattr(owner, method_name), 0

    async def count_call(instance):
        nonlocal call_count
        manager = getattr(instance, "_txn_manager", None)
        if not source or (manager and f".{source}" in (manager.transactional_id or "")):
            call_count += 1
            if call_count == kill_count:
                os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.sleep(0)

    @wraps(original)
    async def wrapper(instance, *args, **keywords):
        if before:
            await count_call(instance)
        result = await original(instance, *args, **keywords)
        if not before:
            await count_call(instance)
        return result

    setattr(owner, method_name, wrapper)


def run_with_faults():
    logging.getLogger("stream_pca")  # created later, it would adopt the Faust adapter's logger
    from aiokafka import AIOKafkaProducer

    from stream_pca.cli.main import main
    from stream_pca.kafka.adapters import batches, connections
    from stream_pca.kafka.client.cluster import Cluster
    from stream_pca.kafka.pipeline import checkpoints
    from stream_pca.kafka.worker import app, probes
    from stream_pca.kafka.worker.topology import Topology

    steps = {
        "begun": (AIOKafkaProducer, "begin_transaction"),
        "partly-sent": (batches, "send_packed"),
        "offsets-sent": (AIOKafkaProducer, "send_offsets_to_transaction"),
        "all-sent": (AIOKafkaProducer, "commit_transaction", True),
        "committed": (AIOKafkaProducer, "commit_transaction"),
        "partly-saved": (Topology, "write_checkpoint_record"),
        "saved": (checkpoints.Checkpointer, "write_checkpoint"),
        "trimmed": (Cluster, "delete_records"),
        "obsolete-deleted": (checkpoints.Checkpointer, "delete_obsolete"),
    }
    if "KILL_AT_STEP" in os.environ:
        source, _, step = os.environ["KILL_AT_STEP"].rpartition(":")
        install_kill(source, int(os.environ.get("KILL_AT_COUNT", 1)), *steps[step])
    for module, name in (
        (connections, "SILENCE_TIMEOUT_SECONDS"),
        (probes, "MAX_STALL_SECONDS"),
        (app, "_REVOKE_TIMEOUT_SECONDS"),
    ):
        setattr(module, name, float(os.environ.get(name.lstrip("_"), getattr(module, name))))
    # Small models then get a checkpoint of several sequentially written parts after each commit.
    checkpoints.Checkpointer.is_due = lambda self, task_count=1: self.unsaved_bytes > 0
    checkpoints._MAX_IN_FLIGHT_RECORDS = 1
    checkpoints.checkpoint._PART_BYTES = 1000
    main()


if __name__ == "__main__":
    run_with_faults()
