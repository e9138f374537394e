"""The worker recovers from broker failures."""

from tests.batch_pca import make_correlated_rows
from tests.brokers import create_local_broker, local_cluster
from tests.kafka.load import WORKER_OPTIONS, produce_in_background, wait_for_new_score
from tests.pipelines import PipelineFixture


def test_broker_restart(tmp_path, topic):
    with create_local_broker(tmp_path) as broker:
        pipeline = PipelineFixture(broker.bootstrap, topic, 2)
        with pipeline.run_worker(*WORKER_OPTIONS):
            pipeline.send(make_correlated_rows(500, 8))
            pipeline.read_records("scores", 500)
            pipeline.send(make_correlated_rows(20_000, 8, seed=1))
            broker.kill()
            broker.start()
            pipeline.send(make_correlated_rows(500, 8, seed=2))
            pipeline.assert_exactly_once()


def test_loss_of_one_broker_of_three(tmp_path, topic):
    with local_cluster(3, tmp_path) as cluster:
        pipeline = PipelineFixture(cluster.bootstrap, topic, 3)
        with pipeline.run_worker(*WORKER_OPTIONS):
            topics = pipeline.admin.list_topics().topics
            journal = topics[f"{pipeline.name}.journal"].partitions[0]
            pipeline_topics = [
                metadata for name, metadata in topics.items() if name.startswith(pipeline.name)
            ]
            assert {len(metadata.partitions[0].replicas) for metadata in pipeline_topics} == {3}
            with produce_in_background(pipeline):
                wait_for_new_score(pipeline)
                cluster[journal.leader - 1].kill()
                wait_for_new_score(pipeline)
            pipeline.assert_exactly_once()
