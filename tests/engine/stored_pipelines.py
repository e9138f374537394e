"""Writes the fixtures of a new checkpoint format: `python -m tests.engine.stored_pipelines`.

The fixtures of a released format must never be rewritten.
"""

import json

import msgspec
import numpy as np

from stream_pca.engine.storage.checkpoint import FORMAT_VERSION
from stream_pca.engine.storage.settings_format import encode_settings
from tests.batch_pca import make_correlated_rows
from tests.engine.harness import Engine, name_rows
from tests.project import ROOT

ROWS = make_correlated_rows(130, 4).round(3)
FAULT_ROWS = ROWS + 40 * np.outer((np.arange(len(ROWS)) // 20) == 4, [0, 1, 0, 0])
READINGS = [
    {"tag": tag, "value": value, "ts": 1_700_000_000 + index}
    for index, row in enumerate(name_rows(ROWS[:33]))
    for tag, value in row.items()
]
SCENARIOS = {
    "alarm": (name_rows(FAULT_ROWS), {"alerts": True, "baseline": 60}),
    "shards": (ROWS.tolist(), {"shards": 2}),
    "low-rank": (ROWS.tolist(), {"solver": "low_rank"}),
    "manifold": (ROWS.tolist(), {"manifold": "laplacian", "n_landmarks": 50}),
    "assembly": (READINGS, {"interval": "1s", "tag_field": "tag", "time_field": "ts"}),
}
CHECKPOINT_INDEX = 90


def build_fixture(messages, options):
    """Checkpoint a pipeline, and record its journal and its outputs from there on."""
    engine = Engine(n_components=2, journal_partitions=2, **options)
    engine.feed(messages[:CHECKPOINT_INDEX]).publish(rounds=2)
    offsets = [len(engine.journal[partition]) for partition in range(engine.n_partitions)]
    engine.save_checkpoint().records.clear()
    engine.feed(messages[CHECKPOINT_INDEX:])
    return {
        "settings": json.dumps(encode_settings(engine.factory.settings)),
        "initial_model": None,
        "checkpoints": engine.checkpoints,
        "offsets": offsets,
        "journal": [engine.journal[partition] for partition in range(engine.n_partitions)],
        "outputs": {
            stream: [value for _, value, _ in engine.records[stream]]
            for stream in ("scores", "alerts")
        },
    }


if __name__ == "__main__":
    directory = ROOT / "tests" / "fixtures" / f"pipeline-{FORMAT_VERSION}-scenarios"
    directory.mkdir(exist_ok=True)
    for name, (messages, options) in SCENARIOS.items():
        fixture = build_fixture(messages, options)
        (directory / f"{name}.msgpack").write_bytes(msgspec.msgpack.encode(fixture))
