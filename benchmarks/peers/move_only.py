"""The limit: a bare loop that decodes, encodes and moves the same messages, with no PCA."""

import sys

import numpy as np
import orjson

from benchmarks.peers import loop
from benchmarks.peers.scoring import BATCH, build_scores

k = int(sys.argv[4])


def process_batch(batch):
    rows = np.array([orjson.loads(message.value()) for message in batch]) / 3
    record_ids = [(message.partition(), message.offset()) for message in batch]
    return map(orjson.dumps, build_scores(record_ids, 0, rows[:, :k], rows[:, 0], rows[:, 1]))


loop.run_loop(process_batch, BATCH)
