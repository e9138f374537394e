"""A worker on input that is legal for the broker but unusual."""

import asyncio

import psutil
from aiokafka import AIOKafkaProducer

from stream_pca.kafka.adapters.batches import send_records
from stream_pca.records import messages
from stream_pca.records.columns import ByteColumn, HeaderColumn
from tests.pipelines import PipelineFixture

PARTITION_COUNT = 40


async def send_input(bootstrap, topic):
    async with AIOKafkaProducer(
        bootstrap_servers=bootstrap, compression_type="zstd", max_batch_size=2**27
    ) as producer:
        await send_records(producer, topic, 0, [b"[0,0]" + b" " * 2**20] * 65)
        # One header, with the name 0xFF and a null value.
        headers = HeaderColumn(ByteColumn.from_items([b"\x02\x02\xff\x01"] * 2))
        await send_records(producer, topic, 0, [b"[1,2]", b"text"], headers=headers)
        for partition in range(1, PARTITION_COUNT):
            await send_records(producer, topic, partition, [b"[%d,1]" % partition])


def test_oversized_batch_invalid_header_name_and_many_partitions(bootstrap, topic):
    pipeline = PipelineFixture(bootstrap, topic, PARTITION_COUNT)
    asyncio.run(send_input(bootstrap, topic))
    with pipeline.run_worker("-k", 1) as worker:
        scores = pipeline.read("scores", PARTITION_COUNT)
        connection_count = len(psutil.Process(worker.pid).net_connections())
        oversized, text = (
            dict(record.headers()) for record in pipeline.read_records("dead-letters", 2)
        )
    assert [(score["partition"], score["offset"]) for score in scores] == [
        (0, 65),
        *((partition, 0) for partition in range(1, PARTITION_COUNT)),
    ]
    assert oversized[messages.ERROR_KIND] == b"too-large"
    assert b"offsets 0 to 64 exceeds the limit of 64 MiB" in oversized[messages.ERROR_CAUSE]
    assert (text[messages.ERROR_OFFSET], text["\ufffd"]) == (b"66", None)
    assert connection_count < 2 * PARTITION_COUNT
