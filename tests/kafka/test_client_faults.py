"""Admin requests, readers and `send` under network faults, on the real broker."""

import asyncio

from aiokafka import AIOKafkaProducer, TopicPartition
from click.testing import CliRunner

from stream_pca.cli.main import main
from stream_pca.kafka.adapters import connections
from stream_pca.kafka.client import admin
from stream_pca.kafka.client.cluster import Cluster
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.client.topic_creation import TopicSpec, create_topics
from tests import kafka_client as kafka
from tests.kafka.fault_proxy import Api, FaultProxy


def test_requests_and_reads_survive_silent_connections(bootstrap, topic, monkeypatch):
    monkeypatch.setattr(connections, "SILENCE_TIMEOUT_SECONDS", 1)
    partition, values = TopicPartition(topic, 0), [b"%d" % index for index in range(20)]

    async def run_requests(proxy):
        async with Cluster.open(Connection.parse(proxy.bootstrap)) as cluster:
            assert await cluster.describe_topics(topic) == {}
            proxy.silence_open_connections()
            await create_topics(cluster, {topic: TopicSpec(1, {"retention.ms": "86400000"})})
            kafka.produce(bootstrap, topic, values[:10])
            batches = cluster.read_range(partition, 0, 20)
            received = list((await anext(batches)).values)
            proxy.silence_open_connections()
            kafka.produce(bootstrap, topic, values[10:])
            received += [value async for batch in batches for value in batch.values]
            assert received == values
            proxy.silence_open_connections()
            assert await cluster.get_watermarks([partition]) == {partition: (0, 20)}
            proxy.silence_open_connections()
            assert (await cluster.get_committed_offsets(topic, [partition]))[partition].offset == -1
            assert (await admin.get_topic_configs(cluster, topic))[0]["retention.ms"] == "86400000"

    with FaultProxy(bootstrap) as proxy:
        asyncio.run(run_requests(proxy))


def test_send_wraps_sequence_numbers_and_survives_a_lost_response(
    bootstrap, topic, tmp_path, monkeypatch
):
    kafka.create_topic(bootstrap, topic)
    kafka.produce(bootstrap, topic, [b"first"])  # an empty partition accepts only sequence 0
    start_client, producers, produce_requests = Connection.start, [], []

    async def start_near_overflow(connection, client):
        await start_client(connection, client)
        if isinstance(client, AIOKafkaProducer):
            client._txn_manager._sequence_numbers[TopicPartition(topic, 0)] = 2**31 - 25
            producers.append(client)

    async def drop_third_response(request):
        async def disconnect():
            request.link.disconnect()

        if request.api_key == Api.PRODUCE:
            produce_requests.append(request)
            request.response_hook = disconnect if len(produce_requests) == 3 else None
        request.forward()

    monkeypatch.setattr(Connection, "start", start_near_overflow)
    (path := tmp_path / "rows.csv").write_text("a\n" + "".join(f"{i % 7}.5\n" for i in range(60)))
    with FaultProxy(bootstrap) as proxy:
        proxy.handle_request = drop_third_response
        arguments = ["send", str(path), "-b", proxy.bootstrap, "-t", topic, "--fields", "a"]
        arguments += ["--rate", "500"]  # ten rows in each batch
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert producers[0]._txn_manager._sequence_numbers[TopicPartition(topic, 0)] == 35
    assert len(produce_requests) > 3
    expected = [b'{"a":%d.5}' % (index % 7) for index in range(60)]
    assert [message.value() for message in kafka.read_all(bootstrap, topic)[1:]] == expected
