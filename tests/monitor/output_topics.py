"""Synthetic output messages, for cases that are hard to obtain from a real worker."""

import json

import numpy as np

from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.records import chunking, messages
from tests.kafka_client import create_topic, produce

BASE_TIMESTAMP_MS = 1_700_000_000_000
INJECTION_STRINGS = [
    '<img src=x onerror="window.injected=1">',
    "</script><script>window.injected=1</script>",
    "[bold red]loud[/] [link=file:///x]:smile:",
    "\x1b[2J\x1b]0;injected\x07\x9b31m\r\nforged line",
    "\u202eright-to-left $data ${x} <!--",
    "__proto__",
    "long" * 500,
]


def encode_json(**fields):
    return json.dumps(fields).encode()


def make_score(model="default", **fields):
    defaults = {"scores": [0.5, -0.25], "t2": 1.0, "spe": 0.5, "outlier": False}
    return encode_json(partition=0, offset=0, model=model, version=1, **defaults | fields)


def make_components(model="default", features=("temp", "flow", "level"), k=2, **fields):
    n_features = len(features)
    basis, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((n_features, k)))
    defaults = {
        "version": 1000,
        "n_observations": 1000,
        "features": list(features),
        "mean": [0.0] * n_features,
        "scale": [1.0] * n_features,
        "components": basis.T.tolist(),
        "explained_variance": [4 / 2**i for i in range(k)],
        "explained_variance_ratio": [0.5 / 2**i for i in range(k)],
        "limits": {"t2": 9.0, "spe": 2.0},
    }
    return encode_json(model=model, **defaults | fields)


def make_alert(state="raised", model="default", features=("flow", "temp"), **fields):
    contributions = [
        {"feature": name, "observed": 12.5, "expected": 3.25, "share": 0.75 / 4**i}
        for i, name in enumerate(features)
    ]
    defaults = {
        "offset": 77,
        "timestamp": BASE_TIMESTAMP_MS,
        "outliers": 10,
        "t2": 30.0,
        "spe": 8.0,
    }
    return encode_json(
        state=state,
        model=model,
        version=1000,
        partition=0,
        features=contributions,
        **defaults | fields,
    )


def make_dead_letter_headers(error_code, message, offset=5):
    return [
        (messages.ERROR_PARTITION, b"0"),
        (messages.ERROR_OFFSET, b"%d" % offset),
        (messages.ERROR_KIND, error_code.encode()),
        (messages.ERROR_CAUSE, message.encode()),
    ]


class OutputTopics:
    """The output topics of the pipeline for `topic`, on the real broker."""

    def __init__(self, bootstrap, topic):
        self.bootstrap, self.names = bootstrap, TopicNames(f"{topic}.pca")
        self.flags = ("-b", bootstrap, "-t", topic)

    def create_topics(self, alerts=True, partitions=1):
        names = self.names
        for name in [names.components, names.dead_letters, *[names.alerts] * alerts]:
            create_topic(self.bootstrap, name)
        create_topic(self.bootstrap, names.scores, partitions)
        return self

    def produce_scores(self, values, **columns):
        produce(self.bootstrap, self.names.scores, values, **columns)

    def produce_components(self, *values):
        records = []
        for value in values:
            model = json.loads(value)["model"]
            records += chunking.split_message(model.encode(), value, model, 1000)
        keys, values = zip(*records, strict=True)
        produce(self.bootstrap, self.names.components, values, keys, message_max_bytes=1_048_000)

    def produce_alerts(self, *values):
        produce(self.bootstrap, self.names.alerts, values)

    def produce_dead_letters(self, error_code, message, values):
        headers = [make_dead_letter_headers(error_code, message)] * len(values)
        produce(self.bootstrap, self.names.dead_letters, values, headers=headers)
