"""Conditions that must not stall a worker: quotas, deleted topics and sequence overflow."""

import asyncio
import socket
import struct

from aiokafka import TopicPartition

from stream_pca.kafka.adapters.batches import send_records
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.pipeline import committer
from tests import kafka_client as kafka
from tests.batch_pca import make_correlated_rows
from tests.kafka.fault_injection_worker import PROGRAM
from tests.kafka.load import WORKER_OPTIONS
from tests.pipelines import PipelineFixture


def set_producer_quota(bootstrap, client_id, bytes_per_second):
    """Send AlterClientQuotas v0, which confluent-kafka does not offer."""

    def encode_string(text):
        return struct.pack(">h", len(text)) + text.encode()

    one = struct.pack(">i", 1)
    request = struct.pack(">hhi", 49, 0, 1) + encode_string("tests") + one
    request += one + encode_string("client-id") + encode_string(client_id)
    request += (
        one + encode_string("producer_byte_rate") + struct.pack(">d??", bytes_per_second, 0, 0)
    )
    with socket.create_connection(tuple(bootstrap.split(",")[0].rsplit(":", 1))) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as stream:
            *_, error_code = struct.unpack(">iiiih", stream.read(18))
    assert error_code == 0


def test_throttled_backlog_is_logged_and_committed_in_small_transactions(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    set_producer_quota(bootstrap, topic, 100_000)
    pipeline.send(make_correlated_rows(4500, 8))
    with pipeline.run_worker(*WORKER_OPTIONS, "-X", f"client.id={topic}") as worker:
        pipeline.assert_exactly_once()
    assert "a client quota limits throughput" in worker.log()
    offsets = [message.offset() for message in pipeline.read_records("scores")]
    assert offsets[-1] + 1 > len(offsets)  # a commit marker lies between the scores


def test_transaction_limits_follow_throughput():
    limits = committer.TransactionLimits()
    for _ in range(3):
        limits.record_commit(limits.max_bytes, 0.05)
    assert limits.max_bytes == committer.MAX_TRANSACTION_BYTES
    limits.record_commit(200, 1)
    assert limits.max_bytes == committer.MAX_TRANSACTION_BYTES
    limits.record_commit(2_000_000, 20)
    assert limits.max_bytes == 500_000
    for expected_timeout in 120, 240, 480, 900, 900:
        limits.record_throttled_timeout()
        assert limits.timeout_seconds == expected_timeout
    assert limits.max_bytes == committer.MIN_TRANSACTION_BYTES


def test_deleted_checkpoints_or_scores_topic_exits_with_one_line_and_keeps_models(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic)
    pipeline.send(make_correlated_rows(200, 8))
    with pipeline.run_worker(*WORKER_OPTIONS):  # its exit trims the journal
        pipeline.read_records("scores", 200)
    for suffix in "checkpoints", "scores":
        name = f"{pipeline.name}.{suffix}"
        # This program checkpoints after every commit, so it blocks on the deleted topic.
        with pipeline.launch(program=PROGRAM, env={"REVOKE_TIMEOUT_SECONDS": 3}) as worker:
            worker.wait_for_log("ready")
            pipeline.assert_exactly_once()
            deletions = pipeline.admin.delete_topics([name])
            deletions[name].result(kafka.TIMEOUT)
            pipeline.send(make_correlated_rows(100, 8, len(pipeline.rows)))
            assert worker.wait(120) == 1
        assert "Traceback" not in worker.log()
        assert worker.log().splitlines()[-1].startswith(f"Error: the topic {name} was deleted")
    with pipeline.run_worker():
        assert [score["version"] for score in pipeline.read("scores", 100)] == list(range(300, 400))


def test_sequence_numbers_wrap_to_zero(bootstrap, topic):
    kafka.create_topic(bootstrap, topic)
    partition, values = TopicPartition(topic, 0), [b"%d" % index for index in range(12)]

    async def send_across_overflow():
        async with Connection.parse(bootstrap).producer() as producer, asyncio.timeout(60):
            # The broker accepts any first sequence number on a partition that has other records.
            producer._txn_manager._sequence_numbers[partition] = 2**31 - 6
            for start in range(0, len(values), 4):
                await send_records(producer, topic, 0, values[start : start + 4])
            return producer._txn_manager.sequence_number(partition)

    kafka.produce(bootstrap, topic, [b"first"])
    assert asyncio.run(send_across_overflow()) == 6
    assert [message.value() for message in kafka.read_all(bootstrap, topic)] == [b"first", *values]
