"""PipelineMonitor against the real broker."""

import asyncio
import threading
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.operations.lag import Lag
from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor, ViewRequest
from tests.brokers import create_local_broker
from tests.kafka_client import build_client_config, create_topic, produce, wait_until
from tests.monitor.output_topics import OutputTopics, make_alert, make_components, make_score


@contextmanager
def run_monitor(output_topics):
    """Yield a function that waits for a DashboardState that satisfies a predicate."""
    monitor = PipelineMonitor(Connection.parse(output_topics.bootstrap), output_topics.names)
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    async def consume_until_stopped():
        async with monitor.consume_outputs():
            await stop.wait()

    async def get_state(request):
        return monitor.get_state(request)

    def wait_for_state(predicate, **request):
        def check_state():
            coroutine = get_state(ViewRequest(**request))
            latest = asyncio.run_coroutine_threadsafe(coroutine, loop).result(30)
            return predicate(latest) and latest

        return wait_until(check_state)

    thread = threading.Thread(target=loop.run_until_complete, args=(consume_until_stopped(),))
    thread.start()
    try:
        yield wait_for_state
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()


def count_rows(state):
    return sum(state.series["rows"])


def produce_transaction(bootstrap, producer_id, topic, values, commit=True):
    producer = Producer(build_client_config(bootstrap) | {"transactional.id": producer_id})
    producer.list_topics(topic, 30)
    producer.init_transactions(30)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    producer.flush(30)
    (producer.commit_transaction if commit else producer.abort_transaction)(30)


def test_initial_state_has_recent_scores_and_active_alarms(output_topics):
    output_topics.create_topics(partitions=2)
    output_topics.produce_alerts(make_alert())
    output_topics.produce_components(make_components())
    output_topics.produce_scores(
        [make_score(t2=i) for i in range(30_000)], partitions=[0, 1] * 15_000
    )
    with run_monitor(output_topics) as wait_for_state:
        state = wait_for_state(lambda state: state.status == "live")
    assert (count_rows(state), max(state.series["t2_max"]), state.rate) == (20_000, 29_999, 0)
    assert state.summary.n_observations == 1000
    assert [alarm.features[0].feature for alarm in state.alarms.items if alarm.active] == ["flow"]


def test_backfilled_models_ranges_and_dead_letters_are_read_from_the_topics(output_topics):
    """One machine follows another, so event time does not ascend with the offset."""
    output_topics.create_topics()
    names = [f"m{index:03}" for index in range(120)]
    output_topics.produce_components(*map(make_components, names))
    output_topics.produce_scores(
        [
            make_score(name, time=1000 * row, anomaly_score=index + row / 1000)
            for index, name in enumerate(names)
            for row in range(400)
        ]
    )
    output_topics.produce_dead_letters("early", "why", [b"x"] * 3)
    output_topics.produce_dead_letters("late", "why", [b"x"] * 6000)
    with run_monitor(output_topics) as wait_for_state:
        state = wait_for_state(lambda state: state.n_stale_models == 120)
        assert [entry.count for entry in state.dead_letters] == [6000, 3]
        assert (state.status, state.fleet.items[0].last_seen) == ("stale", 399_000)
        # These models' rows straddle a segment's end and the start of the live view.
        for index in (0, 40, 70, 119):
            state = wait_for_state(lambda state: state.history_progress == 1, model=names[index])
            assert state.series["anomaly_max"] == [index + row / 1000 for row in range(400)]
            state = wait_for_state(
                lambda state: state.history_progress == 1,
                model=names[index],
                time_range=(10_000, 390_000),
            )
            assert state.series["peak_position"] == list(range(10_000, 391_000, 1000))


def test_aborted_scores_are_excluded(output_topics):
    scores = output_topics.create_topics().names.scores
    produce_transaction(output_topics.bootstrap, scores, scores, [make_score()] * 3)
    produce_transaction(
        output_topics.bootstrap, scores, scores, [make_score(outlier=True)] * 5, commit=False
    )
    with run_monitor(output_topics) as wait_for_state:
        state = wait_for_state(lambda state: state.status == "live")
    assert (count_rows(state), state.n_outliers) == (3, 0)


def test_lag_excludes_transaction_markers(output_topics, bootstrap, topic):
    journal = output_topics.create_topics().names.journal
    create_topic(bootstrap, topic, partitions=3)
    create_topic(bootstrap, journal)
    produce(bootstrap, topic, [b"[1]"] * 1002, partitions=[0] * 1000 + [1, 2])
    produce_transaction(bootstrap, journal, journal, [b"learned"])
    produce_transaction(bootstrap, journal, journal, [b"aborted"] * 2, commit=False)
    produce_transaction(bootstrap, journal, journal, [b"waiting"])
    group = Consumer(build_client_config(bootstrap) | {"group.id": output_topics.names.pipeline})
    committed_offsets = [
        TopicPartition(topic, 0, 400),
        TopicPartition(topic, 1, 1),
        TopicPartition(journal, 0, 1),
    ]
    group.commit(offsets=committed_offsets, asynchronous=False)
    with run_monitor(output_topics) as wait_for_state:
        assert wait_for_state(lambda state: state.lag).lag == Lag(messages=601, blocks=1)
        committed_offsets = [TopicPartition(topic, 0, 1000), TopicPartition(topic, 2, 1)]
        group.commit(
            offsets=[*committed_offsets, TopicPartition(journal, 0, 6)], asynchronous=False
        )
        wait_for_state(lambda state: state.lag == Lag(0, 0))
    group.close()


@pytest.fixture(scope="module")
def dedicated_broker(tmp_path_factory):
    broker = create_local_broker(
        tmp_path_factory.mktemp("kafka"), {"auto.create.topics.enable": "true"}
    )
    broker.start()
    yield broker
    broker.kill()


def test_monitor_detects_topic_changes_and_creates_no_topics(dedicated_broker, topic):
    output_topics = OutputTopics(dedicated_broker.bootstrap, topic)
    admin = AdminClient(build_client_config(output_topics.bootstrap))

    def list_pipeline_topics():
        return [
            name
            for name in admin.list_topics(timeout=30).topics
            if output_topics.names.pipeline in name
        ]

    with run_monitor(output_topics) as wait_for_state:
        wait_for_state(lambda state: "No topic" in state.notice)
        assert not list_pipeline_topics()
        output_topics.create_topics().produce_scores([make_score()] * 3)
        output_topics.produce_alerts(make_alert())
        wait_for_state(lambda state: state.n_active_alarms == 1 and count_rows(state) == 3)

        for deleted in admin.delete_topics(list_pipeline_topics()).values():
            deleted.result(30)
        assert wait_for_state(lambda state: "No topic" in state.notice).n_active_alarms == 0
        assert not list_pipeline_topics()
        output_topics.create_topics(alerts=False).produce_scores([make_score()])
        assert not wait_for_state(lambda state: count_rows(state) == 1).has_alerts


def test_monitor_resumes_at_its_position_after_broker_restart(dedicated_broker, topic, monkeypatch):
    output_topics = OutputTopics(dedicated_broker.bootstrap, topic).create_topics()
    output_topics.produce_scores([make_score()] * 3)
    with run_monitor(output_topics) as wait_for_state:
        wait_for_state(lambda state: count_rows(state) == 3)
        dedicated_broker.stop()
        assert count_rows(wait_for_state(lambda state: state.status == "disconnected")) == 3
        dedicated_broker.start()
        output_topics.produce_scores([make_score(outlier=True)])
        state = wait_for_state(lambda state: state.status == "live" and state.n_outliers)
    assert count_rows(state) == 4
