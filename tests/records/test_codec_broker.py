"""The record batch codec against librdkafka's, through a real broker."""

import asyncio
import random

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from stream_pca.kafka.adapters.batches import send_records, take_fetched, wait_for_fetch
from tests.kafka_client import create_topic, produce, read_all
from tests.records.samples import CODEC_NAMES, add_offsets, make_records, to_records


async def fetch_batches(bootstrap, topic, count):
    partition, batches = TopicPartition(topic, 0), []
    async with AIOKafkaConsumer(
        bootstrap_servers=bootstrap, isolation_level="read_committed", auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign([partition])
        async with asyncio.timeout(60):
            while sum(map(len, batches)) < count:
                if not (results := take_fetched(consumer)):
                    await wait_for_fetch(consumer, 1)
                batches += [fetched.batch for fetched in results.values()]
    return batches


def test_records_round_trip_with_librdkafka_under_each_codec(bootstrap, topic):
    create_topic(bootstrap, topic, retention_ms=-1)
    records = make_records(random.Random(0), 200)
    timestamps, keys, values, headers = zip(*records, strict=True)

    async def send_with_each_codec():
        for name in [None, *CODEC_NAMES[1:]]:
            async with AIOKafkaProducer(
                bootstrap_servers=bootstrap, compression_type=name, enable_idempotence=True
            ) as producer:
                await send_records(producer, topic, 0, values, keys, timestamps, headers)

    asyncio.run(send_with_each_codec())
    assert [
        (message.timestamp()[1], message.key(), message.value(), message.headers() or [])
        for message in read_all(bootstrap, topic)
    ] == records * 5
    for name in CODEC_NAMES:
        produce(bootstrap, topic, values, keys, None, timestamps, headers, compression_type=name)
    batches = asyncio.run(fetch_batches(bootstrap, topic, 2000))
    actual = [record for batch in batches for record in to_records(batch)]
    assert actual == add_offsets(records * 10)


def test_one_fetch_of_compressed_zeros_is_returned_in_bounded_parts(bootstrap, topic):
    create_topic(bootstrap, topic)
    produce(bootstrap, topic, [bytes(3072)] * 10_000, compression_type="zstd")
    batches = asyncio.run(fetch_batches(bootstrap, topic, 10_000))
    assert [offset for batch in batches for offset in batch.offsets] == list(range(10_000))
    assert max(len(batch.values.buffer) for batch in batches) < 3 * 2**20
