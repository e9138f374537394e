import io
import json
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource
from sklearn.decomposition import PCA

from stream_pca.demo.plant import SENSOR_NAMES, Plant, compute_subspace_angle
from tests.kafka_client import build_client_config, read_all
from tests.processes import run_cli


def generate_readings(n_rows, **options):
    return np.array(list(islice(Plant(**options).generate_rows(), n_rows)))


def test_batch_pca_recovers_the_three_factors():
    rows = generate_readings(20_000, fault_at=None)
    pca = PCA(4).fit((rows - rows.mean(axis=0)) / rows.std(axis=0))
    assert pca.explained_variance_ratio_[2] > 0.1 > 0.01 > pca.explained_variance_ratio_[3]
    assert compute_subspace_angle(pca.components_[:3]) < 0.5
    assert compute_subspace_angle(pca.components_[1:]) > 89


def test_fault_is_periodic_and_affects_one_sensor():
    faulty = generate_readings(60, fault_at=20, faulty_sensor="product_ph")
    rows, columns = np.nonzero(faulty != generate_readings(60, fault_at=None))
    assert rows.tolist() == [*range(20, 30), *range(50, 60)]
    assert {SENSOR_NAMES[column] for column in columns} == {"product_ph"}
    assert not np.array_equal(generate_readings(1), generate_readings(1, seed=1))


def test_topic_and_csv_outputs_are_equal(bootstrap, topic):
    options = ("--rows", 700, "--seed", 3)
    kafka_flags = ("-b", bootstrap, "-t", topic, "--topic-config", "retention.ms=7200000")
    sent = run_cli("simulate", *kafka_flags, "--rate", 5000, *options)
    assert sent.returncode == 0, sent.stderr
    admin = AdminClient(build_client_config(bootstrap))
    (topic_config,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    assert topic_config.result(30)["retention.ms"].value == "7200000"
    streamed = pd.DataFrame(json.loads(message.value()) for message in read_all(bootstrap, topic))
    written = pd.read_csv(io.StringIO(run_cli("simulate", "--csv", "-", *options).stdout))
    assert written.shape == (700, 12)
    pd.testing.assert_frame_equal(streamed, written)


@pytest.mark.parametrize(
    ("flags", "expected_hint"),
    [
        ((), "--csv FILE"),
        (("--csv", "absent/plant.csv"), "cannot write"),
        (("--csv", "-", "--faulty-sensor", "nose"), "product_ph"),
    ],
)
def test_invalid_options_print_one_error_line(flags, expected_hint):
    result = run_cli("simulate", *flags)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert expected_hint in result.stderr
