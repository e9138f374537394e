"""The tests' own view of Kafka, through confluent-kafka, which shares no code with the product.

Where a function takes `bootstrap`, a dict of client properties serves too, for secured brokers.
"""

import time
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

TIMEOUT = 60


def build_client_config(bootstrap):
    properties = bootstrap if isinstance(bootstrap, dict) else {"bootstrap.servers": bootstrap}
    return {"log_level": 2, **properties}


def _to_property_names(keywords):
    return {key.replace("_", "."): value for key, value in keywords.items()}


def wait_until(predicate, timeout=TIMEOUT, description=None):
    """Poll until `check()` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, (
            f"timed out waiting for {description or predicate.__name__}"
        )
        time.sleep(0.05)
    return result


def create_topic(bootstrap, name, partitions=1, **config):
    """Create a topic and wait for its leaders. `cleanup_policy=...` means cleanup.policy."""
    admin = AdminClient(build_client_config(bootstrap))
    config = {key: str(value) for key, value in _to_property_names(config).items()}
    admin.create_topics([NewTopic(name, partitions, config=config)])[name].result(TIMEOUT)

    def has_leaders():
        if len(admin.list_topics(name, TIMEOUT).topics[name].partitions) < partitions:
            return False
        ends = {TopicPartition(name, index): OffsetSpec.latest() for index in range(partitions)}
        return not any(response.exception() for response in admin.list_offsets(ends).values())

    wait_until(has_leaders)


def produce(
    bootstrap, topic, values, keys=None, partitions=None, timestamps=None, headers=None, **conf
):
    """Send the values and await every one. The other lists hold an entry for each value."""
    failures = []
    config = {"enable.idempotence": True, "on_delivery": lambda error, _: failures.append(error)}
    config["delivery.report.only.error"] = True
    producer = Producer(build_client_config(bootstrap) | config | _to_property_names(conf))
    producer.list_topics(topic, TIMEOUT)  # else librdkafka may idle a second before it asks
    columns = {"key": keys, "partition": partitions, "timestamp": timestamps, "headers": headers}
    for index, value in enumerate(values):
        fields = {name: column[index] for name, column in columns.items() if column is not None}
        producer.produce(topic, value, **fields)
        if index % 50_000 == 49_999:
            producer.flush(TIMEOUT)
    assert producer.flush(TIMEOUT) == 0, "messages were left unsent"
    assert not failures, failures[0]


def _create_consumer(bootstrap):
    return Consumer(
        build_client_config(bootstrap)
        | {
            "group.id": "tests",  # required, but never joined
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
            "fetch.error.backoff.ms": 50,
        }
    )


def _read_messages(bootstrap, topic, count, timeout):
    """Read until there are `count` messages and every partition has been read to its end."""
    deadline = time.monotonic() + timeout
    messages = []
    with closing(_create_consumer(bootstrap)) as consumer:

        def partitions():
            return consumer.list_topics(topic, TIMEOUT).topics[topic].partitions

        unfinished = set(wait_until(partitions, timeout, f"the topic {topic}"))
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unfinished])
        while unfinished or len(messages) < count:
            assert time.monotonic() < deadline, f"{topic} has {len(messages)} of {count} messages"
            for message in consumer.consume(10_000, 0.02):
                if message.error() is None:
                    messages.append(message)
                    unfinished.add(message.partition())
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(message.error())
    return sorted(messages, key=lambda message: (message.partition(), message.offset()))


def read_all(bootstrap, topic):
    """Every committed message that is there now, by partition and offset."""
    return _read_messages(bootstrap, topic, 0, TIMEOUT)


def wait_for(bootstrap, topic, count, timeout=TIMEOUT):
    """The same, once the topic exists and has at least `count`. A surplus is returned too."""
    return _read_messages(bootstrap, topic, count, timeout)
