"""A bare confluent-kafka loop: no state, and no guarantee."""

import gc
import sys

from confluent_kafka import Consumer, Producer

# librdkafka otherwise sleeps a second whenever its queue of fetched messages is full.
CONSUMER = {"fetch.queue.backoff.ms": 10, "max.partition.fetch.bytes": 4 * 2**20}
PRODUCER = {"linger.ms": 20, "queue.buffering.max.messages": 1_000_000}


def run_loop(process_batch, batch, with_headers=False, rows_in_message=1):
    """`process_batch` returns one value for each row, and their headers if `with_headers`."""
    bootstrap, source, target = sys.argv[1:4]
    group = {"group.id": target, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": bootstrap} | group | CONSUMER)
    producer = Producer({"bootstrap.servers": bootstrap} | PRODUCER)
    producer.list_topics(target)
    consumer.subscribe([source])
    gc.disable()
    produce = producer.produce
    while True:
        messages = consumer.consume(batch, 1)
        if messages and with_headers:
            for message, value, headers in zip(messages, *process_batch(messages), strict=True):
                timestamp = message.timestamp()[1]
                produce(target, value, message.key(), timestamp=timestamp, headers=headers)
        elif messages:
            values = process_batch(messages)
            if rows_in_message > 1:
                messages = [message for message in messages for _ in range(rows_in_message)]
            for message, value in zip(messages, values, strict=True):
                produce(target, value, message.key(), timestamp=message.timestamp()[1])
        producer.poll(0)
